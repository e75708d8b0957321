{# A seed's text is sent to a temporary table, and converted as it replaces the table. #}

{% materialization seed, adapter='calve' %}
  {% set existing, target = load_cached_relation(this), this.incorporate(type='table') %}
  {% set rows, staged, layout = adapter.read_seed(load_agate_table), make_temp_relation(target), adapter.layout(config) %}
  {% set column_types = config.get('column_types') or {} %}
  {% do store_result('agate_table', response='OK', agate_table=rows) %}
  {% do calve_start(pre_hooks) %}

  {% set create_sql -%}
    create or replace {{ 'transient ' if layout.transient }}table {{ target.render() }} (
      {%- for name in rows.column_names %}
        {{ adapter.quote_seed_column(name, config.get('quote_columns')) }}
        {{- ' ' ~ (column_types.get(name) or adapter.convert_type(rows, loop.index0)) }}{{ ',' if not loop.last }}
      {%- endfor %}
    )
    {{ layout.clauses() }}
    as select * from {{ staged.render() }}
  {%- endset %}
  {% do adapter.stage_seed(staged, rows) %}
  {% do calve_replace(existing, target, create_sql) %}
  {% do run_query(get_drop_sql(staged)) %}

  {{ return(calve_finish(existing, target, post_hooks)) }}
{% endmaterialization %}
