{# Talking to the server: literals, transactions and notices. #}

{% macro literal(text) %}
  {{ return('null' if text is none else "E'" ~ text.replace('\\', '\\\\').replace("'", "''") ~ "'") }}
{% endmacro %}

{# The relation's name as a literal, for the extension's functions and for regclass. #}
{% macro name_of(relation) %}
  {{ return(pg_trickle.literal(relation.include(database=false).render())) }}
{% endmacro %}

{#
  Whether dbt sends BEGIN and COMMIT depends on the adapter's version, on the profile, and on whether a hook has
  committed. These two always do.
#}
{% macro begin() %}
  {% do adapter.execute('begin', auto_begin=true) %}
{% endmacro %}

{% macro commit() %}
  {% do adapter.execute('commit') %}
{% endmacro %}

{# The notices of this connection, which dbt does not show. The driver adds to the list as they arrive. #}
{% macro notices() %}
  {% set connection, _ = adapter.add_query('select', auto_begin=false) %}
  {{ return(connection.handle.notices | default([])) }}
{% endmacro %}
