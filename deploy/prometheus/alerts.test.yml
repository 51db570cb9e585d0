# For each alert, a case that fires and a near miss. Samples are a minute apart.
rule_files: [alerts.yml]

tests:
  - name: a process that stays down, and one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="testlake", instance="a"}', values: 1 0x10}
      - {series: 'up{job="testlake", instance="b"}', values: 1 1 1 1 1 1 0 0 0}
    promql_expr_test:
      - expr: &firing count by (alertname, route) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="TestlakeDown"}', value: 1}]

  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="TestlakeDown"}', value: 1}]}

  - name: an idle lake is not stalled or behind, until a message waits
    interval: 1m
    input_series:
      - &up {series: 'up{job="testlake"}', values: 1x60}
      - {series: testlake_kafka_lag_messages, values: 0x30 5x30}
      - {series: testlake_last_commit_timestamp_seconds, values: 0x60}
      - {series: testlake_freshness_seconds, values: 900x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="TestlakeStalled"}', value: 1}]}

  - name: a busy processor beside a gateway is fine, until its commits are late
    interval: 1m
    input_series:
      - *up
      - {series: 'testlake_kafka_lag_messages{instance="processor"}', values: 500x60}
      - {series: 'testlake_last_commit_timestamp_seconds{instance="processor"}', values: 0+60x60}
      - {series: 'testlake_last_commit_timestamp_seconds{instance="gateway"}', values: 0x60}
      - {series: 'testlake_freshness_seconds{instance="processor"}', values: 50x30 70x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 50m, exp_samples: [{labels: '{alertname="TestlakeBehind"}', value: 1}]}

  - name: one reject is told, and then forgotten
    interval: 1m
    input_series:
      - *up
      - {series: testlake_events_rejected_total, values: 0x5 1x55}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="TestlakeRejects"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: one failed round of upkeep, and later many
    interval: 1m
    input_series:
      - *up
      - {series: testlake_upkeep_failures_total, values: 0 1x20 2+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="TestlakeUpkeepFailing"}', value: 1}]}

  - name: a busy route does not hide a failing one, and bad input is no fault
    interval: 1m
    input_series:
      - *up
      - {series: 'testlake_http_requests_total{route="/v1/events", status="200"}', values: 0+9000x20}
      - {series: 'testlake_http_requests_total{route="/v1/events", status="400"}', values: 0+9000x20}
      - {series: 'testlake_http_requests_total{route="/v1/events", status="503"}', values: 0+10x20}
      - {series: 'testlake_http_requests_total{route="/v1/sql", status="500"}', values: 0+10x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="TestlakeServerErrors", route="/v1/sql"}', value: 1}]

  - name: a few refusals, and later many
    interval: 1m
    input_series:
      - *up
      - {series: 'testlake_http_requests_total{route="/v1/sql", status="429"}', values: 0+10x30 400+120x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: [{labels: '{alertname="TestlakeThrottling"}', value: 1}]}
