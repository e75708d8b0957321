{# The incremental strategies, where dbt's own SQL does not serve. #}

{% macro calve__get_incremental_default_sql(arg_dict) %}
  {{ return(get_incremental_merge_sql(arg_dict)) }}
{% endmacro %}


{% macro calve__get_incremental_merge_sql(arg_dict) %}
  {{ return(default__get_incremental_merge_sql(arg_dict) if arg_dict.unique_key else get_incremental_append_sql(arg_dict)) }}
{% endmacro %}


{% macro calve__get_incremental_insert_overwrite_sql(arg_dict) %}
  {% set columns = arg_dict.dest_columns | map(attribute='quoted') | join(', ') %}
  insert overwrite partitions of {{ arg_dict.target_relation.render() }} ({{ columns }})
  select {{ columns }} from {{ arg_dict.temp_relation.render() }}
{% endmacro %}


{% macro calve__get_incremental_microbatch_sql(arg_dict) %}
  {% if not model.batch %}
    {% do exceptions.raise_compiler_error('the strategy microbatch needs dbt to run the model in batches') %}
  {% endif %}
  {% set event_time = config.get('event_time') %}
  {% set in_batch %}
    {{ event_time }} >= {{ adapter.literal(model.batch.event_time_start) }}
    and {{ event_time }} < {{ adapter.literal(model.batch.event_time_end) }}
  {% endset %}
  {% set strays = run_query(
    'select count(*) from ' ~ arg_dict.temp_relation.render() ~ ' where (' ~ in_batch ~ ') is not true'
  )[0][0] %}
  {% if strays %}
    {% do exceptions.raise_compiler_error(
      'the query gives ' ~ strays ~ ' rows whose ' ~ event_time ~ ' is not in the batch, and each run would add them '
      ~ 'again; give its inputs an event_time, and a batch_size that is no finer than ' ~ event_time
    ) %}
  {% endif %}
  delete from {{ arg_dict.target_relation.render() }} as DBT_INTERNAL_DEST
  where {{ in_batch }}
    {% for predicate in arg_dict.incremental_predicates or [] %}and ({{ predicate }}) {% endfor %};
  {{ get_incremental_append_sql(arg_dict) }}
{% endmacro %}


{# dbt's own leaves its predicates without brackets, so that an OR in one would delete rows of other keys. #}
{% macro calve__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, incremental_predicates) %}
  {% set bracketed = [] %}
  {% for predicate in incremental_predicates or [] %}
    {% do bracketed.append('(' ~ predicate ~ ')') %}
  {% endfor %}
  {{ default__get_delete_insert_merge_sql(target, source, unique_key, dest_columns, bracketed) }}
{% endmacro %}
