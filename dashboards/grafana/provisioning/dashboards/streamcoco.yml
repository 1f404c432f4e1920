apiVersion: 1
providers:
  - name: streamcoco
    folder: streamcoco
    type: file
    options:
      path: /etc/grafana/dashboards
