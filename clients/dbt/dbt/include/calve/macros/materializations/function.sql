{# SQL functions. Calve inlines a function's body, so its volatility is that of the body. #}

{% macro calve__scalar_function_sql(target_relation) %}
  {% for argument in model.arguments if argument.get('default_value') is not none %}
    {% do exceptions.raise_compiler_error('Calve does not support default_value, on the argument ' ~ argument.name) %}
  {% endfor %}
  {% do calve_warn_unused(['volatility'], 'a function') %}
  create or replace function {{ target_relation.render() }} ({{ formatted_scalar_function_args_sql() }})
  returns {{ model.returns.data_type }}
  as {{ adapter.literal(model.compiled_code) }}
{% endmacro %}
