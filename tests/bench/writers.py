#!/usr/bin/env python3
"""Measures the commits of many processors to one lake, on a store with added delay.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/writers.py

PYTHON is the interpreter that `tests/full/install` sets up. Each processor has two Kafka partitions
and always has rows to commit. They are few, so the delay is what is measured, not the CPU. One more
process does maintenance, and another answers a question each second. All reach MinIO through a
proxy that adds the delay. A wait is the time in which a processor's count of stored events, read
five times a second, did not grow.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from confluent_kafka.admin import AdminClient

from proxy import Request, proxied
from support.batches import JSON_HEADERS, dated_batch, encode
from support.broker import Topic, running_broker
from support.cli import Cli
from support.counts import Counts, counts, delta_counts, delta_table, wait_until_processed
from support.polling import DEADLINE_SECONDS, poll_until
from support.server import Server
from support.stores import running_minio

TICK_SECONDS = 0.2
COMMIT = re.compile(r"/_delta_log/\d+\.json$")


def is_balanced(topic: Topic, members: int) -> bool:
    admin = AdminClient({"bootstrap.servers": topic.address})
    group = admin.describe_consumer_groups([topic.name])[topic.name].result()
    return sum(bool(member.assignment.topic_partitions) for member in group.members) == members


def drive(topic: Topic, writers: list[Server], end: float) -> tuple[int, list[list[float]]]:
    """The runs that it published, and for each writer the times when it had stored more."""
    producer, now = topic.producer(), datetime.now(timezone.utc)
    stored = [writer.events()["committed"] for writer in writers]
    times: list[list[float]] = [[] for _ in writers]
    runs = 0
    while (started := time.monotonic()) < end:
        for partition in range(topic.partitions):
            value = encode(dated_batch(f"run-{runs}", now, range(1)))
            producer.produce(topic.name, value, None, partition, headers=dict(JSON_HEADERS))
            runs += 1
        for number, writer in enumerate(writers):
            if (events := writer.events()["committed"]) > stored[number]:
                stored[number] = events
                times[number].append(time.monotonic())
        time.sleep(max(0, started + TICK_SECONDS - time.monotonic()))
    assert producer.flush(DEADLINE_SECONDS) == 0
    return runs, times


def ask(query: Server, end: float) -> list[float]:
    times = []
    while (started := time.monotonic()) < end:
        query.get("/v1/runs/absent")
        times.append(time.monotonic() - started)
        time.sleep(max(0, 1 - times[-1]))
    return times


def summary(requests: list[Request], seconds: int) -> str:
    puts = [each for each in requests if each.method == "PUT"]
    claims = [each.status for each in puts if COMMIT.search(each.path)]
    commits, files = claims.count(200), sum("/kind" in each.path for each in puts)
    methods = sorted(Counter(each.method for each in requests).items())
    rates = ", ".join(f"{count / seconds:.1f} {method}" for method, count in methods)
    text = f"requests a second: {rates}; {commits} commits in {len(claims)} tries"
    if commits:
        text += f", {commits / seconds:.2f} a second, each with"
        text += f" {len(requests) / commits:.1f} requests and {files / commits:.1f} files"
    return text


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--writers", type=int, default=16)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds added to each request")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--flush-age", default="1s")
    options = parser.parse_args()
    binary = Path(os.environ["TESTLAKE_BIN"]).resolve()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        topic = stack.enter_context(running_broker(folder)).create_topic(2 * options.writers)
        lake = stack.enter_context(running_minio(folder)).create_lake()
        requests: dict[str, list[Request]] = {}

        def serve(role: str, count: int, *flags: str) -> list[Server]:
            slow, requests[role] = stack.enter_context(proxied(lake, options.delay))
            cli = stack.enter_context(Cli(binary, folder / role, slow))
            flags = ("--roles", role, *flags)
            return [cli.serve(*flags, flush_age=options.flush_age) for _ in range(count)]

        writers = serve("processor", options.writers, *topic.flags, "--group", topic.name)
        serve("maintenance", 1)
        (query,) = serve("query", 1)
        direct = stack.enter_context(Cli(binary, folder / "direct", lake)).serve("--roles", "query")
        poll_until(lambda: is_balanced(topic, options.writers), "each writer to have partitions")
        wait_until_processed(topic, direct)

        print(f"load before: {os.getloadavg()[0]:.1f}", flush=True)
        for each in requests.values():
            each.clear()
        start = time.monotonic()
        end = start + options.seconds
        asking = stack.enter_context(ThreadPoolExecutor(1)).submit(ask, query, end)
        runs, times = drive(topic, writers, end)
        for role, each in requests.items():
            print(f"{role}: {summary(each[:], options.seconds)}")
        print(f"live files: {len(delta_table(lake).file_uris())}; load: {os.getloadavg()[0]:.1f}")

        waits = [[b - a for a, b in pairwise([start, *each, max([end, *each])])] for each in times]
        turns = sum(map(len, times))
        print(f"writers' commits: {turns}, {turns / options.seconds:.2f} a second")
        print("each one's share, %:", *(f"{100 * len(each) / turns:.1f}" for each in times))
        print("each one's longest wait, s:", *(f"{max(each):.1f}" for each in waits))
        print(f"median wait: {median(wait for each in waits for wait in each):.1f} s")
        answers = asking.result()
        print(f"a question: median {median(answers):.1f} s, longest {max(answers):.1f} s")

        wait_until_processed(topic, direct)
        stored, sent = (counts(direct), delta_counts(lake)), Counts.of_batches(runs, 1)
        assert stored == (sent, sent), f"stored {stored}, sent {sent}"
        print(f"exact, by testlake and by deltalake: {sent}")


if __name__ == "__main__":
    main()
