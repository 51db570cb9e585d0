"""Reports of real runners go through ingest, Kafka, the processor and MinIO, and are queried."""

from collections import Counter
from operator import itemgetter

import pytest

from support.cli import Cli
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.history import COMMITS, PROJECT, record_history
from support.leaks import messages_holding, objects_holding

# Four builds of six pytest cases and three scenarios, and one retry. A scenario has three steps
# and attaches a log; "Sign in" also attaches a request.
STORED = Counts(runs=8, attempts=37, steps=39, captures=17)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return record_history(tmp_path_factory.mktemp("history"))


@pytest.fixture(scope="module")
def topic(broker):
    return broker.create_topic()


@pytest.fixture(scope="module")
def testlake(binary, minio, tmp_path_factory):
    with Cli(binary, tmp_path_factory.mktemp("pipeline"), minio.create_lake()) as cli:
        yield cli


@pytest.fixture(scope="module", autouse=True)
def server(testlake, topic, history, tmp_path_factory):
    """A server that has processed the whole history, sent by a client with no key to the bucket."""
    started = testlake.serve(*topic.consumer_flags)
    client = Cli(testlake.binary, tmp_path_factory.mktemp("client"))
    for report in history.reports:
        client.run("ingest", *report.arguments, *topic.flags)
    wait_until_processed(topic, started)
    return started


def columns(rows, *names):
    return sorted(map(itemgetter(*names), rows))


def test_every_run_is_stored_whole_with_its_commit(testlake):
    runs = testlake.items("runs", "--project", PROJECT)

    assert columns(runs, "package", "run_id", "commit", "passed", "failed", "skipped") == [
        ("billing", "build-1", COMMITS[1], 4, 1, 1),
        ("billing", "build-2", COMMITS[2], 3, 2, 1),
        ("billing", "build-3", COMMITS[2], 4, 1, 1),
        ("billing", "build-4", COMMITS[3], 4, 1, 1),
        ("checkout", "build-1", COMMITS[1], 3, 0, 0),
        ("checkout", "build-2", COMMITS[2], 3, 1, 0),
        ("checkout", "build-3", COMMITS[2], 3, 0, 0),
        ("checkout", "build-4", COMMITS[3], 2, 1, 0),
    ]
    assert set(columns(runs, "branch", "incomplete")) == {("main", False)}
    assert counts(testlake) == STORED


def test_search_finds_an_error_in_both_packages(testlake):
    hits = testlake.items("search", "-q", "PROVIDER did not", "--status", "failed")

    assert columns(hits, "package", "run_id", "test_name", "retry") == [
        ("billing", "build-2", "test_charges_the_card", 0),
        ("checkout", "build-2", "Pay by card", 0),
    ]


def test_search_matches_names_and_steps_newest_first(testlake):
    hits = testlake.items("search", "-q", "voucher")

    assert Counter(columns(hits, "package", "test_name")) == {
        ("billing", "test_deducts_a_voucher"): 4,
        ("checkout", "Redeem a code"): 4,
    }
    assert [hit["run_id"] for hit in hits] == [f"build-{n}" for n in (4, 4, 3, 3, 2, 2, 1, 1)]


def test_search_of_steps_gives_the_status_of_each_step(testlake):
    hits = testlake.items("search", "-q", "confirm the payment", "--scope", "steps")

    assert columns(hits, "run_id", "retry", "status") == [
        ("build-1", 0, "passed"),
        ("build-2", 0, "failed"),
        ("build-2", 1, "passed"),
        ("build-3", 0, "passed"),
        ("build-4", 0, "passed"),
    ]


def test_flaky_lists_a_rerun_and_a_retry_but_no_regression_or_fix(testlake):
    flaky = testlake.items("flaky")

    assert columns(flaky, "package", "test_name", "runs", "failures", "flakes") == [
        ("billing", "test_charges_the_card", 4, 1, 1),
        ("checkout", "Pay by card", 4, 1, 1),
    ]


def test_coverage_judges_each_packages_stories_by_the_latest_results(testlake):
    stories = testlake.items("coverage")

    names = ("package", "story", "state", "tests", "passed", "failed", "skipped")
    assert columns(stories, *names) == [
        ("billing", "S01", "failing", 3, 2, 1, 0),
        ("billing", "S02", "unverified", 2, 2, 0, 0),
        ("billing", "S03", "gap", 1, 0, 0, 1),
        ("checkout", "S01", "unverified", 1, 1, 0, 0),
        ("checkout", "S02", "failing", 2, 1, 1, 0),
    ]


@pytest.mark.parametrize(
    ("command", "query"),
    [("search", {"q": "voucher"}), ("flaky", {}), ("coverage", {}), ("runs", {})],
)
def test_http_gives_the_same_answer_as_the_command_line(testlake, server, client, command, query):
    flags = [part for name, value in query.items() for part in (f"-{name}", value)]
    from_the_lake = testlake.items(command, *flags)

    assert from_the_lake
    assert server.items(f"/v1/{command}", **query) == from_the_lake
    assert client.items(command, *flags, "--server", server.url) == from_the_lake


def test_the_password_is_in_neither_the_topic_nor_the_bucket_nor_the_log(testlake, topic, history):
    assert all(history.password in report.path.read_text() for report in history.reports)

    assert messages_holding(topic, history.password) == []
    assert objects_holding(testlake.lake, history.password) == []
    assert history.password not in testlake.server_logs()

    # The text next to the password is found, so the search does see through the encodings.
    for neighbour in ("ledger.example.test/invoices", "shop.example.test/session"):
        assert messages_holding(topic, neighbour)
        assert objects_holding(testlake.lake, neighbour)


def test_deltalake_counts_the_same_rows(testlake):
    assert delta_counts(testlake.lake) == STORED


def test_sending_everything_again_changes_no_answer(testlake, server, client, topic, history):
    def answers():
        routes = ("/v1/runs", "/v1/flaky", "/v1/coverage")
        return [server.items(route, project=PROJECT) for route in routes]

    before = answers()
    messages_before = len(topic.records())
    # A new process knows of the first sending only through the lake.
    server.restart()

    for report in history.reports:
        client.run("ingest", *report.arguments, *topic.flags)
    assert len(topic.records()) >= messages_before + len(history.reports)
    wait_until_processed(topic, server)

    assert answers() == before
    assert counts(server) == STORED
    assert delta_counts(testlake.lake) == STORED
    assert server.metric("testlake_events_duplicate_total") >= STORED.attempts
