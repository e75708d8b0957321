{# What `dbt docs generate`, `dbt source freshness` and packages read of the warehouse. #}

{% macro calve__get_catalog(information_schema, schemas, table=none) %}
  {% set views = information_schema.render() %}
  {% call statement('catalog', fetch_result=true) %}
    select
      t.table_catalog as table_database, t.table_schema, t.table_name, t.table_type,
      t.comment as table_comment, t.table_owner,
      c.column_name, c.ordinal_position as column_index, c.data_type as column_type, c.comment as column_comment,
      {% for id, label, value, description in [
        ('rows', 'Rows', 'row_count', 'The rows of the current snapshot'),
        ('bytes', 'Size', 'bytes', 'The bytes of its files'),
      ] %}
        '{{ label }}' as "stats:{{ id }}:label", t.{{ value }} as "stats:{{ id }}:value",
        '{{ description }}' as "stats:{{ id }}:description",
        t.{{ value }} is not null as "stats:{{ id }}:include"{{ ',' if not loop.last }}
      {% endfor %}
    from {{ views }}.tables t
    join {{ views }}.columns c on c.table_schema = t.table_schema and c.table_name = t.table_name
    where lower(t.table_schema) in (
      {%- for schema in schemas %}{{ adapter.literal(schema | lower) }}{{ ', ' if not loop.last }}{% endfor -%}
    )
    {% if table is not none %}and t.table_name = {{ adapter.literal(table) }}{% endif %}
    order by t.table_schema, t.table_name, c.ordinal_position
  {% endcall %}
  {{ return(load_result('catalog').table) }}
{% endmacro %}


{# Compaction and writes to other branches also alter a table, and bring it no new rows. #}
{% macro calve__get_relation_last_modified(information_schema, relations) %}
  {% call statement('last_modified', fetch_result=true) %}
    {% for relation in relations %}
      select
        {{ adapter.literal(relation.schema) }} as "schema", {{ adapter.literal(relation.identifier) }} as "identifier",
        max(committed_at) as last_modified, {{ current_timestamp() }} as snapshotted_at
      from {{ relation.replace_path(identifier=relation.identifier ~ '$snapshots').render() }}
      where operation <> 'replace' and snapshot_id in (
        select snapshot_id from {{ relation.replace_path(identifier=relation.identifier ~ '$history').render() }}
        where is_current_ancestor
      )
      {{ 'union all' if not loop.last }}
    {% endfor %}
  {% endcall %}
  {{ return(load_result('last_modified')) }}
{% endmacro %}


{% macro calve__get_columns_in_relation(relation) %}
  {{ return(adapter.get_columns_in_relation(relation)) }}
{% endmacro %}
