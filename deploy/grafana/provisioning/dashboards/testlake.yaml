apiVersion: 1

providers:
  - name: testlake
    type: file
    options: {path: /etc/grafana/dashboards}
