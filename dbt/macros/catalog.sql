{# What the database has now. dbt's cache knows neither stream tables nor what a hook has done. #}

{% macro extension_version() %}
  {{ return(run_query("select max(extversion) from pg_extension where extname = 'pg_trickle'")[0][0]) }}
{% endmacro %}

{% macro require_extension() %}
  {% set version = pg_trickle.extension_version() %}
  {% if version is none %}
    {% do exceptions.raise_compiler_error(
      'a stream_table model needs the extension pg_trickle, which database ' ~ target.dbname
      ~ ' does not have. As a superuser, run CREATE EXTENSION pg_trickle there.') %}
  {% elif version == '0.1.0' %}
    {% do exceptions.raise_compiler_error(
      'a stream_table model needs pg_trickle 0.2.0 or later, but database ' ~ target.dbname
      ~ ' has 0.1.0. As a superuser, run ALTER EXTENSION pg_trickle UPDATE there.') %}
  {% endif %}
{% endmacro %}

{# dbt's relation for a row of pg_class. #}
{% macro relation_from(schema, name, kind) %}
  {{ return(api.Relation.create(
    database=target.dbname, schema=schema, identifier=name,
    type={'v': 'view', 'm': 'materialized_view'}.get(kind, 'table'))) }}
{% endmacro %}

{# Whatever has that name, with its true type, or none. #}
{% macro find_relation(relation) %}
  {% set found = run_query('select relkind::text from pg_class where oid = to_regclass(' ~ pg_trickle.name_of(relation) ~ ')') %}
  {% if not found.rows %}
    {{ return(none) }}
  {% endif %}
  {{ return(relation.incorporate(type=pg_trickle.relation_from(relation.schema, relation.identifier, found[0][0]).type)) }}
{% endmacro %}

{# Its row of pgt_stream_tables, or none. Nothing of 0.1.0 is a model. #}
{% macro find_stream_table(relation) %}
  {% if pg_trickle.extension_version() in (none, '0.1.0') %}
    {{ return(none) }}
  {% endif %}
  {% set found = run_query(
    'select pgt_id, frozen_where from pgtrickle.pgt_stream_tables where pgt_relid = to_regclass('
    ~ pg_trickle.name_of(relation) ~ ')') %}
  {{ return(found[0] if found.rows else none) }}
{% endmacro %}
