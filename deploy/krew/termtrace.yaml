# `cargo xtask dist` adds the version and the platforms, and writes target/dist/krew.yaml.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: termtrace
spec:
  version: v@VERSION@
  shortDescription: Explain why a pod is stuck terminating
  description: |
    Names the step at which a pod's teardown hangs, the cause and the fix.
    It asks the termtrace agent on the pod's node, or starts a one-off pod there.
  caveats: |
    A node with no agent needs the termtrace image: name it with --image or TERMTRACE_IMAGE.
  # Unless `--base-url` has given the archives an address, install with --archive.
  platforms:
