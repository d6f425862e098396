{{- if include "termtrace.hasScc" . -}}
{{- $name := include "termtrace.name" . -}}
# None of OpenShift's own constraints admits the agent but `privileged`, which allows far more.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ $name }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
priority: 0
allowPrivilegedContainer: {{ .Values.privileged }}
allowPrivilegeEscalation: true
allowHostPID: true
allowHostIPC: false
allowHostNetwork: {{ .Values.hostNetwork }}
allowHostPorts: {{ .Values.hostNetwork }}
allowHostDirVolumePlugin: true
volumes: [hostPath, projected, secret]
readOnlyRootFilesystem: true
allowedCapabilities: {{ toJson .Values.capabilities }}
defaultAddCapabilities: []
requiredDropCapabilities: []
runAsUser: {type: RunAsAny}
# MustRunAs would also demand the namespace's level.
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
# A named profile would become the pod's default, also where the values ask for none.
seccompProfiles: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ $name }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-scc
subjects:
  - kind: ServiceAccount
    name: {{ include "termtrace.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
