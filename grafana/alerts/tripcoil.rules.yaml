# Prometheus rules. Test a change with `promtool test rules tripcoil.test.yaml`.
#
# A counter's series appears with its first event, which `increase` cannot see. Where one event matters,
# `max_over_time(...) unless last_over_time(... offset ...)` adds the series that are new.
groups:
  - name: tripcoil-agents
    rules:
      - alert: TripcoilSessionsBlockedTooLong
        expr: max by (workflow, cause) (tripcoil_longest_block_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.workflow }} session has waited {{ $value | humanizeDuration }} ({{ $labels.cause }})"
          action: Answer the approval in the console, or look at the service that is down.

      - alert: TripcoilServiceDown
        expr: max by (service) (tripcoil_breaker_state{state="closed"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.service }} has not closed for 5 minutes"
          action: The console has the last error. Its sessions resume by themselves once a probe succeeds.

      - alert: TripcoilManyAgentsHalted
        expr: |
          sum by (workflow) (increase(tripcoil_incidents_total{kind=~"loop|budget"}[5m])) >= 5
            > 0.2 * max by (workflow) (tripcoil_active_sessions)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "More than a fifth of {{ $labels.workflow }} sessions are being halted"
          action: Look for a recent change to its prompt, model, tools or policy. If the halts are wrong, set it to shadow.

      - alert: TripcoilCommandsNotObeyed
        expr: |
          sum by (workflow) (
            (max_over_time(tripcoil_commands_disobeyed_total[15m])
              unless last_over_time(tripcoil_commands_disobeyed_total[10m] offset 15m))
            or increase(tripcoil_commands_disobeyed_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.workflow }} agent went on after it was halted"
          action: End it by other means, then check that it has a Guard that reaches the server.

      - alert: TripcoilWriteOutcomeUnknown
        expr: |
          sum by (workflow) (
            (max_over_time(tripcoil_trips_total{rule="risk.unknown_outcome"}[15m])
              unless last_over_time(tripcoil_trips_total{rule="risk.unknown_outcome"}[10m] offset 15m))
            or increase(tripcoil_trips_total{rule="risk.unknown_outcome"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.workflow }} write may or may not have happened"
          action: Check in the system that it wrote to, then resolve the write in the console.

      - alert: TripcoilOverridesRoutine
        expr: sum(increase(tripcoil_overrides_total{kind=~"reset|raise_budget|lift"}[1d])) >= 10
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Operators undo ten or more halts a day
          action: Read their reasons in the audit log, and change the policy instead.

      - alert: TripcoilJobRedone
        expr: sum by (workflow) (increase(tripcoil_jobs_redone_total[1h])) >= 10
        labels: {severity: warning}
        annotations:
          summary: "Sessions of {{ $labels.workflow }} keep doing one job again"
          action: Open the session that the server's log names, and find what starts it. Silence this for a job that is meant to recur.

      - alert: TripcoilSpendSurge
        expr: |
          sum by (workflow) (increase(tripcoil_cost_usd_total[1h])) > 10
            > 3 * sum by (workflow) (increase(tripcoil_cost_usd_total[1h] offset 1d))
            > 3 * sum by (workflow) (increase(tripcoil_cost_usd_total[1d] offset 1h)) / 24
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workflow }} spends over three times what it usually does in an hour"
          action: The cost dashboard shows which model, and the console which sessions.

  - name: tripcoil-pipeline
    rules:
      - alert: TripcoilRoleDown
        expr: |
          group by (role) (last_over_time(tripcoil_info[1h]))
            unless group by (role) (tripcoil_info and on (job, instance) tripcoil_ready == 1)
          or absent(last_over_time(tripcoil_info[1h]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No tripcoil process is ready{{ with $labels.role }} in the role {{ . }}{{ end }}'
          action: Read its log. Until it is back, Guards go on under local rules and may refuse R3 and R4 writes.

      - alert: TripcoilFallingBehind
        expr: histogram_quantile(0.9, sum by (le) (rate(tripcoil_span_to_verdict_seconds_bucket[5m]))) > 2.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Verdicts come seconds after their spans
          action: Add processors, up to the number of partitions.

      - alert: TripcoilRefusingSpans
        expr: sum by (reason) (rate(tripcoil_otlp_refusals_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "OTLP requests are being refused: {{ $labels.reason }}"
          action: >-
            The collector's log has the first refusal of each kind. If it is overloaded, add collectors, or processors
            if their backlog is high.

      - alert: TripcoilRecordsSetAside
        expr: sum(increase(tripcoil_records_set_aside_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records could not be read or judged
          action: The log has the cause. On Kafka they are kept in the topic tripcoil.set-aside.

      - alert: TripcoilPolicyNotInForce
        expr: min(tripcoil_policy_file_ok) == 0 or count(group by (digest) (tripcoil_policy_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The policy file is refused, or processes hold different policies
          action: Run `tripcoil policy check` on it, and give every process the same file and --mode.

      - alert: TripcoilTracesIncomplete
        expr: max by (service_name, problem) (max_over_time(tripcoil_trace_problems{blinding="true"}[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.service_name }} are not fully protected ({{ $labels.problem }})"
          action: Run `tripcoil doctor`, which says what is not checked and how to fix it.

      - alert: TripcoilEmbeddingsOff
        expr: min(tripcoil_embeddings_ready) == 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: The embedding model did not load, so reworded loops are found by shared words only
          action: The processor's log has the cause.

      - alert: TripcoilWebhookFailing
        expr: sum(increase(tripcoil_deliveries_total{to="webhook", result=~"failed|dropped"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Incidents did not reach the webhook
          action: The log has the receiver's answer, and the console has the incidents.
