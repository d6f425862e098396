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
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
---
# Source: termtrace/templates/watch-serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "termtrace-watch"
  namespace: "termtrace"
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: watch
    app.kubernetes.io/version: "0.1.0"
---
# Source: termtrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: termtrace
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: agent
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
# Source: termtrace/templates/watch-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: termtrace-watch
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: watch
    app.kubernetes.io/version: "0.1.0"
rules:
  # The kinds whose deletions it follows.
  - apiGroups: [""]
    resources: [namespaces, pods, persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: ["kubevirt.io"]
    resources: ["virtualmachines"]
    verbs: [get, list, watch]
  - apiGroups: ["kubevirt.io"]
    resources: ["virtualmachineinstances"]
    verbs: [get, list, watch]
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
    verbs: [list, create]
---
# Source: termtrace/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: termtrace
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: agent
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
# Source: termtrace/templates/watch-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: termtrace-watch
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: watch
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: termtrace-watch
subjects:
  - kind: ServiceAccount
    name: "termtrace-watch"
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
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: termtrace
      app.kubernetes.io/instance: "termtrace"
      app.kubernetes.io/component: agent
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
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      nodeSelector:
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
            - --listen=:9464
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
---
# Source: termtrace/templates/watch.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: termtrace-watch
  namespace: "termtrace"
  labels:
    app.kubernetes.io/name: termtrace
    app.kubernetes.io/instance: "termtrace"
    app.kubernetes.io/component: watch
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: termtrace
      app.kubernetes.io/instance: "termtrace"
      app.kubernetes.io/component: watch
  strategy:
    # The old watcher stays until the new one has its lists, so the metrics have no gap.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: watch
        app.kubernetes.io/instance: termtrace
        app.kubernetes.io/name: termtrace
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "termtrace-watch"
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        # The alerts tell the watcher's target from an agent's by this name.
        - name: watch
          image: "termtrace"
          imagePullPolicy: IfNotPresent
          args:
            - watch
            - --listen=:9465
            - --output=text
            - --stuck-after=1m
            - --kind=virtualmachines.kubevirt.io
            - --kind=virtualmachineinstances.kubevirt.io
            - --no-dry-runs
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - name: metrics
              containerPort: 9465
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
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            # The image names no user, as the agent needs root.
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
