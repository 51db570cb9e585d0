apiVersion: 1

datasources:
  # In its SQL mode, Grafana's own InfluxDB source speaks Arrow Flight SQL.
  - name: testlake
    uid: testlake
    type: influxdb
    access: proxy
    url: http://testlake:7357
    jsonData: {version: SQL, dbName: testlake, httpMode: POST, insecureGrpc: true}
    secureJsonData:
      token: $__file{/tokens/grafana/token}

  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData: {timeInterval: 10s}
