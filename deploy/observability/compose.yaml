# Somewhere to look at termtrace's traces and metrics, on one Linux machine. Nothing here asks for a
# password, so every port is on loopback. See docs/dashboards.md.
name: termtrace

services:
  collector:
    image: otel/opentelemetry-collector:0.140.0
    command: [--config=/etc/collector.yaml]
    volumes:
      - ./compose/collector.yaml:/etc/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger, tempo]

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:16686:16686

  tempo:
    image: grafana/tempo:2.9.0
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./compose/tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo
    ports:
      - 127.0.0.1:3200:3200

  # On the host's network, as the agent listens on the host's loopback.
  prometheus:
    image: prom/prometheus:v3.7.3
    network_mode: host
    command:
      - --config.file=/etc/termtrace/compose/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
      - --enable-feature=exemplar-storage
    volumes:
      - ./compose/prometheus.yaml:/etc/termtrace/compose/prometheus.yaml:ro
      - ./alerts.yaml:/etc/termtrace/alerts.yaml:ro
      - prometheus:/prometheus

  # On the host's network, to reach Prometheus.
  grafana:
    image: grafana/grafana:12.2.1
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # The least role that may open a trace in Explore.
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/termtrace/dashboards/fleet.json
    volumes:
      - ./compose/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/termtrace.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/termtrace.yaml:ro
      - ./dashboards:/etc/termtrace/dashboards:ro
    depends_on: [jaeger, prometheus, tempo]

volumes:
  prometheus:
  tempo:
