{# `grants`. A grantee is a role or a user. #}

{% macro calve__support_multiple_grantees_per_dcl_statement() %}
  {{ return(false) }}
{% endmacro %}


{% macro calve__get_show_grant_sql(relation) %}
  {% set known = relation if relation.type else load_cached_relation(relation) or relation %}
  show grants on {{ known.keyword }} {{ relation.render() }}
{% endmacro %}


{% macro calve__get_grant_sql(relation, privilege, grantees) -%}
  grant {{ privilege }} on {{ relation.keyword }} {{ relation.render() }} to {{ adapter.quote(grantees[0]) }}
{%- endmacro %}


{% macro calve__get_revoke_sql(relation, privilege, grantees) -%}
  revoke {{ privilege }} on {{ relation.keyword }} {{ relation.render() }} from {{ adapter.quote(grantees[0]) }}
{%- endmacro %}
