{# The new rows go to a temporary table. One transaction then changes the table's columns, layout and rows. #}

{% materialization incremental, adapter='calve' %}
  {% set existing, target = load_cached_relation(this), this.incorporate(type='table') %}
  {% set strategy = config.get('incremental_strategy') or 'default' %}
  {% set strategy_sql = adapter.get_incremental_strategy_macro(context, strategy) %}
  {% do calve_check_incremental_config(strategy) %}
  {% do calve_start(pre_hooks) %}

  {% if existing is none or not existing.is_table or should_full_refresh() %}
    {% do calve_replace(existing, target, get_create_table_as_sql(false, target, sql)) %}
  {% else %}
    {% set staged = make_temp_relation(target) %}
    {% do run_query(get_create_table_as_sql(true, staged, sql)) %}
    {% call adapter.in_transaction() %}
      {# New columns may need a new format version, and a new layout may need new columns. #}
      {% set version = adapter.layout(config).parameters.get('iceberg_version') %}
      {% if version %}
        {% do run_query('alter table ' ~ target.render() ~ ' set iceberg_version = ' ~ version) %}
      {% endif %}
      {% set columns = process_schema_changes(config.get('on_schema_change') or 'ignore', staged, target)
        or adapter.get_columns_in_relation(target) %}
      {% if strategy == 'insert_overwrite' %}
        {% do calve_check_same_partitioning(target) %}
      {% endif %}
      {% do calve_apply_layout(target) %}
      {% do calve_apply_not_null(staged, target, required=false) %}
      {% call statement('main') %}
        {{ strategy_sql({
          'target_relation': target,
          'temp_relation': staged,
          'unique_key': config.get('unique_key'),
          'dest_columns': columns,
          'incremental_predicates': config.get('predicates') or config.get('incremental_predicates'),
        }) }}
      {% endcall %}
      {% do calve_apply_not_null(staged, target, required=true) %}
    {% endcall %}
    {% do run_query(get_drop_sql(staged)) %}
  {% endif %}

  {{ return(calve_finish(existing, target, post_hooks)) }}
{% endmaterialization %}


{% macro calve_check_incremental_config(strategy) %}
  {% set mode, modes = config.get('on_schema_change'), ['ignore', 'fail', 'append_new_columns', 'sync_all_columns'] %}
  {% if mode and mode not in modes %}
    {% do exceptions.raise_compiler_error('on_schema_change is one of ' ~ modes | join(', ') ~ ', not ' ~ mode) %}
  {% endif %}
  {% set of_merge, predicates = ['merge_update_columns', 'merge_exclude_columns'], ['incremental_predicates', 'predicates'] %}
  {% if strategy in ['append', 'insert_overwrite'] %}
    {% do calve_warn_unused(['unique_key'] + of_merge + predicates, 'the strategy ' ~ strategy) %}
  {% elif strategy == 'microbatch' %}
    {% do calve_warn_unused(['unique_key'] + of_merge, 'the strategy microbatch') %}
  {% elif strategy in ['default', 'merge', 'delete+insert'] and not config.get('unique_key') %}
    {% do calve_warn_unused(of_merge + predicates, 'a model without a unique_key') %}
  {% elif strategy == 'delete+insert' %}
    {% do calve_warn_unused(of_merge, 'the strategy delete+insert') %}
  {% endif %}
{% endmacro %}


{# With wider partitions than the model was written for, one day's rows would replace a whole month's. #}
{% macro calve_check_same_partitioning(target) %}
  {% set definition = "select get_ddl('table', " ~ adapter.literal(target.render()) ~ ")" %}
  {% set before = run_query(definition)[0][0] %}
  {% do run_query('alter table ' ~ target.render() ~ ' ' ~ adapter.layout(config).set_partitioning) %}
  {% if run_query(definition)[0][0] != before %}
    {% do exceptions.raise_compiler_error(
      'partition_by is not how ' ~ target.render() ~ ' is partitioned, and decides which rows insert_overwrite '
      ~ 'removes; run with --full-refresh, or change the partitioning with ALTER TABLE first'
    ) %}
  {% endif %}
{% endmacro %}


{# Follows the contract's not_null constraints, which the staged table has: those that were added, or those that went. #}
{% macro calve_apply_not_null(staged, target, required) %}
  {% if calve_has_contract() %}
    {% set select = 'false' if required else 'true' %}
    {% set wanted = adapter.get_columns_in_relation(staged) | selectattr('nullable', select) | map(attribute='name') | list %}
    {% for column in adapter.get_columns_in_relation(target) if column.name in wanted and column.nullable == required %}
      {% call statement('not_null') %}
        alter table {{ target.render() }} alter column {{ column.quoted }} {{ 'set' if required else 'drop' }} not null
      {% endcall %}
    {% endfor %}
  {% endif %}
{% endmacro %}
