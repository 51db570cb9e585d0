"""The Playwright reporter: real Playwright Test and Chromium, the real child, Kafka and server."""

import json
import subprocess

import pytest

from support.leaks import holds, messages_holding, objects_holding
from support.polling import poll_until_equal
from support.reporters import (
    PLAYWRIGHT_SUITE,
    Launcher,
    captures,
    content,
    exported_attempts,
    install_playwright,
    named,
    playwright_command,
    rows,
    shots,
    spooled,
    step_types,
    unreachable,
    unzipped,
    wait_for_ended_run,
)

PLANTED = json.loads((PLAYWRIGHT_SUITE / "planted.json").read_text())
SIGN_IN_STEPS = ["navigate", "fill", "fill", "click", "assert"]

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return install_playwright(tmp_path_factory.mktemp("playwright"))


@pytest.fixture
def launcher(binary, tmp_path):
    with Launcher(binary, tmp_path) as launcher:
        yield launcher


@pytest.fixture
def start(project, launcher):
    def start(destination, *arguments, project=project, options=None):
        variables = {"REPORTER_OPTIONS": json.dumps(options or {}), **destination}
        return launcher.start(playwright_command(project, *arguments), variables)

    return start


def assert_covered(project, screenshot, tmp_path):
    """The shop paints its secrets magenta, and the name green."""
    assert screenshot["covered"]
    image = tmp_path / "screenshot.png"
    image.write_bytes(content(screenshot))
    counted = subprocess.check_output(["node", project / "count-colours.js", image])
    magenta, green = map(int, counted.split())
    assert magenta == 0
    assert green > 5_000


def assert_no_secret(testlake, topic):
    for secret in PLANTED.values():
        assert objects_holding(testlake.lake, secret) == []
        assert messages_holding(topic, secret) == []


def test_each_policy_brings_its_captures_and_no_secret(start, testlake, topic, project, tmp_path):
    server = testlake.serve(*topic.consumer_flags)
    start(topic.variables, "policies.spec").finish()
    wait_for_ended_run(server, topic, testlake.lake, attempts=8)
    attempts = exported_attempts(testlake)

    assert {name: shots(attempt) for name, attempt in attempts.items()} == {
        "passes as untagged": set(),
        "passes as smoke": {("start", None), ("end", None)},
        "passes as sanity": {("start", None), ("end", None)},
        "passes as regression": {(phase, n) for phase in ("before", "after") for n in range(4)},
        "passes as visual": {("visual", None)},
        "calls the API": set(),
        "has a known bug": set(),
        "is skipped": set(),
    }
    assert_covered(project, named(attempts["passes as visual"], "visual.png"), tmp_path)

    untagged = attempts["passes as untagged"]
    assert untagged["captures"] == []
    assert untagged["variant"] == "chromium"
    assert untagged["test"]["suite"] == "policies.spec.js \u203a sign in"
    assert (untagged["test"]["story"], untagged["test"]["condition"]) == ("S01", "TC-01")
    assert [step["type"] for step in untagged["steps"]] == SIGN_IN_STEPS
    assert attempts["has a known bug"]["result"]["reason"] == "expected_failure"
    assert attempts["is skipped"]["result"]["status"] == "skipped"

    api = attempts["calls the API"]
    assert api["test"]["story"] == "S02"
    assert [(step["type"], step.get("parent")) for step in api["steps"]] == [
        ("step", None),
        ("request", 0),
        ("assert", 0),
    ]
    (request,), (response,) = captures(api, "api_request"), captures(api, "api_response")
    assert request["step"] == response["step"] == 1
    sent, answered = json.loads(content(request)), json.loads(content(response))
    assert (sent["method"], sent["body"]["name"]) == ("POST", "buyer")
    assert (answered["status"], answered["body"]) == (200, {"message": "Welcome"})

    assert objects_holding(testlake.lake, "Welcome")
    assert messages_holding(topic, "Welcome")
    assert_no_secret(testlake, topic)


def test_options_choose_the_policies_and_a_bad_one_is_only_a_warning(start, testlake):
    options = {"policy": "scenario", "tags": {"@smoke": "visual"}, "buffer": "large"}
    runner = start(testlake.variables, "policies.spec", "-g", "untagged|smoke", options=options)
    runner.finish(warning="invalid reporter options: buffer")

    assert {name: shots(attempt) for name, attempt in exported_attempts(testlake).items()} == {
        "passes as untagged": {("start", None), ("end", None)},
        "passes as smoke": {("visual", None)},
    }


def test_a_failure_brings_the_page_network_and_console_and_its_retry_none(
    start, testlake, topic, project, tmp_path
):
    server = testlake.serve(*topic.consumer_flags)
    start(topic.variables, "failure.spec", "--retries", "1").finish()
    wait_for_ended_run(server, topic, testlake.lake, attempts=2)
    (failed,), (passed,) = (exported_attempts(testlake, retry).values() for retry in (0, 1))

    assert (passed["result"]["status"], passed["captures"]) == ("passed", [])
    assert failed["result"]["status"] == "failed"
    assert "Account locked" in failed["result"]["error"]
    # By the time of Playwright's own screenshot, a hook has left the page.
    assert_covered(project, named(failed, "failure.png"), tmp_path)
    login = json.loads(content(named(failed, "network.har")))["log"]["entries"][-1]
    assert login["response"]["status"] == 403
    assert "Account locked" in login["response"]["content"]["text"]
    assert b"login answered 403" in content(named(failed, "console.log"))
    assert b'Expect "toBe"' in content(named(failed, "steps.log"))

    trace = unzipped(content(named(failed, "trace.zip")))
    assert holds(trace, "Account locked")
    assert [name for name, secret in PLANTED.items() if holds(trace, secret)] == []
    assert_no_secret(testlake, topic)


def test_a_failure_promotes_only_the_latest_steps_requests_and_messages(start, testlake):
    start(testlake.variables, "busy.spec").finish(expect=1)

    attempt = exported_attempts(testlake)["is busy"]
    entries = json.loads(content(named(attempt, "network.har")))["log"]["entries"]
    numbers = [entry["request"]["url"].partition("?n=")[2] for entry in entries]
    assert numbers == [str(n) for n in range(20, 120)]
    notice, *lines = content(named(attempt, "console.log")).decode().splitlines()
    assert "earlier entries dropped" in notice
    assert [line.partition("[log] ")[2] for line in lines] == [f"line {n}" for n in range(20, 120)]
    notice, *lines = content(named(attempt, "steps.log")).decode().splitlines()
    assert (notice, len(lines)) == ("[23 earlier entries dropped]", 100)
    assert len(attempt["steps"]) == 123


def test_the_network_log_says_why_a_request_failed(start, testlake):
    start(testlake.variables, "refused.spec").finish(expect=1)

    attempt = exported_attempts(testlake)["loses a request"]
    entries = json.loads(content(named(attempt, "network.har")))["log"]["entries"]
    (lost,) = (entry["response"] for entry in entries if entry["request"]["url"].endswith("/lost"))
    assert (lost["status"], lost["_failureText"]) == (0, "net::ERR_CONNECTION_REFUSED")


def test_timeouts_crashes_and_frozen_pages_keep_playwrights_verdict(start, testlake, topic):
    server = testlake.serve(*topic.consumer_flags)
    start(topic.variables, "mishaps.spec").finish(expect=1)
    wait_for_ended_run(server, topic, testlake.lake, attempts=5)
    attempts = exported_attempts(testlake)

    results = {name: attempt["result"] for name, attempt in attempts.items()}
    assert {name: (each["status"], each.get("reason")) for name, each in results.items()} == {
        "times out": ("failed", "timeout"),
        "crashes its worker": ("failed", None),
        "passes against expectation": ("failed", "unexpected_pass"),
        "freezes its page": ("passed", None),
        "annotates itself": ("passed", None),
    }
    assert shots(attempts["times out"]) == {("failure", None)}
    assert [step["status"] for step in attempts["times out"]["steps"]] == ["passed", "failed"]
    assert [step["type"] for step in attempts["crashes its worker"]["steps"]] == ["navigate"]
    assert named(attempts["freezes its page"], "01-before.png")["withheld"]
    assert rows(server, "select story, condition from attempts where story is not null") == [
        ("S03", "TC-07")
    ]
    assert_no_secret(testlake, topic)


def test_a_file_that_does_not_load_is_an_error_of_the_run(start, testlake):
    start(testlake.variables, "unloadable.spec").finish(expect=1)

    batches = testlake.run("export", "--format", "native").stdout.splitlines()
    errors = [error for line in batches for error in json.loads(line)["run"].get("errors", [])]
    assert "Error: the fixtures file is missing" in errors


def test_a_spooled_failure_holds_no_secret_and_the_next_run_sends_it(
    start, testlake, topic, launcher
):
    with unreachable("closed server") as destination:
        start(destination, "failure.spec").finish(expect=1)
    contents = spooled(launcher.spool)
    assert holds(contents, "login answered 403")
    assert holds(contents, '"type":"context-options"'), "the trace was not opened"
    assert [name for name, secret in PLANTED.items() if holds(contents, secret)] == []

    server = testlake.serve(*topic.consumer_flags)
    start(topic.variables, "browserless.spec").finish()
    poll_until_equal(
        lambda: [(run["attempts"], run["incomplete"]) for run in server.items("/v1/runs")],
        [(3, False), (1, False)],
    )


def test_workers_and_retries_arrive_live_as_one_run(start, testlake, topic):
    server = testlake.serve(*topic.consumer_flags)
    runner = start(topic.variables, "parallel.spec", "--workers", "2", "--retries", "1")
    # Each worker is now held inside its first test.
    poll_until_equal(lambda: step_types(server), ["navigate", "navigate"])
    runner.open("ordered")
    runner.finish()

    wait_for_ended_run(server, topic, testlake.lake, attempts=6)
    assert rows(server, "select test_name, retry, status from attempts order by 1, 2") == [
        ("is flaky", 0, "failed"),
        ("is flaky", 1, "passed"),
        *((f"orders {quantity}", 0, "passed") for quantity in range(4)),
    ]
    assert [item["test_name"] for item in server.items("/v1/flaky")] == ["is flaky"]


def test_a_run_is_incomplete_until_its_last_shard_ends(start, testlake, topic):
    def run_shard(shard):
        destination = {**topic.variables, "TESTLAKE_RUN_ID": "sharded"}
        start(destination, "browserless.spec", "--repeat-each", "2", "--shard", shard).finish()

    server = testlake.serve(*topic.consumer_flags)
    run_shard("1/2")
    wait_for_ended_run(server, topic, testlake.lake, attempts=3, incomplete=True)
    run_shard("2/2")
    wait_for_ended_run(server, topic, testlake.lake, attempts=6)
    assert rows(server, "select count(distinct test_id) from attempts") == [(6,)]


def test_listing_tests_publishes_no_run(start, testlake):
    runner = start(testlake.variables, "browserless.spec", "--list")
    runner.finish()
    assert "Total: 3 tests" in runner.output()
    assert testlake.lake.objects() == {}


def test_a_packed_copy_of_the_reporter_works_like_the_link(start, testlake, tmp_path):
    project = install_playwright(tmp_path / "with a space", "--install-links")
    assert not (project / "node_modules/@testlake/playwright").is_symlink()

    start(testlake.variables, "policies.spec", "-g", "smoke", project=project).finish()
    (attempt,) = exported_attempts(testlake).values()
    assert shots(attempt) == {("start", None), ("end", None)}
