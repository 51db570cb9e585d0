"""Publishes one run with confluent-kafka and the code that protoc makes of the .proto files.

producer.py BROKERS TOPIC COMPRESSION
"""

import sys
from datetime import UTC, datetime

from confluent_kafka import Producer
from testlake.v1.batch_pb2 import Batch

brokers, topic, compression = sys.argv[1:]

batch = Batch()
batch.run.id = "nightly-7"
batch.run.project = "warehouse"
batch.run.package = "robots"
batch.run.started_at.FromDatetime(datetime(2025, 6, 2, 10, tzinfo=UTC))

for number in range(20):
    attempt = batch.attempts.add(variant="arm64")
    attempt.test.name = f"lifts pallet {number}"
    attempt.steps.add(type="request", label="Raise the fork", status="passed")
    attempt.result.status = "passed"

attempt.result.status = "failed"
attempt.result.duration_ms = 12.5
attempt.result.error = "the fork jammed at https://robot:open-sesame-42@dock.example.test/"
attempt.captures.add(step=0, kind="console", name="arm.log", media_type="text/plain", text="stuck")

failures = []
producer = Producer({"bootstrap.servers": brokers, "compression.type": compression})
producer.produce(
    topic,
    key=f"{batch.run.project}/{batch.run.id}",
    value=batch.SerializeToString(),
    on_delivery=lambda error, _: failures.append(error) if error else None,
)
if producer.flush(60) or failures:
    sys.exit(f"not delivered: {failures}")
