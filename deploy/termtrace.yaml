# Made from deploy/helm/termtrace by `cargo xtask dist --manifest`, for Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: termtrace
  labels:
    # The other levels forbid hostPID, hostPath and the agent's capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: termtrace/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: termtrace
  namespace: "termtrace"
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/version: "0.1.0"
---
# Source: termtrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: termtrace
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/version: "0.1.0"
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
  # The cause in `kubectl describe pod`. This is the agent's only write.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: termtrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: termtrace
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: termtrace
subjects:
  - kind: ServiceAccount
    name: termtrace
    namespace: "termtrace"
---
# Source: termtrace/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: termtrace
  namespace: "termtrace"
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: termtrace
      app.kubernetes.io/component: agent
      app.kubernetes.io/instance: "termtrace"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      # Two agents cannot share a flight recorder.
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: termtrace
        app.kubernetes.io/name: termtrace
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: termtrace
      # To see the runtime and the pods' processes, and through them the node's files.
      hostPID: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        # The kubectl plugin runs `termtrace` in the container of this name.
        - name: termtrace
          image: "termtrace"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --listen=0.0.0.0:9464
            - --output=text
            - --stuck-after=10s
            - --sample-clean=1
            - --slow-after=10s
            - --state-size=64
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - name: metrics
              containerPort: 9464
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
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 48Mi
          securityContext:
            # The runtime's files are root's, and Kubernetes gives other users no capabilities.
            runAsUser: 0
            readOnlyRootFilesystem: true
            # docs/fleet.md says what each capability and profile is for.
            capabilities:
              drop: [ALL]
              add: ["SYS_ADMIN","SYS_PTRACE","DAC_READ_SEARCH","SYS_CHROOT","SYS_RESOURCE"]
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: flight-recorder
              mountPath: /var/lib/termtrace
      # Never mount /, /run, /var/lib or the kubelet's folder: the container would get a copy of the
      # pods' mounts under it, and keep them busy.
      volumes:
        # On the node, so that the next agent takes up the teardowns that are under way.
        - name: flight-recorder
          hostPath:
            path: "/var/lib/termtrace"
            type: DirectoryOrCreate
