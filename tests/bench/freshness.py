#!/usr/bin/env python3
"""Measures the time from publish to searchable under a steady load through Kafka, on Linux.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/freshness.py [--minio]

PYTHON is the interpreter that `tests/full/install` sets up. One process has the processor and
maintenance roles with their defaults, and another answers queries. Probes are runs of one attempt
among the load. A probe's time runs from when it was due to the answer of the first search that
finds it, so a late producer or a slow search counts against the result.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.batches import EVENTS_PER_ATTEMPT, JSON_HEADERS, Batch, dated_batch, encode
from support.broker import Topic, running_broker
from support.cli import Cli
from support.counts import counts, wait_until_processed
from support.polling import DEADLINE_SECONDS, poll_until
from support.server import Server
from support.stores import folder_lake, running_minio

ATTEMPTS_PER_MESSAGE = 100
MESSAGES_PER_RUN = 10
# Out of step with the commits, so that probes meet every phase of them.
PROBE_SECONDS = 0.193

# When it is due, its key and its value.
type Message = tuple[float, str, bytes]


def message(due: float, batch: Batch) -> Message:
    return due, f"shop/{batch['run']['id']}", encode(batch)


def load(rate: int, seconds: int, now: datetime) -> list[Message]:
    size = ATTEMPTS_PER_MESSAGE
    each_second = rate / (size * EVENTS_PER_ATTEMPT)
    messages = []
    for number in range(int(each_second * seconds)):
        run, part = divmod(number, MESSAGES_PER_RUN)
        attempts = range(part * size, (part + 1) * size)
        batch = dated_batch(f"run-{run}", now, attempts, f"page {run} loaded")
        messages.append(message(number / each_second, batch))
    return messages


def publish(topic: Topic, messages: list[Message], start: float) -> float:
    """Returns the seconds until the broker had them all."""
    producer = topic.producer("lz4")
    for due, key, value in messages:
        time.sleep(max(0, start + due - time.monotonic()))
        producer.produce(topic.name, value, key, headers=dict(JSON_HEADERS))
        producer.poll(0)
    assert producer.flush(DEADLINE_SECONDS) == 0
    return time.monotonic() - start


def delay(query: Server, probe: int, start: float) -> float:
    due, run_id = start + probe * PROBE_SECONDS, f"probe-{probe}"
    time.sleep(max(0, due - time.monotonic()))
    poll_until(
        lambda: query.get("/v1/search", q="shelf 0 is empty", run_id=run_id).json()["items"],
        run_id,
        interval_seconds=0.05,
    )
    return time.monotonic() - due


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=int, default=50_000, help="events a second")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--minio", action="store_true", help="in place of a local folder")
    options = parser.parse_args()
    binary, now = Path(os.environ["TESTLAKE_BIN"]).resolve(), datetime.now(UTC)

    steady, probes = (
        load(options.rate, options.seconds, now),
        range(int(options.seconds / PROBE_SECONDS)),
    )
    probing = [message(n * PROBE_SECONDS, dated_batch(f"probe-{n}", now, range(1))) for n in probes]
    attempts = len(steady) * ATTEMPTS_PER_MESSAGE + len(probes)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        topic = stack.enter_context(running_broker(folder)).create_topic(partitions=12)
        lake = folder_lake(folder / "lake")
        if options.minio:
            lake = stack.enter_context(running_minio(folder)).create_lake()
        cli = stack.enter_context(Cli(binary, folder / "testlake", lake))
        processor = cli.serve(*topic.flags, "--roles", "processor,maintenance", flush_age="1s")
        query = cli.serve("--roles", "query")
        wait_until_processed(topic, query)

        print(f"load before: {os.getloadavg()[0]:.1f}", flush=True)
        start = time.monotonic() + 1
        publisher = stack.enter_context(ThreadPoolExecutor(1))
        publishing = publisher.submit(publish, topic, sorted(steady + probing), start)
        delays = sorted(delay(query, probe, start) for probe in probes)
        seconds = publishing.result()
        print(f"load after: {os.getloadavg()[0]:.1f}")

        wait_until_processed(topic, query)
        stored, events = counts(query), attempts * EVENTS_PER_ATTEMPT
        assert stored.attempts + stored.steps + stored.captures == events, stored
        print(f"{events:,} events, {events / seconds:,.0f} a second, {len(delays)} probes")
        for name, share in (("median", 0.5), ("99th percentile", 0.99), ("most", 1)):
            print(f"{name}: {delays[math.ceil(share * len(delays)) - 1]:.2f} s")
        print(f"the processor's peak: {processor.daemon.peak_mib()} MiB")


if __name__ == "__main__":
    main()
