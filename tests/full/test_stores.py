"""The same behaviour on every store.

Google Cloud Storage is missing because no emulator serves it as the object_store crate uses it:
fake-gcs-server 1.56 and gcp-storage-emulator 2026.7 both ignore `x-goog-if-generation-match`,
on which every commit depends.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.batches import batch, encode, write_native
from support.counts import Counts, counts, delta_counts, delta_table
from support.stores import PREFIX

on_every_store = pytest.mark.parametrize("lake", ["folder", "minio", "azurite"], indirect=True)


@on_every_store
def test_ingesting_twice_stores_once_and_can_be_queried(testlake, lake, tmp_path):
    report = write_native(tmp_path / "runs.ndjson", [batch("run-1"), batch("run-2")])

    for _ in range(2):
        testlake.run("ingest", report)
        assert counts(testlake) == Counts.of_batches(2)

    assert delta_counts(lake) == Counts.of_batches(2)
    hits = testlake.items("search", "-q", "shelf 0 is EMPTY")
    assert sorted(hit["run_id"] for hit in hits) == ["run-1", "run-2"]
    digest = hashlib.sha256(b"page loaded").hexdigest()
    assert testlake.serve().get(f"/v1/captures/{digest}").body == b"page loaded"


@pytest.mark.parametrize("lake", ["minio", "azurite"], indirect=True)
def test_nothing_is_written_outside_the_lakes_prefix(testlake, lake, tmp_path):
    testlake.run("ingest", write_native(tmp_path / "run.ndjson", [batch("run-1")]))

    paths = list(lake.objects())
    assert paths
    assert [path for path in paths if not path.startswith(f"{PREFIX}/")] == []


@on_every_store
def test_writers_that_race_on_a_new_lake_lose_and_double_nothing(testlake, lake, tmp_path):
    writers = 6
    reports = [
        write_native(tmp_path / f"{number}.ndjson", [batch(f"run-{number}"), batch("sent-by-all")])
        for number in range(writers)
    ]

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda report: testlake.run("ingest", report), reports))

    assert counts(testlake) == Counts.of_batches(writers + 1)
    assert delta_counts(lake) == Counts.of_batches(writers + 1)


def commit_one_run_at_a_time(testlake, runs):
    server = testlake.serve(flush_age="1ms")
    # An answer means durable, so each request is a commit of its own.
    for number in range(runs):
        server.post("/v1/events", encode(batch(f"run-{number}")), "application/json").json()
    server.stop()


def test_deltalake_reads_a_lake_that_has_a_checkpoint(testlake, lake):
    runs = 110
    commit_one_run_at_a_time(testlake, runs)

    assert any(path.endswith(".checkpoint.parquet") for path in lake.objects())
    assert delta_table(lake).version() > 100
    assert delta_counts(lake) == Counts.of_batches(runs)
    assert counts(testlake) == Counts.of_batches(runs)


@pytest.mark.parametrize("lake", ["folder"], indirect=True)
def test_a_checkpoint_stands_in_for_the_commits_before_it(testlake, lake):
    runs = 110
    commit_one_run_at_a_time(testlake, runs)
    log = Path(lake.url, "evidence/_delta_log")
    checkpoint = max(log.glob("*.checkpoint.parquet"))

    # As Delta's log clean-up does.
    for commit in log.glob("*.json"):
        if commit.name[:20] < checkpoint.name[:20]:
            commit.unlink()

    assert delta_counts(lake) == Counts.of_batches(runs)
    assert counts(testlake) == Counts.of_batches(runs)
