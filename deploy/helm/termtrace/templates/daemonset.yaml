{{- $agent := .Values.agent }}
{{- $otlp := .Values.otlp }}
{{- $records := gt (int .Values.flightRecorder.sizeMiB) 0 -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "termtrace.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "termtrace.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "termtrace.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
      # Two agents cannot share a flight recorder.
      maxSurge: 0
  template:
    metadata:
      labels: {{- merge (include "termtrace.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with include "termtrace.podAnnotations" . }}
      annotations: {{- . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "termtrace.serviceAccount" . }}
      # To see the runtime and the pods' processes, and through them the node's files.
      hostPID: true
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      affinity: {{- include "termtrace.affinity" .Values.affinity | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        # The kubectl plugin runs `termtrace` in the container of this name.
        - name: termtrace
          image: {{ include "termtrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --listen={{ $agent.address }}:{{ $agent.port }}
            - --output={{ $agent.output }}
            - --stuck-after={{ $agent.stuckAfter }}
            - --sample-clean={{ $agent.sampleClean }}
            - --slow-after={{ $agent.slowAfter }}
            - --state-size={{ .Values.flightRecorder.sizeMiB }}
            {{- with $agent.forecastEvery }}
            - --forecast-every={{ . }}
            {{- end }}
            {{- if not $agent.events }}
            - --no-events
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "termtrace.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ $agent.port }}
          # Not /readyz, which fails for as long as the agent waits for a runtime.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 20
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 20
          # Patient, since a node in trouble is slow, and that is when the agent is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "termtrace.securityContext" . | nindent 12 }}
      {{- if or $records $otlp.caSecret.name }}
          volumeMounts:
            {{- if $records }}
            - name: flight-recorder
              mountPath: /var/lib/termtrace
            {{- end }}
            {{- if $otlp.caSecret.name }}
            {{- include "termtrace.caMount" . | nindent 12 }}
            {{- end }}
      # Never mount /, /run, /var/lib or the kubelet's folder: the container would get a copy of the
      # pods' mounts under it, and keep them busy.
      volumes:
        {{- if $records }}
        # On the node, so that the next agent takes up the teardowns that are under way.
        - name: flight-recorder
          hostPath:
            path: {{ quote .Values.flightRecorder.hostPath }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $otlp.caSecret.name }}
        {{- include "termtrace.caVolume" . | nindent 8 }}
        {{- end }}
      {{- end }}
