{# Creating, replacing, renaming and dropping tables and views. #}

{% macro calve__create_table_as(temporary, relation, compiled_code, language='sql') -%}
  {%- set layout = adapter.layout(config) -%}
  {%- set has_contract = calve_has_contract() -%}
  {{ calve_sql_header() }}
  {% if temporary -%}
    create or replace temporary table {{ relation.render() }}
  {%- else -%}
    create or replace {{ 'transient ' if layout.transient }}table {{ relation.render() }}
  {%- endif %}
  {% if has_contract -%}
    {{ get_assert_columns_equivalent(compiled_code) }}
    {{ get_table_columns_and_constraints() }}
  {%- endif %}
  {% if not temporary -%}
    {{ layout.clauses() }}
  {%- elif model.resource_type == 'unit_test' -%}
    {#- It cannot see its model's version, and this one has every type. -#}
    iceberg_version = 3
  {%- elif 'iceberg_version' in layout.parameters -%}
    iceberg_version = {{ layout.parameters.iceberg_version }}
  {%- endif %}
  as
{{ get_select_subquery(compiled_code) if has_contract else compiled_code }}
{%- endmacro %}


{% macro calve__create_view_as(relation, sql) -%}
  {%- if calve_has_contract() %}{{ get_assert_columns_equivalent(sql) }}{% endif -%}
  {{ calve_sql_header() }}
  create or replace {{ 'secure ' if config.get('secure') }}view {{ relation.render() }}
  {% if config.persist_column_docs() and model.columns -%}
    ({% for column in get_column_schema_from_query(sql, config.get('sql_header')) -%}
      {{ column.quoted }} {{ calve_comment_clause(column.name) }}{{ ', ' if not loop.last }}
    {%- endfor %})
  {%- endif %}
  as
{{ sql }}
{%- endmacro %}


{% macro calve_has_contract() %}
  {% set contract = config.get('contract') %}
  {{ return(model.resource_type == 'model' and contract and contract.enforced) }}
{% endmacro %}


{% macro calve_sql_header() -%}
  {% if config.get('sql_header') %}{{ config.get('sql_header') }}
  ;{% endif %}
{%- endmacro %}


{# Runs a CREATE OR REPLACE as the node's main statement. That cannot turn a view into a table, or back. #}
{% macro calve_replace(existing, target, create_sql) %}
  {% if existing is not none and existing.is_view != target.is_view %}
    {% call adapter.in_transaction() %}
      {% do run_query(get_drop_sql(existing)) %}
      {% call statement('main') %}{{ create_sql }}{% endcall %}
    {% endcall %}
  {% else %}
    {% call statement('main') %}{{ create_sql }}{% endcall %}
  {% endif %}
  {# The cache keeps the kind that it saw first. #}
  {% if existing is not none and existing.type != target.type %}
    {% do adapter.cache_dropped(existing) %}
  {% endif %}
{% endmacro %}


{# Brings a table that is kept into line with its config. #}
{% macro calve_apply_layout(relation) %}
  {% for change in adapter.layout_changes(relation, config) %}
    {% do run_query('alter table ' ~ relation.render() ~ ' ' ~ change) %}
  {% endfor %}
{% endmacro %}


{% macro calve__get_drop_sql(relation) -%}
  drop {{ relation.keyword }} if exists {{ relation.render() }}
{%- endmacro %}


{% macro calve__rename_relation(from_relation, to_relation) -%}
  {% call statement('rename_relation') -%}
    alter {{ from_relation.keyword }} {{ from_relation.render() }} rename to {{ to_relation.render() }}
  {%- endcall %}
{%- endmacro %}


{% macro calve__can_clone_table() %}
  {{ return(true) }}
{% endmacro %}
