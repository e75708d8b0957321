{# A table is replaced in one commit, so readers see all of the old rows or all of the new. #}

{% materialization table, adapter='calve' %}
  {% set existing, target = load_cached_relation(this), this.incorporate(type='table') %}
  {% do calve_start(pre_hooks) %}
  {% do calve_replace(existing, target, get_create_table_as_sql(false, target, sql)) %}
  {{ return(calve_finish(existing, target, post_hooks)) }}
{% endmaterialization %}
