#!/usr/bin/env python3
"""Compares a lake made by many small commits with one that got the same data in bulk.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/small_commits.py

PYTHON is the interpreter that `tests/full/install` sets up. A commit is one run of 25 events, and
the runs cover the last 30 days in order. Both lakes are local folders, under a server with the
default settings. Each figure is a median, and the two lakes take turns. A failed run keeps its
folder.
"""

import argparse
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.batches import Batch, dated_batch, encode, write_native
from support.cli import Cli
from support.counts import Counts, counts, delta_table
from support.http import status_of
from support.polling import poll_until
from support.processes import Daemon
from support.server import ANNOUNCEMENT, Server
from support.stores import Lake, folder_lake

NOW = datetime.now(UTC)
SPAN = timedelta(days=30)
BY_LABEL = "SELECT label, count(*) AS steps FROM steps GROUP BY label"


def history(runs: int) -> Iterator[Batch]:
    return (dated_batch(f"run-{n}", NOW - SPAN * (1 - n / runs)) for n in range(runs))


@dataclass
class Side:
    lake: Lake
    cli: Cli
    server: Server
    numbers: Iterator[int] = field(default_factory=itertools.count)
    started: list[Daemon] = field(default_factory=list)

    def post(self, batch: Batch) -> None:
        self.server.post("/v1/events", encode(batch), "application/json").json()

    def new_run(self) -> Batch:
        return dated_batch(f"later-{next(self.numbers)}", NOW)

    def ingest(self) -> None:
        self.cli.run("ingest", "-", stdin=encode(self.new_run()).decode())

    def start(self) -> None:
        """`Cli.serve` polls too seldom to time this."""
        daemon = self.cli.launch()
        self.started.append(daemon)
        found = poll_until(
            lambda: ANNOUNCEMENT.search(daemon.output()), "its address", interval_seconds=0.001
        )
        assert status_of(f"http://{found[1]}/readyz") == 200

    def describe(self) -> str:
        table, log = delta_table(self.lake), Path(self.lake.url, "evidence/_delta_log")
        on_disk = sum(1 for _ in Path(self.lake.url, "evidence").glob("kind=*/*/*"))
        return (
            f"version {table.version():,}, {len(table.file_uris()):,} live files of {on_disk:,}, "
            f"{len(list(log.iterdir())):,} files in the log"
        )


def compare(name: str, sides: list[Side], action: Callable[[Side], object], rounds: int) -> None:
    times: list[list[float]] = [[], []]
    for turn in range(rounds):
        for index in (turn % 2, 1 - turn % 2):
            side, started = sides[index], time.perf_counter()
            action(side)
            times[index].append(1000 * (time.perf_counter() - started))
            while side.started:
                side.started.pop().kill()
    small, bulk = map(statistics.median, times)
    print(f"| {name} | {small:.1f} | {bulk:.1f} | {small / bulk:.2f} |", flush=True)


def measure(title: str, sides: list[Side], runs: int) -> None:
    print(f"\n{title}; load {os.getloadavg()[0]:.1f}")
    print(f"small commits: {sides[0].describe()}\nbulk: {sides[1].describe()}\n")
    print("| Median, ms | Small commits | Bulk | Ratio |\n| --- | ---: | ---: | ---: |")

    def get(path: str, **query: str) -> Callable[[Side], object]:
        return lambda side: side.server.get(path, **query).json()

    # The writes come last, since they leave new small files in both lakes.
    compare("Start-up, to `/readyz`", sides, Side.start, 21)
    compare("Search of everything", sides, get("/v1/search", q="shelf 0 is empty"), 7)
    compare("Search of the last day", sides, get("/v1/search", q="shelf 0", since="1d"), 21)
    compare("One run", sides, get(f"/v1/runs/run-{runs // 2}"), 21)
    compare("Flaky tests of the last day", sides, get("/v1/flaky", since="1d"), 7)
    compare("SQL over all steps", sides, lambda side: side.server.sql(BY_LABEL), 21)
    compare("The same, from a new process", sides, lambda side: side.cli.sql(BY_LABEL), 11)
    compare("Commit", sides, lambda side: side.post(side.new_run()), 201)
    compare("`ingest` of one run", sides, Side.ingest, 21)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--commits", type=int, default=100_000)
    # The log keeps the commits of the last five minutes.
    parser.add_argument("--settle", type=float, default=330, help="seconds")
    options = parser.parse_args()
    binary, runs = Path(os.environ["TESTLAKE_BIN"]).resolve(), options.commits

    scratch = tempfile.mkdtemp()
    print(f"in {scratch}", flush=True)
    with ExitStack() as stack:
        sides = []
        for name in ("small", "bulk"):
            lake = folder_lake(Path(scratch, name, "lake"))
            cli = stack.enter_context(Cli(binary, Path(scratch, name), lake))
            sides.append(Side(lake, cli, cli.serve(flush_age="1s")))
        small, bulk = sides
        bulk.cli.run("ingest", write_native(Path(scratch, "all.ndjson"), history(runs)))

        batches, tenth = history(runs), -(-runs // 10)
        for done in range(0, runs, tenth):
            started = time.perf_counter()
            for batch in itertools.islice(batches, tenth):
                small.post(batch)
            each = 1000 * (time.perf_counter() - started) / tenth
            print(f"from commit {done:,}: {each:.1f} ms each", flush=True)
        print(f"the server's peak: {small.server.daemon.peak_mib()} MiB", flush=True)
        time.sleep(options.settle)

        assert delta_table(small.lake).version() >= runs - 1, "requests shared commits"
        for side in sides:
            assert counts(side.server) == Counts.of_batches(runs)
        measure(f"{options.settle:.0f} s after the last commit", sides, runs)
        # What the servers would do in an hour.
        for side in sides:
            side.cli.run("compact", "--grace", "0s")
        measure("After `compact --grace 0s`", sides, runs)
        for side in sides:
            side.cli.run("verify")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
