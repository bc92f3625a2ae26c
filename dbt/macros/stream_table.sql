{#
  The materialization. A deployment commits as it goes, so that the sources' writers need not wait for the fill.
  It therefore runs between two transactions: one for the pre-hooks, and one for all that is done to the table.

  The model is deployed in place if it can be. Otherwise it is built under another name and swapped in, as dbt
  does with a table.
#}
{% materialization stream_table, adapter='postgres' %}
  {% set target_relation = this.incorporate(type='table') %}
  {% set query = sql.rstrip(' \t\r\n;') %}
  {% set indexes = pg_trickle.configured_indexes() %}
  {% set options = pg_trickle.configured_options() %}
  {% do pg_trickle.require_extension() %}

  {% do run_hooks(pre_hooks, inside_transaction=false) %}
  {% do pg_trickle.begin() %}
  {% do run_hooks(pre_hooks, inside_transaction=true) %}
  {% if config.get('sql_header') %}
    {% do run_query(config.get('sql_header')) %}
  {% endif %}
  {% if config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(query) %}
  {% endif %}
  {% set existing = pg_trickle.find_relation(target_relation) %}
  {% set before = pg_trickle.find_stream_table(target_relation) %}
  {% do options.update(frozen_where=pg_trickle.condition_to_deploy(target_relation, options.frozen_where, before)) %}
  {% do pg_trickle.commit() %}

  {% set intermediate = make_intermediate_relation(target_relation) %}
  {% do drop_relation_if_exists(pg_trickle.find_relation(intermediate)) %}
  {% do drop_relation_if_exists(pg_trickle.find_relation(make_backup_relation(target_relation, 'table'))) %}

  {% set is_in_place = not existing or (before and pg_trickle.clear_the_way(target_relation, query, options.frozen_where)) %}
  {% set deployed = target_relation if is_in_place else intermediate %}
  {% if is_in_place and before %}
    {# A key that the model has given up could refuse the rows of its new query. #}
    {% do pg_trickle.drop_unwanted_indexes(target_relation, indexes, only_unique=true) %}
  {% endif %}
  {% set outcome = pg_trickle.deploy(deployed, query, options) %}

  {% do pg_trickle.begin() %}
  {% do pg_trickle.drop_unwanted_indexes(deployed, indexes) %}
  {% do pg_trickle.create_missing_indexes(deployed, indexes) %}
  {% set backup = none if is_in_place else pg_trickle.swap(existing, intermediate, target_relation) %}
  {% do run_hooks(post_hooks, inside_transaction=true) %}
  {% do apply_grants(target_relation, config.get('grants'), should_revoke=is_in_place and before is not none) %}
  {% do persist_docs(target_relation, model) %}
  {% do pg_trickle.commit() %}
  {% do adapter.commit() %}

  {% do drop_relation_if_exists(backup) %}
  {% do run_hooks(post_hooks, inside_transaction=false) %}

  {% do store_raw_result('main', message=outcome ~ ' STREAM TABLE', code=outcome, rows_affected=none) %}
  {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}
