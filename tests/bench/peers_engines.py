"""The three engines of peers.py: testlake on one lake, DuckDB and ClickHouse."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.processes import LOOPBACK, Argument, Daemon, clean_environment
from support.server import Row, Server

REFERENCE = Path(__file__).resolve().parents[3] / "shared/workload/peers.py"
COUNTS = "SELECT (SELECT count(*) FROM attempts) AS attempts, (SELECT count(*) FROM steps) AS steps"


def elapsed_ms(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def print_table(title: str, columns: list[str], rows: list[list[str]]) -> None:
    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


class Peers:
    """DuckDB and ClickHouse in this process. Each is loaded at first use, and kept in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        spec = importlib.util.spec_from_file_location("reference_peers", REFERENCE)
        if not (REFERENCE.is_file() and spec and spec.loader):
            sys.exit(f"{REFERENCE} is missing: the peers need shared/ beside the clone")
        self.reference: Any = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(self.reference)
        except ImportError as error:
            sys.exit(f"{error.name} is missing: pip install -r tests/bench/requirements.txt")
        duckdb, chdb = map(importlib.import_module, ("duckdb", "chdb"))
        self.versions = f"DuckDB {duckdb.__version__}, ClickHouse {chdb.engine_version}"

    @cached_property
    def duckdb(self) -> Any:
        return self.reference.load_duckdb(self.root)

    @cached_property
    def clickhouse(self) -> Any:
        session = self.reference.load_clickhouse(self.root)
        if tuple(map(int, session.query(COUNTS, "TSV").bytes().split())) != self.counts:
            sys.exit(f"{self.root / 'peer.clickhouse'} is only partly loaded: delete it")
        return session

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """Attempts and steps."""
        return self.rows(COUNTS)[0]

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        """DuckDB's answer."""
        return list(self.duckdb.execute(statement).fetchall())

    def time_ms(self, statements: list[str]) -> dict[tuple[str, str], float]:
        """One time for each peer and each way to ask it."""
        duckdb, clickhouse = self.duckdb, self.clickhouse
        ways: dict[tuple[str, str], Callable[[str], object]] = {
            ("DuckDB", "tuples"): lambda sql: duckdb.execute(sql).fetchall(),
            ("DuckDB", "Arrow"): lambda sql: duckdb.sql(sql).to_arrow_table(),
            ("ClickHouse", "scan"): lambda sql: clickhouse.query(sql, "TSV"),
        }
        indexed = self.reference.use_text_index
        if list(map(indexed, statements)) != statements:
            ways["ClickHouse", "text index"] = lambda sql: clickhouse.query(indexed(sql), "TSV")
        return {
            way: sum(elapsed_ms(partial(run, statement)) for statement in statements)
            for way, run in ways.items()
        }


class Client:
    """One kept-alive connection, which reads a body and does not parse it."""

    def __init__(self, server: Server) -> None:
        self.connection = HTTPConnection(server.address, timeout=600)
        self.connection.connect()

    def close(self) -> None:
        self.connection.close()

    def ask(self, target: str, body: bytes | None = None) -> tuple[float, bytes]:
        """Milliseconds and the answer. With a body it is a POST."""
        started = time.perf_counter()
        self.connection.request("GET" if body is None else "POST", target, body)
        response = self.connection.getresponse()
        answer = response.read()
        seconds = time.perf_counter() - started
        if response.status != 200:
            raise RuntimeError(f"{target} gave {response.status}: {answer[:500]!r}")
        return seconds * 1000, answer


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: int


@dataclass(frozen=True)
class Testlake:
    binary: Path
    lake: Path
    scratch: Path

    def command(self, *arguments: Argument) -> list[Argument]:
        return [self.binary, *arguments, "--lake", self.lake]

    def run(self, *arguments: Argument) -> bytes:
        done = subprocess.run(
            self.command(*arguments), cwd=self.scratch, env=clean_environment(), capture_output=True
        )
        if done.returncode:
            sys.exit(f"testlake {arguments[0]} exited {done.returncode}: {done.stderr.decode()}")
        return done.stdout

    def sql(self, query: str) -> list[Row]:
        return list(map(json.loads, self.run("sql", query, "--format", "ndjson").splitlines()))

    def counts(self) -> tuple[int, ...]:
        """Attempts and steps."""
        return tuple(self.sql(COUNTS)[0].values())

    def cost(self, *arguments: Argument) -> Cost:
        """Runs a long command. Its peak is polled, because `ru_maxrss` would include ours."""
        before, peak = os.times(), 0
        with Daemon(self.command(*arguments), self.scratch / "command.log") as daemon:
            while daemon.process.poll() is None:
                with suppress(IndexError):  # It has just ended.
                    peak = daemon.peak_mib()
                time.sleep(0.05)
            if daemon.process.returncode:
                sys.exit(daemon.output())
        after = os.times()
        cpu = after.children_user - before.children_user
        cpu += after.children_system - before.children_system
        return Cost(cpu, after.elapsed - before.elapsed, peak)

    @contextmanager
    def serve(self, *arguments: Argument) -> Iterator[Server]:
        with ExitStack() as stack:

            def launch(address: str) -> Daemon:
                command = self.command("serve", "--listen", address, *arguments)
                return stack.enter_context(Daemon(command, self.scratch / "serve.log"))

            yield Server(launch, f"{LOOPBACK}:0")
