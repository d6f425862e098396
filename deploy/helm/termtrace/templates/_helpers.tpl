{{- define "termtrace.name" -}}
{{- $name := ternary .Release.Name (printf "%s-termtrace" .Release.Name) (contains "termtrace" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "termtrace.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "termtrace.name" .) -}}
{{- end }}

{{- define "termtrace.image" -}}
{{- .Values.image.repository }}{{ with .Values.image.tag }}:{{ . }}{{ end }}{{ with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{- define "termtrace.release" -}}
app.kubernetes.io/name: termtrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The kubectl plugin finds the agents by the name and the component. */}}
{{- define "termtrace.selector" -}}
{{ include "termtrace.release" . }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "termtrace.labels" -}}
{{ include "termtrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "termtrace.watch.name" -}}
{{ include "termtrace.name" . }}-watch
{{- end }}

{{/*
The values under `watch`, as YAML. The defaults repeat those of values.yaml, which
`helm upgrade --reuse-values` does not read.
*/}}
{{- define "termtrace.watch.values" -}}
{{- $watch := include "termtrace.watch.defaults" . | fromYaml -}}
{{- range $key, $value := .Values.watch }}{{ $_ := set $watch $key $value }}{{ end -}}
{{- toYaml $watch -}}
{{- end }}

{{- define "termtrace.watch.defaults" -}}
enabled: true
stuckAfter: 1m
kinds: [virtualmachines.kubevirt.io, virtualmachineinstances.kubevirt.io]
events: true
dryRuns: false
port: 9465
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 128Mi}
nodeSelector: {kubernetes.io/os: linux}
{{- end }}

{{/*
The watcher's account, or nothing if no watcher is to run. Whoever brings their own account or
rights has made them for the agent, so the watcher waits until they name an account for it.
*/}}
{{- define "termtrace.watch.serviceAccount" -}}
{{- $watch := include "termtrace.watch.values" . | fromYaml -}}
{{- if not $watch.enabled -}}
{{- else if eq ($watch.serviceAccountName | default "") (include "termtrace.serviceAccount" .) -}}
{{- fail "watch.serviceAccountName must not be the agent's account, or every node would get the watcher's rights" -}}
{{- else if $watch.serviceAccountName -}}
{{- $watch.serviceAccountName -}}
{{- else if and .Values.serviceAccount.create .Values.rbac.create -}}
{{- include "termtrace.watch.name" . -}}
{{- end -}}
{{- end }}

{{- define "termtrace.watch.selector" -}}
{{ include "termtrace.release" . }}
app.kubernetes.io/component: watch
{{- end }}

{{- define "termtrace.watch.labels" -}}
{{ include "termtrace.watch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "termtrace.hasAdmissionPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end }}

{{/* The watcher gets NODE_NAME too, since otlp.endpoint and extraEnv may refer to it. */}}
{{- define "termtrace.env" -}}
{{- $otlp := .Values.otlp -}}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- with .Values.agent.runbookUrl }}
# A variable and no flag, so that it also reaches what the kubectl plugin runs here.
- name: TERMTRACE_RUNBOOK_URL
  value: {{ quote . }}
{{- end }}
{{- if $otlp.endpoint }}
- name: NODE_IP
  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: {{ quote $otlp.endpoint }}
- name: OTEL_EXPORTER_OTLP_PROTOCOL
  value: {{ $otlp.protocol }}
- name: OTEL_EXPORTER_OTLP_COMPRESSION
  value: {{ $otlp.compression }}
{{- end }}
{{- if $otlp.headersSecret.name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef: {{- toYaml $otlp.headersSecret | nindent 6 }}
{{- end }}
{{- if $otlp.caSecret.name }}
- name: OTEL_EXPORTER_OTLP_CERTIFICATE
  value: /etc/termtrace/ca.crt
{{- end }}
{{- with .Values.extraEnv }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}

{{- define "termtrace.caMount" -}}
- name: otlp-ca
  mountPath: /etc/termtrace
  readOnly: true
{{- end }}

{{- define "termtrace.caVolume" -}}
- name: otlp-ca
  secret:
    secretName: {{ quote .Values.otlp.caSecret.name }}
    items: [{key: {{ quote .Values.otlp.caSecret.key }}, path: ca.crt}]
{{- end }}

{{/* Before Kubernetes 1.30 an annotation sets the AppArmor profile. */}}
{{- define "termtrace.hasAppArmorField" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end -}}
{{- end }}

{{- define "termtrace.podAnnotations" -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
{{- if and .Values.appArmorProfile (not .Values.privileged) (not (include "termtrace.hasAppArmorField" .)) -}}
{{- $local := printf "localhost/%s" (.Values.appArmorProfile.localhostProfile | default "") -}}
{{- $names := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" "Localhost" $local -}}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/termtrace" (get $names .Values.appArmorProfile.type) -}}
{{- end -}}
{{- if include "termtrace.hasScc" . -}}
{{- $_ := set $annotations "openshift.io/required-scc" (include "termtrace.name" .) -}}
{{- end -}}
{{- with $annotations }}{{ toYaml . }}{{ end -}}
{{- end }}

{{/* After `helm upgrade --reuse-values` the value may be missing, which counts as `auto`. */}}
{{- define "termtrace.isOpenShift" -}}
{{- if kindIs "bool" .Values.openShift -}}
{{- if .Values.openShift }}true{{ end -}}
{{- else if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end -}}
{{- end }}

{{/* Whoever brings their own rights brings the constraints too. */}}
{{- define "termtrace.hasScc" -}}
{{- if .Values.rbac.create }}{{ include "termtrace.isOpenShift" . }}{{ end -}}
{{- end }}

{{/* The given affinity or, if that is empty, one for the nodes that the image runs on. */}}
{{- define "termtrace.affinity" -}}
{{- with . }}{{ toYaml . }}{{ else -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
{{- end }}
{{- end }}

{{- define "termtrace.securityContext" -}}
# The runtime's files are root's, and Kubernetes gives other users no capabilities.
runAsUser: 0
readOnlyRootFilesystem: true
{{- if .Values.privileged }}
privileged: true
{{- else }}
# docs/fleet.md says what each capability and profile is for.
capabilities:
  drop: [ALL]
  add: {{ toJson .Values.capabilities }}
{{- if and .Values.appArmorProfile (include "termtrace.hasAppArmorField" .) }}
appArmorProfile: {{- toYaml .Values.appArmorProfile | nindent 2 }}
{{- end }}
{{- with .Values.seLinuxOptions }}
seLinuxOptions: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.seccompProfile }}
seccompProfile: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
