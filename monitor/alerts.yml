# Example alert rules. Add this file to rule_files in prometheus.yml, and tune the thresholds.
groups:
  - name: pg_trickle
    rules:
      - alert: PgTrickleUnreadable
        expr: pgtrickle_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The monitor at {{ $labels.instance }} cannot read its database."

      - alert: PgTrickleMetricsMissing
        expr: absent(pgtrickle_up)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No pgtrickle-monitor is being scraped.

      - alert: PgTrickleLate
        expr: |
          pgtrickle_staleness_seconds > pgtrickle_schedule_seconds + 1
            unless ignoring (status, refresh_mode, schedule)
          pgtrickle_stream_table_info{status="SUSPENDED"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream_table }} is behind its schedule."

      - alert: PgTrickleFailing
        expr: pgtrickle_consecutive_errors > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stream_table }} fails to refresh; see the monitor's page, or last_error in pgtrickle.pgt_status()."

      - alert: PgTrickleSuspended
        expr: pgtrickle_stream_table_info{status="SUSPENDED"}
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream_table }} is suspended."

      - alert: PgTrickleLogLarge
        # Half of the default pg_trickle.max_log_size.
        expr: pgtrickle_source_log_bytes > 5 * 2 ^ 30
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The change log of {{ $labels.source }} is over 5 GiB."

      - alert: PgTrickleQueueSlow
        expr: |
          histogram_quantile(0.95,
            sum without (stream_table) (rate(pgtrickle_queue_wait_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Refreshes wait for a worker; consider raising pg_trickle.max_workers.
