{#
  Dynamic tables and materialized views. Two properties record what dbt last asked for: a change to `dbt.definition`
  makes the table anew, and one to `dbt.schedule` only alters it.
#}

{% materialization dynamic_table, adapter='calve' %}
  {% set lag, mode = config.get('target_lag'), (config.get('refresh_mode') or 'auto') | lower %}
  {% if not lag %}
    {% do exceptions.raise_compiler_error("a dynamic table needs a target_lag, such as '1 minute' or 'downstream'") %}
  {% elif mode not in ['auto', 'incremental', 'full'] %}
    {% do exceptions.raise_compiler_error('refresh_mode is auto, incremental or full, not ' ~ mode) %}
  {% endif %}
  {% set schedule = 'target_lag = ' ~ adapter.literal(lag) ~ ' refresh_mode = ' ~ mode %}
  {{ return(calve_derive(this.incorporate(type='dynamic_table'), sql, schedule, pre_hooks, post_hooks)) }}
{% endmaterialization %}


{% materialization materialized_view, adapter='calve' %}
  {% do calve_warn_unused(['target_lag', 'refresh_mode'], 'a materialized view') %}
  {{ return(calve_derive(this.incorporate(type='materialized_view'), sql, '', pre_hooks, post_hooks)) }}
{% endmaterialization %}


{% macro calve_derive(target, sql, schedule, pre_hooks, post_hooks) %}
  {% set existing, layout = load_cached_relation(target), adapter.layout(config) %}
  {% set name = target.type | replace('_', ' ') ~ ' ' ~ target.render() %}
  {% do calve_start(pre_hooks) %}
  {% if calve_has_contract() %}
    {% do get_assert_columns_equivalent(sql) %}
  {% endif %}

  {# The same text may give other columns now, such as with `*`, and the table would keep those that it has. #}
  {% set columns = get_column_schema_from_query(sql, config.get('sql_header')) %}
  {% set comments = [] %}
  {% for column in columns if config.persist_column_docs() %}
    {% do comments.append(calve_comment_clause(column.name)) %}
  {% endfor %}
  {% set definition = local_md5(tojson([
    sql | trim, config.get('sql_header'), layout.record, comments,
    columns | map(attribute='name') | list, columns | map(attribute='dtype') | list,
  ])) %}

  {% set is_kept = existing is not none and existing.type == target.type and not should_full_refresh() %}
  {% set recorded = adapter.table_properties(existing) if is_kept else {} %}
  {% set is_redefined = recorded.get('dbt.definition') != definition %}
  {% set is_rescheduled = recorded.get('dbt.schedule', '') != schedule %}
  {% set on_change = config.get('on_configuration_change') %}
  {% set applies = not is_kept or on_change == 'apply' %}
  {% if (is_redefined or is_rescheduled) and not applies %}
    {% set message = 'the ' ~ ('query, columns or layout' if is_redefined else 'target_lag or refresh_mode') ~ ' of '
      ~ name ~ ' changed, and on_configuration_change is ' ~ on_change %}
    {% do exceptions.warn(message) if on_change == 'continue' else exceptions.raise_compiler_error(message) %}
  {% endif %}

  {% if is_redefined and applies %}
    {% set create_sql -%}
      {{ calve_sql_header() }}
      create or replace {{ 'transient ' if layout.transient }}{{ name }}
      {{ calve_commented_columns(target, sql, comments) if comments | select | list }}
      {{ schedule }}
      {{ layout.clauses({'dbt.definition': definition, 'dbt.schedule': schedule}) }}
      as
{{ sql }}
    {%- endset %}
    {% do calve_replace(existing, target, create_sql) %}
  {% else %}
    {# What dbt builds and tests next must see this run's rows, and a folder has no server between runs. #}
    {% call statement('main') %}
      {% if is_rescheduled and applies %}
        alter {{ name }} set {{ schedule }};
        alter table {{ target.render() }} set tblproperties ('dbt.schedule' = {{ adapter.literal(schedule) }});
      {% endif %}
      {{ 'alter ' ~ name ~ ' refresh' if target.is_dynamic_table else 'refresh ' ~ name }}
    {% endcall %}
  {% endif %}
  {{ return(calve_finish(existing, target, post_hooks)) }}
{% endmacro %}


{# A column can have a comment only beside its type, so an empty table is made to learn those. #}
{% macro calve_commented_columns(target, sql, comments) %}
  {%- set probe = make_temp_relation(target) -%}
  {%- set version = adapter.layout(config).parameters.get('iceberg_version') -%}
  {%- call statement('probe') -%}
    create or replace temporary table {{ probe.render() }} {{ 'iceberg_version = ' ~ version if version }}
    as {{ get_empty_subquery_sql(sql) }}
  {%- endcall -%}
  ({% for column in adapter.get_columns_in_relation(probe) -%}
    {{ column.quoted }} {{ column.data_type }} {{ comments[loop.index0] }}{{ ', ' if not loop.last }}
  {%- endfor %})
  {%- do run_query(get_drop_sql(probe)) -%}
{% endmacro %}
