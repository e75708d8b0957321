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


{# Rewriting a column would round its old values, store masked ones, and lose its policies. So types only widen. #}
{% macro calve__alter_column_type(relation, column_name, new_column_type) %}
  {% set old = adapter.get_columns_in_relation(relation) | selectattr('name', 'equalto', column_name) | first %}
  {% set what = 'column ' ~ adapter.quote(column_name) ~ ' of ' ~ relation.render() %}
  {% if old.widens_to(new_column_type) %}
    {% call statement('alter_column_type') %}
      alter table {{ relation.render() }} alter column {{ old.quoted }} set data type {{ new_column_type }}
    {% endcall %}
  {% elif old.described(column_name, new_column_type).widens_to(old.data_type) %}
    {% do log(what ~ ' stays ' ~ old.data_type ~ ', which holds every ' ~ new_column_type, info=true) %}
  {% else %}
    {% do exceptions.raise_compiler_error(
      what ~ ' is ' ~ old.data_type ~ ', which cannot be widened to ' ~ new_column_type
      ~ '; cast it in the model, or run with --full-refresh'
    ) %}
  {% endif %}
{% endmacro %}
