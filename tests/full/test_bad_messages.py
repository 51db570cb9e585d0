"""Bad messages become rejects or marked rows, and the metrics account for every event."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from support.batches import EVENTS_PER_ATTEMPT, JSON_HEADERS, batch, dated_batch, encode
from support.counts import Counts, counts, delta_table, wait_until_processed
from support.polling import poll_until_equal


def test_the_metrics_reconcile_after_duplicates_and_garbage(testlake, topic):
    started, events_each = time.time(), 5 * EVENTS_PER_ATTEMPT
    good = [encode(batch(f"run-{number}")) for number in range(4)]
    garbage = [b"{", b"", encode({**batch("newer"), "version": 2})]
    server = testlake.serve(*topic.consumer_flags)
    # Copies come both beside their originals and after those were committed.
    for values in ([*good, good[0], *garbage], good[1:3]):
        topic.publish(*values, key="shop", headers=JSON_HEADERS)
        wait_until_processed(topic, server)

    expected = {
        "consumed": 7 * events_each + len(garbage),
        "committed": 4 * events_each,
        "duplicate": 3 * events_each,
        "rejected": len(garbage),
        "dropped": 0,
        "in_flight": 0,
    }
    poll_until_equal(server.events, expected, seconds=10)
    poll_until_equal(lambda: server.metric("testlake_kafka_lag_messages"), 0, seconds=30)
    assert 0 <= server.metric("testlake_freshness_seconds") <= time.time() - started
    assert int(started) <= server.metric("testlake_last_commit_timestamp_seconds") <= time.time()
    assert counts(server) == replace(Counts.of_batches(4), rejects=len(garbage))


def test_events_that_wait_for_a_commit_are_in_flight_and_count_as_lag(testlake, topic):
    topic.publish(encode(batch("run-1")), encode(batch("run-2")), key="shop", headers=JSON_HEADERS)
    server = testlake.serve(*topic.consumer_flags, flush_age="1h")

    waiting = dict.fromkeys(["consumed", "in_flight"], 10 * EVENTS_PER_ATTEMPT)
    poll_until_equal(lambda: {name: n for name, n in server.events().items() if n}, waiting)
    poll_until_equal(lambda: server.metric("testlake_kafka_lag_messages"), 2, seconds=30)


# Kafka's client fetches 1 MB of a partition at a time, and by default takes no more than 100 MB.
@pytest.mark.parametrize(("megabytes", "compression"), [(20, "none"), (120, "zstd")])
def test_an_oversized_message_does_not_stall_its_partition(
    testlake, broker, megabytes, compression
):
    topic = broker.create_topic(1, {"max.message.bytes": "25000000"})
    topic.publish(b"\xff" * megabytes * 1_000_000, key="shop", compression=compression)
    topic.publish(encode(batch("run-1")), key="shop", headers=JSON_HEADERS)

    server = testlake.serve(*topic.consumer_flags)

    poll_until_equal(lambda: counts(server), replace(Counts.of_batches(1), rejects=1), seconds=30)
    assert server.sql("SELECT kafka_offset FROM rejects") == [{"kafka_offset": 0}]


def test_an_oversized_text_is_cut_in_its_row_and_kept_as_a_capture(testlake, broker):
    topic = broker.create_topic(1, {"max.message.bytes": "25000000"})
    run = batch("run-1", attempts=1)
    error = run["attempts"][0]["result"]["error"] = "the shelf is empty. " * 250_000
    topic.publish(encode(run), key="shop", headers=JSON_HEADERS)

    server = testlake.serve(*topic.consumer_flags)
    wait_until_processed(topic, server)

    (attempt,) = server.sql("SELECT error FROM attempts")
    assert len(attempt["error"]) < len(error) / 10
    assert {"size_bytes": len(error)} in server.sql("SELECT size_bytes FROM captures")


def test_times_in_1970_or_far_ahead_are_marked_and_make_no_partitions(testlake, topic):
    days = [
        datetime(year, 1, 1, tzinfo=UTC) + timedelta(days=number)
        for year in (1970, 2500, 9999)
        for number in range(40)
    ]
    values = [encode(dated_batch(f"run-{day.date()}", day, range(1))) for day in days]
    topic.publish(*values, key="shop", headers=JSON_HEADERS)

    server = testlake.serve(*topic.consumer_flags)
    wait_until_processed(topic, server)

    assert counts(server) == Counts.of_batches(len(days), 1)
    for view in ("attempts", "steps", "captures"):
        assert server.sql(f"SELECT DISTINCT time_adjusted FROM {view}") == [{"time_adjusted": True}]
    # The day of arrival, which may end during the test.
    assert len({partition["day"] for partition in delta_table(testlake.lake).partitions()}) <= 2
