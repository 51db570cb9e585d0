#!/usr/bin/env python3
"""Times testlake beside DuckDB and ClickHouse on the reference workload, on Linux.

    pip install --requirement tests/bench/requirements.txt
    tests/full/install    # Kafka and MinIO, for `cold`, `processor` and `connect`
    ../shared/workload/generate.py WORKLOAD
    TESTLAKE_BIN=target/release/testlake python3 tests/bench/peers.py WORKLOAD

The peers' SQL and set-up come from ../shared/workload/peers.py, which keeps their databases in
WORKLOAD. Both run in this process, warm and on every core, from their own storage. DuckDB's tables
are in order of package and time. ClickHouse's are fully merged, sorted by package, test, variant
and time, with dictionaries, zstd and a trigram index; its cache of earlier matches is off. Each
peer is asked in every way that may be its fastest, and its best median counts: DuckDB for tuples
and for Arrow, ClickHouse with and without the index. Neither redacts, removes duplicates or has
materialised views, and their flakiness, coverage and failure queries are simpler than testlake's.

testlake answers over one kept-alive HTTP connection, with authentication on and a token for all
projects, and with as many rows as the peers give. Its time includes reading the body, but not
parsing it. A server's peak memory includes its child processes. The engines take turns. Each round
of product questions has its own terms, windows, test and run, which are the same for all three.
peers_kafka.py has the set-up of Kafka Connect.

A ratio above 1 means that testlake is ahead. An event is an attempt or a step. The exit code is 1
if an answer differs from DuckDB's, even where redaction is the cause.
"""

import argparse
import gzip
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean, median
from urllib.parse import quote

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from costs import Cost, command_cost
from peers_cold import cold
from peers_dashboards import dashboards
from peers_engines import Peers, Testlake, elapsed_ms, print_table
from peers_kafka import Backlog
from peers_questions import Call, Sample, pick_samples, product_calls, sql_calls
from support.broker import running_broker

PARTS = (
    *("ingest", "questions", "sql", "untuned_sql", "cli", "dashboards", "routes", "pages"),
    *("export", "cold", "processor", "connect"),
)
SAMPLES = 110
LAST_DAYS_COMMITS = 100


def print_rates(title: str, events: int, costs: dict[str, Cost], peer: str, theirs: float) -> None:
    rows = []
    for name, cost in costs.items():
        rate = events / cost.cpu_seconds
        spent = [f"{cost.cpu_seconds:.1f}", f"{cost.wall_seconds:.1f}", f"{cost.peak_mib:,}"]
        rows.append([name, f"{rate:,.0f}", f"{rate / theirs:.2f}", *spent])
    if peer not in costs:
        rows.append([peer, f"{theirs:,.0f}", "1.00", "", "", ""])
    columns = ["Loader", "Events per CPU second", "Ratio", "CPU s", "Wall s", "Peak MiB"]
    print_table(f"{title}, {events:,} events", columns, rows)


@dataclass
class Benchmark:
    """Each part is a method, which prints its table and adds to `differences`."""

    testlake: Testlake
    peers: Peers
    repeats: int
    seconds: int
    differences: list[str]
    services: ExitStack

    @cached_property
    def samples(self) -> list[Sample]:
        return pick_samples(self.peers, self.testlake, max(SAMPLES, self.repeats + 1))

    @cached_property
    def rounds(self) -> list[dict[str, Call]]:
        return [product_calls(self.peers, each) for each in self.samples[: self.repeats + 1]]

    @cached_property
    def backlog(self) -> Backlog:
        broker = self.services.enter_context(running_broker(self.testlake.scratch))
        return Backlog(self.peers, self.testlake, broker)

    def beside_clickhouse(self, title: str, events: int, costs: dict[str, Cost]) -> None:
        theirs = self.peers.reference.insert_rate(self.peers.clickhouse, self.peers.root)
        print_rates(title, events, costs, "ClickHouse, 15 days of binary rows, no index", theirs)

    def load(self) -> tuple[Cost, Cost]:
        """Builds the lake aside, so that half of one is never reused."""
        fresh = self.testlake.beside("fresh")
        costs = (
            command_cost(fresh.cli, "ingest", self.peers.root / "events"),
            command_cost(fresh.cli, "compact", "--grace", "0s"),
        )
        if self.testlake.lake.exists():
            shutil.rmtree(self.testlake.lake)
        fresh.lake.rename(self.testlake.lake)
        return costs

    def ingest(self) -> None:
        alone, compaction = self.load()
        together = Cost(
            alone.cpu_seconds + compaction.cpu_seconds,
            alone.wall_seconds + compaction.wall_seconds,
            max(alone.peak_mib, compaction.peak_mib),
        )
        costs = {"`ingest` of gzipped JSON": alone, "The same, and `compact`": together}
        self.beside_clickhouse("Ingest", sum(self.peers.counts), costs)
        ours = sum(file.stat().st_size for file in self.testlake.lake.rglob("*") if file.is_file())
        duckdb = (self.peers.root / "peer.duckdb").stat().st_size
        parts = """SELECT sum(bytes_on_disk), sum(data_compressed_bytes) FROM system.parts
            WHERE active AND database = 'peer'"""
        indexed, bare = map(int, self.peers.clickhouse.query(parts, "TSV").bytes().split())
        sizes = {
            "testlake, every file": ours,
            "DuckDB": duckdb,
            "ClickHouse with its text index": indexed,
            "ClickHouse's data alone": bare,
        }
        print_table(
            "Stored",
            ["Store", "MB", "Share of DuckDB's file"],
            [[name, f"{size / 1e6:,.1f}", f"{size / duckdb:.2f}"] for name, size in sizes.items()],
        )

    def compare(self, title: str, testlake: Testlake, rounds: list[dict[str, Call]]) -> None:
        """The first round is the warm-up, and the first that this server is asked."""
        ours: dict[str, list[tuple[float, bytes]]] = defaultdict(list)
        theirs: dict[str, list[dict[tuple[str, str], float]]] = defaultdict(list)
        self.peers.time_ms(["SELECT 1"])  # Any loading is over before the server starts.
        with testlake.asked("query") as (client, peak_mib):
            for calls in rounds:
                for name, call in calls.items():
                    ours[name].append(client.ask(call.target, call.body))
                    theirs[name].append(self.peers.time_ms(call.statements))
            peak = peak_mib()

        rows, ratios = [], []
        for name, call in rounds[0].items():
            first, *later = (ms for ms, _ in ours[name])
            ways = {way: median(each[way] for each in theirs[name][1:]) for way in theirs[name][0]}
            best = [
                min(ms for (engine, _), ms in ways.items() if engine == peer)
                for peer in ("DuckDB", "ClickHouse")
            ]
            ratios.append(min(best) / median(later))
            found = {
                f"{name}: {difference}"
                for calls, (_, answer) in zip(rounds, ours[name], strict=True)
                if (difference := calls[name].difference(answer))
            }
            self.differences += sorted(found)
            verdict = "DIFFERS" if found else "same" if call.both else "not compared"
            times = [f"{ms:,.1f}" for ms in (median(later), *best)]
            rows.append([f"`{name}`", *times, f"{ratios[-1]:.2f}", f"{first:,.1f}", verdict])
        rows.append(["**Geometric mean**", "", "", "", f"{geometric_mean(ratios):.2f}", "", ""])
        engines = ["testlake ms", "DuckDB ms", "ClickHouse ms"]
        print_table(title, ["Question", *engines, "Ratio", "First call ms", "Answer"], rows)
        print(f"\nMedians of {self.repeats}. The query service peaked at {peak:,} MiB.")

    def questions(self) -> None:
        self.compare("Product questions", self.testlake, self.rounds)

    def sql(self) -> None:
        calls = sql_calls(self.peers, are_tuned=True)
        self.compare("Ad-hoc SQL", self.testlake, [calls] * (self.repeats + 1))

    def untuned_sql(self) -> None:
        calls = sql_calls(self.peers, are_tuned=False)
        self.compare("Ad-hoc SQL, not tuned to", self.testlake, [calls] * (self.repeats + 1))

    def cli(self) -> None:
        rows = []
        for command in (
            "search -q {order}",
            "search -q cart --scope steps",
            "search -q cart",
            "flaky --since 2026-12-01",
        ):
            times = [
                elapsed_ms(
                    partial(self.testlake.cli.run, *command.format(order=each.order).split())
                )
                for each in self.samples[: min(self.repeats, 3)]
            ]
            name = command.format(order="ORDER_ID")
            rows.append([f"`{name}`", f"{median(times):,.0f}", f"{max(times):,.0f}"])
        print_table("One-off commands, whole process", ["Command", "Median ms", "Longest ms"], rows)

    def dashboards(self) -> None:
        self.differences += dashboards(self.peers, self.testlake, self.samples, self.seconds)

    def routes(self) -> None:
        """All but `/v1/captures/{digest}`, because the workload has no captures."""
        routes = [
            *("/v1/search?q={order}", "/v1/search?q={word}", "/v1/search?q={word}&status=failed"),
            *("/v1/runs", "/v1/runs/{run_id}", "/v1/runs/{run_id}/gate", "/v1/verdicts"),
            *("/v1/flaky", "/v1/failures", "/v1/tests/{test_id}/history?forecast=true"),
            *("/v1/trend", "/v1/trend?by=owner&per=week", "/v1/trend?by=tag"),
            *(f"/v1/trend?show={show}" for show in ("slower", "stopped", "locators")),
            *("/v1/coverage", "/v1/coverage?by=condition"),
            *("/v1/plan", "/v1/owners", "/v1/quarantine", "/v1/aliases"),
            *("/v1/export?run_id={run_id}", "/v1/rules", "/healthz", "/readyz", "/metrics"),
        ]
        rows, samples = [], [vars(sample) for sample in self.samples[:2]]
        with self.testlake.asked("query,gateway") as (client, peak_mib):
            for route in routes:
                (first, _), (warm, answer) = (client.ask(route.format(**each)) for each in samples)
                rows.append([f"`{route}`", f"{warm:,.1f}", f"{first:,.1f}", f"{len(answer):,}"])
            peak = peak_mib()
        print_table("Other routes", ["Route", "Warm ms", "First call ms", "Bytes"], rows)
        print(f"\nThe server peaked at {peak:,} MiB.")

    def pages(self) -> None:
        """All but `/captures/{digest}`. `word` is a common term, and `order` a rare one."""
        pages = [
            *("/", "/?package={package}", "/search?q={word}", "/search?q={order}"),
            *("/search?q={word}&scope=steps", "/search?q={order}&scope=steps"),
            *("/flaky", "/flaky?since={since}", "/failures", "/failures?since={since}"),
            *("/coverage", "/coverage?package={package}", "/heatmap?url={url}"),
            *("/runs", "/runs?package={package}", "/runs/{run_id}"),
            *("/runs/{run_id}/tests/{test_id}", "/tests/{test_id}", "/record"),
        ]
        values = [
            vars(each)
            | {"url": quote(each.url), "since": date(2026, 12, 1) + timedelta(each.shift)}
            for each in self.samples[: self.repeats + 1]
        ]
        rows = []
        with self.testlake.asked("query,gateway") as (client, peak_mib):
            for page in pages:
                first, *later = (client.ask(page.format(**each))[0] for each in values)
                rows.append(
                    [f"`{page}`", *(f"{ms:,.1f}" for ms in (median(later), max(later), first))]
                )
            peak = peak_mib()
        print_table("Pages", ["Page", "Median ms", "Longest ms", "First call ms"], rows)
        print(f"\nOf {self.repeats} calls after the first. The server peaked at {peak:,} MiB.")

    def export(self) -> None:
        rows = []
        for form in ("csv", "native"):
            cost = command_cost(self.testlake.cli, "export", "--format", form)
            times = [f"{cost.wall_seconds:.1f}", f"{cost.cpu_seconds:.1f}"]
            rows.append([f"`{form}`", *times, f"{cost.peak_mib:,}"])
        print_table("Exporting every attempt", ["Format", "Wall s", "CPU s", "Peak MiB"], rows)

    def cold(self) -> None:
        self.differences += cold(self.testlake, *self.rounds[:2])
        testlake, (*days, last) = self.testlake.beside("uncompacted"), self.peers.days
        command_cost(testlake.cli, "ingest", *days)
        command_cost(testlake.cli, "compact", "--grace", "0s")
        lines = gzip.decompress(last.read_bytes()).splitlines()
        starts = range(0, len(lines), size := max(1, len(lines) // LAST_DAYS_COMMITS))
        with testlake.asked("gateway") as (client, _):
            for start in starts:
                client.ask("/v1/events", b"\n".join(lines[start : start + size]))
        self.compare(
            f"With the last day in {len(starts)} commits, uncompacted", testlake, self.rounds
        )

    def from_kafka(self) -> dict[str, Cost]:
        return {
            "The processor, from protobuf": self.backlog.from_protobuf,
            "The processor, from JSON": self.backlog.from_json,
        }

    def processor(self) -> None:
        self.beside_clickhouse("From Kafka", sum(self.backlog.counts), self.from_kafka())

    def connect(self) -> None:
        events, peer = sum(self.backlog.counts), "Kafka Connect to Iceberg, from JSON"
        costs = {**self.from_kafka(), peer: self.backlog.through_connect()}
        print_rates("Beside Kafka Connect", events, costs, peer, events / costs[peer].cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workload", type=Path, metavar="WORKLOAD")
    add("--keep", type=Path, metavar="FOLDER", help="reuses FOLDER/lake; `ingest` replaces it")
    add("--only", default=",".join(PARTS), metavar="PARTS", help="some of %(default)s")
    add("--repeats", type=int, default=7, help="timed calls of each question (default 7)")
    add("--seconds", type=int, default=30, help="how long the dashboards run (default 30)")
    add("--sql-memory", metavar="SIZE", help="for the server, in place of its default")
    arguments = parser.parse_args()
    parts, workload = arguments.only.split(","), arguments.workload.resolve()
    binary = Path(os.environ.get("TESTLAKE_BIN", "")).resolve()
    if not set(parts) <= set(PARTS):
        parser.error(f"--only takes some of {','.join(PARTS)}")
    if min(arguments.repeats, arguments.seconds) < 1:
        parser.error("--repeats and --seconds must be above zero")
    if not binary.is_file():
        parser.error("TESTLAKE_BIN must name a release build of testlake")
    if not (workload / "events").is_dir():
        parser.error(f"{workload} is not a generated workload: it has no events/")
    if keep := arguments.keep and arguments.keep.resolve():
        keep.mkdir(parents=True, exist_ok=True)
        if (keep / "lake").exists() and not any((keep / "lake").rglob("_delta_log")):
            parser.error(f"{keep / 'lake'} is not a lake")

    peers = Peers(workload)
    with tempfile.TemporaryDirectory(dir=keep) as scratch, ExitStack() as services:
        lake = Path(keep or scratch, "lake")
        flags = ("--sql-memory", arguments.sql_memory) if arguments.sql_memory else ()
        testlake = Testlake(binary, lake, Path(scratch), server_flags=flags)
        benchmark = Benchmark(testlake, peers, arguments.repeats, arguments.seconds, [], services)
        print(
            f"{peers.counts[0]:,} attempts and {peers.counts[1]:,} steps; {peers.versions}; "
            f"{len(os.sched_getaffinity(0))} cores, with a load of {os.getloadavg()[0]:.1f}.",
            flush=True,
        )
        if "ingest" in parts:
            benchmark.ingest()
        elif not testlake.lake.exists():
            benchmark.load()
        if (stored := testlake.counts()) != peers.counts:
            sys.exit(f"the lake has {stored} attempts and steps, and the workload {peers.counts}")
        for part in PARTS[1:]:
            if part in parts:
                getattr(benchmark, part)()
    if benchmark.differences:
        sys.exit("\n".join(["\nAnswers that differ:", *benchmark.differences]))


if __name__ == "__main__":
    main()
