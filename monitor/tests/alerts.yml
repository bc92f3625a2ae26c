# Cases for `promtool test rules`: each rule fires for the troubled series and for no other.
rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'pgtrickle_up{instance="good"}', values: 1x70 }
      - { series: 'pgtrickle_up{instance="bad"}', values: 0x70 }
      - { series: 'pgtrickle_staleness_seconds{stream_table="good"}', values: 0.5x70 }
      - { series: 'pgtrickle_schedule_seconds{stream_table="good"}', values: 0x70 }
      - { series: 'pgtrickle_staleness_seconds{stream_table="bad"}', values: 0+60x70 }
      - { series: 'pgtrickle_schedule_seconds{stream_table="bad"}', values: 30x70 }
      - { series: 'pgtrickle_staleness_seconds{stream_table="paused"}', values: 0+60x70 }
      - { series: 'pgtrickle_schedule_seconds{stream_table="paused"}', values: 30x70 }
      - series: 'pgtrickle_stream_table_info{stream_table="bad",status="ACTIVE"}'
        values: 1x70
      - series: 'pgtrickle_stream_table_info{stream_table="paused",status="SUSPENDED",refresh_mode="AUTO",schedule="30s"}'
        values: 1x70
      - { series: 'pgtrickle_consecutive_errors{stream_table="good"}', values: 0x70 }
      - { series: 'pgtrickle_consecutive_errors{stream_table="bad"}', values: 1x70 }
      - { series: 'pgtrickle_source_log_bytes{source="good"}', values: 5e9x70 }
      - { series: 'pgtrickle_source_log_bytes{source="bad"}', values: 6e9x70 }
      - { series: 'pgtrickle_queue_wait_seconds_bucket{instance="good",le="2.5"}', values: 0+9x70 }
      - { series: 'pgtrickle_queue_wait_seconds_bucket{instance="good",le="+Inf"}', values: 0+9x70 }
      - { series: 'pgtrickle_queue_wait_seconds_bucket{instance="bad",le="2.5"}', values: 0+1x70 }
      - { series: 'pgtrickle_queue_wait_seconds_bucket{instance="bad",le="10"}', values: 0+9x70 }
      - { series: 'pgtrickle_queue_wait_seconds_bucket{instance="bad",le="+Inf"}', values: 0+9x70 }
    promql_expr_test:
      - expr: &firing sum by (alertname, instance, stream_table, source) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="PgTrickleUnreadable",instance="bad"}', value: 1 }
          - { labels: '{alertname="PgTrickleLate",stream_table="bad"}', value: 1 }
          - { labels: '{alertname="PgTrickleFailing",stream_table="bad"}', value: 1 }
          - { labels: '{alertname="PgTrickleSuspended",stream_table="paused"}', value: 1 }
          - { labels: '{alertname="PgTrickleLogLarge",source="bad"}', value: 1 }
          - { labels: '{alertname="PgTrickleQueueSlow",instance="bad"}', value: 1 }
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="PgTrickleMetricsMissing"}', value: 1 }
