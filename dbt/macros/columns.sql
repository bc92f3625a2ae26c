{#
  PostgreSQL will not drop or retype a column that something reads, and dbt comes to the readers' models only later.
#}

{#
  Returns whether the stream table is to take the query in place, after dropping the views that stand in the way,
  as dbt would. If another stream table does, the model needs a new table, so that the old one can serve that
  reader until its turn. A table with frozen rows always stays, and the extension refuses what it cannot do to it.
#}
{% macro clear_the_way(relation, query, frozen_where) %}
  {% if not pg_trickle.readers(relation) %}
    {{ return(true) }}
  {% endif %}
  {% set dropped, retyped = pg_trickle.changed_columns(relation, query) %}
  {% set readers = pg_trickle.readers(relation, dropped + retyped) %}
  {% if not readers %}
    {{ return(true) }}
  {% endif %}

  {% set is_thawed = frozen_where is not none and not frozen_where | trim %}
  {% set must_stay = not is_thawed and pg_trickle.has_frozen_rows(relation) %}
  {% set stream_tables = readers | selectattr('is_stream_table') | list %}
  {% set is_blocked = readers | selectattr('feeds_stream_table') | list
    or pg_trickle.readers(relation, dropped) | selectattr('is_stream_table') | list
    or pg_trickle.have_views_downstream(stream_tables) %}
  {% if must_stay and (is_blocked or dropped) %}
    {{ return(true) }}
  {% endif %}
  {# A new type may make no sense to a reader's old query, which only trying would show. #}
  {% if is_blocked or (stream_tables and should_full_refresh() and not must_stay) %}
    {{ return(false) }}
  {% endif %}
  {% do pg_trickle.drop_views(readers) %}
  {{ return(true) }}
{% endmacro %}

{# A new type passes down a chain of stream tables, where a view could refuse it. #}
{% macro have_views_downstream(stream_tables) %}
  {% for stream_table in stream_tables %}
    {% set readers = pg_trickle.readers(stream_table.relation) %}
    {% if readers | rejectattr('is_stream_table') | list or pg_trickle.have_views_downstream(readers) %}
      {{ return(true) }}
    {% endif %}
  {% endfor %}
  {{ return(false) }}
{% endmacro %}

{# Returns the numbers of the table's columns that the query lacks, and of those that it gives another type. #}
{% macro changed_columns(relation, query) %}
  {% set probe = make_intermediate_relation(relation) %}
  {% do pg_trickle.begin() %}
  {% do run_query('create view ' ~ probe ~ ' as\n' ~ query) %}
  {% call statement('changed_columns', fetch_result=true) %}
    select had.attnum, wanted.attnum is null as is_dropped
    from pg_attribute had
    left join pg_attribute wanted on wanted.attrelid = {{ pg_trickle.name_of(probe) }}::regclass and wanted.attname = had.attname
    where had.attrelid = {{ pg_trickle.name_of(relation) }}::regclass and had.attnum > 0 and not had.attisdropped
      and (had.atttypid, had.atttypmod, had.attcollation) is distinct from (wanted.atttypid, wanted.atttypmod, wanted.attcollation)
  {% endcall %}
  {% do adapter.execute('rollback') %}
  {% set changed = load_result('changed_columns').table.rows %}
  {{ return((
    changed | selectattr('is_dropped') | map(attribute='attnum') | list,
    changed | rejectattr('is_dropped') | map(attribute='attnum') | list)) }}
{% endmacro %}
