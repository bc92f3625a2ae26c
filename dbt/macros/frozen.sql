{# Frozen rows cannot be computed again, so only a model that says frozen_where='' gives them up. #}

{# Returns the argument frozen_where. None keeps the condition that the stream table has. #}
{% macro condition_to_deploy(relation, configured, stream_table) %}
  {% if configured is none and stream_table and stream_table.frozen_where %}
    {% do exceptions.warn(
      relation ~ ' has no frozen_where in its model, but keeps the condition "' ~ stream_table.frozen_where
      ~ '", since frozen rows cannot be computed again. To give them up, run it once with frozen_where=\'\'.') %}
  {% endif %}
  {# A trial run must neither freeze a part of the history as if it were the whole, nor thaw any. #}
  {% set is_trial = invocation_args_dict.get('empty') or invocation_args_dict.get('sample') %}
  {{ return(none if is_trial else configured) }}
{% endmacro %}

{% macro has_frozen_rows(relation) %}
  {% set stream_table = pg_trickle.find_stream_table(relation) %}
  {% if not stream_table or not stream_table.frozen_where %}
    {{ return(false) }}
  {% endif %}
  {{ return(run_query('select exists (select from ' ~ relation ~ ' where (' ~ stream_table.frozen_where ~ '\n))')[0][0]) }}
{% endmacro %}

{% macro refuse_to_lose_frozen_rows(relation) %}
  {% if relation.is_table and pg_trickle.has_frozen_rows(relation) %}
    {% do exceptions.raise_compiler_error(
      'cannot replace stream table ' ~ relation ~ ', since it has frozen rows, which cannot be computed again. '
      ~ "To give them up, first run the model as a stream_table with frozen_where=''.") %}
  {% endif %}
{% endmacro %}
