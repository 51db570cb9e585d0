"""The `dashboards` part of peers.py: many clients, while events arrive.

Clients and senders keep to a schedule. The headline time counts from when a request was due, so a
server that stalls cannot hide it by holding up later requests. A client that is still behind a
second after the end gives up, and its remaining questions count with their wait so far.

The lake also gets one attempt that never has a result, as a lake with live reporters has.
"""

import gzip
import json
import math
import random
import re
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, timedelta
from functools import cache
from pathlib import Path

from costs import watched
from peers_engines import Client, Peers, Testlake, print_table
from peers_questions import Sample, product_calls

CLIENTS = 32
EVENTS_PER_SECOND = 20_000
EVENTS_PER_POST = 2_000
SENDERS = 64
INTERRUPTED = {
    "run": {"id": "crashed", "started_at": "2026-11-02T10:00:00Z"},
    "attempts": [{"test": {"name": "never ends"}}],
}
DAY = re.compile(rb'(?<=started_at":")\d{4}-\d\d-\d\d')


def events_in(batches: bytes) -> int:
    return batches.count(b'"result":') + batches.count(b'"index":')


def new_posts(workload: list[Path], events: int) -> list[tuple[bytes, int]]:
    """Bodies and their counts: the workload's last days again, as new runs on the days after."""
    days: list[bytes] = []
    files = workload[:]
    available = 0
    while available < events:
        if not files:
            sys.exit(f"the dashboards need a workload of at least {events:,} events")
        days.insert(0, gzip.decompress(files.pop().read_bytes()))
        available += events_in(days[0])

    @cache
    def later(day: bytes) -> bytes:
        return str(date.fromisoformat(day.decode()) + timedelta(len(days))).encode()

    posts, body, count = [], b"", 0
    for line in (line for day in days for line in day.splitlines(keepends=True)):
        renamed = line.replace(b'{"run":{"id":"', b'{"run":{"id":"again-', 1)
        body += DAY.sub(lambda day: later(day[0]), renamed)
        count += events_in(line)
        if count >= min(events, EVENTS_PER_POST):
            posts.append((body, count))
            events, body, count = events - count, b"", 0
            if events <= 0:
                break
    return posts


def wait_until(moment: float) -> None:
    time.sleep(max(0, moment - time.perf_counter()))


def summary(name: str, times: list[float]) -> list[str]:
    ordered = sorted(times)
    ranks = (math.ceil(share * len(ordered)) - 1 for share in (0.5, 0.99, 1))
    return [name, str(len(ordered)), *(f"{ordered[rank]:,.1f}" for rank in ranks)]


def dashboards(peers: Peers, original: Testlake, samples: list[Sample], seconds: int) -> list[str]:
    """Prints the times, and returns what was wrong."""
    testlake = original.beside("live")
    shutil.copytree(original.lake, testlake.lake)
    posts = new_posts(peers.days, EVENTS_PER_SECOND * seconds)
    warm_up, *rounds = (product_calls(peers, sample) for sample in samples)
    mix = [(name, call.target) for calls in rounds for name, call in calls.items()]
    random.Random(0).shuffle(mix)
    times: dict[str, list[float]] = {name: [] for name in warm_up}
    since_due: list[float] = []

    with (
        testlake.serve() as server,
        watched(server.daemon) as peak_mib,
        ThreadPoolExecutor(CLIENTS + SENDERS) as pool,
    ):
        with closing(Client(server)) as client:
            client.ask("/v1/events", json.dumps(INTERRUPTED).encode())
            for call in warm_up.values():
                client.ask(call.target)
        start = time.perf_counter() + 0.5

        def watch(number: int) -> None:
            jitter = random.Random(number)
            phase = jitter.random()
            with closing(Client(server)) as client:
                for second in range(seconds):
                    name, target = mix[(second * CLIENTS + number) % len(mix)]
                    wait_until(due := start + second + phase + jitter.uniform(-0.1, 0.1))
                    if time.perf_counter() < start + seconds + 1:
                        times[name].append(client.ask(target)[0])
                    since_due.append((time.perf_counter() - due) * 1000)

        def post(body: bytes, due: float) -> float:
            with closing(Client(server)) as client:
                client.ask("/v1/events", body)
            return (time.perf_counter() - due) * 1000

        watchers = [pool.submit(watch, number) for number in range(CLIENTS)]
        senders, sent = [], 0
        for body, count in posts:
            wait_until(due := start + sent / EVENTS_PER_SECOND)
            senders.append(pool.submit(post, body, due))
            sent += count
        durable = [sender.result() for sender in senders]
        sending_seconds = time.perf_counter() - start
        for watcher in watchers:
            watcher.result()
        peak = peak_mib()

    print_table(
        f"{CLIENTS} dashboards during ingest",
        ["Request", "Calls", "Median ms", "99th percentile ms", "Longest ms"],
        [
            *(summary(f"`{name}`", each) for name, each in times.items() if each),
            summary("**All questions, from when they were due**", since_due),
            summary("A post, until it is durable", durable),
        ],
    )
    print(
        f"\n{sent:,} events were offered in {seconds} s, and all were durable after "
        f"{sending_seconds:.1f} s. The server, with every role, peaked at {peak:,} MiB."
    )
    if unsent := len(since_due) - sum(map(len, times.values())):
        print(f"Overloaded: {unsent} questions were never sent, so the bold row is a lower bound.")
    stored, expected = sum(testlake.counts()), sum(peers.counts) + sent + 1
    return [] if stored == expected else [f"dashboards: {stored} events stored, not {expected}"]
