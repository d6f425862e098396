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

{{/* The kubectl plugin finds the agents by the name and the component. */}}
{{- define "termtrace.selector" -}}
app.kubernetes.io/name: termtrace
app.kubernetes.io/component: agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "termtrace.labels" -}}
{{ include "termtrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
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
{{- with $annotations }}{{ toYaml . }}{{ end -}}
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
