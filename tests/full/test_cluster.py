"""Ballista, as separate processes over MinIO, answers as one process does."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from support.batches import dated_batch, encode
from support.cli import EXIT_BAD_INPUT, Cli
from support.cluster import running_cluster
from support.connections import answer_on, begin
from support.flight import flight_sql
from support.polling import poll_until, poll_until_equal
from support.processes import closed_address
from support.tenants import HIDDEN, HIDDEN_TENANT, MARK, NOW, OWN, OWN_TENANT

QUERIES = [
    "select * from steps where package = 'web'",
    "select * from attempts where status = 'failed'",
    "select * from runs",
    "select project, status, count(*), sum(duration_ms) from attempts group by 1, 2",
    "select count(distinct digest), count(distinct run_id) from captures",
    "select run_id, test_name from attempts order by started_at desc, 1, 2 limit 7",
    """select a.project, s.label, count(*) from steps s join attempts a
       using (project, package, run_id, source, test_id, variant, retry)
       where a.status = 'failed' group by 1, 2""",
    """select project, test_name, retry, rank() over (partition by project order by started_at)
       from attempts where package = 'web'""",
    "select test_name from attempts where duration_ms > (select avg(duration_ms) from attempts)",
    "select run_id from attempts except select run_id from steps where status = 'failed'",
    "select unnest(tags) as tag, date_trunc('day', started_at) from attempts where retry = 1",
]


@pytest.fixture(scope="module")
def cli(binary, minio, tmp_path_factory):
    with Cli(binary, tmp_path_factory.mktemp("cluster"), minio.create_lake()) as bound:
        yield bound


@pytest.fixture(scope="module")
def tokens(cli):
    return {"all": cli.token("all", access="admin"), OWN: cli.token(OWN, OWN)}


@pytest.fixture(scope="module")
def alone(cli, tokens):
    """One process. With no maintenance, the files go on holding both projects."""
    server = cli.serve("--roles", "gateway,query", variables={"TESTLAKE_TESSERACT": "off"})
    server = server.using(tokens["all"])
    bulk = [
        encode(dated_batch(f"bulk-{day}", NOW - timedelta(days=day), range(40), project=project))
        for day in range(1, 9)
        for project in (OWN, HIDDEN)
    ]
    events = OWN_TENANT.events() + HIDDEN_TENANT.events() + b"\n".join(bulk)
    server.post("/v1/events", events, "application/x-ndjson").json()
    return server


@pytest.fixture
def cluster(cli, alone, tmp_path):
    with running_cluster(cli, tmp_path) as running:
        yield running


@pytest.fixture
def server(cli, tokens, cluster):
    started = cli.serve("--roles", "query", *cluster.flags)
    yield started.using(tokens["all"])
    started.kill()


def unordered(rows):
    return sorted(map(str, rows))


def jobs(cluster):
    return set().union(*(executor.jobs() for executor in cluster.executors))


def test_the_cluster_gives_each_token_the_answers_of_one_process(
    cli, tokens, alone, cluster, server
):
    for token in tokens.values():
        for query in QUERIES:
            before, expected = jobs(cluster), alone.using(token).sql(query)
            assert expected, query
            assert unordered(server.using(token).sql(query)) == unordered(expected), query
            assert jobs(cluster) - before, f"no executor ran {query}"
    assert all(executor.jobs() for executor in cluster.executors)

    everyone, own = server, server.using(tokens[OWN])
    assert MARK in str(flight_sql(everyone, QUERIES[0]))
    assert MARK not in str(flight_sql(own, QUERIES[0]))
    assert MARK not in own.try_sql(QUERIES[0], "application/vnd.apache.arrow.stream").text
    trap = f"select 1 from steps where cast(case when project <> '{OWN}' then label end as int) = 1"
    refusal = everyone.try_sql(trap)
    assert (refusal.status, "Cannot cast" in refusal.text) == (400, True), refusal.text
    assert own.sql(trap) == []
    assert own.try_sql("drop table steps").status == 400

    # The analyses are worked out in the server, and must still join with what is not.
    mixed = "select count(*) from steps join flaky using (test_id)"
    assert own.sql(mixed) == alone.using(tokens[OWN]).sql(mixed)

    before = jobs(cluster)
    by_cli = cli.run("sql", QUERIES[5], "--format", "csv", *cluster.flags).stdout
    assert by_cli == cli.run("sql", QUERIES[5], "--format", "csv").stdout
    assert jobs(cluster) - before


def test_killing_an_executor_never_shortens_an_answer(alone, cluster, server):
    def ticks():
        return [executor.cpu_ticks() for executor in cluster.executors]

    # Grown until it is long enough to be caught half-way, in whatever build this is.
    for size in (10 << power for power in range(10)):
        query = f"""select run_id, count(*) as n,
            sum(levenshtein(repeat(label, {size}), repeat(test_name, {size}))) as work
            from steps group by run_id order by run_id"""
        before = ticks()
        expected = server.sql(query)
        if sum(ticks()) - sum(before) > 300:
            break
    assert sum(row["n"] for row in expected) == alone.sql("select count(*) n from steps")[0]["n"]

    before = ticks()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(server.try_sql, query)

        def busy():
            pairs = zip(cluster.executors, before, strict=True)
            return [each for each, start in pairs if each.cpu_ticks() > start + 30]

        poll_until(busy, "an executor to be at work", interval_seconds=0.01)[0].daemon.kill()
        assert not asked.done()
        answer = asked.result()

    print("after the kill:", answer.status, answer.text[:300])
    if answer.status == 200:
        assert answer.json()["items"] == expected
    else:
        assert (answer.status, "cluster" in answer.text) == (503, True), answer.text
    poll_until_equal(lambda: server.try_sql(QUERIES[3]).status, 200)
    assert unordered(server.sql(QUERIES[3])) == unordered(alone.sql(QUERIES[3]))


@pytest.mark.parametrize("end", ["the client leaves", "time is up"])
def test_a_job_on_the_cluster_is_cancelled(cli, tokens, cluster, end):
    limit = "10m" if end == "the client leaves" else "8s"
    server = cli.serve("--roles", "query", "--sql-timeout", limit, *cluster.flags)
    endless = """select max(a.step_index + b.step_index + c.step_index + d.step_index)
        from steps a, steps b, steps c, steps d"""

    def ticks():
        return sum(executor.cpu_ticks() for executor in cluster.executors)

    def is_idle():
        before = ticks()
        time.sleep(2)
        return ticks() - before < 5

    before = ticks()
    with begin(server.using(tokens[OWN]), "POST /v1/sql", encode({"query": endless})) as asked:
        poll_until(lambda: ticks() > before + 50, "the executors to be at work")
        if end == "time is up":
            assert answer_on(asked).status == 408
    poll_until(lambda: "is cancelled" in cluster.scheduler.output(), "the scheduler to notice")
    poll_until(is_idle, "the executors to rest")
    assert server.using(tokens[OWN]).sql(QUERIES[3])


def test_without_its_cluster_only_large_queries_fail(cli, tokens, alone):
    with closed_address() as address:
        flags = ["--cluster", f"http://{address}", "--cluster-from", "1000", "--timeout", "5s"]
        server = cli.serve("--roles", "query", *flags).using(tokens["all"])
        answer = server.try_sql("select max(label) from steps")
        assert (answer.status, "cluster" in answer.text) == (503, True), answer.text
        assert len(server.sql("select run_id from stored.runs")) < 1000
        assert server.items("/v1/search", q="refused")


@pytest.mark.parametrize("node", ["scheduler", "executor"])
def test_its_open_ports_stay_on_loopback(cli, node):
    # An address kept for documentation: it cannot be bound, even if the guard should fail.
    with closed_address() as address:
        scheduler = {"TESTLAKE_SCHEDULER": f"http://{address}"}
        command = ["cluster", node, "--listen", "203.0.113.1:0"]
        done = cli.run(*command, variables=scheduler, expect=EXIT_BAD_INPUT)
    assert "--trusted-network" in done.stderr
