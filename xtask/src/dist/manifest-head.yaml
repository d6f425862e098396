# Made from deploy/helm/termtrace by `cargo xtask dist --manifest`, for Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: termtrace
  labels:
    # The other levels forbid hostPID, hostPath and the agent's capabilities.
    pod-security.kubernetes.io/enforce: privileged
