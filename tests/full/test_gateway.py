"""The HTTP gateway in front of Kafka, with each role in a process of its own."""

import uuid
from dataclasses import replace

import pytest

from support.batches import batch, encode, write_native
from support.counts import Counts, counts, wait_until_processed
from support.leaks import messages_holding
from support.polling import poll_until_equal

JUNIT = b'<testsuite name="shelves"><testcase classname="shelves" name="opens"/></testsuite>'


@pytest.fixture
def gateway(testlake, topic):
    return testlake.serve("--roles", "gateway", *topic.flags)


def test_what_the_gateway_accepted_outlives_it(testlake, client, topic, gateway):
    client.run(
        "ingest",
        write_native(client.folder / "run.ndjson", [batch("run-1")]),
        "--server",
        gateway.url,
    )
    gateway.post("/v1/events", encode(batch("run-2")), "application/json").json()
    gateway.post("/v1/reports", JUNIT, "application/xml", project="shop", run_id="run-3").json()
    gateway.kill()

    assert {record.key for record in topic.records()} == {
        b"shop/run-1",
        b"shop/run-2",
        b"shop/run-3",
    }
    assert counts(testlake) == Counts.of_batches(0)
    testlake.serve("--roles", "processor", *topic.consumer_flags)
    query = testlake.serve("--roles", "query")
    wait_until_processed(topic, query)
    assert counts(query) == Counts(runs=3, attempts=11, steps=30, captures=10)


def test_the_gateway_redacts_before_it_publishes(topic, gateway):
    run = batch("run-1", attempts=1)
    (attempt,) = run["attempts"]
    attempt["hide"] = ["hidden-by-request"]
    attempt["steps"] = [{"type": "fill", "locator": "#password", "value": "typed-by-the-test"}]
    attempt["result"]["error"] = "neither hidden-by-request nor typed-by-the-test opens the door"

    gateway.post("/v1/events", encode(run), "application/json").json()

    assert messages_holding(topic, "opens the door")
    assert messages_holding(topic, "hidden-by-request") == []
    assert messages_holding(topic, "typed-by-the-test") == []


def test_a_malformed_batch_is_refused_and_not_published(topic, gateway):
    refusal = gateway.post("/v1/events", b'{"run": "private-words"}', "application/json")

    assert (refusal.status, refusal.headers["content-type"]) == (400, "application/problem+json")
    assert b"private-words" not in refusal.body
    assert topic.records() == []


def test_serve_creates_a_missing_topic(testlake, topic):
    missing = replace(topic, name=f"missing-{uuid.uuid4().hex[:12]}")
    server = testlake.serve(*missing.consumer_flags)

    server.post("/v1/events", encode(batch("run-1")), "application/json").json()

    poll_until_equal(lambda: counts(server), Counts.of_batches(1))
