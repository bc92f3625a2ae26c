{#
  dbt replaces a view or a table by renaming it to a backup, and then drops that with CASCADE. The adapter calls
  these two macros for that, and takes a package's over dbt's own. They act only where a stream table is at stake.
#}

{% macro drop_relation(relation) %}
  {% set may_be_read = adapter.type() == 'postgres' and relation.schema and relation.type != 'function' %}
  {% set readers = pg_trickle.readers(relation) if may_be_read else [] %}
  {% if readers | selectattr('is_stream_table') | list %}
    {{ return(pg_trickle.keep(relation, readers)) }}
  {% endif %}
  {# The cache no longer knows what a view reads if an earlier call has kept that view. #}
  {% for reader in readers %}
    {% do adapter.cache_dropped(reader.relation) %}
  {% endfor %}
  {{ return(adapter.dispatch('drop_relation', 'dbt')(relation)) }}
{% endmacro %}

{% macro rename_relation(from_relation, to_relation) %}
  {% if adapter.type() == 'postgres' and to_relation.identifier.endswith('__dbt_backup') %}
    {% do pg_trickle.refuse_to_lose_frozen_rows(from_relation) %}
  {% endif %}
  {{ return(adapter.dispatch('rename_relation', 'dbt')(from_relation, to_relation)) }}
{% endmacro %}
