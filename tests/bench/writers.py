#!/usr/bin/env python3
"""Measures the commits of many processors to one lake, on a store with added delay.

    TMPDIR=/dev/shm TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/writers.py

PYTHON is the interpreter that `tests/full/install` sets up. Each processor has two Kafka partitions
and always has rows to commit. They are few, so the delay is what is measured, not the CPU. One more
process does maintenance, and another answers a question each second. Each reaches MinIO through a
proxy of its own, which adds the delay. A wait is the time between two commits of one processor.
Where a request takes much longer than the delay, the machine or MinIO is what is measured.

With `--backlog WORKLOAD/events`, the processors read that workload as fast as they can instead.
They are frozen while it is published, and nothing asks questions.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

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

COMMIT = re.compile(r"/_delta_log/\d+\.json$")


def is_balanced(topic: Topic, members: int) -> bool:
    admin = AdminClient({"bootstrap.servers": topic.address})
    group = admin.describe_consumer_groups([topic.name])[topic.name].result()
    return sum(bool(member.assignment.topic_partitions) for member in group.members) == members


def publish(topic: Topic, end: float) -> int:
    """Gives each partition two runs a second, and returns how many that made."""
    producer, now, runs = topic.producer(), datetime.now(UTC), 0
    while time.monotonic() < end:
        value = encode(dated_batch(f"run-{runs}", now, range(1)))
        partition = runs % topic.partitions
        producer.produce(topic.name, value, None, partition, headers=dict(JSON_HEADERS))
        runs += 1
        time.sleep(0.5 / topic.partitions)
    assert producer.flush(DEADLINE_SECONDS) == 0
    return runs


def ask(query: Server, end: float) -> list[float]:
    times = []
    while (started := time.monotonic()) < end:
        query.get("/v1/runs/absent")
        times.append(time.monotonic() - started)
        time.sleep(max(0, 1 - times[-1]))
    return times


def claims(requests: list[Request]) -> list[Request]:
    return [each for each in requests if each.method == "PUT" and COMMIT.search(each.path)]


def commit_times(requests: list[Request]) -> list[float]:
    return [each.ended for each in claims(requests) if each.status == 200]


def show(role: str, requests: list[Request], seconds: float) -> None:
    print(f"{role}:")
    for method in sorted({each.method for each in requests}):
        times = [1000 * (each.ended - each.started) for each in requests if each.method == method]
        took = f"median {median(times):.0f} ms, mean {mean(times):.0f} ms"
        print(f"  {len(times) / seconds:.1f} {method} a second, {took}")
    if commits := len(commit_times(requests)):
        files = sum(each.method == "PUT" and "/kind" in each.path for each in requests)
        tries = len(claims(requests))
        print(f"  {commits} commits in {tries} tries, {commits / seconds:.2f} a second")
        print(f"  {len(requests) / commits:.1f} requests and {files / commits:.1f} files a commit")


def report(noted: dict[str, list[list[Request]]], start: float, end: float) -> None:
    def timed(requests: list[Request]) -> list[Request]:
        return [each for each in requests if start < each.ended <= end]

    for role, processes in noted.items():
        show(role, [each for requests in processes for each in timed(requests)], end - start)
    times = [commit_times(timed(requests)) for requests in noted["processor"]]
    waits = [[after - before for before, after in pairwise([start, *each, end])] for each in times]
    turns = sum(map(len, times))
    print("each one's share, %:", *(f"{100 * len(each) / turns:.1f}" for each in times))
    print("each one's longest wait, s:", *(f"{max(each):.1f}" for each in waits))
    print(f"median wait: {median(wait for each in waits for wait in each):.1f} s")


def read_backlog(
    cli: Cli, topic: Topic, writers: list[Server], events: Path
) -> tuple[Counts, float]:
    """What was sent, and when the writers began."""
    with ExitStack() as frozen:
        for writer in writers:
            frozen.enter_context(writer.daemon.frozen())
        summary = cli.run("ingest", events.resolve(), *topic.flags).stdout
    start = time.monotonic()
    sent = Counts(*map(int, re.findall(r"(\d+) (?:run|attempt|step|capture)", summary)))
    poll_until(
        lambda: (
            sum(writer.events()["committed"] for writer in writers) >= sent.attempts + sent.steps
        ),
        "the backlog",
        seconds=3600,
        interval_seconds=1,
    )
    return sent, start


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--writers", type=int, default=16)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds added to each request")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--flush-age", default="1s")
    parser.add_argument("--flush-bytes", default="32MiB")
    parser.add_argument("--backlog", type=Path, metavar="EVENTS")
    options = parser.parse_args()
    binary = Path(os.environ["TESTLAKE_BIN"]).resolve()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        topic = stack.enter_context(running_broker(folder)).create_topic(2 * options.writers)
        lake = stack.enter_context(running_minio(folder)).create_lake()
        noted: dict[str, list[list[Request]]] = defaultdict(list)

        def serve(role: str, *flags: str) -> Server:
            slow, requests = stack.enter_context(proxied(lake, options.delay))
            noted[role].append(requests)
            cli = stack.enter_context(Cli(binary, folder / f"{role}-{len(noted[role])}", slow))
            return cli.serve("--roles", role, *flags, flush_age=options.flush_age)

        flags = [*topic.flags, "--group", topic.name, "--flush-bytes", options.flush_bytes]
        flags += ["--kafka-option", "session.timeout.ms=240000"]  # It outlasts being frozen.
        writers = [serve("processor", *flags) for _ in range(options.writers)]
        serve("maintenance")
        query = serve("query")
        cli = stack.enter_context(Cli(binary, folder / "direct", lake))
        direct = cli.serve("--roles", "query")
        poll_until(lambda: is_balanced(topic, options.writers), "each writer to have partitions")
        wait_until_processed(topic, direct)

        print(f"load before: {os.getloadavg()[0]:.1f}", flush=True)
        if options.backlog:
            sent, start = read_backlog(cli, topic, writers, options.backlog)
            end = max(commit_times(requests)[-1] for requests in noted["processor"])
            print(f"{(sent.attempts + sent.steps) / (end - start):,.0f} events a second")
            print(f"a processor's peak: {max(each.daemon.peak_mib() for each in writers):,} MiB")
        else:
            start = time.monotonic()
            end = start + options.seconds
            asking = stack.enter_context(ThreadPoolExecutor(1)).submit(ask, query, end)
            sent, answers = Counts.of_batches(publish(topic, end), 1), asking.result()
            print(f"a question: median {median(answers):.1f} s, longest {max(answers):.1f} s")
        report(noted, start, end)
        print(f"live files: {len(delta_table(lake).file_uris())}; load: {os.getloadavg()[0]:.1f}")

        wait_until_processed(topic, direct)
        # Python takes too long over the rows of a workload.
        stored = {counts(direct)} if options.backlog else {counts(direct), delta_counts(lake)}
        assert stored == {sent}, f"stored {stored}, sent {sent}"
        print(f"exact: {sent}")


if __name__ == "__main__":
    main()
