"""Any Kafka client may publish, and what it gets wrong never stalls a partition."""

import hashlib
import shutil
import sys

import pytest

from support.batches import JSON_HEADERS, batch, encode
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.leaks import messages_holding, objects_holding
from support.processes import run_checked
from support.tools import REPOSITORY


@pytest.fixture(scope="module")
def producer(tmp_path_factory):
    """The sample producer, in a folder that has nothing of ours but the .proto files."""
    folder = tmp_path_factory.mktemp("producer")
    shutil.copytree(REPOSITORY / "proto/testlake", folder / "testlake")
    protos = [path.relative_to(folder) for path in folder.rglob("*.proto")]
    run_checked(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", *protos], folder
    )
    return shutil.copy(REPOSITORY / "tests/full/suites/producer.py", folder / "producer.py")


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_a_run_from_a_python_producer_is_found_and_redacted(testlake, topic, producer, compression):
    run_checked([sys.executable, producer, topic.address, topic.name, compression], producer.parent)
    wait_until_processed(topic, testlake.serve(*topic.consumer_flags))

    (hit,) = testlake.items("search", "-q", "fork jammed")
    expected = {
        "project": "warehouse",
        "package": "robots",
        "run_id": "nightly-7",
        "test_name": "lifts pallet 19",
        "variant": "arm64",
        "status": "failed",
        "duration_ms": 12.5,
    }
    assert {name: hit[name] for name in expected} == expected
    stored = Counts(runs=1, attempts=20, steps=20, captures=1)
    assert counts(testlake) == stored
    assert delta_counts(testlake.lake) == stored

    # This producer does not redact, so the processor must.
    assert messages_holding(topic, "open-sesame-42")
    assert objects_holding(testlake.lake, "open-sesame-42") == []
    assert objects_holding(testlake.lake, "dock.example.test")


def test_a_json_message_is_stored_and_is_the_same_run_as_its_protobuf_form(testlake, topic):
    server = testlake.serve(*topic.consumer_flags)
    value = encode({**batch("run-1"), "a_key_from_a_newer_reporter": True})

    topic.publish(value, key="shop/run-1", headers=JSON_HEADERS)
    wait_until_processed(topic, server)
    assert counts(server) == Counts.of_batches(1)

    testlake.run("ingest", "-", *topic.flags, stdin=value.decode())
    wait_until_processed(topic, server)
    assert counts(server) == Counts.of_batches(1)


def test_garbage_becomes_rejects_and_what_follows_it_is_stored(testlake, topic):
    private = "words-that-must-not-be-repeated"
    not_protobuf = b"\xff\xff\xff" + private.encode()
    unusable_json = [
        f'{{"run": {{"id": "{private}'.encode(),
        encode({"run": {"id": "wrong-type"}, "attempts": private}),
        encode({"run": {"branch": private}}),
        encode({"run": {"id": "from-the-future", "branch": private}, "version": 99}),
    ]
    # One key, so one partition: the good run is behind all of the garbage.
    topic.publish(not_protobuf, None, key="shop/run-1")
    topic.publish(*unusable_json, encode(batch("run-1")), key="shop/run-1", headers=JSON_HEADERS)
    garbage = [not_protobuf, b"", *unusable_json]

    server = testlake.serve(*topic.consumer_flags)
    wait_until_processed(topic, server)

    assert counts(server) == Counts(runs=1, attempts=5, steps=15, captures=5, rejects=len(garbage))
    assert server.metric("testlake_events_rejected_total") == len(garbage)
    rejects = server.sql("SELECT * FROM rejects")
    digests = [hashlib.sha256(value).hexdigest() for value in garbage]
    assert sorted(row["digest"] for row in rejects) == sorted(digests)
    assert all(row["reason"] for row in rejects)
    assert objects_holding(testlake.lake, private) == []
    assert private not in testlake.server_logs()

    server.restart()
    wait_until_processed(topic, server)
    assert counts(server).rejects == len(garbage)
