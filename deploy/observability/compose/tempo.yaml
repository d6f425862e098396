server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

usage_report:
  reporting_enabled: false

# Tempo's parts all run in one process. Without these addresses they look for a private one on a
# network interface, and do not start on a machine that has only loopback.
memberlist:
  bind_addr: [127.0.0.1]
  advertise_addr: 127.0.0.1
