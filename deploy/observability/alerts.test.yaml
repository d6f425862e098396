# Each alert fires on its fault, and stays silent on what only looks like it.
rule_files:
  - alerts.yaml

tests:
  - name: stuck steps
    interval: 1m
    input_series:
      - series: termtrace_steps_stuck{node="a", step="delete", cause="threaded-cgroup"}
        values: 1x20 0x5
      - series: termtrace_steps_stuck{node="brief", step="volumes", cause="volume-busy"}
        values: 0x2 9x3 0x20
      - series: termtrace_steps_stuck{node="b", step="signal", cause="daemon-stalled"}
        values: 0x6 3x14 0x4
      - series: termtrace_steps_stuck{node="b", step="report", cause="daemon-stalled"}
        values: 0x6 2x14 0x4
    alert_rule_test:
      - alertname: TermtraceTeardownStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, step: delete, cause: threaded-cgroup}
            exp_annotations:
              summary: "A teardown on a is stuck at delete: threaded-cgroup"
              description: "Steps stuck: 1. `termtrace why` on the node names the pods and the fix."
              runbook_url: docs/runbook.md#threaded-cgroup
      - {alertname: TermtraceTeardownStuck, eval_time: 23m, exp_alerts: []}
      - {alertname: TermtraceManyTeardownsStuck, eval_time: 12m, exp_alerts: []}
      - alertname: TermtraceManyTeardownsStuck
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, node: b, cause: daemon-stalled}
            exp_annotations:
              summary: "5 teardown steps on b are stuck: daemon-stalled"
              description: The fault is probably the node's, and a drain will hang on it.
              runbook_url: docs/runbook.md#daemon-stalled

  - name: forced kills, in series that are new and in series that are old
    interval: 1m
    input_series:
      - series: termtrace_teardowns_forced_total{node="a", k8s_namespace_name="prod", workload_kind="Deployment", workload_name="web", cause="shutdown-overrun"}
        values: _x80 1x100
      - series: termtrace_teardowns_forced_total{node="b", k8s_namespace_name="prod", workload_kind="Deployment", workload_name="web", cause="shutdown-overrun"}
        values: _x80 2x100
      - series: termtrace_teardowns_forced_total{node="a", k8s_namespace_name="batch", cause="stop-signal-unhandled"}
        values: 50x80 54x100
      - series: termtrace_teardowns_forced_total{node="a", k8s_namespace_name="rare", cause="shutdown-overrun"}
        values: 50x80 51x100
    alert_rule_test:
      - alertname: TermtraceForcedKills
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: info, k8s_namespace_name: prod, workload_kind: Deployment, workload_name: web, cause: shutdown-overrun}
            exp_annotations:
              summary: "Pods of prod/web are killed when their grace runs out: shutdown-overrun"
              description: "Forced kills in the last hour: 3."
              runbook_url: docs/runbook.md#shutdown-overrun
          - exp_labels: {severity: info, k8s_namespace_name: batch, cause: stop-signal-unhandled}
            exp_annotations:
              summary: "Pods of batch are killed when their grace runs out: stop-signal-unhandled"
              description: "Forced kills in the last hour: 4."
              runbook_url: docs/runbook.md#stop-signal-unhandled
      - {alertname: TermtraceForcedKills, eval_time: 150m, exp_alerts: []}

  - name: a slow step, beside a long grace and a quick step
    interval: 1m
    input_series:
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="network", le="5"}', values: 0x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="network", le="10"}', values: 0+1x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="network", le="+Inf"}', values: 0+1x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="grace", le="5"}', values: 0x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="grace", le="10"}', values: 0+1x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="grace", le="+Inf"}', values: 0+1x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="delete", le="5"}', values: 0+1x40}
      - {series: 'termtrace_step_duration_seconds_bucket{node="a", step="delete", le="+Inf"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: TermtraceStepSlow, eval_time: 20m, exp_alerts: []}
      - alertname: TermtraceStepSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, step: network}
            exp_annotations:
              summary: The network step is slow on a
              description: One in ten takes over 9.5s.
              runbook_url: docs/dashboards.md#alerts

  - name: losses that go on, beside one burst and bytes that were no shim call
    interval: 1m
    input_series:
      - {series: 'termtrace_dropped_total{node="a", reason="ring-full"}', values: 0+10x20}
      - {series: 'termtrace_dropped_total{node="b", reason="ring-full"}', values: 0x12 500x7}
      - {series: 'termtrace_dropped_total{node="a", reason="ttrpc-garbage"}', values: 0+10x20}
    alert_rule_test:
      - alertname: TermtraceLosingData
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: ring-full}
            exp_annotations:
              summary: "termtrace on a keeps losing data: ring-full"
              description: Teardowns on this node may be partial, or missing from the traces.
              runbook_url: docs/dashboards.md#alerts

  - name: an API server that was lost, beside one that was never there
    interval: 1m
    input_series:
      - {series: 'termtrace_api_connected{node="a"}', values: 1 0x20}
      - {series: 'termtrace_api_connected{node="standalone"}', values: 0x21}
      - {series: 'termtrace_api_connected{node="connected"}', values: 1x21}
    alert_rule_test:
      - alertname: TermtraceApiDisconnected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: termtrace on a has lost the API server
              description: It still traces the node, without workloads, triggers and the API's steps.
              runbook_url: docs/dashboards.md#alerts

  - name: an agent that is down, beside one that restarts and another job
    interval: 1m
    input_series:
      - {series: 'up{job="kube-system/termtrace", instance="a"}', values: 0x15}
      - {series: 'up{job="kube-system/termtrace", instance="b"}', values: 1x12 0x2}
      - {series: 'up{job="kubelet", instance="a"}', values: 0x15}
    alert_rule_test:
      - alertname: TermtraceAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: kube-system/termtrace, instance: a}
            exp_annotations:
              summary: termtrace at a does not answer
              description: A teardown that gets stuck on its node raises no alert.
              runbook_url: docs/dashboards.md#alerts
