# Required: your build of deploy/Dockerfile, with its tag.
image: ""
imagePullSecrets: []

# Required: an s3://, gs:// or az:// URL.
lake: ""

kafka:
  # Required: host:port, with commas between several.
  brokers: ""
  topic: testlake.events
  group: testlake
  tls: true
  # A Secret with `ca.crt`, if a private CA signed the brokers' certificates.
  caSecret: ""

# The names of Secrets that you make. Each key becomes a variable.
secrets:
  # The store's keys, such as AWS_ACCESS_KEY_ID. None if the service account has access.
  store: ""
  # TESTLAKE_KAFKA_USERNAME and TESTLAKE_KAFKA_PASSWORD.
  kafka: ""
  # TESTLAKE_OIDC_CLIENT_SECRET.
  oidc: ""

# Set one of these two.
tls:
  # A Secret of type kubernetes.io/tls, which every role serves with.
  secret: ""
  # For TLS that ends at an ingress or a mesh.
  plainHttp: false

# The text of testlake.toml: redaction rules, retention and OIDC.
config: ""
# More variables for every pod, such as AWS_REGION or TESTLAKE_PUBLIC_URL.
env: {}
# For workload identity.
serviceAccountAnnotations: {}
nodeSelector: {}
tolerations: []
# The most that a pod may write to /tmp, where large sorts and shuffles go.
scratch: 20Gi

roles:
  gateway:
    replicas: 2
    args: []
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 2Gi}
  processor:
    replicas: 2
    args: []
    resources:
      requests: {cpu: "1", memory: 1Gi}
      limits: {memory: 3Gi}
  query:
    replicas: 2
    # The memory limit must hold the product of these two, and the service itself.
    args: [--sql-memory=1GiB, --sql-concurrency=4]
    resources:
      requests: {cpu: "1", memory: 2Gi}
      limits: {memory: 8Gi}
  maintenance:
    replicas: 1
    args: []
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 3Gi}

# One address for the gateway and the query service. Off without a host.
ingress:
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# For the Prometheus Operator.
monitoring:
  # A Secret with a testlake token under `token`. Makes a PodMonitor.
  tokenSecret: ""
  # With tls.secret: a name in its certificate, which is checked against its `ca.crt`.
  serverName: ""
  # The text of deploy/prometheus/alerts.yml. Makes a PrometheusRule.
  rules: ""
  labels: {}

# Needs an image built with FEATURES=ballista, and a network that enforces NetworkPolicy.
ballista:
  enabled: false
  # A query that scans at least this many rows runs on the cluster.
  fromRows: 50000000
  scheduler:
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 2Gi}
  executor:
    replicas: 2
    resources:
      requests: {cpu: "2", memory: 4Gi}
      limits: {memory: 8Gi}
