"""The pytest reporter: real pytest and Chromium, the real child, Kafka and the server."""

import json
import subprocess

import pytest

from suites.reporter_pytest.shop import API_TOKEN, PASSWORD, RECOVERY_PHRASE
from support.leaks import messages_holding, objects_holding
from support.polling import poll_until_equal
from support.reporters import (
    PYTEST_SUITE,
    Launcher,
    captures,
    content,
    exported_attempts,
    install_pytest,
    pytest_command,
    rows,
    shots,
    step_types,
    wait_for_ended_run,
)

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)


@pytest.fixture(scope="module")
def python():
    return install_pytest()


@pytest.fixture
def start(python, binary, tmp_path):
    def start(destination, file, *arguments):
        return launcher.start(pytest_command(python, file, *arguments), destination)

    with Launcher(binary, tmp_path) as launcher:
        yield start


def assert_covered(python, attempt, tmp_path):
    """The shop paints its secrets magenta, and its banner green."""
    (screenshot,) = captures(attempt, "screenshot")
    assert screenshot["covered"]
    image = tmp_path / "screenshot.png"
    image.write_bytes(content(screenshot))
    counted = subprocess.check_output([python, PYTEST_SUITE / "count_colours.py", image])
    magenta, green = map(int, counted.split())
    assert magenta == 0
    assert green > 10_000


def test_each_policy_brings_its_captures_and_no_secret(start, testlake, topic, python, tmp_path):
    server = testlake.serve(*topic.consumer_flags)
    start(topic.variables, "test_policies.py").finish(expect=1)
    wait_for_ended_run(server, topic, testlake.lake, attempts=9)
    attempts = exported_attempts(testlake)

    assert {name: shots(attempt) for name, attempt in attempts.items()} == {
        "test_untagged": set(),
        "test_smoke": {("start", None), ("end", None)},
        "test_sanity": {("start", None), ("end", None)},
        "test_regression": {("before", 0), ("after", 0), ("before", 1), ("after", 1)},
        "test_visual": {("visual", None)},
        "test_api": set(),
        "test_payment_fails": {("failure", None)},
        "test_secrets_on_screen": {("failure", None)},
        "test_soft_assertion": {("failure", None)},
    }

    untagged = attempts["test_untagged"]
    assert untagged["captures"] == []
    assert untagged["variant"] == "chromium"
    assert (untagged["test"]["story"], untagged["test"]["condition"]) == ("S01", "TC-01")
    assert [step["type"] for step in untagged["steps"]] == ["navigate", "click", "assert"]
    assert attempts["test_smoke"]["test"]["tags"] == ["@smoke"]
    soft_steps = attempts["test_soft_assertion"]["steps"]
    assert [step["status"] for step in soft_steps] == ["passed", "failed", "passed"]

    (request,) = captures(attempts["test_api"], "api_request")
    (response,) = captures(attempts["test_api"], "api_response")
    assert request["step"] == response["step"] == 0
    assert json.loads(content(request))["body"] == {"item": 3}
    assert json.loads(content(response))["body"] == {"order": 1042}

    failed = attempts["test_payment_fails"]
    (har,), (console,), (trail,) = (captures(failed, kind) for kind in ("har", "console", "file"))
    answers = {
        entry["request"]["url"].rpartition("/")[2]: entry["response"]["status"]
        for entry in json.loads(content(har))["log"]["entries"]
    }
    assert (answers["session"], answers["payment"]) == (201, 503)
    assert b"signing in with" in content(console)
    assert b"payment answered 503" in content(console)
    assert [step["status"] for step in json.loads(content(trail))] == ["passed"] * 5 + ["failed"]

    assert_covered(python, attempts["test_secrets_on_screen"], tmp_path)
    assert objects_holding(testlake.lake, "payment answered 503")
    for secret in (PASSWORD, API_TOKEN, RECOVERY_PHRASE):
        assert objects_holding(testlake.lake, secret) == []
        assert messages_holding(topic, secret) == []


def test_a_failure_promotes_only_the_latest_steps_requests_and_messages(start, testlake):
    start(testlake.variables, "test_busy.py").finish(expect=1)

    attempt = exported_attempts(testlake)["test_busy"]
    (har,), (console,), (trail,) = (captures(attempt, kind) for kind in ("har", "console", "file"))
    urls = [entry["request"]["url"] for entry in json.loads(content(har))["log"]["entries"]]
    assert len(urls) == 200
    assert urls[-1].endswith("?n=249")
    messages = [line.partition("[log] ")[2] for line in content(console).decode().splitlines()]
    assert messages == [f"line {n}" for n in range(100, 600)]
    assert [step["index"] for step in json.loads(content(trail))] == list(range(11, 61))
    assert len(attempt["steps"]) == 61


def test_a_test_that_opens_its_own_browser_is_followed(start, testlake, python, tmp_path):
    start(testlake.variables, "test_own_browser.py").finish(expect=1)

    attempts = exported_attempts(testlake)
    assert attempts.keys() == {"test_sync", "test_async"}
    for attempt in attempts.values():
        assert [step["type"] for step in attempt["steps"]] == ["navigate", "click", "fill"]
        assert captures(attempt, "har")
        assert_covered(python, attempt, tmp_path)
    assert objects_holding(testlake.lake, PASSWORD) == []


def test_a_password_is_known_though_typing_removes_its_field(start, testlake):
    start(testlake.variables, "test_fleeting_field.py").finish()

    attempts = exported_attempts(testlake)
    for name in ("test_sync", "test_async"):
        assert attempts[name]["steps"][1]["input_type"] == "password"
    assert objects_holding(testlake.lake, "the page saw")
    assert objects_holding(testlake.lake, "quiet-harbour") == []


def test_xdist_workers_and_retries_arrive_live_as_one_run(start, testlake, topic):
    server = testlake.serve(*topic.consumer_flags)
    runner = start(topic.variables, "test_plain.py", "-n", "2", "--reruns", "1")
    # Each worker is now held inside its first test.
    poll_until_equal(lambda: step_types(server), ["step", "step"])
    runner.open("ordered")
    runner.finish()

    wait_for_ended_run(server, topic, testlake.lake, attempts=9)
    assert rows(
        server,
        "select test_name, retry, status, count(distinct test_id) from attempts"
        " group by 1, 2, 3 order by 1, 2",
    ) == [
        ("test_flaky", 0, "failed", 1),
        ("test_flaky", 1, "passed", 1),
        ("test_masked_parameter", 0, "passed", 2),
        ("test_quantity", 0, "passed", 4),
        ("test_rounding", 0, "skipped", 1),
    ]
    assert rows(server, "select reason from attempts where status = 'skipped'") == [
        ("expected_failure",)
    ]
    assert [item["test_name"] for item in server.items("/v1/flaky")] == ["test_flaky"]
    assert objects_holding(testlake.lake, "-Planted-") == []


def test_a_run_is_incomplete_until_its_last_shard_ends(start, testlake, topic):
    def run_shard(number):
        destination = {**topic.variables, "TESTLAKE_RUN_ID": "sharded"}
        flags = ("-k", "quantity", "--splits", "2", "--group", number)
        runner = start(destination, "test_plain.py", *flags)
        runner.open("ordered")
        runner.finish()

    server = testlake.serve(*topic.consumer_flags)
    run_shard("1")
    wait_for_ended_run(server, topic, testlake.lake, attempts=2, incomplete=True)
    run_shard("2")
    wait_for_ended_run(server, topic, testlake.lake, attempts=4)
