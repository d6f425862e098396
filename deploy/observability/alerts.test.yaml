# Each alert fires on its fault, and stays silent on what only looks like it.
rule_files:
  - alerts.yaml

tests:
  - name: stuck steps
    interval: 1m
    input_series:
      - series: termtrace_steps_stuck{node="a", k8s_namespace_name="prod", step="delete", cause="threaded-cgroup"}
        values: 1x20 0x5
      - series: termtrace_steps_stuck{node="brief", step="volumes", cause="volume-busy"}
        values: 0x2 9x3 0x20
      - series: termtrace_steps_stuck{node="b", k8s_namespace_name="prod", step="signal", cause="daemon-stalled"}
        values: 0x6 3x14 0x4
      - series: termtrace_steps_stuck{node="b", k8s_namespace_name="batch", step="report", cause="daemon-stalled"}
        values: 0x6 2x14 0x4
    alert_rule_test:
      - alertname: TermtraceTeardownStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, k8s_namespace_name: prod, step: delete, cause: threaded-cgroup}
            exp_annotations:
              summary: "A teardown in prod on a is stuck at delete: threaded-cgroup"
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

  - name: a slow rollout over a new and an old series, beside a quick one, one slow pod and the overflow
    interval: 1m
    input_series:
      - series: termtrace_teardowns_ended_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="web"}
        values: _x80 3x100
      - series: termtrace_critical_path_time_seconds_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="web", step="grace"}
        values: _x80 75x100
      - series: termtrace_critical_path_time_seconds_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="web", step="prestop"}
        values: _x80 15x100
      - series: termtrace_teardowns_ended_total{node="b", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="web"}
        values: 50x80 53x100
      - series: termtrace_critical_path_time_seconds_total{node="b", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="web", step="grace"}
        values: 100x80 190x100
      - series: termtrace_teardowns_ended_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="quick"}
        values: _x80 400x100
      - series: termtrace_critical_path_time_seconds_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="quick", step="grace"}
        values: _x80 800x100
      - series: termtrace_teardowns_ended_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="once"}
        values: _x80 1x100
      - series: termtrace_critical_path_time_seconds_total{node="a", k8s_namespace_name="shop", workload_kind="Deployment", workload_name="once", step="grace"}
        values: _x80 600x100
      - series: termtrace_teardowns_ended_total{node="a"}
        values: _x80 10x100
      - series: termtrace_critical_path_time_seconds_total{node="a", step="grace"}
        values: _x80 900x100
    alert_rule_test:
      - {alertname: TermtraceSlowRollouts, eval_time: 70m, exp_alerts: []}
      - alertname: TermtraceSlowRollouts
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: info, k8s_namespace_name: shop, workload_kind: Deployment, workload_name: web}
            exp_annotations:
              summary: Pods of shop/web are slow to go, which holds up rollouts and drains
              description: In the last hour they took 30s on average. `kubectl termtrace profile -n shop` says what for.
              runbook_url: docs/dashboards.md#alerts
      - {alertname: TermtraceSlowRollouts, eval_time: 150m, exp_alerts: []}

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
      - {series: 'termtrace_dropped_total{reason="spans"}', values: 0+10x20}
    alert_rule_test:
      - alertname: TermtraceLosingData
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: ring-full}
            exp_annotations:
              summary: "termtrace on a keeps losing data: ring-full"
              description: Teardowns on this node may be partial, or missing from the traces.
              runbook_url: docs/dashboards.md#alerts
          - exp_labels: {severity: warning, reason: spans}
            exp_annotations:
              summary: "termtrace watch keeps losing data: spans"
              description: Held objects may be partial, or missing from the traces.
              runbook_url: docs/dashboards.md#alerts

  - name: an API server that was lost, beside one that was never there and the watcher's
    interval: 1m
    input_series:
      - {series: 'termtrace_api_connected{node="a"}', values: 1 0x20}
      - {series: 'termtrace_api_connected{node="standalone"}', values: 0x21}
      - {series: 'termtrace_api_connected{node="connected"}', values: 1x21}
      - {series: 'termtrace_api_connected{instance="watcher"}', values: 1 0x20}
    alert_rule_test:
      - alertname: TermtraceApiDisconnected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: termtrace on a has lost the API server
              description: It still traces the node, without workloads, triggers and the API's steps.
              runbook_url: docs/dashboards.md#alerts

  - name: an agent that is down, beside one that restarts, the watcher and another job
    interval: 1m
    input_series:
      - {series: 'up{job="kube-system/termtrace", instance="a"}', values: 0x15}
      - {series: 'up{job="kube-system/termtrace", instance="b"}', values: 1x12 0x2}
      - {series: 'up{job="kube-system/termtrace", instance="c", container="watch"}', values: 0x15}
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

  - name: held objects, beside one that is soon released and a watcher with none
    interval: 1m
    input_series:
      - {series: 'termtrace_objects_held{instance="a", kind="VirtualMachine", k8s_namespace_name="prod", cause="finalizer-held"}', values: 2x20 0x10}
      - {series: 'termtrace_objects_held{instance="a", kind="PersistentVolume", cause="object-in-use"}', values: 1x12 0x18}
      - {series: 'termtrace_objects_held{instance="a", kind="Namespace", k8s_namespace_name="brief", cause="api-unavailable"}', values: 1x8 0x22}
      - {series: 'termtrace_objects_held{instance="idle"}', values: 0x30}
      - {series: 'termtrace_api_connected{instance="a"}', values: 1x30}
    alert_rule_test:
      - {alertname: TermtraceObjectHeld, eval_time: 9m, exp_alerts: []}
      - alertname: TermtraceObjectHeld
        eval_time: 11m
        exp_alerts:
          - &machines
            exp_labels: {severity: warning, kind: VirtualMachine, k8s_namespace_name: prod, cause: finalizer-held}
            exp_annotations:
              summary: "A VirtualMachine's deletion is held in prod: finalizer-held"
              description: "Objects held: 2. The watcher's log names them and the fix."
              runbook_url: docs/runbook.md#finalizer-held
          - exp_labels: {severity: warning, kind: PersistentVolume, cause: object-in-use}
            exp_annotations:
              summary: "A PersistentVolume's deletion is held: object-in-use"
              description: "Objects held: 1. The watcher's log names them and the fix."
              runbook_url: docs/runbook.md#object-in-use
      - {alertname: TermtraceObjectHeld, eval_time: 26m, exp_alerts: []}

  - name: one alert for held objects, over an upgrade that overlaps and a restart that leaves a gap
    interval: 1m
    input_series:
      - {series: 'termtrace_objects_held{instance="a", kind="VirtualMachine", k8s_namespace_name="prod", cause="finalizer-held"}', values: 2x14 stale}
      - {series: 'termtrace_objects_held{instance="b", kind="VirtualMachine", k8s_namespace_name="prod", cause="finalizer-held"}', values: _x12 2x8 stale}
      - {series: 'termtrace_objects_held{instance="c", kind="VirtualMachine", k8s_namespace_name="prod", cause="finalizer-held"}', values: _x24 2x6}
    alert_rule_test:
      - {alertname: TermtraceObjectHeld, eval_time: 13m, exp_alerts: [*machines]}
      - {alertname: TermtraceObjectHeld, eval_time: 23m, exp_alerts: [*machines]}
      - {alertname: TermtraceObjectHeld, eval_time: 27m, exp_alerts: [*machines]}

  - name: an API outage, which neither starts an alert for a held object nor ends one
    interval: 1m
    input_series:
      - {series: 'termtrace_objects_held{instance="a", kind="VirtualMachine", k8s_namespace_name="prod", cause="finalizer-held"}', values: 2x40}
      - {series: 'termtrace_objects_held{instance="a", kind="Namespace", k8s_namespace_name="late", cause="finalizer-held"}', values: _x12 1x24 0x3}
      - {series: 'termtrace_api_connected{instance="a"}', values: 1x14 0x19 1x5}
    alert_rule_test:
      - {alertname: TermtraceObjectHeld, eval_time: 30m, exp_alerts: [*machines]}
      - {alertname: TermtraceObjectHeld, eval_time: 36m, exp_alerts: [*machines]}

  - name: watchers that lack a right or the API server, beside a short outage and an upgrade
    interval: 1m
    input_series:
      - {series: 'termtrace_kinds_unwatched{job="no-right", instance="a"}', values: 1x20}
      - {series: 'termtrace_api_connected{job="no-right", instance="a"}', values: 1x20}
      - {series: 'termtrace_kinds_unwatched{job="no-api", instance="a"}', values: 0x20}
      - {series: 'termtrace_api_connected{job="no-api", instance="a"}', values: 0x20}
      - {series: 'termtrace_kinds_unwatched{job="short", instance="a"}', values: 0x10 6x9}
      - {series: 'termtrace_api_connected{job="short", instance="a"}', values: 1x10 0x9}
      - {series: 'termtrace_kinds_unwatched{job="upgrade", instance="old"}', values: 0x20}
      - {series: 'termtrace_api_connected{job="upgrade", instance="old"}', values: 1x20}
      - {series: 'termtrace_kinds_unwatched{job="upgrade", instance="new"}', values: 6x20}
      - {series: 'termtrace_api_connected{job="upgrade", instance="new"}', values: 0x20}
      - {series: 'termtrace_api_connected{job="agents", instance="a", node="a"}', values: 0x20}
    alert_rule_test:
      - alertname: TermtraceWatcherBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: no-right}
            exp_annotations: &blind
              summary: termtrace watch cannot see all of its kinds
              description: It lacks the API server or a right, so a deletion that is held may raise no alert.
              runbook_url: docs/dashboards.md#alerts
          - {exp_labels: {severity: warning, job: no-api}, exp_annotations: *blind}

  - name: watchers that are down or gone, beside one that was replaced and an agent
    interval: 1m
    input_series:
      - {series: 'up{job="down/termtrace", instance="a", container="watch"}', values: 0x20}
      - {series: 'up{job="down/termtrace", instance="b", container="termtrace"}', values: 1x20}
      - {series: 'up{job="gone/termtrace", instance="a", container="watch"}', values: 1x2 stale}
      - {series: 'up{job="replaced/termtrace", instance="a", container="watch"}', values: 0x20}
      - {series: 'up{job="replaced/termtrace", instance="b", container="watch"}', values: _x5 1x15}
      - {series: 'up{job="agents/termtrace", instance="a", container="termtrace"}', values: 0x20}
    alert_rule_test:
      - alertname: TermtraceWatcherDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: down/termtrace}
            exp_annotations: &down
              summary: termtrace watch does not answer
              description: A deletion that is held raises no alert.
              runbook_url: docs/dashboards.md#alerts
          - {exp_labels: {severity: warning, job: gone/termtrace}, exp_annotations: *down}
