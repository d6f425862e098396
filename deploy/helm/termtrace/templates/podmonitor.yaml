{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "termtrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "termtrace.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "termtrace.release" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [agent, watch]}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # Otherwise a label of the scraped pod would displace one of the same name on a metric.
      honorLabels: true
{{- end }}
