"""Evidence that is larger than a Kafka message may be."""

import base64
import hashlib
import random
import struct
import zlib

import pytest

from support.batches import batch, write_native
from support.cli import EXIT_BAD_INPUT
from support.counts import Counts, counts, wait_until_processed

MAX_MESSAGE_BYTES = 1_000_000


def noisy_png(side):
    """An image of random pixels, which no compression makes smaller."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    pixels = random.Random(1)
    rows = b"".join(b"\0" + pixels.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.fixture(scope="module")
def screenshot():
    image = noisy_png(1500)
    assert len(image) > 6 * MAX_MESSAGE_BYTES
    return image


@pytest.fixture
def report_with_screenshot(screenshot, tmp_path):
    run = batch("run-1", attempts=1)
    capture = {"kind": "screenshot", "name": "page.png", "media_type": "image/png"}
    run["attempts"][0]["captures"] = [{**capture, "data": base64.b64encode(screenshot).decode()}]
    return write_native(tmp_path / "run.ndjson", [run])


@pytest.mark.parametrize("route", ["to the lake", "through the gateway", "gateway alone"])
def test_a_large_capture_travels_by_reference(
    testlake, client, topic, screenshot, report_with_screenshot, route
):
    server = testlake.serve(*topic.consumer_flags)
    sender, flags = {
        "to the lake": (testlake, topic.flags),
        "through the gateway": (client, [*topic.flags, "--server", server.url]),
        "gateway alone": (client, ["--server", server.url]),
    }[route]

    sender.run("ingest", report_with_screenshot, *flags)
    assert 0 < sum(len(record.value) for record in topic.records()) < 10_000
    wait_until_processed(topic, server)

    digest = hashlib.sha256(screenshot).hexdigest()
    stored = server.sql("SELECT digest, size_bytes FROM captures")
    assert stored == [{"digest": digest, "size_bytes": len(screenshot)}]
    served = server.get(f"/v1/captures/{digest}")
    assert (served.status, served.headers["content-type"]) == (200, "image/png")
    assert hashlib.sha256(served.body).hexdigest() == digest


def test_a_large_capture_with_nowhere_to_go_is_no_success(client, topic, report_with_screenshot):
    refused = client.run("ingest", report_with_screenshot, *topic.flags, expect=EXIT_BAD_INPUT)

    assert "--lake" in refused.stderr
    assert "--server" in refused.stderr


def test_a_large_report_is_split_into_messages_of_one_complete_run(testlake, client, topic):
    cases = 6000
    output = "the shelf was restocked and counted again. " * 15
    body = "".join(
        f'<testcase classname="shelves" name="shelf {number}" time="0.01">'
        f"<system-out>{number}: {output}</system-out></testcase>"
        for number in range(cases)
    )
    report = client.folder / "junit.xml"
    report.write_text(f'<testsuite name="shelves">{body}</testsuite>')

    client.run("ingest", report, "--project", "shop", "--run-id", "run-1", *topic.flags)

    records = topic.records()
    assert len(records) >= 4
    assert max(len(record.value) for record in records) <= MAX_MESSAGE_BYTES
    assert {record.key for record in records} == {b"shop/run-1"}
    server = testlake.serve(*topic.consumer_flags)
    wait_until_processed(topic, server)
    assert counts(server) == Counts(runs=1, attempts=cases, steps=0, captures=0)
    (run,) = server.items("/v1/runs", project="shop")
    assert (run["passed"], run["incomplete"]) == (cases, False)
