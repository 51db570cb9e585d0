"""Three processors on Kafka and MinIO take a stream of events while seeded faults strike.

The seed fixes the messages, the resends and the plan of faults, but not how the processes
interleave. Faults on one target follow each other, and those on different targets overlap.
"""

import hashlib
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from confluent_kafka import KafkaError

from support.batches import (
    EVENTS_PER_ATTEMPT,
    JSON_HEADERS,
    STARTED_AT,
    Batch,
    dated_batch,
    encode,
)
from support.broker import Broker, Topic, running_broker
from support.cli import EXIT_UNAVAILABLE, Cli
from support.counts import MARKER_PROJECT, delta_table, wait_until_processed
from support.polling import DEADLINE_SECONDS, poll_until
from support.processes import Daemon
from support.server import ANNOUNCEMENT
from support.stores import S3, Lake, running_minio

ATTEMPTS_PER_MESSAGE = 50
EVENTS_PER_MESSAGE = ATTEMPTS_PER_MESSAGE * EVENTS_PER_ATTEMPT
MESSAGES_PER_RUN = 4
RESEND_SHARE = 0.1

PROCESSORS = ("first", "second", "third")
# A frozen writer can outsleep the grace, and wake to find that its files were swept.
FLAGS = (
    *("--roles", "processor,maintenance", "--flush-age", "200ms", "--timeout", "3s"),
    *("--grace", "5s", "--upkeep-every", "1s"),
)
# Each kind's share of 40 faults, its targets, and the least and most seconds that it lasts.
KINDS = {
    "kill -9": (12, PROCESSORS, 0, 2),
    # The consumer's timeout is 2 s.
    "SIGSTOP": (11, PROCESSORS, 3, 12),
    "rebalance": (8, ("fourth",), 1, 4),
    "store killed": (3, ("store",), 1, 6),
    "store frozen": (3, ("store",), 1, 6),
    "broker restart": (3, ("broker",), 0, 1),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    seconds: float


@dataclass(frozen=True)
class Outcome:
    faults: Counter[str]
    events: int
    resent_events: int
    # Near `events` if the faults met working processors, not a backlog that was read afterwards.
    stored_under_faults: int
    commits: int


def plan(count: int, chance: random.Random) -> list[Fault]:
    """Every kind comes at least once."""
    deck = [kind for kind, (share, *_) in KINDS.items() for _ in range(share - 1)]
    kinds: list[str] = []
    while len(kinds) < count:
        kinds += [*KINDS, *chance.sample(deck, len(deck))]
    return [
        Fault(kind, chance.choice(KINDS[kind][1]), chance.uniform(*KINDS[kind][2:]))
        for kind in chance.sample(kinds[:count], count)
    ]


class Cluster:
    def __init__(self, cli: Cli, topic: Topic, broker: Broker, store: S3) -> None:
        self.cli, self.topic, self.broker, self.store = cli, topic, broker, store
        self.processors = {name: self.start() for name in PROCESSORS}

    def start(self) -> Daemon:
        """Tries again, as a supervisor would, when a service is away at start-up."""

        def attempt() -> Daemon | None:
            daemon = self.cli.launch(*self.topic.consumer_flags, *FLAGS)
            poll_until(
                lambda: ANNOUNCEMENT.search(daemon.output()) or daemon.process.poll() is not None,
                "a processor to start or give up",
            )
            if ANNOUNCEMENT.search(daemon.output()):
                return daemon
            expect_exit(daemon, EXIT_UNAVAILABLE)
            return None

        return poll_until(attempt, "a processor to start", seconds=3 * DEADLINE_SECONDS)

    def strike(self, fault: Fault) -> None:
        if processor := self.processors.get(fault.target):
            expect_exit(processor, None)
        with ExitStack() as lasting:
            match fault.kind:
                case "kill -9":
                    self.processors[fault.target].kill()
                    lasting.callback(lambda: self.processors.update({fault.target: self.start()}))
                case "SIGSTOP":
                    lasting.enter_context(self.processors[fault.target].frozen())
                case "rebalance":
                    visitor = self.start()
                    # With the store away, it cannot commit what it holds, and says so.
                    lasting.callback(expect_exit, visitor, 0, EXIT_UNAVAILABLE)
                    lasting.callback(visitor.stop)
                    lasting.callback(expect_exit, visitor, None)
                case "store killed":
                    lasting.enter_context(self.store.service.killed())
                case "store frozen":
                    lasting.enter_context(self.store.service.frozen())
                case "broker restart":
                    lasting.enter_context(self.broker.service.killed())
            time.sleep(fault.seconds)


def expect_exit(daemon: Daemon, *codes: int | None) -> None:
    """None stands for a process that still runs."""
    code = daemon.process.poll()
    assert code in codes, f"exit code {code}; {daemon.log} ends:\n{daemon.output()[-4000:]}"


def message(number: int) -> Batch:
    """No two messages share an event. Neighbouring runs fall on different days."""
    run, first = number // MESSAGES_PER_RUN, number * ATTEMPTS_PER_MESSAGE
    start = datetime.fromisoformat(STARTED_AT) + timedelta(days=run % 3, seconds=run)
    numbers = range(first, first + ATTEMPTS_PER_MESSAGE)
    return dated_batch(f"run-{run}", start, numbers, f"page {run} loaded")


# What tells one row of each kind from another, after its kind and its run.
COLUMNS = {
    "run": [],
    "attempt": ["test_name", "status"],
    "step": ["test_name", "step_index", "label"],
    "capture": ["test_name", "digest"],
}


def sent_rows(messages: int) -> Iterator[str]:
    for number in range(messages):
        sent = message(number)
        run_id = sent["run"]["id"]
        if number % MESSAGES_PER_RUN == 0:
            yield f"run|{run_id}"
        for attempt in sent["attempts"]:
            test = f"{run_id}|{attempt['test']['name']}"
            yield f"attempt|{test}|{attempt['result']['status']}"
            for index, step in enumerate(attempt["steps"]):
                yield f"step|{test}|{index}|{step['label']}"
            for capture in attempt["captures"]:
                yield f"capture|{test}|{hashlib.sha256(capture['text'].encode()).hexdigest()}"


def testlake_rows(cli: Cli) -> Iterator[str]:
    for kind, columns in COLUMNS.items():
        row = f"concat_ws('|', '{kind}', {', '.join(['run_id', *columns])})"
        query = f"SELECT {row} AS line FROM {kind}s WHERE project <> '{MARKER_PROJECT}'"
        yield from cli.run("sql", query, "--format", "csv").stdout.splitlines()[1:]
    yield from map(str, cli.sql("SELECT * FROM rejects"))


def deltalake_rows(lake: Lake) -> Iterator[str]:
    names = {"kind", "project", "run_id"}.union(*COLUMNS.values())
    for chunk in delta_table(lake).to_pyarrow_dataset().to_batches(columns=sorted(names)):
        for row in chunk.to_pylist():
            if row["project"] != MARKER_PROJECT:
                columns = ["kind", "run_id", *COLUMNS.get(row["kind"], [])]
                yield "|".join(str(row[name]) for name in columns)


def expect_same(reader: str, stored: Iterator[str], sent: set[str]) -> None:
    lost, surplus = set(sent), []
    for row in stored:
        if row in lost:
            lost.remove(row)
        else:
            surplus.append(row)
    assert (len(lost), len(surplus)) == (0, 0), (
        f"by {reader}, {len(lost)} rows are lost, such as {sorted(lost)[:5]}, "
        f"and {len(surplus)} are doubled or were never sent, such as {surplus[:5]}"
    )


def publish_under_faults(
    cluster: Cluster, faults: list[Fault], messages: int, seconds: float, chance: random.Random
) -> int:
    """Spreads the faults and the messages over that time. Returns the number of resends."""
    producer = cluster.topic.producer("zstd")
    reports: list[KafkaError | None] = []

    def publish(number: int, key_suffix: str = "") -> None:
        batch = message(number)
        producer.produce(
            cluster.topic.name,
            encode(batch),
            f"shop/{batch['run']['id']}{key_suffix}",
            headers=dict(JSON_HEADERS),
            on_delivery=lambda error, _: reports.append(error),
        )

    lanes = {fault.target: ThreadPoolExecutor(1) for fault in faults}
    struck: list[Future[None]] = []
    sent, resent, started = 0, 0, time.monotonic()
    with ExitStack() as stack:
        for lane in lanes.values():
            stack.callback(lane.shutdown, cancel_futures=True)
        while True:
            share = min(1, (time.monotonic() - started) / seconds)
            for fault in faults[len(struck) : int(share * len(faults))]:
                struck.append(lanes[fault.target].submit(cluster.strike, fault))
            over = len([each.result() for each in struck if each.done()])
            # Faults that run late hold the stream back, so that the last one still meets events.
            while sent < messages * min(share, (over + 3) / (len(faults) + 3)):
                publish(sent)
                sent += 1
                if chance.random() < RESEND_SHARE:
                    # Under another key, a recent message races its copy in another processor.
                    back = chance.randrange(chance.choice([min(3, sent), sent]))
                    publish(sent - 1 - back, chance.choice(["", "/again"]))
                    resent += 1
            if over == len(faults):
                break
            producer.poll(0)
            time.sleep(0.05)
    producer.flush(DEADLINE_SECONDS)
    assert reports == [None] * (messages + resent), f"not all delivered: {set(map(str, reports))}"
    return resent


def run_chaos(
    binary: Path, folder: Path, *, events: int, faults: int, seconds: float, seed: int
) -> Outcome:
    """Fails unless the lake ends with exactly the events that were sent."""
    chance, messages = random.Random(seed), events // EVENTS_PER_MESSAGE
    planned = plan(faults, chance)
    with running_broker(folder) as broker, running_minio(folder) as store:
        topic, lake = broker.create_topic(partitions=12), store.create_lake()
        with Cli(binary, folder / "testlake", lake) as cli:
            cluster = Cluster(cli, topic, broker, store)
            resent = publish_under_faults(cluster, planned, messages, seconds, chance)
            (early,) = cli.sql("SELECT count(*) AS attempts FROM attempts")

            wait_until_processed(topic, cli.serve("--roles", "query"))
            for processor in cluster.processors.values():
                expect_exit(processor, None)
                processor.stop()
                expect_exit(processor, 0)
            assert "panicked" not in cli.server_logs()

            sent = set(sent_rows(messages))
            expect_same("testlake", testlake_rows(cli), sent)
            expect_same("deltalake", deltalake_rows(lake), sent)
            cli.run("verify")
            return Outcome(
                Counter(fault.kind for fault in planned),
                messages * EVENTS_PER_MESSAGE,
                resent * EVENTS_PER_MESSAGE,
                early["attempts"] * EVENTS_PER_ATTEMPT,
                delta_table(lake).version(),
            )
