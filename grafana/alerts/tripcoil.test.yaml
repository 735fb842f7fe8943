# Each test has a case that must fire, beside a near one that must not.
rule_files: [tripcoil.rules.yaml]
evaluation_interval: 1m
tests:
  - name: a long wait is one alert, however many control processes report it
    interval: 1m
    input_series:
      - series: 'tripcoil_longest_block_seconds{instance="a", workflow="sales", cause="approval"}'
        values: 0+60x20
      - series: 'tripcoil_longest_block_seconds{instance="b", workflow="sales", cause="approval"}'
        values: 0+60x20
      - series: 'tripcoil_longest_block_seconds{instance="a", workflow="support", cause="outage"}'
        values: 30x20
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilSessionsBlockedTooLong", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilSessionsBlockedTooLong", alertstate="firing"})
        exp_samples: [{labels: '{workflow="sales", cause="approval"}', value: 1}]

  - name: a short outage pages nobody
    interval: 1m
    input_series:
      - series: 'tripcoil_breaker_state{service="payments", state="closed"}'
        values: 1 0x10
      - series: 'tripcoil_breaker_state{service="search", state="closed"}'
        values: 1 0 0 1x8
    promql_expr_test:
      - eval_time: 3m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilServiceDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilServiceDown", alertstate="firing"})
        exp_samples: [{labels: '{service="payments"}', value: 1}]

  - name: halts are weighed against the size of the workflow
    interval: 1m
    input_series:
      - series: 'tripcoil_incidents_total{workflow="small", kind="loop"}'
        values: 0+4x15
      - series: 'tripcoil_active_sessions{workflow="small"}'
        values: 30x15
      - series: 'tripcoil_incidents_total{workflow="large", kind="loop"}'
        values: 0+4x15
      - series: 'tripcoil_active_sessions{workflow="large"}'
        values: 3000x15
      - series: 'tripcoil_incidents_total{workflow="tiny", kind="loop"}'
        values: 0 1x14
      - series: 'tripcoil_active_sessions{workflow="tiny"}'
        values: 1x15
    promql_expr_test:
      - eval_time: 12m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilManyAgentsHalted", alertstate="firing"})
        exp_samples: [{labels: '{workflow="small"}', value: 1}]

  - name: the first disobeyed halt fires, and a missed scrape does not bring it back
    interval: 1m
    input_series:
      - series: 'tripcoil_commands_disobeyed_total{workflow="coder"}'
        values: _x5 1x24 stale 1x30
    promql_expr_test:
      - eval_time: 4m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilCommandsNotObeyed", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilCommandsNotObeyed", alertstate="firing"})
        exp_samples: [{labels: '{workflow="coder"}', value: 1}]
      - eval_time: 25m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilCommandsNotObeyed", alertstate="firing"})
        exp_samples: []
      - eval_time: 45m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilCommandsNotObeyed", alertstate="firing"})
        exp_samples: []

  - name: a write with an unknown outcome
    interval: 1m
    input_series:
      - series: 'tripcoil_trips_total{workflow="billing", rule="risk.unknown_outcome"}'
        values: _x5 1x30 2x5
      - series: 'tripcoil_trips_total{workflow="sales", rule="risk.duplicate"}'
        values: _x5 1+1x35
    promql_expr_test:
      - eval_time: 6m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilWriteOutcomeUnknown", alertstate="firing"})
        exp_samples: [{labels: '{workflow="billing"}', value: 1}]
      - eval_time: 30m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilWriteOutcomeUnknown", alertstate="firing"})
        exp_samples: []
      - eval_time: 38m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilWriteOutcomeUnknown", alertstate="firing"})
        exp_samples: [{labels: '{workflow="billing"}', value: 1}]

  - name: resets become routine, and approvals do not count
    interval: 5m
    input_series:
      - series: 'tripcoil_overrides_total{instance="a", kind="reset"}'
        values: 0x24 0+1x8 8x30
      - series: 'tripcoil_overrides_total{instance="b", kind="raise_budget"}'
        values: 0x24 0+1x4 4x34
      - series: 'tripcoil_overrides_total{instance="a", kind="approve"}'
        values: 0+5x60
    promql_expr_test:
      - eval_time: 2h
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilOverridesRoutine", alertstate="firing"})
        exp_samples: []
      - eval_time: 4h
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilOverridesRoutine", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: a job that is redone every two minutes fires, and a few repeats do not
    interval: 2m
    input_series:
      - series: 'tripcoil_jobs_redone_total{workflow="retried"}'
        values: 0+1x30
      - series: 'tripcoil_jobs_redone_total{workflow="popular"}'
        values: 0x20 3x9
    promql_expr_test:
      - eval_time: 1h
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilJobRedone", alertstate="firing"})
        exp_samples: [{labels: '{workflow="retried"}', value: 1}]

  - name: a surge fires, and a steady or a daily high does not
    interval: 5m
    input_series:
      - series: 'tripcoil_cost_usd_total{workflow="surging"}'
        values: 0+1x312 318+6x24
      - series: 'tripcoil_cost_usd_total{workflow="steady"}'
        values: 0+6x337
      - series: 'tripcoil_cost_usd_total{workflow="nightly"}'
        values: 0x24 6+6x24 150x262 156+6x24
    promql_expr_test:
      - eval_time: 26h
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilSpendSurge", alertstate="firing"})
        exp_samples: []
      - eval_time: 27h30m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilSpendSurge", alertstate="firing"})
        exp_samples: [{labels: '{workflow="surging"}', value: 1}]

  - name: a role is down when none of its processes is ready
    interval: 1m
    input_series:
      - series: 'tripcoil_info{instance="p1", role="processor"}'
        values: 1x5 stale
      - series: 'tripcoil_ready{instance="p1"}'
        values: 1x5 stale
      - series: 'tripcoil_info{instance="c1", role="control"}'
        values: 1x80
      - series: 'tripcoil_ready{instance="c1"}'
        values: 0x80
      - series: 'tripcoil_info{instance="c2", role="control"}'
        values: 1x80
      - series: 'tripcoil_ready{instance="c2"}'
        values: 1x80
    promql_expr_test:
      - eval_time: 5m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRoleDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 10m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRoleDown", alertstate="firing"})
        exp_samples: [{labels: '{role="processor"}', value: 1}]

  - name: tripcoil was never scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - eval_time: 5m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRoleDown", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: verdicts come late
    interval: 1m
    input_series:
      - series: 'tripcoil_span_to_verdict_seconds_bucket{le="1"}'
        values: 0+100x10 1000x15
      - series: 'tripcoil_span_to_verdict_seconds_bucket{le="10"}'
        values: 0+100x26
      - series: 'tripcoil_span_to_verdict_seconds_bucket{le="+Inf"}'
        values: 0+100x26
    promql_expr_test:
      - eval_time: 10m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilFallingBehind", alertstate="firing"})
        exp_samples: []
      - eval_time: 22m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilFallingBehind", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: refusals that go on, and not a burst
    interval: 1m
    input_series:
      - series: 'tripcoil_otlp_refusals_total{reason="unauthorized"}'
        values: 0+3x15
      - series: 'tripcoil_otlp_refusals_total{reason="overloaded"}'
        values: 0 50x14
    promql_expr_test:
      - eval_time: 13m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRefusingSpans", alertstate="firing"})
        exp_samples: [{labels: '{reason="unauthorized"}', value: 1}]

  - name: one record set aside
    interval: 1m
    input_series:
      - series: 'tripcoil_records_set_aside_total'
        values: 0x5 1x5
    promql_expr_test:
      - eval_time: 5m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRecordsSetAside", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilRecordsSetAside", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: a refused policy file
    interval: 1m
    input_series:
      - series: 'tripcoil_policy_file_ok'
        values: 1x5 0x15
    promql_expr_test:
      - eval_time: 10m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilPolicyNotInForce", alertstate="firing"})
        exp_samples: []
      - eval_time: 17m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilPolicyNotInForce", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: processes disagree on the policy
    interval: 1m
    input_series:
      - series: 'tripcoil_policy_info{instance="a", digest="old"}'
        values: 1x30
      - series: 'tripcoil_policy_info{instance="b", digest="old"}'
        values: 1x14 stale
      - series: 'tripcoil_policy_info{instance="b", digest="new"}'
        values: _x15 1x15
    promql_expr_test:
      - eval_time: 14m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilPolicyNotInForce", alertstate="firing"})
        exp_samples: []
      - eval_time: 27m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilPolicyNotInForce", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: the model loads at first, and later does not
    interval: 1m
    input_series:
      - series: 'tripcoil_embeddings_ready'
        values: 0 1x14 0x15
    promql_expr_test:
      - eval_time: 12m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilEmbeddingsOff", alertstate="firing"})
        exp_samples: []
      - eval_time: 28m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilEmbeddingsOff", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: a blind spot that lasts, across the doctor's fresh start, and advice that is no alarm
    interval: 1m
    input_series:
      - series: 'tripcoil_trace_problems{service_name="billing", problem="content_off", blinding="true"}'
        values: 1x9 stale 1x10
      - series: 'tripcoil_trace_problems{service_name="billing", problem="batch_delay", blinding="false"}'
        values: 1x20
    promql_expr_test:
      - eval_time: 10m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilTracesIncomplete", alertstate="firing"})
        exp_samples: []
      - eval_time: 17m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilTracesIncomplete", alertstate="firing"})
        exp_samples: [{labels: '{problem="content_off", service_name="billing"}', value: 1}]

  - name: a retry is no failure
    interval: 1m
    input_series:
      - series: 'tripcoil_deliveries_total{to="webhook", result="retried"}'
        values: 0+1x10
      - series: 'tripcoil_deliveries_total{to="webhook", result="failed"}'
        values: 0x8 1x2
    promql_expr_test:
      - eval_time: 8m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilWebhookFailing", alertstate="firing"})
        exp_samples: []
      - eval_time: 10m
        expr: count without (alertname, alertstate, severity) (ALERTS{alertname="TripcoilWebhookFailing", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]
