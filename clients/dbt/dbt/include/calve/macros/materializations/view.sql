{# A view is replaced in one commit. #}

{% materialization view, adapter='calve' %}
  {% set existing, target = load_cached_relation(this), this.incorporate(type='view') %}
  {% do calve_warn_unused(['partition_by', 'cluster_by', 'table_properties'], 'a view') %}
  {% do calve_start(pre_hooks) %}
  {% do calve_replace(existing, target, get_create_view_as_sql(target, sql)) %}
  {{ return(calve_finish(existing, target, post_hooks)) }}
{% endmaterialization %}
