{# The model's configs, as arguments of a deployment. The extension judges their values. #}

{# A config that is left out returns to its default. frozen_where has a rule of its own. #}
{% macro configured_options() %}
  {% set options = {'schedule': 'calculated', 'refresh_mode': 'AUTO', 'diamond_consistency': 'atomic', 'frozen_where': none} %}
  {% for name in options | list %}
    {% set value = config.get(name) %}
    {% if value is string %}
      {% do options.update({name: value}) %}
    {% elif value is not none %}
      {% do exceptions.raise_compiler_error('the config ' ~ name ~ ' of a stream table must be a string, not ' ~ value) %}
    {% endif %}
  {% endfor %}
  {{ return(options) }}
{% endmacro %}
