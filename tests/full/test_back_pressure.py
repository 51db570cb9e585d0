"""A store that is away, stalled or full holds intake back, and nothing acknowledged is lost."""

import itertools
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.batches import EVENTS_PER_ATTEMPT, JSON_HEADERS, batch, encode, write_native
from support.cli import EXIT_UNAVAILABLE, Cli
from support.counts import Counts, counts, delta_counts, wait_until_processed
from support.polling import poll_until, poll_until_equal
from support.processes import Daemon
from support.stores import folder_lake

LAG = "testlake_kafka_lag_messages"
TIMEOUT_SECONDS = 2
TIMEOUT = ("--timeout", f"{TIMEOUT_SECONDS}s")


@pytest.fixture(params=["killed", "frozen"])
def outage(request, minio):
    return getattr(minio.service, request.param)


def post(server, run_id):
    return server.post("/v1/events", encode(batch(run_id)), "application/json")


def test_the_processor_pauses_while_the_store_is_away(testlake, topic, outage):
    runs, attempts_each = 240, 20
    server = testlake.serve(*topic.consumer_flags, *TIMEOUT, "--flush-bytes", "64KiB")
    wait_until_processed(topic, server)
    poll_until_equal(lambda: server.metric(LAG), 0)
    peak_before = server.daemon.peak_mib()

    with outage():
        for wave in (range(runs // 2), range(runs // 2, runs)):
            # An unknown key makes the backlog 190 MB, and costs a debug build little to read.
            padded = ({**batch(f"run-{n}", attempts_each), "pad": "x" * 800_000} for n in wave)
            topic.publish(*map(encode, padded), key="shop", headers=JSON_HEADERS)
            poll_until_equal(lambda: server.metric(LAG), wave.stop, seconds=30)
        time.sleep(TIMEOUT_SECONDS)

        events = server.events()
        assert events["committed"] == 0
        assert events["in_flight"] < runs * attempts_each * EVENTS_PER_ATTEMPT / 4
        assert server.daemon.peak_mib() - peak_before < 80
        assert server.get("/healthz").status == 200

    wait_until_processed(topic, server)
    assert counts(server) == Counts.of_batches(runs, attempts_each)
    assert delta_counts(testlake.lake) == Counts.of_batches(runs, attempts_each)
    poll_until_equal(lambda: (server.metric(LAG), server.events()["in_flight"]), (0, 0))
    events = server.events()
    assert events.pop("consumed") == sum(events.values())


def test_the_gateway_asks_clients_to_come_back_while_the_store_is_away(testlake, outage):
    server = testlake.serve(*TIMEOUT)
    post(server, "before").json()
    # More than the gateway works on at once.
    run_ids = [f"run-{number}" for number in range(100)]

    with ThreadPoolExecutor(len(run_ids)) as clients, outage():
        started = time.monotonic()
        refusals = list(clients.map(lambda run_id: post(server, run_id), run_ids))
        assert time.monotonic() - started < 10 * TIMEOUT_SECONDS

    assert {refusal.status for refusal in refusals} <= {429, 503}
    assert all(int(refusal.headers.get("retry-after", 0)) > 0 for refusal in refusals)
    poll_until(lambda: post(server, run_ids[0]).status == 200, "the gateway to recover")
    again = b"\n".join(encode(batch(run_id)) for run_id in run_ids)
    server.post("/v1/events", again, "application/json").json()
    assert delta_counts(testlake.lake) == Counts.of_batches(len(run_ids) + 1)
    events = server.events()
    assert events.pop("consumed") == sum(events.values())


def test_a_known_token_gets_metrics_and_nothing_else_while_the_store_is_away(testlake, outage):
    token = testlake.token("watcher")
    server = testlake.serve(*TIMEOUT)
    assert server.using(token).get("/metrics").status == 200

    with outage():
        time.sleep(2)
        assert server.using(token).get("/metrics").status == 200
        assert server.using(token[:-8] + "00000000").get("/metrics").status == 401
        assert server.using(None).get("/metrics").status == 401
        assert server.using(token).get("/v1/runs").status == 503


@pytest.fixture
def small_disk(binary, tmp_path):
    """testlake with its lake on a disk of 4 MiB, and that disk's path from outside.

    The disk is mounted in a namespace, which needs no root and ends with its last process.
    """
    disk, wrapper = tmp_path / "disk", tmp_path / "testlake-in-namespace"
    disk.mkdir()
    script = "mount -t tmpfs -o size=4m tmpfs disk && echo mounted && exec sleep infinity"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with Daemon(command, tmp_path / "namespace.log") as holder:
        holder.wait_until(lambda: holder.output() == "mounted\n", "a tmpfs in a namespace")
        enter = f"nsenter --target {holder.process.pid} --user --mount --preserve-credentials --wd"
        wrapper.write_text(f'#!/bin/sh\nexec {enter} {shlex.quote(str(binary))} "$@"\n')
        wrapper.chmod(0o755)
        with Cli(wrapper, tmp_path / "testlake", folder_lake(disk / "lake")) as cli:
            yield cli, Path(f"/proc/{holder.process.pid}/root{disk}")


def test_a_full_disk_is_named_and_loses_nothing_that_was_acknowledged(small_disk, tmp_path):
    testlake, disk = small_disk
    (disk / "ballast").write_bytes(bytes(3500 * 1024))
    server = testlake.serve(*TIMEOUT)

    for acknowledged in itertools.count():
        if (refusal := post(server, f"run-{acknowledged}")).status != 200:
            break
        assert acknowledged < 1000, "the disk does not fill"

    assert acknowledged > 0
    # So that senders keep their data and try again.
    assert refusal.status == 503
    assert b"space" in refusal.body
    report = write_native(tmp_path / "runs.ndjson", (batch(f"late-{n}", 500) for n in range(20)))
    assert "space" in testlake.run("ingest", report, *TIMEOUT, expect=EXIT_UNAVAILABLE).stderr
    assert counts(server) == counts(testlake) == Counts.of_batches(acknowledged)

    (disk / "ballast").unlink()
    post(server, f"run-{acknowledged}").json()
    server.kill()
    assert counts(testlake) == Counts.of_batches(acknowledged + 1)
    testlake.run("verify")
