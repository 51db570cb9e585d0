"""When Kafka no longer holds what the lake lacks, the processor stops until it is told to go on."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from support.batches import JSON_HEADERS, batch, encode
from support.cli import EXIT_NEEDS_OPERATOR
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.polling import poll_until_equal


def send(topic, partition, *run_ids):
    values = [encode(batch(run_id)) for run_id in run_ids]
    topic.publish(*values, key="shop", headers=JSON_HEADERS, partition=partition)


def expect_refusal(daemon, topic):
    assert daemon.process.wait(timeout=45) == EXIT_NEEDS_OPERATOR
    last_words = daemon.output().splitlines()[-1]
    assert topic.name in last_words
    assert "--accept-gaps" in last_words


def accept_gaps(testlake, topic, run_ids):
    """Expects just those runs afterwards, and returns the partitions of the recorded gaps."""
    server = testlake.serve(*topic.consumer_flags, "--accept-gaps")
    wait_until_processed(topic, server)
    server.stop()
    # A gap is accepted once, so the flag can go again.
    wait_until_processed(topic, testlake.serve(*topic.consumer_flags))

    assert {run["run_id"] for run in testlake.items("runs", "--project", "shop")} == set(run_ids)
    gaps = testlake.sql("SELECT * FROM rejects")
    assert all(gap["reason"] and gap["topic"] == topic.name for gap in gaps)
    expected = replace(Counts.of_batches(len(run_ids)), rejects=len(gaps))
    assert delta_counts(testlake.lake) == expected
    return sorted(gap["kafka_partition"] for gap in gaps)


@pytest.mark.parametrize(
    ("processor", "refill"), [("stopped", 1), ("stopped", 6), ("running", 6), ("frozen", 6)]
)
def test_a_topic_that_was_made_anew_is_noticed(testlake, broker, processor, refill):
    topic = broker.create_topic(partitions=1)
    old, new = ["old-0", "old-1", "old-2"], [f"new-{number}" for number in range(refill)]
    send(topic, 0, *old)
    # With its default timeout, a frozen member stays in the group: no rebalance prompts a check.
    server = testlake.serve(*topic.flags, "--group", topic.name)
    poll_until_equal(lambda: counts(server), Counts.of_batches(len(old)))

    if processor == "stopped":
        server.stop()
    with server.daemon.frozen() if processor == "frozen" else nullcontext():
        topic.recreate()
        send(topic, 0, *new)

    if processor != "stopped":
        expect_refusal(server.daemon, topic)
    expect_refusal(testlake.launch(*topic.consumer_flags), topic)
    assert counts(testlake) == Counts.of_batches(len(old))
    assert accept_gaps(testlake, topic, old + new) == [0]


@pytest.mark.parametrize("partition", [0, 1], ids=["read before", "nothing stored from it"])
def test_messages_that_expired_unread_are_noticed(testlake, topic, partition):
    send(topic, 0, "stored")
    server = testlake.serve(*topic.consumer_flags)
    poll_until_equal(lambda: counts(server), Counts.of_batches(1))
    server.stop()

    send(topic, partition, "lost-0", "lost-1")
    topic.expire(partition)
    send(topic, partition, "kept")

    expect_refusal(testlake.launch(*topic.consumer_flags), topic)
    assert counts(testlake) == Counts.of_batches(1)
    assert accept_gaps(testlake, topic, ["stored", "kept"]) == [partition]


def test_messages_that_expired_after_they_were_stored_are_no_gap(testlake, topic):
    send(topic, 0, "first")
    server = testlake.serve(*topic.consumer_flags)
    wait_until_processed(topic, server)
    server.stop()

    topic.expire(0)
    send(topic, 0, "second")
    server.start()
    wait_until_processed(topic, server)

    assert counts(server) == Counts.of_batches(2)
