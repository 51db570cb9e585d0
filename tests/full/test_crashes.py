"""A processor that is killed loses nothing and stores nothing twice."""

from support.batches import batch, write_native
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.polling import poll_until

CONSUMED = "testlake_events_consumed_total"
COMMITTED = "testlake_events_committed_total"
# Commits after every few messages, so that a backlog takes many commits.
SMALL_COMMITS = ("--flush-bytes", "16KiB")


def send(client, topic, runs, attempts_each):
    batches = (batch(f"run-{number}", attempts_each) for number in runs)
    client.run("ingest", write_native(client.folder / "runs.ndjson", batches), *topic.flags)


def test_a_kill_before_the_first_commit_loses_nothing(testlake, client, topic):
    send(client, topic, range(6), 5)
    doomed = testlake.serve(*topic.consumer_flags, flush_age="1h")
    poll_until(lambda: doomed.metric(CONSUMED) > 0, "the processor to hold events in memory")
    doomed.kill()
    assert counts(testlake) == Counts.of_batches(0)

    wait_until_processed(topic, testlake.serve(*topic.consumer_flags))

    assert counts(testlake) == Counts.of_batches(6)


def test_sigterm_commits_what_is_buffered(testlake, client, topic):
    send(client, topic, range(1), 5)
    server = testlake.serve(*topic.consumer_flags, flush_age="1h")
    poll_until(lambda: server.metric(CONSUMED) > 0, "the processor to hold events in memory")

    server.stop()

    assert counts(testlake) == Counts.of_batches(1)


def test_kills_in_mid_stream_and_sending_twice_change_no_count(testlake, client, topic):
    runs, attempts_each = 240, 50
    expected = Counts.of_batches(runs, attempts_each)
    send(client, topic, range(runs), attempts_each)
    send(client, topic, range(runs), attempts_each)

    stored = 0
    for _ in range(3):
        server = testlake.serve(*topic.consumer_flags, *SMALL_COMMITS)
        server.daemon.wait_until(lambda server=server: server.metric(COMMITTED) > 0, "a commit")
        server.kill()
        stored_before, stored = stored, counts(testlake).attempts
        assert stored_before < stored < expected.attempts, "the kill was not in mid-stream"
    wait_until_processed(topic, testlake.serve(*topic.consumer_flags))

    assert counts(testlake) == expected
    assert delta_counts(testlake.lake) == expected


def test_the_group_takes_over_the_partitions_of_a_killed_processor(testlake, client, topic):
    survivor = testlake.serve(*topic.consumer_flags)
    doomed = testlake.serve(*topic.consumer_flags, flush_age="1h")
    runs = 0

    def doomed_holds_events():
        nonlocal runs
        send(client, topic, range(runs, runs + 6), 5)
        runs += 6
        return doomed.metric(CONSUMED) > 0

    poll_until(doomed_holds_events, "the second processor to be given a partition")
    doomed.kill()
    wait_until_processed(topic, survivor)

    assert counts(survivor) == Counts.of_batches(runs)
    assert delta_counts(testlake.lake) == Counts.of_batches(runs)
