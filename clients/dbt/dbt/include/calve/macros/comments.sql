{# `persist_docs`: descriptions become comments. #}

{% macro calve__alter_relation_comment(relation, relation_comment) -%}
  comment on {{ relation.keyword }} {{ relation.render() }} is {{ adapter.literal(relation_comment) }}
{%- endmacro %}


{# Only a plain table's columns can be altered. The others get their comments as they are created. #}
{% macro calve__alter_column_comment(relation, column_dict) -%}
  {%- set changes = [] -%}
  {%- if relation.is_table -%}
    {%- for column in adapter.get_columns_in_relation(relation) -%}
      {%- set description = calve_description(column.name, column_dict) -%}
      {%- if description is not none -%}
        {%- set change = 'comment ' ~ adapter.literal(description) if description else 'unset comment' -%}
        {%- do changes.append('column ' ~ column.quoted ~ ' ' ~ change) -%}
      {%- endif -%}
    {%- endfor -%}
  {%- endif -%}
  {%- if changes %}alter table {{ relation.render() }} alter {{ changes | join(', ') }}{% endif -%}
{%- endmacro %}


{% macro calve_comment_clause(column_name) -%}
  {%- set description = calve_description(column_name, model.columns) -%}
  {%- if description %}comment {{ adapter.literal(description) }}{% endif -%}
{%- endmacro %}


{# A name that is documented without `quote` matches in any case. #}
{% macro calve_description(column_name, documented) %}
  {% if column_name in documented %}
    {{ return(documented[column_name].description) }}
  {% endif %}
  {% for name, column in documented.items() if name | lower == column_name | lower and not column.get('quote') %}
    {{ return(column.description) }}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}
