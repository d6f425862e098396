{{- $watch := include "termtrace.watch.values" . | fromYaml }}
{{- $account := include "termtrace.watch.serviceAccount" . }}
{{- if $account -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "termtrace.watch.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.watch.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "termtrace.watch.selector" . | nindent 6 }}
  strategy:
    {{- if $watch.hostNetwork }}
    # Two watchers cannot share a port of the node, and there may be no other node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # The old watcher stays until the new one has its lists, so the metrics have no gap.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "termtrace.watch.labels" . | fromYaml) ($watch.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $watch.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $account }}
      {{- if $watch.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false
      affinity: {{- include "termtrace.affinity" $watch.affinity | nindent 8 }}
      {{- range $key, $value := merge (pick $watch "nodeSelector" "priorityClassName" "tolerations") (pick .Values "imagePullSecrets") }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        # The alerts tell the watcher's target from an agent's by this name.
        - name: watch
          image: {{ include "termtrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - watch
            - --listen={{ .Values.agent.address }}:{{ $watch.port }}
            - --output={{ .Values.agent.output }}
            - --stuck-after={{ $watch.stuckAfter }}
            {{- range $watch.kinds }}
            - --kind={{ . }}
            {{- else }}
            # With no such flag it would take its default kinds.
            - --kind=
            {{- end }}
            {{- if not $watch.events }}
            - --no-events
            {{- end }}
            {{- if not $watch.dryRuns }}
            - --no-dry-runs
            {{- end }}
          env: {{- include "termtrace.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ $watch.port }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 20
          # /healthz also passes during the start and an API outage, which a restart would not cure.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $watch.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsNonRoot: true
            {{- if not (include "termtrace.isOpenShift" .) }}
            # The image names no user, as the agent needs root.
            runAsUser: 65532
            runAsGroup: 65532
            {{- end }}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      {{- if .Values.otlp.caSecret.name }}
          volumeMounts: {{- include "termtrace.caMount" . | nindent 12 }}
      volumes: {{- include "termtrace.caVolume" . | nindent 8 }}
      {{- end }}
{{- end }}
