{{- $watch := include "termtrace.watch.values" . | fromYaml }}
{{- $account := include "termtrace.watch.serviceAccount" . }}
{{- $name := include "termtrace.watch.name" . }}
{{- $verbs := ternary "[get, list, watch, patch]" "[get, list, watch]" $watch.dryRuns }}
{{- if and $account .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
rules:
  # The kinds whose deletions it follows.
  - apiGroups: [""]
    resources: [namespaces, pods, persistentvolumeclaims, persistentvolumes]
    verbs: {{ $verbs }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: {{ $verbs }}
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: {{ $verbs }}
  {{- range $watch.kinds }}
  {{- $group := splitList "." . | rest | join "." }}
  {{- if and $watch.dryRuns (eq $group "admissionregistration.k8s.io") }}
  {{- fail (printf "watch.dryRuns cannot go with %s, since no admission policy guards the admission rules themselves" .) }}
  {{- end }}
  - apiGroups: [{{ quote $group }}]
    resources: [{{ splitList "." . | first | quote }}]
    verbs: {{ $verbs }}
  {{- end }}
  # What a deletion may be waiting for: a node, an aggregated API or a Job.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # It reads what the agents and controllers have said of an object.
  - apiGroups: [""]
    resources: [events]
    verbs: [list{{ if $watch.events }}, create{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
    namespace: {{ .Release.Namespace | quote }}
{{- if and $watch.dryRuns (include "termtrace.hasAdmissionPolicies" .) }}
---
# RBAC cannot limit `patch` to dry runs, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"]}
  matchConditions:
    - name: is-the-watcher
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  validations:
    # A dry run must pass, or this refusal would hide that of another policy or a webhook.
    - expression: >-
        request.dryRun || (request.operation == "CREATE" && request.resource.resource == "events"
        && request.resource.group in ["", "events.k8s.io"])
      message: termtrace watch may only make dry runs and create Events
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
