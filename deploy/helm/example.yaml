# Values to start from. The project's checks render and run this file.
image: registry.example.com/testlake:0.1.0
lake: s3://evidence/lake
env:
  AWS_REGION: us-east-1
kafka:
  brokers: kafka.example.com:9093
  caSecret: testlake-kafka-ca
secrets:
  store: testlake-store
  kafka: testlake-kafka
tls:
  secret: testlake-tls
ingress:
  host: testlake.example.com
  tlsSecret: testlake-tls
config: |
  [projects.shop.retention]
  captures = "30d"
