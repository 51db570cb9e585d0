# testlake on one machine: see docs/deploying.md. Traffic between the containers has no TLS.
name: testlake

x-testlake: &testlake
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TESTLAKE_LAKE: s3://evidence/lake
    AWS_ENDPOINT: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: testlake
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?set it in deploy/.env}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  testlake:
    <<: *testlake
    command: [serve, --listen, "0.0.0.0:7357", --require-auth, --plain-http, --kafka, "kafka:9092", --config, /etc/testlake.toml]
    ports: ["127.0.0.1:7357:7357"]
    volumes: ["./testlake.toml:/etc/testlake.toml:ro"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:7357/readyz"]
      interval: 5s
      start_period: 60s
    depends_on:
      kafka: {condition: service_healthy}
      tokens: {condition: service_completed_successfully}
    # Longer than the 30 s that it gives to requests under way.
    stop_grace_period: 45s
    restart: unless-stopped

  # Makes a token for Grafana and one for Prometheus, once. The second reads only a project that holds nothing.
  tokens:
    <<: *testlake
    entrypoint: [sh, -ec]
    command:
      - |
        curl --fail --silent --show-error --retry 60 --retry-delay 1 --retry-all-errors http://minio:9000/minio/health/cluster
        test -s /tokens/grafana/token || testlake token create grafana --all-projects --expires never >/tokens/grafana/token
        test -s /tokens/prometheus/token || testlake token create prometheus --project monitoring --expires never >/tokens/prometheus/token
    volumes: ["grafana-token:/tokens/grafana", "prometheus-token:/tokens/prometheus"]
    depends_on: [minio]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/kafka/9092"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  minio:
    # MinIO no longer publishes images, so this takes conda-forge's build.
    build:
      context: .
      dockerfile_inline: |
        FROM mambaorg/micromamba:2.3.2
        RUN micromamba install --yes --name base --override-channels --channel conda-forge minio-server=2025.01.20.14.49.07
        USER root
        RUN install --directory --owner mambauser /data
        USER mambauser
    # A folder is a bucket.
    command: [sh, -ec, "mkdir -p /data/evidence && exec minio server /data --address 0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: testlake
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?set it in deploy/.env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus", "prometheus-token:/tokens/prometheus:ro"]
    depends_on:
      tokens: {condition: service_completed_successfully}
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.4.13
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
      - grafana-token:/tokens/grafana:ro
    depends_on:
      tokens: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  grafana:
  grafana-token:
  kafka:
  minio:
  prometheus:
  prometheus-token:
