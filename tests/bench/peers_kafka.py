"""The `processor` and `connect` parts of peers.py: from a backlog in Kafka to committed Parquet.

Both take the runs of the first 15 days, as ClickHouse's insert does, from a topic of 12 partitions
to a local folder. CPU is that of the reading process alone, and the stored counts are checked.

The processor is timed from its start, with its defaults. It reads what `ingest --kafka` published,
which is protobuf, and then, for another lake, the workload's JSON.

Kafka Connect is one standalone worker with one task of Iceberg's sink, set up to cost little:
- A message is an attempt with its steps nested, and becomes one row of one unpartitioned table.
  It is JSON without a schema, nulls or dates to parse: Kafka itself has no binary converter.
- It commits every 5 s, with Snappy as the processor does, to a catalogue that is a folder.
- It reads the topic twice, and only the second time counts. By then the JVM is warm and the table
  has its schema. It has 2 GiB of heap and the parallel collector.
- It neither redacts nor removes duplicates.
"""

import gzip
import json
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from costs import Cost, backlog_cost, command_cost, cpu_seconds
from peers_engines import Peers, Testlake
from support.batches import JSON_HEADERS
from support.broker import Broker, Topic
from support.http import request, status_of
from support.polling import DEADLINE_SECONDS, poll_until
from support.processes import LOOPBACK, Daemon, free_ports, run_checked

END = "2026-11-16"
PARTITIONS = 12
ATTEMPTS = f"(FROM attempts WHERE run_started_at < '{END}')"
KEY = "package, run_id, suite, test_name, variant, retry"
# A merge patch drops the nulls.
NESTED = f"""
    SELECT json_merge_patch('{{}}', to_json(attempt)) FROM (
      SELECT * REPLACE (epoch_ms(started_at) AS started_at,
        epoch_ms(run_started_at) AS run_started_at)
      FROM {ATTEMPTS} LEFT JOIN (
        SELECT {KEY}, list(json_merge_patch('{{}}', json_object(
          'step_index', step_index, 'type', type, 'label', label, 'locator', locator, 'url', url,
          'status', status, 'started_at', epoch_ms(started_at), 'duration_ms', duration_ms,
          'error', error)) ORDER BY step_index) AS steps
        FROM steps SEMI JOIN {ATTEMPTS} USING (run_id) GROUP BY ALL) USING ({KEY})) attempt
    ORDER BY run_started_at, run_id, started_at"""
WORKER = {
    "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "offset.storage.file.filename": "offsets",
    "consumer.max.poll.records": "5000",
    # An idle task hears of a commit only this often.
    "offset.flush.interval.ms": "1000",
}
SINK = {
    "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
    "tasks.max": "1",
    "iceberg.catalog.type": "hadoop",
    "iceberg.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "iceberg.tables": "bench.attempts",
    "iceberg.tables.auto-create-enabled": "true",
    "iceberg.tables.write-props.write.parquet.compression-codec": "snappy",
    "iceberg.control.commit.interval-ms": "5000",
    "iceberg.control.commit.timeout-ms": "5000",
}


class Backlog:
    def __init__(self, peers: Peers, testlake: Testlake, broker: Broker) -> None:
        self.peers, self.testlake, self.broker = peers, testlake, broker
        self.days = [day for day in peers.days if day.name < END]
        self.counts = peers.rows(f"""SELECT (SELECT count(*) FROM {ATTEMPTS}),
            (SELECT count(*) FROM steps SEMI JOIN {ATTEMPTS} USING (run_id))""")[0]

    def check(self, loader: str, stored: tuple[int, ...], times: int = 1) -> None:
        if stored != tuple(times * count for count in self.counts):
            sys.exit(f"{loader} stored {stored} attempts and steps, not {times} x {self.counts}")

    def publish(self, messages: Iterable[tuple[bytes | None, bytes]]) -> Topic:
        """Keys and values, compressed as `ingest --kafka` does."""
        topic = self.broker.create_topic(PARTITIONS)
        producer = topic.producer("zstd")
        for key, value in messages:
            while len(producer) > 20_000:
                producer.poll(0.05)
            producer.produce(topic.name, value, key, headers=dict(JSON_HEADERS) if key else None)
        assert producer.flush(DEADLINE_SECONDS) == 0
        return topic

    def process(self, topic: Topic) -> Cost:
        testlake = self.testlake.beside(topic.name)
        with testlake.cli as cli:
            cost = backlog_cost(cli, topic, sum(self.counts))
        self.check("the processor", testlake.counts())
        return cost

    @cached_property
    def from_protobuf(self) -> Cost:
        topic = self.broker.create_topic(PARTITIONS)
        command_cost(self.testlake.beside("unused").cli, "ingest", *self.days, *topic.flags)
        return self.process(topic)

    @cached_property
    def from_json(self) -> Cost:
        lines = (
            line for day in self.days for line in gzip.decompress(day.read_bytes()).splitlines()
        )
        # A line starts with its run.
        return self.process(self.publish((line.partition(b",")[0], line) for line in lines))

    def nested(self) -> Iterator[tuple[None, bytes]]:
        answer = self.peers.duckdb.execute(NESTED)
        while rows := answer.fetchmany(10_000):
            yield from ((None, text.encode()) for (text,) in rows)

    def through_connect(self) -> Cost:
        folder, topic = self.testlake.scratch / "connect", self.publish(self.nested())
        folder.mkdir()
        table = folder / "bench/attempts"
        # The sink needs transactions, and the broker would want three replicas of their topic.
        Topic(topic.address, "__transaction_state", 50).create({"cleanup.policy": "compact"})
        Topic(topic.address, "control-iceberg", 1).create()
        url = f"http://{LOOPBACK}:{free_ports(1)[0]}"
        with start_worker(folder, {"bootstrap.servers": topic.address, "listeners": url}) as worker:
            worker.wait_until(lambda: status_of(f"{url}/health") == 200, "Kafka Connect")

            def read(times: int) -> Cost:
                config = {
                    **SINK,
                    "topics": topic.name,
                    "iceberg.catalog.warehouse": folder.as_uri(),
                    "iceberg.kafka.bootstrap.servers": topic.address,
                    "iceberg.tables.evolve-schema-enabled": str(times == 1),
                }
                connector, before = f"{url}/connectors/sink-{times}", cpu_seconds(worker)
                started, wanted = time.monotonic(), times * int(self.counts[0])
                request(
                    "PUT", f"{connector}/config", json.dumps(config).encode(), JSON_HEADERS
                ).json()

                def is_done() -> bool:
                    if "Task is being killed" in worker.output():
                        sys.exit(worker.output())
                    return committed_rows(table) >= wanted

                poll_until(is_done, "Iceberg's commits", seconds=900)
                spent = cpu_seconds(worker) - before
                cost = Cost(spent, time.monotonic() - started, worker.peak_mib())
                request("DELETE", connector)
                return cost

            read(1)
            cost = read(2)
        files = f"read_parquet('{table}/data/*.parquet', union_by_name = true)"
        self.check(
            "Connect", self.peers.rows(f"SELECT count(*), sum(len(steps)) FROM {files}")[0], 2
        )
        return cost


def start_worker(folder: Path, settings: dict[str, str]) -> Daemon:
    goals = ["enforcer:enforce", "dependency:copy-dependencies"]
    pom, jars = Path(__file__).resolve().parent / "connect/pom.xml", folder / "jars"
    run_checked(["mvn", "--batch-mode", "--file", pom, *goals, f"-DoutputDirectory={jars}"], folder)
    config = folder / "worker.properties"
    config.write_text("".join(f"{name}={value}\n" for name, value in (WORKER | settings).items()))
    java = ["java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-cp", f"{jars}/*"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    return Daemon([*java, quiet, main, config], folder / "worker.log")


def committed_rows(table: Path) -> int:
    """By the newest metadata of an Iceberg table."""
    versions = (file.read_text() for file in table.glob("metadata/v*.metadata.json"))
    snapshots = (each for text in versions for each in json.loads(text).get("snapshots", []))
    return max((int(each["summary"]["total-records"]) for each in snapshots), default=0)
