# Prometheus alerts on termtrace's metrics. Test them with: promtool test rules alerts.test.yaml
groups:
  - name: termtrace
    rules:
      - alert: TermtraceTeardownStuck
        expr: sum by (node, k8s_namespace_name, step, cause) (termtrace_steps_stuck) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A teardown{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} on {{ $labels.node }} is stuck at {{ $labels.step }}: {{ $labels.cause }}"
          description: "Steps stuck: {{ $value }}. `termtrace why` on the node names the pods and the fix."
          # SETTING: put the address of your copy of termtrace's docs folder in $docs. Every alert uses it.
          runbook_url: &runbook >-
            {{ $docs := "docs" }}{{ $docs }}/{{ with $labels.cause }}runbook.md#{{ . }}{{ else }}dashboards.md#alerts{{ end }}

      - alert: TermtraceManyTeardownsStuck
        expr: sum by (node, cause) (termtrace_steps_stuck) >= 5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} teardown steps on {{ $labels.node }} are stuck: {{ $labels.cause }}"
          description: The fault is probably the node's, and a drain will hang on it.
          runbook_url: *runbook

      # Two watchers overlap in an upgrade, so this takes the greater count and not the sum. One that
      # has lost the API server starts no alert, as what it knows may be stale. The second half keeps
      # an alert that fires already from ending and firing again over an outage or a restart.
      - alert: TermtraceObjectHeld
        expr: |
          max by (kind, k8s_namespace_name, cause) (
            termtrace_objects_held > 0 unless on (job, instance) termtrace_api_connected == 0
          )
          or (
            max by (kind, k8s_namespace_name, cause) (max_over_time(termtrace_objects_held[5m])) > 0
            and on (kind, k8s_namespace_name, cause) ALERTS{alertname="TermtraceObjectHeld", alertstate="firing"}
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A {{ $labels.kind }}'s deletion is held{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}: {{ $labels.cause }}"
          description: "Objects held: {{ $value }}. The watcher's log names them and the fix."
          runbook_url: *runbook

      # A series begins at 1, which increase() does not count, so a new one is taken whole.
      - alert: TermtraceForcedKills
        expr: |
          sum by (k8s_namespace_name, workload_kind, workload_name, cause) (
            (max_over_time(termtrace_teardowns_forced_total[1h]) unless termtrace_teardowns_forced_total offset 1h)
            or increase(termtrace_teardowns_forced_total[1h])
          ) >= 3
        labels:
          severity: info
        annotations:
          summary: "Pods of {{ $labels.k8s_namespace_name }}{{ with $labels.workload_name }}/{{ . }}{{ end }} are killed when their grace runs out: {{ $labels.cause }}"
          description: 'Forced kills in the last hour: {{ printf "%.0f" $value }}.'
          runbook_url: *runbook

      # A mean of over 20 s, in 5 teardowns or more. The series with no namespace hold many
      # workloads, so they are left out.
      - alert: TermtraceSlowRollouts
        expr: |
          sum by (k8s_namespace_name, workload_kind, workload_name) (
            (max_over_time(termtrace_critical_path_time_seconds_total[1h]) unless termtrace_critical_path_time_seconds_total offset 1h)
            or increase(termtrace_critical_path_time_seconds_total[1h])
          )
          / (sum by (k8s_namespace_name, workload_kind, workload_name) (
            (max_over_time(termtrace_teardowns_ended_total{k8s_namespace_name!=""}[1h]) unless termtrace_teardowns_ended_total offset 1h)
            or increase(termtrace_teardowns_ended_total{k8s_namespace_name!=""}[1h])
          ) >= 5)
          > 20
        labels:
          severity: info
        annotations:
          summary: "Pods of {{ $labels.k8s_namespace_name }}{{ with $labels.workload_name }}/{{ . }}{{ end }} are slow to go, which holds up rollouts and drains"
          description: "In the last hour they took {{ humanizeDuration $value }} on average. `kubectl termtrace profile -n {{ $labels.k8s_namespace_name }}` says what for."
          runbook_url: *runbook

      # The grace and the preStop hook take as long as the application asks for.
      - alert: TermtraceStepSlow
        expr: |
          histogram_quantile(0.9, sum by (node, step, le) (
            rate(termtrace_step_duration_seconds_bucket{step!~"grace|prestop"}[15m])
          )) > 5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.step }} step is slow on {{ $labels.node }}"
          description: One in ten takes over {{ humanizeDuration $value }}.
          runbook_url: *runbook

      - alert: TermtraceLosingData
        expr: |
          sum by (node, reason) (
            increase(termtrace_dropped_total{reason=~"ring-full|map-full|probe-skipped|unreadable|spans"}[10m])
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "termtrace {{ with $labels.node }}on {{ . }}{{ else }}watch{{ end }} keeps losing data: {{ $labels.reason }}"
          description: "{{ if $labels.node }}Teardowns on this node{{ else }}Held objects{{ end }} may be partial, or missing from the traces."
          runbook_url: *runbook

      # An agent that is meant to run without the API server has never been connected. The watcher
      # has no node, and TermtraceWatcherBlind covers it.
      - alert: TermtraceApiDisconnected
        expr: termtrace_api_connected{node!=""} == 0 and max_over_time(termtrace_api_connected[1d]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: termtrace on {{ $labels.node }} has lost the API server
          description: It still traces the node, without workloads, triggers and the API's steps.
          runbook_url: *runbook

      - alert: TermtraceAgentDown
        expr: up{job=~".*termtrace.*", container!="watch"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: termtrace at {{ $labels.instance }} does not answer
          description: A teardown that gets stuck on its node raises no alert.
          runbook_url: *runbook

      # Of two watchers in an upgrade, one that sees everything is enough.
      - alert: TermtraceWatcherBlind
        expr: min by (job) (termtrace_kinds_unwatched + on (job, instance) (1 - termtrace_api_connected)) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: termtrace watch cannot see all of its kinds
          description: It lacks the API server or a right, so a deletion that is held may raise no alert.
          runbook_url: *runbook

      # A pod that cannot be scheduled is no target, so this looks back an hour for one.
      - alert: TermtraceWatcherDown
        expr: |
          group by (job) (max_over_time(up{job=~".*termtrace.*", container="watch"}[1h]))
          unless on (job) up{container="watch"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: termtrace watch does not answer
          description: A deletion that is held raises no alert.
          runbook_url: *runbook
