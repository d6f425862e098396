{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "termtrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "termtrace.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "termtrace.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # Otherwise a label of the agent's own pod would displace one of the same name on a metric.
      honorLabels: true
{{- end }}
