{# Changing a table's columns. #}

{% macro calve__alter_relation_add_remove_columns(relation, add_columns, remove_columns) %}
  {% if add_columns %}
    {% call statement('add_columns') %}
      alter table {{ relation.render() }} add column
      {% for column in add_columns %}{{ column.quoted }} {{ column.data_type }}{{ ', ' if not loop.last }}{% endfor %}
    {% endcall %}
  {% endif %}
  {% if remove_columns %}
    {% call statement('drop_columns') %}
      alter table {{ relation.render() }} drop column {{ remove_columns | map(attribute='quoted') | join(', ') }}
    {% endcall %}
  {% endif %}
{% endmacro %}


{# Where Iceberg cannot widen the type, the values are copied to a new column in the old one's place. #}
{% macro calve__alter_column_type(relation, column_name, new_column_type) %}
  {% set table, column, copy = relation.render(), adapter.quote(column_name), adapter.quote(column_name ~ '__dbt_alter') %}
  {% set old = adapter.get_columns_in_relation(relation) | selectattr('name', 'equalto', column_name) | first %}
  {% call statement('alter_column_type') %}
    {% if old and old.widens_to(new_column_type) %}
      alter table {{ table }} alter column {{ column }} set data type {{ new_column_type }}
    {% else %}
      alter table {{ table }} add column {{ copy }} {{ new_column_type }} after {{ column }};
      update {{ table }} set {{ copy }} = {{ column }};
      alter table {{ table }} drop column {{ column }};
      alter table {{ table }} rename column {{ copy }} to {{ column }}
    {% endif %}
  {% endcall %}
{% endmacro %}
