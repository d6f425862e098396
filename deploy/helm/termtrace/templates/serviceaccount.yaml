{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "termtrace.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
{{- end }}
