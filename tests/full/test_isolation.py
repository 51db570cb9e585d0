"""One project's data never reaches another's reader, by any route, page or query.

The reader of `OWN` asks the same of two lakes: one that also holds `HIDDEN`, and one that does
not. Equal answers show that not even a count, a conflict or a hint gets through.
"""

import io
import itertools
import json
import re
import tarfile
import time
import zipfile
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlencode

import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error as FlightError

from support.batches import JSON_HEADERS, encode
from support.cli import Cli
from support.counts import delta_table
from support.flight import connect, flight_sql
from support.polling import poll_until
from support.server import Server
from support.stores import folder_lake
from support.tenants import HIDDEN, HIDDEN_TENANT, MARK, NOW, OWN, OWN_TENANT, PACKAGE, RUNS
from support.tools import REPOSITORY

PUBLIC = re.compile(r"/(healthz|readyz|openapi\.json|assets/.*|sign-(in|out).*)")
# These hold no text of a project, even for its own reader.
UNMARKED = {"/metrics", "/diff/{one}/{other}", "/{*path}"}
ARROW = "application/vnd.apache.arrow.stream"
JUNIT = b'<testsuite name="s"><testcase name="planted"/></testsuite>'
LONE = HIDDEN_TENANT.lone_run
FILTERS = [{}, {"project": HIDDEN}, {"run_id": LONE}, {"package": LONE}]
# Part of the mark, so that a page which repeats the search does not seem to leak.
SEARCH = MARK[1:]
PAGE_QUERIES = {
    "/search": [{"q": SEARCH}, {"q": SEARCH, "scope": "steps"}, {"q": "refused"}],
    "/heatmap": [{"url": f"{SEARCH}.example"}],
    "/record": [{"project": OWN}],
    "/diff/{one}/{other}": [
        {"project": each, "one": LONE, "other": LONE} for each in (OWN, HIDDEN)
    ],
}


@dataclass(frozen=True)
class World:
    testlake: Cli
    # The lake of both projects, as the admins of `HIDDEN` and of `OWN` see it.
    rightful: Server
    other: Server
    # The lake of `OWN` alone.
    alone: Server
    # What can stand for each parameter of a path. The first value is of `HIDDEN`.
    names: dict[str, list[str]]


def fill(testlake, tenants, compacted):
    (testlake.folder / "testlake.toml").write_text("".join(tenant.rules for tenant in tenants))
    admin = testlake.token("admin", access="admin")
    tokens = [testlake.token(each.project, each.project, access="admin") for each in tenants]
    flags = ["--roles", "gateway,query"]
    server = testlake.serve(*flags, variables={"TESTLAKE_TESSERACT": "off"}).using(admin)
    events = b"".join(tenant.events() for tenant in tenants)
    server.post("/v1/events", events, "application/x-ndjson").json()
    for tenant in tenants:
        tenant.annotate(server)
    if compacted:
        testlake.run("compact", "--grace", "0s")
    return [server.using(token) for token in tokens]


def shared_files(lake):
    files = [pq.ParquetFile(uri).read(["project"]) for uri in delta_table(lake).file_uris()]
    return sum({OWN, HIDDEN} <= set(file["project"].to_pylist()) for file in files)


@pytest.fixture(scope="module", params=["fresh", "compacted"])
def world(request, binary, tmp_path_factory):
    folder, compacted = tmp_path_factory.mktemp("isolation"), request.param == "compacted"
    with (
        Cli(binary, folder / "both", folder_lake(folder / "both/lake")) as both,
        Cli(binary, folder / "alone", folder_lake(folder / "alone/lake")) as single,
    ):
        other, rightful = fill(both, [OWN_TENANT, HIDDEN_TENANT], compacted)
        (alone,) = fill(single, [OWN_TENANT], compacted)
        assert bool(shared_files(both.lake)) != compacted

        digests = {each["name"]: each["digest"] for each in rightful.items("/v1/captures")}
        test, former = (HIDDEN_TENANT.test_id(rightful, verb) for verb in ("flakes", "retires"))
        names = {
            "run_id": ["run-13", LONE],
            "test_id": [test, OWN_TENANT.test_id(other, "flakes")],
            "digest": [digests[f"{MARK}.log"], digests["common.log"]],
            "former": [former],
            "present": [test],
            "one": [digests[f"{MARK}.png"]],
            "other": [digests[f"{MARK}.png"]],
            "format": ["html", "md", "jira"],
            "name": ["style.css"],
            "*path": ["nowhere"],
        }
        yield World(both, rightful, other, alone, names)


def paths(route, names):
    parts = re.split(r"\{(.+?)\}", route)
    choices = [names[part] if place % 2 else [part] for place, part in enumerate(parts)]
    return ["".join(each) for each in itertools.product(*choices)]


def operations(server):
    document = server.get("/openapi.json").json()
    found = [
        (method.upper(), route, operation)
        for route, methods in document["paths"].items()
        for method, operation in methods.items()
        if not PUBLIC.fullmatch(route)
    ]
    assert len(found) >= 30
    return document, found


def choices(schema, document):
    """The values of an enumeration or a flag, however deep the document has put them."""
    if "$ref" in schema:
        return choices(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    if "boolean" in schema.get("type", ""):
        return ["true"]
    nested = [each for key in ("oneOf", "anyOf", "allOf") for each in schema.get(key, [])]
    own = [value for value in schema.get("enum", [schema.get("const")]) if value]
    return own + [value for each in nested for value in choices(each, document)]


def readings(world):
    """For each route and page that reads, the targets to try."""
    document, found = operations(world.other)
    queries = {}
    for method, route, operation in found:
        if method == "GET":
            asked = [each for each in operation.get("parameters", []) if each["in"] == "query"]
            queries[route] = [
                {each["name"]: value}
                for each in asked
                for value in choices(each["schema"], document)
                if each["name"] != "status"
            ]
            if any(each["name"] == "q" for each in asked):
                queries[route] += [{**query, "q": SEARCH} for query in [{}, *queries[route]]]
    assert {"scope": "steps", "q": SEARCH} in queries["/v1/search"]

    source = (REPOSITORY / "web/src/pages.rs").read_text()
    pages = [page for page in re.findall(r'\(\s*"(/[^"]*)",', source) if not PUBLIC.fullmatch(page)]
    assert len(pages) >= 16
    queries |= {page: PAGE_QUERIES.get(page, []) for page in pages}
    return {
        route: [
            f"{path}?{urlencode(query)}"
            for path in paths(route, world.names)
            for query in FILTERS + own
        ]
        for route, own in queries.items()
    }


def changes(world):
    """Each route that does more than GET, aimed at `HIDDEN`: method, target and body."""
    entry = {"test": world.names["test_id"][0], "reason": "planted", "expires": "1d"}
    bodies = {
        "/v1/events": encode({"run": {"id": "planted", "project": HIDDEN}}),
        "/v1/reports": JUNIT,
        "/v1/plan": b"story\nplanted\n",
        "/v1/owners": b"* @planted\n",
        "/v1/quarantine": encode(entry),
        "/v1/sql": encode({"query": "select * from attempts"}),
    }
    return [
        (method, paths(route, world.names)[0], bodies[route] if "requestBody" in operation else b"")
        for method, route, operation in operations(world.other)[1]
        if method != "GET"
    ]


def content(answer):
    """An archive is read as its files, without the times at which they were packed."""
    if answer.headers["content-type"] == "application/x-tar":
        with tarfile.open(fileobj=io.BytesIO(answer.body)) as tar:
            return "".join(f"{each.name}\n{tar.extractfile(each).read()!r}\n" for each in tar)
    if not answer.body.startswith(b"PK\x03\x04"):
        return answer.text
    with zipfile.ZipFile(io.BytesIO(answer.body)) as archive:
        return "".join(f"{name}\n{archive.read(name)!r}\n" for name in archive.namelist())


def timeless(text):
    """Without the times at which each lake was told something. All evidence is older."""
    cut = (NOW - timedelta(hours=1)).strftime("%Y-%m-%d %H:%M")

    def masked(found):
        return "<recent>" if f"{found[1]} {found[2]}" > cut else found[0]

    return re.sub(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)[\d:.]*", masked, text)


def unordered(rows):
    return sorted(timeless(json.dumps(row, default=str)) for row in rows)


def outcome(answer):
    return answer.status, timeless(content(answer))


def test_no_route_or_page_shows_another_project(world):
    faults = []
    for route, targets in readings(world).items():
        # First, so that whatever the server keeps between questions holds the hidden project.
        seen = (world.rightful.request("GET", target) for target in targets)
        if route == "/diff/{one}/{other}":
            assert any(answer.status == 200 for answer in seen)
        elif route not in UNMARKED and not any(MARK in content(each).lower() for each in seen):
            faults.append(f"{route} shows no mark even to its own reader")

        for target in targets:
            status, text = outcome(world.other.request("GET", target))
            if status >= 500 or MARK in text.lower():
                faults.append(f"{target} gives {status}: {text[:300]}")
            elif route == "/metrics":
                assert HIDDEN not in text
            elif (status, text) != (expected := outcome(world.alone.request("GET", target))):
                matches = map(str.__eq__, text, expected[1], strict=False)
                same = len(list(itertools.takewhile(bool, matches)))
                excerpts = [each[max(0, same - 80) : same + 80] for each in (text, expected[1])]
                faults.append(f"{target} gives {status}, and alone {expected[0]}: {excerpts}")
    assert not faults, "\n".join(faults)


def test_no_route_or_page_answers_without_a_token(world):
    anonymous = world.other.using(None)
    gets = [("GET", targets[0], None) for targets in readings(world).values()]
    for method, target, body in gets + changes(world):
        while (answer := anonymous.request(method, target, body, JSON_HEADERS)).status == 429:
            time.sleep(int(answer.headers["retry-after"]))
        assert answer.status == 401, (method, target)
        assert not re.search(f"{MARK}|{OWN_TENANT.word}|{OWN}", answer.text), (method, target)


def test_no_route_changes_another_project(world):
    def state():
        lists = ["runs", "plan", "owners", "quarantine", "aliases", "baselines"]
        return [world.rightful.items(f"/v1/{name}") for name in lists]

    before = state()
    for method, path, body in changes(world):
        if path == "/v1/sql":
            continue
        named = "" if path == "/v1/events" else f"?project={HIDDEN}"
        answer = world.other.request(method, path + named, body, JSON_HEADERS)
        assert answer.status == 403, (method, path, answer.text)
        # With no project named, the hidden ids must be as unknown as they are in the other lake.
        if path not in ("/v1/plan", "/v1/owners"):
            target = path + {"/v1/baselines": f"?run_id={LONE}"}.get(path, "")
            ours, theirs = (
                outcome(server.request(method, target, body, JSON_HEADERS))
                for server in (world.other, world.alone)
            )
            assert ours == theirs, (method, target)
            assert 400 <= ours[0] < 500, (method, target)
    native = encode({"run": {"id": "planted", "project": HIDDEN}, "attempts": []})
    assert world.other.post("/v1/reports", native, "application/json").status == 403
    assert state() == before


def views(server):
    tables = server.sql("select table_schema, table_name from information_schema.tables")
    names = sorted(f"{each['table_schema']}.{each['table_name']}" for each in tables)
    assert {"public.attempts", "public.flaky", "stored.attempts"} <= set(names)
    return names


def test_no_view_shows_another_project(world):
    for view in views(world.other):
        query = f"select * from {view}"
        if not view.startswith("information_schema.") and view != "public.rejects":
            assert HIDDEN in str(world.rightful.sql(query)), view
        rows = world.other.sql(query)
        assert not re.search(f"{MARK}|{HIDDEN}", str(rows), re.IGNORECASE), view
        assert unordered(rows) == unordered(world.alone.sql(query)), view


def test_no_total_or_error_tells_of_another_project(world):
    tables = ["stored.runs", "stored.attempts", "stored.open_attempts", "steps", "captures"]
    # An engine may answer these from a file's statistics, without reading its rows.
    totals = [
        f"select {total} from {table}"
        for table in tables
        for total in ("count(*)", "max(project), min(started_at), max(run_id)")
    ]
    # These fail, and quote a value, if the expression sees a row before the scope drops it.
    trap = f"cast(case when project = '{OWN}' then '1' else commit end as int)"
    traps = [f"select count(*) from {table} where {trap} = 1" for table in tables]
    for query in traps:
        assert MARK in world.rightful.try_sql(query).text, query
    others = [
        f"select count(*) from attempts where project = '{HIDDEN}' or true",
        f"select count(*) from attempts where project <> '{OWN}'",
        "select count(*) from (select project from steps limit 100000)",
        "select count(*) from testlake.stored.attempts a join steps using (run_id)",
        f"with attempts as (select * from stored.attempts) select max({trap}) from attempts",
        "select * from nowhere",
        "select nothing from attempts",
    ]
    for query in totals + traps + others:
        assert outcome(world.other.try_sql(query)) == outcome(world.alone.try_sql(query)), query

    # Arrow's buffers can hold texts that no row refers to.
    for table, accept in itertools.product(tables, ["text/csv", ARROW]):
        answer = world.other.try_sql(f"select * from {table}", accept)
        assert (OWN_TENANT.word in answer.text, MARK in answer.text) == (True, False), table


@pytest.mark.parametrize("form", ["", "verbose", "analyze", "analyze verbose", "format tree"])
def test_no_plan_tells_of_another_project(world, form):
    for query in ("select * from attempts", "select max(project), count(*) from steps"):
        answer = world.other.try_sql(f"explain {form} {query}")
        assert answer.status == world.alone.try_sql(f"explain {form} {query}").status < 500
        assert not re.search(f"{MARK}|{HIDDEN}", answer.text)
        # A plan's metrics and statistics count rows, and none may count both projects'.
        (both,) = world.testlake.sql(f"select count(*) as n from {query.split()[-1]}")
        assert not re.search(rf"(?i)rows(=|=\w+\(|: ){both['n']}\b", answer.text), answer.text


def test_flight_sql_shows_no_other_project(world):
    with pytest.raises(FlightError, match="UNAUTHENTICATED"):
        flight_sql(world.other.using(None), "select * from attempts")
    assert MARK in str(flight_sql(world.rightful, "select * from attempts"))

    for view in views(world.other):
        query = f"select * from {view}"
        rows = flight_sql(world.other, query)
        assert not re.search(f"{MARK}|{HIDDEN}", str(rows), re.IGNORECASE), view
        assert unordered(rows) == unordered(flight_sql(world.alone, query)), view
    with connect(world.other) as ours, connect(world.alone) as theirs:
        assert ours.adbc_get_objects().read_all() == theirs.adbc_get_objects().read_all()


def test_a_project_s_name_is_never_a_pattern_or_sql(world):
    names = ["sho", "shop%", "shop_bank", "SHOP", "*", "x' or '1'='1", f"../{HIDDEN}"]
    stranger = world.other.using(world.testlake.token("stranger", *names))
    poll_until(lambda: stranger.get("/v1/runs").status == 200, "the new token")
    assert stranger.sql("select count(*) as n from steps") == [{"n": 0}]
    for route in ("runs", "search", "flaky", "plan", "captures"):
        assert stranger.items(f"/v1/{route}") == []
    assert stranger.get(f"/v1/captures/{world.names['digest'][0]}").status == 404


def test_a_token_for_both_projects_sees_both(world):
    reader = world.other.using(world.testlake.token("both", OWN, HIDDEN))
    poll_until(lambda: reader.get("/v1/runs").status == 200, "the new token")
    assert len(reader.items("/v1/runs")) == len(reader.sql("select * from runs")) == 2 * (RUNS + 1)
    assert reader.get("/v1/runs/run-1").status == 409
    assert reader.get("/v1/runs/run-1", project=OWN, package=PACKAGE).status == 200


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
def test_a_reference_to_another_project_s_capture_does_not_fetch_it(testlake):
    other, rightful = fill(testlake, [OWN_TENANT, HIDDEN_TENANT], compacted=False)
    logs = [each for each in rightful.items("/v1/captures") if each["name"] == f"{MARK}.log"]
    digest = logs[0]["digest"]
    assert MARK in rightful.get(f"/v1/captures/{digest}").text

    statuses = []
    for place, reference in enumerate([digest, f"../{HIDDEN}/{digest}"]):
        capture = {"kind": "console", "name": "a.log", "digest": reference, "size_bytes": 12}
        attempt = {
            "test": {"name": "refers"},
            "captures": [capture],
            "result": {"status": "failed"},
        }
        batch = {"run": {"id": f"refers-{place}", "project": OWN}, "attempts": [attempt]}
        statuses.append(other.post("/v1/events", encode(batch), "application/json").status)
    assert set(statuses) <= {200, 400}
    assert other.get(f"/v1/captures/{digest}").status == 404
    for target in ("/v1/export?format=native", "/v1/search?q=refers", f"/captures/{digest}"):
        assert MARK not in other.request("GET", target).text
