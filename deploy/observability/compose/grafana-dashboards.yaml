apiVersion: 1

providers:
  - name: termtrace
    type: file
    folder: termtrace
    options:
      path: /etc/termtrace/dashboards
