{{- $account := include "termtrace.watch.serviceAccount" . }}
{{- if and $account .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
{{- end }}
