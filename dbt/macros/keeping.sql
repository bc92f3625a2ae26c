{#
  A stream table follows the names in its own query. It still rests on a replaced relation if there is a view
  between the two, or if its query does not suit the new one. That relation is kept, under another name, until dbt
  has come to those models too.
#}

{# Stands in for a DROP with CASCADE, and drops only what no stream table needs. #}
{% macro keep(relation, readers) %}
  {% do pg_trickle.drop_views(readers) %}
  {% set oid = run_query('select ' ~ pg_trickle.name_of(relation) ~ '::regclass::oid::text')[0][0] %}
  {% set stem = relation.identifier.split('__dbt_')[0].encode()[:40].decode(errors='ignore') %}
  {% do run_query('alter table ' ~ relation ~ ' rename to ' ~ adapter.quote(stem ~ '__dbt_kept_' ~ oid)) %}
  {# dbt has already struck the views that read it from its cache. #}
  {% for reader in readers if reader.feeds_stream_table %}
    {% do adapter.cache_added(reader.relation) %}
  {% endfor %}
{% endmacro %}

{# Those in the project's schemas that this role may drop. #}
{% macro kept_relations() %}
  {% call statement('kept_relations', fetch_result=true, auto_begin=false) %}
    select nspname::text, relname::text, relkind::text
    from pg_class join pg_namespace n on n.oid = relnamespace
    where relname ~ '__dbt_kept_[0-9]+$' and relkind in ('r', 'p', 'v', 'm') and pg_has_role(relowner, 'USAGE')
      and nspname in (
        {%- for node in graph.nodes.values() | selectattr('schema') | unique(true, 'schema') -%}
          {{ pg_trickle.literal(node.schema) }}, {{ pg_trickle.literal(node.schema | lower) }},
        {%- endfor %} null)
    order by 1, 2
  {% endcall %}
  {% set found = [] %}
  {% for schema, name, kind in load_result('kept_relations').table.rows %}
    {% do found.append(pg_trickle.relation_from(schema, name, kind)) %}
  {% endfor %}
  {{ return(found) }}
{% endmacro %}

{# For the end of a run. Drops the kept relations that no stream table reads, and warns of the others. #}
{% macro drop_kept_relations() %}
  {% if not execute or adapter.type() != 'postgres' or flags.WHICH not in ('run', 'build', 'seed', 'snapshot', 'retry', 'clone') %}
    {{ return('') }}
  {% endif %}
  {% set dropped, warnings = [], [] %}
  {% for relation in pg_trickle.kept_relations() %}
    {% set stream_tables = pg_trickle.readers(relation) | selectattr('is_stream_table') | map(attribute='relation') | list %}
    {% if stream_tables %}
      {% do warnings.append(
        'The previous version of ' ~ relation.identifier.split('__dbt_')[0] ~ ' is kept as ' ~ relation
        ~ ', since it is still read by ' ~ stream_tables | join(', ')
        ~ '. Run the models downstream of it to have them read the new one.') %}
    {% else %}
      {% do adapter.drop_relation(relation) %}
      {% do pg_trickle.commit() %}
      {% do dropped.append(relation) %}
    {% endif %}
  {% endfor %}
  {# A kept stream table that has now gone may have been the last reader of another. #}
  {% if dropped and warnings %}
    {{ return(pg_trickle.drop_kept_relations()) }}
  {% endif %}
  {% for warning in warnings %}
    {% do exceptions.warn(warning) %}
  {% endfor %}
  {{ return('') }}
{% endmacro %}
