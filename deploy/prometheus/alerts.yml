# Each processor reports the lag of the whole topic, and the other roles report 0: hence `max`.
groups:
  - name: testlake
    rules:
      - alert: TestlakeDown
        expr: up{job="testlake"} == 0 or absent(up{job="testlake"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A testlake process cannot be scraped. Read its log, and check the scraper's token.

      - alert: TestlakeStalled
        expr: |
          max(testlake_kafka_lag_messages) > 0
          and time() - max(testlake_last_commit_timestamp_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Messages wait in Kafka, and no processor commits. Check the store.

      # Freshness is that of a process's last commit, so it counts only while the process commits.
      - alert: TestlakeBehind
        expr: max(testlake_freshness_seconds and time() - testlake_last_commit_timestamp_seconds < 120) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Results take over a minute to reach the lake. Add processors.

      - alert: TestlakeRejects
        expr: sum(increase(testlake_events_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages were not stored. The `rejects` view says why.

      - alert: TestlakeUpkeepFailing
        expr: sum(increase(testlake_upkeep_failures_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Compaction, retention or clean-up keeps failing. Read the log of maintenance.

      - alert: TestlakeServerErrors
        expr: |
          sum by (route) (rate(testlake_http_requests_total{status=~"5.."}[5m]))
          / sum by (route) (rate(testlake_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the requests to {{ $labels.route }} fail.

      - alert: TestlakeThrottling
        expr: sum(rate(testlake_http_requests_total{status="429"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Clients keep meeting a limit on requests or on concurrent SQL.
