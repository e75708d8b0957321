{# What every materialization does before and after its own work. #}

{% macro calve_start(pre_hooks) %}
  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}
{% endmacro %}


{# Grants outlive CREATE OR REPLACE, so those that the config no longer has are always revoked. #}
{% macro calve_finish(existing, target, post_hooks) %}
  {% do apply_grants(target, config.get('grants'), should_revoke=existing is not none) %}
  {% do persist_docs(target, model) %}
  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {% do adapter.commit() %}
  {{ run_hooks(post_hooks, inside_transaction=false) }}
  {{ return({'relations': [target]}) }}
{% endmacro %}


{# A warning, and no error, since a config is often set for a whole folder of models. #}
{% macro calve_warn_unused(names, what) %}
  {% for name in names if config.get(name) %}
    {% do exceptions.warn(model.unique_id ~ ': ' ~ what ~ ' does not use ' ~ name) %}
  {% endfor %}
{% endmacro %}
