{{- if .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "termtrace.name" . }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
rules:
  # When a pod's deletion began, why, and what holds it. An agent asks only for its own node's
  # pods, but RBAC cannot say that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # The node's labels, to name the selector for which the kubelet refused a pod.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if .Values.agent.events }}
  # The cause in `kubectl describe pod`. This is the agent's only write.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "termtrace.name" . }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "termtrace.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "termtrace.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
