apiVersion: v2
name: termtrace
description: An eBPF agent that names the step at which a pod's teardown hangs, its cause and the fix
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [ebpf, opentelemetry, terminating]
