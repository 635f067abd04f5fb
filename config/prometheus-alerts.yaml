# Alert rules for Prometheus: list this file under `rule_files`. See docs/reference/monitoring.md.
groups:
  - name: decision
    rules:
      - alert: DecisionActiveFailing
        expr: |
          sum by (job, scenario) (rate(decision_total{mode="ACTIVE", reason=~"GUARD_ERROR|UNAVAILABLE|CIRCUIT_OPEN|SATURATED|TIMEOUT|PROVIDER_ERROR|INVALID_RESULT|OVERRIDE_ERROR|STORE_FAILED"}[5m]))
            / sum by (job, scenario) (rate(decision_total{mode="ACTIVE"}[5m])) > 0.05
        for: 6m  # Longer than the range, so that one failure in a quiet hour wakes nobody.
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.scenario }}: {{ $value | humanizePercentage }} of ACTIVE calls fail"
          description: Callers get the baseline instead. `decision report` gives the reasons.

      - alert: DecisionLeftActive
        # At the last hour's share, 20 or more of the calls would have been ACTIVE, and none was.
        expr: |
          sum by (job, scenario) (increase(decision_total{mode="SHADOW"}[10m]))
            * sum by (job, scenario) (increase(decision_total{mode="ACTIVE"}[1h] offset 10m))
            / sum by (job, scenario) (increase(decision_total[1h] offset 10m)) >= 20
          unless sum by (job, scenario) (increase(decision_total{mode="ACTIVE"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scenario }} was ACTIVE, and now runs only in SHADOW"
          description: A rollback, a new version or an unreachable store. `decision status` says which.

      - alert: DecisionShadowFailing
        expr: |
          sum by (job, scenario) (rate(decision_total{mode="SHADOW", reason=~"GUARD_ERROR|UNAVAILABLE|CIRCUIT_OPEN|SATURATED|TIMEOUT|PROVIDER_ERROR|INVALID_RESULT|OVERRIDE_ERROR"}[5m]))
            / sum by (job, scenario) (rate(decision_total{mode="SHADOW", reason!="SAMPLED_OUT"}[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scenario }}: the new logic fails on {{ $value | humanizePercentage }} of SHADOW calls"
          description: Callers are not affected. `decision report` gives the reasons.

      - alert: DecisionStoreFailing
        expr: sum by (job) (rate(decision_failure_total{stage="store"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Decisions cannot be stored
          description: ACTIVE serves the baseline, and rollout commands may not arrive. Run `decision doctor`.

      - alert: DecisionCallsSkipped
        expr: |
          sum by (job, scenario, reason) (rate(decision_total{reason=~"DROPPED|INVALID_REQUEST"}[5m]))
            / on (job, scenario) group_left
              sum by (job, scenario) (rate(decision_total{reason!="SAMPLED_OUT"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scenario }}: {{ $value | humanizePercentage }} of calls are {{ $labels.reason }}"
          description: They leave no record. For DROPPED raise queue-megabytes or lower sample-rate; for INVALID_REQUEST see the log.

      - alert: DecisionOutcomesOrLabelsFailing
        expr: sum by (job, scenario, stage) (increase(decision_failure_total{stage=~"outcome|label"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scenario }}: a write failed at the stage {{ $labels.stage }}"
          description: The `decision` logger names the cause.

      - alert: DecisionBudgetDenied
        expr: sum by (job, provider) (rate(decision_total{reason="BUDGET_DENIED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The provider {{ $labels.provider }} is denied its budget"
          description: Its calls get the baseline. Run `decision budget`.

      - alert: DecisionBacklog
        expr: max by (job, instance) (decision_queue_depth) > 2000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} calls are waiting on {{ $labels.instance }}"
          description: The provider or the store is too slow. Lower sample-rate, or raise provider-threads.
