"""What peers.py asks, in testlake's form and in the peers', and how the answers are compared."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

from peers_engines import Peers, Testlake

Json = dict[str, Any]
Rows = list[tuple[Any, ...]]

# The days by which successive calls move a window. The first call is the warm-up.
SHIFTS = (-4, 0, 1, -1, 2, -2, 3, -3)

ANALYST_SQL = {
    "slow_locators": """
        SELECT locator, count(*) AS clicks, avg(duration_ms) AS mean_ms FROM steps
        WHERE type = 'click' GROUP BY locator ORDER BY mean_ms DESC, locator LIMIT 20""",
    "worst_runs": """
        SELECT package, run_id, count(*) AS n, count(*) FILTER (WHERE status = 'failed') AS failed,
          sum(duration_ms) AS total_ms
        FROM attempts GROUP BY package, run_id ORDER BY failed DESC, run_id LIMIT 20""",
    "pages_visited": """
        SELECT package, count(DISTINCT url) AS pages FROM steps
        WHERE type = 'navigate' AND started_at >= '2026-12-17' GROUP BY package""",
    "slowest_per_package": """
        WITH tests AS (
          SELECT package, test_name, avg(duration_ms) AS mean_ms FROM attempts
          WHERE status = 'passed' GROUP BY package, test_name),
        ranked AS (
          SELECT package, test_name, mean_ms,
            row_number() OVER (PARTITION BY package ORDER BY mean_ms DESC, test_name) AS place
          FROM tests)
        SELECT package, test_name, mean_ms FROM ranked WHERE place <= 3""",
    "failed_steps_by_story": """
        SELECT a.package, a.story, s.type, count(*) AS failures
        FROM steps s JOIN attempts a ON s.package = a.package AND s.run_id = a.run_id
          AND s.test_name = a.test_name AND s.variant = a.variant AND s.retry = a.retry
        WHERE s.status = 'failed' AND a.status = 'failed' AND a.branch = 'main'
        GROUP BY a.package, a.story, s.type
        ORDER BY failures DESC, a.package, a.story, s.type LIMIT 20""",
    "retries_by_variant": """
        SELECT variant, retry, count(*) AS n, avg(duration_ms) AS mean_ms FROM attempts
        WHERE status <> 'skipped' GROUP BY variant, retry""",
    "timeouts_by_day": """
        SELECT CAST(started_at AS DATE) AS day, count(*) AS n FROM steps
        WHERE lower(error) LIKE '%timeout%' GROUP BY day ORDER BY day""",
    "slowest_requests": """
        SELECT run_id, test_name, variant, retry, step_index, duration_ms FROM steps
        WHERE type = 'request' AND started_at >= '2026-12-01'
        ORDER BY duration_ms DESC, run_id, test_name, variant, retry, step_index LIMIT 20""",
    "troubled_branches": """
        SELECT branch, count(DISTINCT commit) AS commits, count(DISTINCT test_name) AS tests
        FROM attempts WHERE status = 'failed' GROUP BY branch
        ORDER BY tests DESC, branch LIMIT 20""",
    "unhealthy_suites": """
        SELECT package, suite, count(*) AS n,
          sum(CASE WHEN status = 'passed' THEN 0 ELSE 1 END) AS other
        FROM attempts WHERE branch = 'main' GROUP BY package, suite HAVING count(*) > 100
        ORDER BY other DESC, package, suite LIMIT 20""",
    "saved_by_retries": """
        SELECT package, test_name, count(*) AS n, max(started_at) AS latest FROM attempts
        WHERE retry > 0 AND status = 'passed' GROUP BY package, test_name
        ORDER BY n DESC, package, test_name LIMIT 20""",
    "failures_by_hour": """
        SELECT extract(hour FROM started_at) AS hour, count(*) AS n,
          count(*) FILTER (WHERE status = 'failed') AS failed
        FROM attempts GROUP BY hour ORDER BY hour""",
    "seconds_by_status": """
        SELECT status, floor(duration_ms / 1000) AS seconds, count(*) AS n FROM attempts
        GROUP BY status, seconds HAVING count(*) > 100""",
    "slower_than_usual": """
        SELECT a.package, count(*) AS n FROM attempts a JOIN (
          SELECT package, test_name, avg(duration_ms) AS mean_ms FROM attempts
          WHERE status = 'passed' GROUP BY package, test_name) usual
          ON a.package = usual.package AND a.test_name = usual.test_name
        WHERE a.started_at >= '2026-12-24' AND a.duration_ms > 2.5 * usual.mean_ms
        GROUP BY a.package""",
}
# Once one of these has been profiled, it belongs above, and a new one takes its place.
UNTUNED_SQL = {
    "busiest_commits": """
        SELECT commit, count(DISTINCT run_id) AS runs, count(*) AS n, sum(duration_ms) AS total_ms
        FROM attempts WHERE started_at >= '2026-12-01' GROUP BY commit
        ORDER BY total_ms DESC, commit LIMIT 20""",
    "long_steps_by_test": """
        SELECT package, test_name, count(*) AS n, max(duration_ms) AS most_ms FROM steps
        WHERE duration_ms > 2000 GROUP BY package, test_name
        ORDER BY n DESC, package, test_name LIMIT 20""",
    "longest_in_steps": """
        SELECT run_id, test_name, variant, retry, count(*) AS n, sum(duration_ms) AS total_ms
        FROM steps WHERE started_at >= '2026-12-24' GROUP BY run_id, test_name, variant, retry
        ORDER BY total_ms DESC, run_id, test_name, variant, retry LIMIT 20""",
    "never_failed": """
        SELECT package, count(*) AS tests FROM (
          SELECT package, test_name FROM attempts WHERE branch = 'main' GROUP BY package, test_name
          HAVING count(*) FILTER (WHERE status = 'failed') = 0) steady
        GROUP BY package""",
    "time_on_carts": """
        SELECT package, type, min(duration_ms) AS least_ms, avg(duration_ms) AS mean_ms,
          max(duration_ms) AS most_ms
        FROM steps WHERE label LIKE '%cart%' AND status = 'passed' GROUP BY package, type""",
}


@dataclass(frozen=True)
class Call:
    target: str
    statements: list[str]
    # From testlake's answer, its rows and DuckDB's. None where the peers' question is simpler.
    both: Callable[[Json], tuple[Rows, Rows]] | None = None
    body: bytes | None = None

    def difference(self, answer: bytes) -> str | None:
        if not self.both:
            return None
        ours, theirs = (Counter(map(comparable, rows)) for rows in self.both(json.loads(answer)))
        if ours == theirs:
            return None
        extra, missing = list((ours - theirs).elements()), list((theirs - ours).elements())
        return (
            f"{self.target}: {len(extra)} rows only in testlake, such as {extra[:2]}; "
            f"{len(missing)} only in DuckDB, such as {missing[:2]}"
        )


def comparable(row: tuple[Any, ...]) -> tuple[Any, ...]:
    def plain(value: object) -> object:
        if isinstance(value, datetime):
            return f"{value.isoformat(timespec='milliseconds').removesuffix('.000')}Z"
        if isinstance(value, date):
            return value.isoformat()
        return round(value, 6) if isinstance(value, float) else value

    return tuple(map(plain, row))


def columns(items: Iterable[Json], names: str) -> Rows:
    return [tuple(item[name] for name in names.split(", ")) for item in items]


def swap(statement: str, old: str, new: str) -> str:
    if statement.count(old) != 1:
        raise ValueError(f"the reference SQL has changed: expected one {old!r} in {statement}")
    return statement.replace(old, new)


def search_rows(peers: Peers, statements: list[str], answer: Json) -> tuple[Rows, Rows]:
    """The total, and the newest rows' times: steps that start together have no fixed order."""
    newest = swap(statements[0], "run_id, test_name, step_index, label, error", "started_at")
    ours = [(answer["total"],), *columns(answer["items"], "started_at")]
    return ours, peers.rows(statements[1]) + peers.rows(newest)


def same_columns(peers: Peers, statement: str, names: str, answer: Json) -> tuple[Rows, Rows]:
    return columns(answer["items"], names), peers.rows(f"SELECT {names} FROM ({statement})")


def step_rows(peers: Peers, statement: str, answer: Json) -> tuple[Rows, Rows]:
    steps = [
        {**step, "variant": attempt["variant"], "retry": attempt["retry"]}
        for attempt in answer["items"]
        for step in attempt["steps"]
    ]
    names = "variant, retry, step_index, type, label, locator, url, status, started_at"
    return same_columns(peers, statement, f"{names}, duration_ms, error", {"items": steps})


def sql_calls(peers: Peers, are_tuned: bool) -> dict[str, Call]:
    def both(statement: str, answer: Json) -> tuple[Rows, Rows]:
        ours = [tuple(item[name] for name in answer["columns"]) for item in answer["items"]]
        return ours, peers.rows(statement)

    (reference,) = peers.reference.questions("", "", "", "")["adhoc_sql"]
    statements = {"adhoc_sql": reference, **ANALYST_SQL} if are_tuned else UNTUNED_SQL
    return {
        name: Call(
            "/v1/sql?limit=0", [sql], partial(both, sql), json.dumps({"query": sql}).encode()
        )
        for name, sql in statements.items()
    }


@dataclass(frozen=True)
class Sample:
    """The parameters of one round of questions."""

    order: str
    url: str
    run_id: str
    package: str
    test_name: str
    test_id: str
    word: str
    failed_word: str
    shift: int


def pick_samples(peers: Peers, testlake: Testlake, count: int) -> list[Sample]:
    """Steps that name an order, picked as in the reference, and nouns such as "cart"."""
    steps = peers.rows(f"""
        SELECT regexp_extract(url, 'ord-[0-9a-f]+'), url, run_id, package, test_name FROM steps
        WHERE url LIKE '%ord-%' ORDER BY hash(run_id, test_name, variant, retry, step_index)
        LIMIT {count}""")
    fields = "SELECT DISTINCT label FROM steps WHERE type = 'fill'"
    words = sorted(label.split()[2] for (label,) in peers.rows(fields))
    random.Random(0).shuffle(words)
    tests = testlake.cli.sql("SELECT DISTINCT package, test_name, test_id FROM attempts")
    ids = {(test["package"], test["test_name"]): test["test_id"] for test in tests}
    return [
        Sample(
            order,
            url,
            run_id,
            package,
            test_name,
            test_id=ids[package, test_name],
            word=words[number % len(words)],
            failed_word=words[-1 - number % len(words)],
            shift=SHIFTS[number % len(SHIFTS)],
        )
        for number, (order, url, run_id, package, test_name) in enumerate(steps)
    ]


def product_calls(peers: Peers, sample: Sample) -> dict[str, Call]:
    """The nine questions. testlake's `limit` is that of the peers' SQL."""
    asked = peers.reference.questions(sample.order, sample.run_id, sample.package, sample.test_name)
    sql = {name: statements[0] for name, statements in asked.items()}
    month = date(2026, 12, 1) + timedelta(sample.shift)
    week = date(2026, 12, 24) + timedelta(sample.shift)
    # The workload starts on 1 November, so this window can only move forward.
    start = date(2026, 11, 1) + timedelta(sample.shift % len(SHIFTS))
    trend = swap(sql["trend_60d"], "GROUP BY", f"WHERE started_at >= '{start}' GROUP BY")
    history, steps = sql["test_history"], sql["attempt_steps"]
    results = "run_id, commit, variant, retry, status, duration_ms, error"

    def search(term: str, parameters: str = "", where: str = "true") -> Call:
        statements = peers.reference.search(term, where)
        target = f"/v1/search?scope=steps&q={term}{parameters}"
        return Call(target, statements, partial(search_rows, peers, statements))

    return {
        "search_rare": search(sample.order),
        "search_failed": search(sample.failed_word, "&status=failed", "status = 'failed'"),
        "search_common": search(sample.word),
        "flaky_30d": Call(
            f"/v1/flaky?since={month}&limit=100", [swap(sql["flaky_30d"], "2026-12-01", str(month))]
        ),
        "trend_60d": Call(
            f"/v1/trend?since={start}&limit=0",
            [trend],
            partial(same_columns, peers, trend, "package, day, attempts, failed"),
        ),
        "test_history": Call(
            f"/v1/tests/{sample.test_id}/history?limit=200",
            [history],
            partial(same_columns, peers, history, results),
        ),
        "coverage": Call(
            f"/v1/coverage?since={start}&limit=0",
            [swap(sql["coverage"], "'main'", f"'main' AND started_at >= '{start}'")],
        ),
        "failures_7d": Call(
            f"/v1/failures?since={week}", [swap(sql["failures_7d"], "2026-12-24", str(week))]
        ),
        "attempt_steps": Call(
            f"/v1/runs/{sample.run_id}/tests/{sample.test_id}",
            [steps],
            partial(step_rows, peers, steps),
        ),
    }
