{# Makes a stream table match its model, and leaves it current. Returns a word for what that took. No transaction may be open. #}
{% macro deploy(relation, query, options) %}
  {% set name = pg_trickle.name_of(relation) %}
  {% set before = pg_trickle.find_stream_table(relation) %}
  {% set started = run_query('select extract(epoch from clock_timestamp())::text')[0][0] %}
  {# A first condition comes afterwards, so that it freezes the rows of the new query and not those of the old. #}
  {% set freezes_later = before and not before.frozen_where and options.frozen_where %}
  {% set notices = pg_trickle.notices() %}
  {% do notices.clear() %}
  {% call statement('main', auto_begin=false) %}
    call pgtrickle.create_or_replace_stream_table_concurrently(
      {{ name }},
      {{ pg_trickle.literal(query) }},
      {% for option, value in options.items() if not (freezes_later and option == 'frozen_where') -%}
      {{ option }} => {{ pg_trickle.literal(value) }},
      {% endfor -%}
      late_binding => true)
  {% endcall %}
  {% if freezes_later %}
    {% do run_query(
      'select pgtrickle.alter_stream_table(' ~ name ~ ', frozen_where => ' ~ pg_trickle.literal(options.frozen_where) ~ ')') %}
  {% endif %}
  {% for notice in notices | unique %}
    {% do log(model.name ~ ': ' ~ notice | trim, info=true) %}
  {% endfor %}

  {% if not before %}
    {{ return('CREATE') }}
  {% endif %}
  {% call statement('refreshes', fetch_result=true, auto_begin=false) %}
    select count(*) > 0, bool_or(reason = 'its query was replaced')
    from pgtrickle.get_refresh_history({{ name }}, 1000)
    where status = 'COMPLETED' and start_time >= to_timestamp({{ started }})
  {% endcall %}
  {% set is_refreshed, is_replaced = load_result('refreshes').table[0] %}
  {% if should_full_refresh() and not is_replaced %}
    {% do run_query('select pgtrickle.repair_stream_table(' ~ name ~ ')') %}
    {{ return('RECOMPUTE') }}
  {% endif %}
  {# For some queries every refresh is a recompute, so one is enough. #}
  {% if not is_refreshed %}
    {% do run_query('select pgtrickle.refresh_stream_table(' ~ name ~ ')') %}
  {% endif %}
  {{ return('REPLACE' if is_replaced else 'REFRESH') }}
{% endmacro %}

{# Gives the intermediate relation the model's name. Returns the old one, to be dropped after the commit. #}
{% macro swap(existing, intermediate, target_relation) %}
  {% set backup = make_backup_relation(target_relation, existing.type) %}
  {# This passes the guard in rename_relation: clear_the_way has seen to frozen rows. #}
  {% do adapter.cache_renamed(existing, backup) %}
  {% do adapter.dispatch('rename_relation', 'dbt')(existing, backup) %}
  {% do adapter.rename_relation(intermediate, target_relation) %}
  {{ return(backup) }}
{% endmacro %}
