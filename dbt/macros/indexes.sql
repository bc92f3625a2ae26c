{#
  dbt gives an index a new name at each run, since its tables are new too. A stream table stays, so here the name
  begins with a hash of the index's config, by which later runs know it. Other indexes are left alone.
#}

{# The model's indexes, each under the beginning of its name. #}
{% macro configured_indexes() %}
  {% set indexes = {} %}
  {% for given in config.get('indexes') or [] %}
    {% set index = adapter.parse_index(given) %}
    {% set hash = local_md5(tojson([index.columns, index.unique, (index.type or 'btree') | lower])) %}
    {% do indexes.update({'dbt_' ~ hash[:16]: index}) %}
  {% endfor %}
  {{ return(indexes) }}
{% endmacro %}

{% macro existing_indexes(relation) %}
  {% call statement('existing_indexes', fetch_result=true, auto_begin=false) %}
    select indexrelid::regclass::text as name, left(relname, 20) as prefix, indisunique as is_unique
    from pg_index join pg_class c on c.oid = indexrelid
    where indrelid = {{ pg_trickle.name_of(relation) }}::regclass and relname ~ '^dbt_[0-9a-f]{16}_[0-9a-f]{16}$'
  {% endcall %}
  {{ return(load_result('existing_indexes').table.rows) }}
{% endmacro %}

{% macro drop_unwanted_indexes(relation, indexes, only_unique=false) %}
  {% for index in pg_trickle.existing_indexes(relation) if index.prefix not in indexes and (index.is_unique or not only_unique) %}
    {% do run_query('drop index ' ~ index.name) %}
  {% endfor %}
{% endmacro %}

{% macro create_missing_indexes(relation, indexes) %}
  {% set existing = pg_trickle.existing_indexes(relation) | map(attribute='prefix') | list %}
  {% for prefix, index in indexes.items() if prefix not in existing %}
    {% call statement('create_index') %}
      create {{ 'unique' if index.unique }} index {{ prefix }}_{{ local_md5(model.unique_id ~ invocation_id)[:16] }}
      on {{ relation }} using {{ index.type or 'btree' }} ({{ index.columns | join(', ') }})
    {% endcall %}
  {% endfor %}
{% endmacro %}
