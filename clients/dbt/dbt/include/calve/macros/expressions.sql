{# Those of dbt's cross-database macros whose default is not right for Calve. #}

{% macro calve__current_timestamp() -%}
  cast(current_timestamp as timestamp_ltz(6))
{%- endmacro %}

{% macro calve__current_timestamp_in_utc_backcompat() -%}
  cast(sysdate() as timestamp)
{%- endmacro %}

{% macro calve__snapshot_get_time() -%}
  cast(sysdate() as timestamp)
{%- endmacro %}

{% macro calve__snapshot_string_as_time(timestamp) -%}
  cast({{ adapter.literal(timestamp) }} as timestamp)
{%- endmacro %}

{# FLOAT has 32 bits, and packages expect 64. #}
{% macro calve__type_float() -%}
  double
{%- endmacro %}

{% macro calve__safe_cast(field, type) -%}
  try_cast({{ field }} as {{ type }})
{%- endmacro %}

{# The default for nulls that are equal is a CASE, on which tables cannot be joined by hashing. #}
{% macro calve__equals(expr1, expr2) -%}
  {%- set operator = 'is not distinct from' if adapter.behavior.enable_truthy_nulls_equals_macro.no_warn else '=' -%}
  (({{ expr1 }}) {{ operator }} ({{ expr2 }}))
{%- endmacro %}

{% macro calve__array_construct(inputs, data_type) -%}
  {% if inputs %}[{{ inputs | join(", ") }}]{% else %}cast([] as array({{ data_type }})){% endif %}
{%- endmacro %}

{% macro calve__get_binding_char() -%}
  {{ return('?') }}
{%- endmacro %}
