{#
  The views and stream tables that read a relation, or only the `columns` of it with those numbers, directly or
  through views. Each has a `relation`, and says if it `is_stream_table`, or is a view that `feeds_stream_table`.

  A stream table reads through a view in pgtrickle_internal, which is a part of it.
#}
{% macro readers(relation, columns=none) %}
  {% if columns == [] %}
    {{ return([]) }}
  {% endif %}
  {% call statement('readers', fetch_result=true, auto_begin=false) %}
    with recursive edges as not materialized (
      select refobjid as source, refobjsubid as source_column, ev_class as reader
      from pg_depend join pg_rewrite r on r.oid = objid
      where classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass
        and rulename = '_RETURN' and ev_class <> refobjid
    ), reached as (
      select source, reader from edges
      where source = to_regclass({{ pg_trickle.name_of(relation) }})
      {% if columns %} and source_column in ({{ columns | join(', ') }}) {% endif %}
      union
      select edges.source, edges.reader from reached join edges on edges.source = reached.reader
    ), internal as (
      select distinct reader, coalesce(refobjid, reader) as stream_table
      from reached
      join pg_class c on c.oid = reader and relnamespace = to_regnamespace('pgtrickle_internal')
      left join pg_depend on (classid, objid, refclassid) = ('pg_class'::regclass, reader, 'pg_class'::regclass)
    ), feeding as (
      select source from reached join internal using (reader)
      union
      select reached.source from feeding join reached on reached.reader = feeding.source
    )
    select distinct nspname::text, relname::text, relkind::text,
      stream_table is not null as is_stream_table, reader in (table feeding) as feeds_stream_table
    from reached
    left join internal using (reader)
    join pg_class c on c.oid = coalesce(stream_table, reader)
    join pg_namespace n on n.oid = relnamespace
    where relpersistence <> 't'
    order by 1, 2
  {% endcall %}
  {% set found = [] %}
  {% for schema, name, kind, is_stream_table, feeds_stream_table in load_result('readers').table.rows %}
    {% do found.append({
      'relation': pg_trickle.relation_from(schema, name, kind),
      'is_stream_table': is_stream_table,
      'feeds_stream_table': feeds_stream_table,
    }) %}
  {% endfor %}
  {{ return(found) }}
{% endmacro %}

{# Drops those of the readers that no stream table needs. #}
{% macro drop_views(readers) %}
  {% for reader in readers if not (reader.is_stream_table or reader.feeds_stream_table) %}
    {% do adapter.cache_dropped(reader.relation) %}
    {% do adapter.dispatch('drop_relation', 'dbt')(reader.relation) %}
  {% endfor %}
{% endmacro %}
