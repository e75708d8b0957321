{# dbt's own snapshot, which is one MERGE, and then the table's layout. #}

{% materialization snapshot, adapter='calve' %}
  {% set result = materialization_snapshot_default() %}
  {% call adapter.in_transaction() %}
    {% do calve_apply_layout(this) %}
  {% endcall %}
  {{ return(result) }}
{% endmaterialization %}


{% macro calve__post_snapshot(staging_relation) %}
  {% do run_query(get_drop_sql(staging_relation)) %}
{% endmacro %}
