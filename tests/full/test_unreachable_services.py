"""A service that is down gives a clear error in the stated time, and never a false success."""

import time
from dataclasses import replace

import pytest

from support.batches import batch, encode, write_native
from support.broker import running_broker
from support.cli import EXIT_UNAVAILABLE, Cli
from support.processes import closed_address
from support.stores import S3, Azure

TIMEOUT_SECONDS = 2
# For starting and stopping a debug build on a busy machine. Far below any client's own default.
SLACK_SECONDS = 5


@pytest.fixture
def closed():
    with closed_address() as address:
        yield address


@pytest.fixture
def report(tmp_path):
    return write_native(tmp_path / "run.ndjson", [batch("run-1")])


def error_of(cli, *arguments):
    started = time.monotonic()
    failed = cli.run(*arguments, "--timeout", f"{TIMEOUT_SECONDS}s", expect=EXIT_UNAVAILABLE)

    assert time.monotonic() - started < TIMEOUT_SECONDS + SLACK_SECONDS
    assert failed.stdout == ""
    assert "shelf" not in failed.stderr, "the error repeats the report's content"
    return failed.stderr


def test_ingest_names_a_broker_that_is_down(client, closed, report):
    assert closed in error_of(client, "ingest", report, "--kafka", closed)


def test_ingest_names_a_topic_that_does_not_exist(client, broker, report):
    flags = ["--kafka", broker.address, "--topic", "no-such-topic"]
    assert "no-such-topic" in error_of(client, "ingest", report, *flags)


def test_ingest_names_a_server_that_is_down(client, closed, report):
    assert closed in error_of(client, "ingest", report, "--server", f"http://{closed}")


@pytest.mark.parametrize("store", [S3, Azure])
@pytest.mark.parametrize("command", ["ingest", "runs"])
def test_a_bucket_that_is_down_is_named(binary, tmp_path, closed, report, store, command):
    cli = Cli(binary, tmp_path, store(closed).lake("far-bucket"))
    arguments = [report] if command == "ingest" else []

    assert "far-bucket" in error_of(cli, command, *arguments)


def test_a_bucket_that_does_not_exist_is_no_empty_lake(binary, tmp_path, minio, report):
    cli = Cli(binary, tmp_path, minio.lake("no-such-bucket"))

    assert "no-such-bucket" in error_of(cli, "ingest", report)
    assert "no-such-bucket" in error_of(cli, "runs")


def test_a_wrong_bucket_key_is_reported_but_not_repeated(binary, tmp_path, lake, report):
    wrong = replace(lake, variables={**lake.variables, "AWS_SECRET_ACCESS_KEY": "wrong-key-8214"})

    error = error_of(Cli(binary, tmp_path, wrong), "ingest", report)

    assert "403" in error
    assert "wrong-key-8214" not in error
    assert lake.objects() == {}


def test_the_gateway_answers_503_when_its_broker_has_died(testlake, tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("doomed-kafka")) as broker:
        flags = [*broker.create_topic().flags, "--timeout", f"{TIMEOUT_SECONDS}s"]
        gateway = testlake.serve("--roles", "gateway", *flags)

    started = time.monotonic()
    refusal = gateway.post("/v1/events", encode(batch("run-1")), "application/json")

    assert refusal.status == 503
    assert time.monotonic() - started < TIMEOUT_SECONDS + SLACK_SECONDS
