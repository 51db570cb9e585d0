"""The three engines of peers.py: testlake on one lake, DuckDB and ClickHouse."""

import importlib.util
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from costs import watched
from support.cli import Cli
from support.processes import Argument
from support.server import Server
from support.stores import Lake, folder_lake

REFERENCE = Path(__file__).resolve().parents[3] / "shared/workload/peers.py"
COUNTS = "SELECT (SELECT count(*) FROM attempts) AS attempts, (SELECT count(*) FROM steps) AS steps"
MAX_IDLE_SECONDS = 100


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
        self.days = sorted((root / "events").glob("*.ndjson.gz"))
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
        self.used_at = time.monotonic()
        self.headers = {"authorization": f"Bearer {server.token}"}

    def close(self) -> None:
        self.connection.close()

    def ask(self, target: str, body: bytes | None = None) -> tuple[float, bytes]:
        """Milliseconds and the answer. With a body it is a POST."""
        # A server closes an idle connection, and at scale 10 one query can take a peer minutes.
        if time.monotonic() - self.used_at > MAX_IDLE_SECONDS:
            self.connection.close()
            self.connection.connect()
        started = time.perf_counter()
        self.connection.request("GET" if body is None else "POST", target, body, self.headers)
        response = self.connection.getresponse()
        answer = response.read()
        seconds, self.used_at = time.perf_counter() - started, time.monotonic()
        if response.status != 200:
            raise RuntimeError(f"{target} gave {response.status}: {answer[:500]!r}")
        return seconds * 1000, answer


@dataclass(frozen=True)
class Testlake:
    binary: Path
    lake: Path
    scratch: Path
    # A copy of the lake in a bucket, to use in its place.
    remote: Lake | None = None
    server_flags: tuple[str, ...] = ()

    def beside(self, name: str) -> Testlake:
        """The same binary, on another lake."""
        return replace(self, lake=self.scratch / name)

    @property
    def cli(self) -> Cli:
        return Cli(self.binary, self.scratch, self.remote or folder_lake(self.lake))

    @cached_property
    def token(self) -> str:
        return self.cli.token(f"bench-{uuid.uuid4().hex}", access="read,write")

    def counts(self) -> tuple[int, ...]:
        """Attempts and steps."""
        return tuple(self.cli.sql(COUNTS)[0].values())

    @contextmanager
    def serve(self, *arguments: Argument) -> Iterator[Server]:
        """With authentication on, and otherwise the defaults or `server_flags`."""
        token, flags = self.token, (*self.server_flags, *arguments)
        with self.cli as cli:
            yield cli.serve("--require-auth", *flags, flush_age="1s").using(token)

    @contextmanager
    def asked(self, roles: str) -> Iterator[tuple[Client, Callable[[], int]]]:
        """A new server's client, and its peak MiB so far."""
        with (
            self.serve("--roles", roles) as server,
            closing(Client(server)) as client,
            watched(server.daemon) as peak_mib,
        ):
            yield client, peak_mib
