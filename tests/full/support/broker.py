"""One Apache Kafka node in KRaft mode, with a plain listener and a SCRAM over TLS listener."""

import base64
import secrets
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from support.polling import DEADLINE_SECONDS, poll_until
from support.processes import LOOPBACK, Daemon, Service, free_ports, run_checked
from support.tools import KAFKA_JARS

PARTITION_BY_KEY = -1
SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# A small heap and only the quick compiler: the broker lives for minutes and shares the machine.
JAVA = ("java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{KAFKA_JARS}/*")


@dataclass(frozen=True)
class Record:
    """A message as a consumer sees it, after decompression."""

    partition: int
    offset: int
    key: bytes
    value: bytes
    headers: bytes


@dataclass(frozen=True)
class Topic:
    """A topic, and a consumer group of the same name."""

    address: str
    name: str
    partitions: int

    @property
    def flags(self) -> list[str]:
        """Points `ingest` or `serve` at this topic."""
        return ["--kafka", self.address, "--topic", self.name]

    @property
    def variables(self) -> dict[str, str]:
        """The same as `flags`, for a reporter's child process."""
        return {"TESTLAKE_KAFKA": self.address, "TESTLAKE_TOPIC": self.name}

    @property
    def consumer_flags(self) -> list[str]:
        """Points `serve` at this topic. A killed processor's partitions move after 2 s, not 45."""
        return [
            *self.flags,
            *("--group", self.name),
            *("--kafka-option", "session.timeout.ms=2000"),
            *("--kafka-option", "heartbeat.interval.ms=300"),
        ]

    def create(self, settings: Mapping[str, str] | None = None) -> None:
        admin = AdminClient({"bootstrap.servers": self.address})
        new = NewTopic(self.name, self.partitions, 1, config=dict(settings or {}))
        admin.create_topics([new])[self.name].result()
        poll_until(lambda: self.name in admin.list_topics(timeout=10).topics, "the new topic")

    def recreate(self) -> None:
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.delete_topics([self.name])[self.name].result()
        poll_until(lambda: self.name not in admin.list_topics(timeout=10).topics, "the deletion")
        self.create()

    def expire(self, partition: int) -> None:
        """Deletes all that the partition holds, as the topic's retention would."""
        admin = AdminClient({"bootstrap.servers": self.address})
        (done,) = admin.delete_records([TopicPartition(self.name, partition, OFFSET_END)]).values()
        done.result()

    def producer(self, compression: str = "none") -> Producer:
        """It leaves the limit on a message's size to the broker, and retries without end."""
        settings: dict[str, str | int] = {
            "bootstrap.servers": self.address,
            "enable.idempotence": True,
            "compression.type": compression,
            "message.max.bytes": 1_000_000_000,
            "message.timeout.ms": 0,
            "reconnect.backoff.max.ms": 1000,
            "log_level": 2,
        }
        return Producer(settings)

    def publish(
        self,
        *values: bytes | None,
        key: str,
        headers: Mapping[str, str] | None = None,
        partition: int = PARTITION_BY_KEY,
        compression: str = "none",
    ) -> None:
        """Publishes as a client that is not testlake would, and waits for every delivery."""
        reports: list[KafkaError | None] = []
        producer = self.producer(compression)
        for value in values:
            producer.produce(
                self.name,
                value,
                key,
                partition,
                headers=dict(headers or {}),
                on_delivery=lambda error, _: reports.append(error),
            )
        producer.flush(DEADLINE_SECONDS)
        assert reports == [None] * len(values), f"not delivered: {reports}"

    def records(self) -> list[Record]:
        """Every message that the topic holds now."""
        settings = {
            "bootstrap.servers": self.address,
            "group.id": f"{self.name}-inspection",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 50,
        }
        records = []
        unfinished = set(range(self.partitions))
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(self.name, n, OFFSET_BEGINNING) for n in unfinished])
            while unfinished:
                message = consumer.poll(DEADLINE_SECONDS)
                assert message is not None, f"timed out reading {self.name}"
                partition, offset = message.partition(), message.offset()
                assert partition is not None
                assert offset is not None
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unfinished.discard(partition)
                    continue
                key, value = message.key() or b"", message.value() or b""
                headers = repr(message.headers()).encode()
                records.append(Record(partition, offset, key, value, headers))
        return records


@dataclass(frozen=True)
class Broker:
    address: str
    tls_address: str
    ca_file: Path
    username: str
    password: str = field(repr=False)
    service: Service

    def create_topic(self, partitions: int = 3, settings: Mapping[str, str] | None = None) -> Topic:
        topic = Topic(self.address, f"events-{uuid.uuid4().hex[:12]}", partitions)
        topic.create(settings)
        return topic


def create_certificates(folder: Path) -> Path:
    """Writes a CA and, in broker.pem, a loopback key and certificate. Returns the CA's file."""
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    authority = ["-subj", "/CN=test CA", "-addext", "keyUsage=critical,keyCertSign"]
    run_checked([*request, *authority, "-keyout", "ca.key", "-out", "ca.pem"], folder)
    leaf = [
        *("-subj", "/CN=test broker", "-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"),
        *("-keyout", "broker.key", "-out", "broker.crt"),
    ]
    run_checked([*request, *leaf], folder)
    parts = [(folder / name).read_text() for name in ("broker.key", "broker.crt")]
    (folder / "broker.pem").write_text("".join(parts))
    return folder / "ca.pem"


def server_properties(broker: Broker, controller: str, folder: Path) -> str:
    listeners = f"PLAINTEXT://{broker.address},SASL_SSL://{broker.tls_address}"
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{listeners},CONTROLLER://{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": ",".join(SCRAM_MECHANISMS),
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": login,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "log.dirs": folder / "data",
        # As on most managed clusters, so that a missing topic is not hidden.
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 4 * 1024 * 1024,
    }
    return "".join(f"{name}={value}\n" for name, value in properties.items())


@contextmanager
def running_broker(folder: Path) -> Iterator[Broker]:
    plain, tls, controller = (f"{LOOPBACK}:{port}" for port in free_ports(3))
    config = folder / "server.properties"
    service = Service(
        lambda: Daemon([*JAVA, "kafka.Kafka", config], folder / "kafka.log"),
        lambda daemon: "Kafka Server started" in daemon.output(),
    )
    ca_file = create_certificates(folder)
    broker = Broker(plain, tls, ca_file, "testlake", secrets.token_hex(12), service)
    config.write_text(server_properties(broker, controller, folder))

    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    users = [
        f"--add-scram={mechanism}=[name={broker.username},password={broker.password}]"
        for mechanism in SCRAM_MECHANISMS
    ]
    storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
    run_checked([*JAVA, *storage, f"--config={config}", *users], folder)

    with service:
        yield broker
