"""SQL can only read the views, within its limits, and never at the cost of the server."""

import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from adbc_driver_manager import Error as FlightError

from support.batches import batch, encode
from support.connections import answer_on, begin
from support.flight import connect, flight_sql
from support.polling import poll_until, poll_until_equal
from support.processes import LOOPBACK

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)

ENDLESS = "select max(value % 7) from generate_series(1, 9000000000000)"
# One call, made while the query is planned, that never gives way.
UNYIELDING = "select levenshtein(repeat('a', 2000000), repeat('b', 2000000))"
FORMATS = ["application/json", "text/csv", "application/vnd.apache.arrow.stream"]


def serve(testlake, *flags):
    server = testlake.serve(*flags)
    server.post("/v1/events", encode(batch("run-1")), "application/json").json()
    return server


def start(server, query):
    return begin(server, "POST /v1/sql", encode({"query": query}))


def is_running(pid):
    """Whether a thread of it wants a core, which holds however busy the machine is."""
    with suppress(OSError):
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(each.read_text().rpartition(") ")[2][0] == "R" for each in threads)
    return False


def workers(server):
    """The server's child processes that are at work."""
    children = []
    for listing in Path(f"/proc/{server.daemon.process.pid}/task").glob("*/children"):
        with suppress(OSError):
            children += listing.read_text().split()
    return list(filter(is_running, children))


def assert_recovers(server):
    poll_until_equal(lambda: workers(server), [])
    poll_until_equal(lambda: server.try_sql("select count(*) from attempts").status, 200)


def test_only_queries_of_the_views_run(testlake, tmp_path):
    server = serve(testlake, "--roles", "gateway,query")
    private, written = tmp_path / "private.csv", tmp_path / "written.csv"
    private.write_text("word\nokapi\n")
    parquet = next(Path(testlake.lake.url).glob("evidence/kind=attempt/**/*.parquet"))
    before = testlake.lake.objects()

    with socket.create_server((LOOPBACK, 0)) as bystander:
        url = f"http://{LOOPBACK}:{bystander.getsockname()[1]}/private.csv"
        statements = [
            "create table copied as select * from attempts",
            "create view attempts as select 1",
            "create schema other",
            "create function one() returns int return 1",
            "drop view attempts",
            "drop table steps",
            "select * into copied from attempts",
            "insert into steps select * from steps",
            "update steps set label = 'x'",
            "delete from steps",
            "truncate table steps",
            "set datafusion.execution.batch_size = 1",
            "prepare p as select 1",
            "select 1; drop table steps",
            f"copy attempts to '{written}'",
            f"explain analyze copy attempts to '{written}'",
            f"copy attempts to '{url}'",
            *(f"create external table t stored as csv location '{at}'" for at in (private, url)),
            *(f"select * from '{at}'" for at in (private, f"file://{private}", parquet, url)),
            f"select * from read_csv('{private}')",
            f"select * from read_parquet('{parquet}')",
        ]
        for statement in statements:
            answer = server.try_sql(statement)
            assert answer.status == 400, (statement, answer.text)
            assert "okapi" not in answer.text
        with connect(server) as connection:
            for statement in statements:
                with connection.cursor() as cursor, pytest.raises(FlightError, match="INVALID_ARG"):
                    cursor.execute(statement).fetchall()
            # This takes Flight SQL's other way in, the one for updates.
            with connection.cursor() as cursor, pytest.raises(FlightError):
                cursor.executescript(f"copy attempts to '{written}'")
        assert select.select([bystander], [], [], 0)[0] == []

    assert not written.exists()
    assert testlake.lake.objects() == before
    assert server.sql("select count(*) as n from attempts") == [{"n": 5}]


def test_a_query_s_text_is_limited(testlake):
    server = serve(testlake)
    for query, limit in [
        ("select 1" + " + 1" * 10_001, "20"),
        (f"select '{'a' * (1 << 20)}'", "1 MiB"),
    ]:
        answer = answer_on(start(server, query))
        assert (answer.status, limit in answer.text) == (413, True), answer.text
        with pytest.raises(FlightError, match=limit):
            flight_sql(server, query)
    # A deep tree, within the limit.
    assert server.sql("select 1" + " + 1" * 1000 + " as n") == [{"n": 1001}]
    assert server.try_sql("select " + "(" * 5000 + "1" + ")" * 5000).status == 400


@pytest.mark.parametrize("query", [ENDLESS, UNYIELDING])
def test_a_query_is_stopped_at_its_time_limit(testlake, query):
    server = serve(testlake, "--sql-timeout", "3s")
    answer = server.try_sql(query)
    assert (answer.status, "--sql-timeout" in answer.text) == (408, True), answer.text
    with pytest.raises(FlightError, match="--sql-timeout"):
        flight_sql(server, query)
    poll_until_equal(lambda: workers(server), [])


@pytest.mark.parametrize(
    "query",
    [
        "select array_agg(repeat('x', 1000) || value) is null from generate_series(1, 3000000)",
        # The engine keeps no account of this one.
        "select length(repeat('x', 1500000000))",
    ],
)
def test_a_query_is_stopped_at_its_memory_limit(testlake, query):
    server = serve(testlake, "--sql-memory", "256MiB")
    answer = server.try_sql(query)
    assert (answer.status, "--sql-memory" in answer.text) == (413, True), answer.text
    assert server.daemon.peak_mib() < 1000
    assert_recovers(server)


def test_a_query_whose_process_is_killed_for_memory_runs_once_more_in_a_new_one(testlake):
    server = serve(testlake, "--sql-timeout", "10m")
    asked, killed = start(server, UNYIELDING), set()
    for _ in range(2):
        (worker,) = poll_until(lambda: set(workers(server)) - killed, "the query to start")
        # As Linux does when memory runs out.
        os.kill(int(worker), signal.SIGKILL)
        killed.add(worker)
    answer = answer_on(asked)
    assert (answer.status, "--sql-memory" in answer.text) == (413, True), answer.text
    assert_recovers(server)


def test_a_result_is_refused_at_its_size_limit_and_never_cut(testlake):
    server = serve(testlake, "--sql-result", "1MiB")
    query = "select value, md5(value::text) from generate_series(1, {})"
    assert (
        len(server.sql(query.format(1000))) == len(flight_sql(server, query.format(1000))) == 1000
    )
    for accept in FORMATS:
        answer = server.try_sql(query.format(9_000_000_000), accept)
        assert (answer.status, "--sql-result" in answer.text) == (413, True), answer.text
    with pytest.raises(FlightError, match="--sql-result"):
        flight_sql(server, query.format(9_000_000_000))
    assert_recovers(server)


def test_a_heavy_query_holds_up_only_other_sql_and_ends_when_its_client_leaves(testlake):
    server = serve(testlake, "--sql-concurrency", "1", "--sql-timeout", "10m")
    with start(server, UNYIELDING) as heavy:
        poll_until(lambda: workers(server), "the query to start")
        refusal = server.try_sql("select 1")
        assert (refusal.status, "retry-after" in refusal.headers) == (429, True), refusal.text

        for number in range(2, 6):
            server.post("/v1/events", encode(batch(f"run-{number}")), "application/json").json()
        assert len(server.items("/v1/runs")) == 5
        assert server.get("/").status == 200
        assert workers(server)
        assert select.select([heavy], [], [], 0)[0] == []
    assert_recovers(server)


def test_a_flight_query_ends_when_its_client_cancels(testlake):
    server = serve(testlake, "--sql-concurrency", "1", "--sql-timeout", "10m")
    with connect(server) as connection, connection.cursor() as cursor, ThreadPoolExecutor() as pool:
        asked = pool.submit(lambda: cursor.execute(ENDLESS).fetchall())
        poll_until(lambda: workers(server), "the query to start")
        poll_until_equal(lambda: server.try_sql("select 1").status, 429)
        cursor.adbc_cancel()
        assert "cancel" in str(asked.exception()).lower()
    assert_recovers(server)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_no_query_outlives_its_server(testlake, end):
    server = serve(testlake, "--sql-timeout", "5m", "--timeout", "3s")
    with start(server, UNYIELDING):
        children = poll_until(lambda: workers(server), "the query to start")
        getattr(server, end)()
        poll_until(lambda: not any(map(is_running, children)), "the query to end")
