image:
  # No image is published: push the one from `cargo xtask dist` to your own registry.
  repository: termtrace
  # Empty means `latest`. Set it, so that an upgrade replaces the pods.
  tag: ""
  # Such as sha256:…
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The flags of `termtrace agent`.
agent:
  # Where /metrics and the kubelet's probes are served. Empty means every address, IPv4 and IPv6.
  address: ""
  port: 9464
  # A step is stuck when it is this far past its deadline.
  stuckAfter: 10s
  # Post an Event on a pod that is stuck or was killed by force. It may quote the node's daemons and
  # name its processes, to everybody who may read the Events of the pod's namespace.
  events: true
  # The share of clean teardowns whose traces are exported, unless they take `slowAfter` or longer.
  sampleClean: 1
  slowAfter: 10s
  # Such as 15m: how often to forecast the node's pods, for the gauge termtrace_hazards. Empty means never.
  forecastEvery: ""
  # text or json: the form of the results in the pod's log.
  output: text
  # Where you serve docs/runbook.md. Findings, spans and Events then link to URL#CAUSE.
  runbookUrl: ""
  extraArgs: []

# `termtrace watch`, one for the cluster, which reports API objects whose deletion is held. It shares
# image, imagePullSecrets, otlp, extraEnv, and the agent's address, output and runbookUrl.
watch:
  enabled: true
  # An object is held when its deletion is this late.
  stuckAfter: 1m
  # Further kinds to watch, as PLURAL.GROUP, or PLURAL for a core kind. The cluster need not have
  # them. The watcher may read all of each such object, so `secrets` is refused.
  kinds:
    - virtualmachines.kubevirt.io
    - virtualmachineinstances.kubevirt.io
  # Post an Event on an object that is held.
  events: true
  # Try a finalizer's removal as a dry run, to show a webhook or policy that refuses it. This grants
  # `patch` on the watched kinds. From Kubernetes 1.30 an admission policy limits that to dry runs;
  # on an older cluster nothing does.
  dryRuns: false
  port: 9465
  # Empty means the release's name with -watch. If rbac.create or serviceAccount.create is false,
  # the watcher is installed only when this is set.
  serviceAccountName: ""
  # Pod Security's `restricted` and `baseline` levels forbid this.
  hostNetwork: false
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 128Mi}
  # Unlike an agent, the watcher should leave a node that fails.
  tolerations: []
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  podLabels: {}
  podAnnotations: {}

flightRecorder:
  # The folder on the node.
  hostPath: /var/lib/termtrace
  # 0 turns the recorder off, and leaves the pod with no hostPath volume.
  sizeMiB: 64

otlp:
  # The export is on when this is set. http://$(NODE_IP):4318 is a collector on the same node.
  endpoint: ""
  # http/protobuf, http/json or grpc.
  protocol: http/protobuf
  # none or gzip.
  compression: none
  # A Secret whose key holds name=value,name=value.
  headersSecret: {name: "", key: headers}
  # A Secret whose key holds the collector's CA, if that is no public one.
  caSecret: {name: "", key: ca.crt}

# Such as further OTEL_* variables.
extraEnv: []

# All others are dropped.
capabilities:
  # Loads the probes, reads kernel stacks, and lists the sockets of other network namespaces.
  # BPF and PERFMON in its place give only the first.
  - SYS_ADMIN
  # Reads other processes' /proc entries, and the node's files through /proc/PID/root.
  - SYS_PTRACE
  # Does the same where the owner is not root, as for a process that holds a volume.
  - DAC_READ_SEARCH
  # Runs journalctl, `runc --version` and `containerd --version` in the node's root, where their
  # libraries are. Without it, the errors that the daemons log to the journal are not read.
  - SYS_CHROOT
  # Only for Linux 5.10, which counts the probes' maps against the limit on locked memory.
  - SYS_RESOURCE
# A privileged container, in place of the capabilities and the three profiles below.
privileged: false
# The runtime's default profile forbids a look at processes outside it, such as the shims.
appArmorProfile: {type: Unconfined}
# The default type, container_t, may neither load probes nor read the node's processes.
seLinuxOptions: {type: spc_t}
# The runtime's default profile allows bpf and setns to a container with SYS_ADMIN.
seccompProfile: {type: RuntimeDefault}
# With the node's network the agent starts even if CNI is broken, but it takes a port of the node.
hostNetwork: false
# On OpenShift the agent gets a SecurityContextConstraints of its own, and the watcher the user that
# its namespace assigns. `auto` asks the cluster; true and false say so.
openShift: auto

# These cover the watcher too; see watch.serviceAccountName.
rbac:
  create: true
serviceAccount:
  create: true
  # Empty means the release's name.
  name: ""

# The limit also covers `why` and `trace`, which the kubectl plugin runs in this container.
# There is no CPU limit, since a throttled agent loses events. The CPU request is far above what the
# agent uses: it sets the agent's share of a saturated node, and at a few millicores that is too
# little to answer a probe.
resources:
  requests: {cpu: 100m, memory: 48Mi}
  limits: {memory: 256Mi}

# Pods get stuck on tainted, full and draining nodes too.
tolerations:
  - operator: Exists
# system-node-critical keeps the agent through evictions and to the end of a node's shutdown.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
# Empty means the two architectures that the image has.
affinity: {}
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  # Those by which your Prometheus selects its PodMonitors.
  labels: {}
