global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard look for this name.
  - job_name: testlake
    authorization:
      credentials_file: /tokens/prometheus/token
    static_configs:
      - targets: ["testlake:7357"]
