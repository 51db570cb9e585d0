"""Compaction, retention and `verify` on MinIO, checked with Python's deltalake."""

import io
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from support.batches import batch, dated_batch, encode, write_native
from support.cli import EXIT_NEEDS_OPERATOR
from support.counts import Counts, counts, delta_counts, delta_table
from support.leaks import objects_holding
from support.polling import poll_until

RUNS = 40


def commit_each_run(server):
    for number in range(RUNS):
        server.post("/v1/events", encode(batch(f"run-{number}")), "application/json").json()


def rows(lake):
    return delta_table(lake).to_pyarrow_dataset().to_table().to_pylist()


def same_rows(some, others):
    return Counter(map(str, some)) == Counter(map(str, others))


def live_files(lake):
    return {uri.rpartition("/")[2] for uri in delta_table(lake).file_uris()}


def stored_files(minio, lake):
    listed = minio.client().list_objects(bucket_of(lake), recursive=True)
    return {each.object_name.rpartition("/")[2] for each in listed if "/kind=" in each.object_name}


def bucket_of(lake):
    return lake.url.split("/")[2]


def put(minio, lake, path, content):
    minio.client().put_object(bucket_of(lake), path, io.BytesIO(content), len(content))


def test_compact_keeps_every_row_and_frees_files_after_the_grace(testlake, minio, lake, tmp_path):
    commit_each_run(testlake.serve("--roles", "gateway"))
    path, content = next(each for each in lake.objects().items() if "/kind=step/" in each[0])
    put(minio, lake, f"{path.rpartition('/')[0]}/orphan.parquet", content)
    before, small_files = rows(lake), stored_files(minio, lake)

    testlake.run("compact")
    assert len(live_files(lake)) <= len(small_files) / 10
    assert stored_files(minio, lake) > small_files

    testlake.run("compact", "--grace", "0s")
    assert stored_files(minio, lake) == live_files(lake)
    assert same_rows(rows(lake), before)
    testlake.run("verify")

    testlake.run("ingest", write_native(tmp_path / "again.ndjson", [batch("run-7")]))
    assert counts(testlake) == delta_counts(lake) == Counts.of_batches(RUNS)


def test_serve_compacts_and_sweeps_by_itself(testlake, minio, lake):
    server = testlake.serve("--grace", "0s", "--upkeep-every", "200ms")
    commit_each_run(server)

    # Each commit wrote four.
    poll_until(lambda: len(stored_files(minio, lake)) <= RUNS, "most files to go", seconds=30)
    assert counts(server) == Counts.of_batches(RUNS)
    server.stop()
    assert delta_counts(lake) == Counts.of_batches(RUNS)
    testlake.run("verify")


@pytest.mark.parametrize(
    "expired", [["capture"], ["step"], ["attempt", "step", "capture"]], ids="+".join
)
def test_retention_frees_the_old_rows_of_one_project(testlake, lake, tmp_path, expired):
    now = datetime.now(UTC)
    runs = [
        dated_batch(name, now - timedelta(days=age), text=f"log of {name}", project=project)
        for name, project, age in [("old", "shop", 40), ("new", "shop", 20), ("other", "bank", 40)]
    ]
    runs[0]["attempts"][0]["steps"][0]["label"] = "step of old"
    runs[0]["attempts"][0]["result"]["error"] = "attempt of old"
    # One content that an expired capture shares with a kept one.
    for run in runs[:2]:
        run["attempts"][1]["captures"][0]["text"] = "shared log"
    testlake.run("ingest", write_native(tmp_path / "runs.ndjson", runs))

    def events():
        return [row for row in rows(lake) if row["kind"] in ("attempt", "step", "capture")]

    before = events()
    testlake.run("compact", "--grace", "0s")
    assert same_rows(events(), before), "the default is to keep everything"

    ages = "".join(f'{kind}s = "30d"\n' for kind in expired)
    (testlake.folder / "testlake.toml").write_text(f"[projects.shop.retention]\n{ages}")
    testlake.run("compact", "--grace", "0s")

    kept = [row for row in before if row["run_id"] != "old" or row["kind"] not in expired]
    assert same_rows(events(), kept)
    assert counts(testlake) == delta_counts(lake)
    texts = {"attempt": "attempt of old", "step": "step of old", "capture": "log of old"}
    assert [kind for kind, text in texts.items() if not objects_holding(lake, text)] == expired
    assert all(objects_holding(lake, text) for text in ("log of new", "log of other", "shared log"))
    testlake.run("verify")


@pytest.mark.parametrize("damage", ["missing", "cut off", "altered"])
@pytest.mark.parametrize("folder", ["/kind=step/", "/captures/"], ids=["rows", "capture"])
def test_verify_names_a_damaged_object(testlake, minio, lake, tmp_path, folder, damage):
    testlake.run("ingest", write_native(tmp_path / "run.ndjson", [batch("run-1")]))
    testlake.run("verify")
    ((path, content),) = [each for each in lake.objects().items() if folder in each[0]]

    if damage == "missing":
        minio.client().remove_object(bucket_of(lake), path)
    else:
        altered = content[:4] + bytes(byte ^ 0xFF for byte in content[4:10]) + content[10:]
        put(minio, lake, path, altered if damage == "altered" else content[:-4])

    failed = testlake.run("verify", expect=EXIT_NEEDS_OPERATOR)
    assert path.rpartition("/")[2] in failed.stdout + failed.stderr
