"""A real Playwright run fails to sign in, with a secret in each place where one can be."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, json_format, message_factory
from grpc_tools import protoc

from support.broker import Topic
from support.cli import Cli
from support.leaks import readings
from support.ocr import is_image, shows, shows_part_of
from support.processes import run_checked
from support.reporters import (
    PLAYWRIGHT_SUITE,
    Runner,
    captures,
    content,
    exported_attempts,
    install_playwright,
    named,
    playwright_command,
    spooled,
    unreachable,
    unzipped,
    wait_for_ended_run,
)
from support.server import Server
from support.tools import REPOSITORY

PLANTED = json.loads((PLAYWRIGHT_SUITE / "secrets/planted.json").read_text())
FRAGMENT_LENGTH = 10
VERBOSE = {"TESTLAKE_LOG": "debug"}
# Only a trace's own files have this, so finding it shows that the archive was opened.
IN_THE_TRACE = b'"frame-snapshot"'


@dataclass(frozen=True)
class Delivered:
    """A run that went live through Kafka into a lake on MinIO."""

    folder: Path
    topic: Topic
    testlake: Cli
    server: Server


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return install_playwright(tmp_path_factory.mktemp("playwright"))


def run_suite(project, binary, folder, destination):
    """Leaves in `folder` the spool, Playwright's own results, and the log of the child."""
    child = folder / "logged-testlake"
    child.write_text(f'#!/bin/sh\nexec {shlex.quote(str(binary))} "$@" 2>>"$0.log"\n')
    child.chmod(0o755)
    command = playwright_command(project, "--output", folder / "results", config="secrets")
    variables = {"TESTLAKE_BIN": str(child), "TESTLAKE_SPOOL": str(folder / "spool"), **VERBOSE}
    with Runner(command, folder, {**variables, **destination}) as runner:
        runner.finish(expect=1)


@pytest.fixture(scope="module")
def delivered(project, binary, broker, minio, tmp_path_factory):
    folder, topic = tmp_path_factory.mktemp("delivered"), broker.create_topic()
    with Cli(binary, folder / "testlake", minio.create_lake()) as testlake:
        server = testlake.serve(*topic.consumer_flags, variables=VERBOSE)
        # A capture that is too large for a message, as the trace may be, goes straight to the lake.
        run_suite(project, binary, folder, {**topic.variables, **testlake.variables})
        wait_for_ended_run(server, topic, testlake.lake, attempts=1)
        yield Delivered(folder, topic, testlake, server)


@pytest.fixture(scope="module")
def attempt(delivered):
    return exported_attempts(delivered.testlake)["signs in"]


def decoded(value):
    """Every reading of a value, and of each file of the archives in it."""
    found = set()
    for reading in readings(value):
        found.add(reading)
        if reading.startswith(b"PK\x03\x04"):
            found |= decoded(unzipped(reading))
    return found


def written_secrets(contents):
    """The names of the secrets whose start or end is in the contents."""
    return {
        name
        for name, secret in PLANTED.items()
        for fragment in (secret[:FRAGMENT_LENGTH], secret[-FRAGMENT_LENGTH:])
        if any(fragment.encode() in each for each in contents)
    }


def pictured_secrets(contents):
    images = list(filter(is_image, contents))
    return {
        name
        for name, secret in PLANTED.items()
        if any(shows_part_of(image, secret) for image in images)
    }


def assert_whole_run_without_secrets(value, *, with_trace=True):
    contents = decoded(value)
    assert written_secrets(contents) == set()
    assert pictured_secrets(contents) == set()
    assert any(b"login answered 403" in each for each in contents), "the console was not searched"
    assert any(map(is_image, contents)), "no image was searched"
    if with_trace:
        assert any(IN_THE_TRACE in each for each in contents), "the trace was not searched"


def capture_contents(batch):
    attempts = batch.get("attempts", [])
    return [content(capture) for each in attempts for capture in each.get("captures", [])]


def batch_type(folder):
    """The protobuf message of the topic, compiled from the published .proto files."""
    (source,) = (REPOSITORY / "proto").rglob("testlake/v1/batch.proto")
    compiled = folder / "batch.descriptors"
    includes = [f"-I{source.parents[2]}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    flags = [*includes, "--include_imports", f"--descriptor_set_out={compiled}"]
    assert protoc.main(["protoc", *flags, str(source)]) == 0
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    return message_factory.GetMessages(files)["testlake.v1.Batch"]


def test_the_same_searches_find_every_secret_in_playwrights_own_files(delivered):
    (trace,) = delivered.folder.glob("results/*/trace.zip")
    (screenshot,) = delivered.folder.glob("results/*/test-failed-1.png")
    in_trace = decoded(trace.read_bytes())
    frames = in_trace - {screenshot.read_bytes()}

    assert written_secrets(in_trace) == set(PLANTED)
    assert pictured_secrets([screenshot.read_bytes()]) == {"page_text"}
    assert pictured_secrets(frames) == {"page_text"}


def test_no_secret_is_in_the_spool(project, binary, tmp_path):
    with unreachable("closed broker") as destination:
        run_suite(project, binary, tmp_path, destination)

    assert_whole_run_without_secrets(spooled(tmp_path / "spool"))
    assert written_secrets([(tmp_path / "logged-testlake.log").read_bytes()]) == set()


def test_no_secret_is_in_the_topic(delivered, tmp_path):
    message = batch_type(tmp_path)
    contents = []
    for record in delivered.topic.records():
        batch = json_format.MessageToDict(message.FromString(record.value))
        contents += [record.key, record.headers, record.value, capture_contents(batch)]

    assert_whole_run_without_secrets(contents, with_trace=False)


def test_no_secret_is_in_the_lake(delivered):
    assert_whole_run_without_secrets(delivered.testlake.lake.objects())


def test_no_secret_is_in_an_answer_of_the_api(delivered):
    server = delivered.server
    (ids,) = server.sql("select run_id, test_id from attempts")
    digests = server.sql("select digest from captures where digest is not null")
    paths = [
        *("/metrics", "/v1/runs", "/v1/flaky", "/v1/coverage"),
        "/v1/runs/{run_id}".format(**ids),
        "/v1/runs/{run_id}/tests/{test_id}".format(**ids),
        "/v1/tests/{test_id}/history".format(**ids),
        *(f"/v1/captures/{row['digest']}" for row in digests),
    ]
    export = server.get("/v1/export")
    answers = [export, server.get("/v1/search", q="locked"), *map(server.get, paths)]
    assert [answer.status for answer in answers] == [200] * len(answers)
    views = ("runs", "attempts", "steps", "captures", "rejects")

    assert_whole_run_without_secrets(
        [
            [(str(answer.headers), answer.body) for answer in answers],
            [capture_contents(json.loads(line)) for line in export.body.splitlines()],
            [server.sql(f"select * from {view}") for view in views],
        ]
    )


def test_no_secret_is_in_our_logs(delivered):
    server_log = delivered.testlake.server_logs().encode()
    child_log = (delivered.folder / "logged-testlake.log").read_bytes()

    assert b"listening on" in server_log
    assert written_secrets([server_log, child_log]) == set()


def test_the_error_the_failing_step_and_the_requests_still_explain_the_failure(attempt):
    assert attempt["result"]["status"] == "failed"
    for words in ("toHaveText", "Welcome", "Account locked"):
        assert words in attempt["result"]["error"]

    (failed,) = (step for step in attempt["steps"] if step["status"] == "failed")
    assert "toHaveText" in failed["label"]
    assert "getByRole('status')" in json.dumps(failed)
    assert "/login?lang=en&token=" in attempt["steps"][0]["url"]

    login = json.loads(content(named(attempt, "network.har")))["log"]["entries"][-1]
    assert login["request"]["url"].endswith("/api/login")
    assert login["response"]["status"] == 403
    assert json.loads(login["response"]["content"]["text"])["message"] == "Account locked"
    assert b"login answered 403" in content(named(attempt, "console.log"))


def test_the_stored_screenshots_still_show_the_page(attempt):
    screenshots = captures(attempt, "screenshot")
    assert named(attempt, "failure.png") in screenshots
    for screenshot in screenshots:
        assert not screenshot.get("withheld")
        assert shows(content(screenshot), "Harbour Supplies")
        assert shows(content(screenshot), "Account locked")


def test_the_stored_trace_opens_in_playwrights_viewer(attempt, project, tmp_path):
    trace = tmp_path / "trace.zip"
    trace.write_bytes(content(named(attempt, "trace.zip")))

    seen = json.loads(run_checked(["node", "secrets/view-trace.js", trace], project))

    for action in ("Navigate", "Fill", "Click", "toHaveText"):
        assert any(action in listed for listed in seen["actions"]), seen
    assert "Harbour Supplies" in seen["page"]
    assert "Account locked" in seen["page"]
    assert written_secrets(decoded(seen)) == set()
