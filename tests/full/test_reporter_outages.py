"""What both live reporters do when the runner, the child or the destination fails or is slow."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import pytest

from suites.reporter_pytest.shop import PASSWORD
from support.leaks import holds, messages_holding, objects_holding
from support.polling import poll_until, poll_until_equal
from support.reporters import (
    PLAYWRIGHT_SUITE,
    Launcher,
    install_playwright,
    install_pytest,
    playwright_command,
    pytest_command,
    rows,
    spooled,
    step_types,
    unreachable,
    wait_for_ended_run,
    wait_until_stored,
)

# Past a reporter's own wait for its child, and short of the child's 30 s wait for an answer.
UNSTALLED_SECONDS = 25
SIGN_IN_STEPS = ["navigate", "fill", "click", "assert"]
SIGN_IN_SCREENSHOTS = 6

pytestmark = pytest.mark.parametrize("lake", ["folder"], indirect=True)


@dataclass(frozen=True)
class Suite:
    """One runner's commands for the same scenarios, and what differs in their evidence."""

    # A pass, then a sign-in that waits at the gates "opened" and "signed-in".
    sign_in: list
    sign_in_name: str
    last_step_label: str
    steps_sure_to_outlive_a_kill: int
    # Its first test waits at the gate "ordered".
    order: list
    interrupted_code: int
    browserless: list
    browserless_attempts: int
    browserless_name: str
    secrets: list


def suite_of_pytest():
    python = install_pytest()
    plain = pytest_command(python, "test_plain.py")
    return Suite(
        sign_in=pytest_command(python, "test_gated.py"),
        sign_in_name="test_signs_in",
        last_step_label="Expect #count",
        steps_sure_to_outlive_a_kill=4,
        order=plain,
        interrupted_code=pytest.ExitCode.INTERRUPTED,
        browserless=[*plain, "-k", "masked_parameter"],
        browserless_attempts=2,
        browserless_name="test_masked_parameter",
        secrets=[PASSWORD, "-Planted-"],
    )


def suite_of_playwright(project):
    return Suite(
        sign_in=playwright_command(project, "waiting.spec"),
        sign_in_name="signs in",
        last_step_label="toHaveText",
        # The last may still be on its way from the worker.
        steps_sure_to_outlive_a_kill=3,
        order=playwright_command(project, "parallel.spec"),
        interrupted_code=130,
        browserless=playwright_command(project, "browserless.spec"),
        browserless_attempts=3,
        browserless_name="multiplies",
        secrets=list(json.loads((PLAYWRIGHT_SUITE / "planted.json").read_text()).values()),
    )


@pytest.fixture(scope="module", params=["pytest", "playwright"])
def suite(request, tmp_path_factory):
    if request.param == "pytest":
        return suite_of_pytest()
    return suite_of_playwright(install_playwright(tmp_path_factory.mktemp("playwright")))


@pytest.fixture
def launcher(binary, tmp_path):
    with Launcher(binary, tmp_path) as launcher:
        yield launcher


def sign_in_without_waiting(suite, launcher, variables, warning=""):
    runner = launcher.start(suite.sign_in, variables)
    runner.open("opened")
    runner.open("signed-in")
    runner.finish(warning=warning)


def count_captures(server):
    return len(server.sql("select name from captures"))


def assert_no_secret_spooled(suite, launcher):
    contents = spooled(launcher.spool)
    assert [secret for secret in suite.secrets if holds(contents, secret)] == []


def assert_no_secret_stored(suite, lake, topic):
    for secret in suite.secrets:
        assert objects_holding(lake, secret) == []
        assert messages_holding(topic, secret) == []


def test_a_killed_runner_leaves_what_it_had_and_reads_incomplete(
    suite, launcher, testlake, topic, lake
):
    server = testlake.serve(*topic.consumer_flags)
    runner = launcher.start(suite.sign_in, topic.variables)
    runner.wait_at("opened")
    poll_until_equal(lambda: step_types(server), ["navigate"])
    poll_until_equal(lambda: count_captures(server), 2)

    runner.open("opened")
    runner.wait_at("signed-in")
    runner.kill()

    poll_until_equal(
        lambda: rows(server, "select test_name, status, reason from attempts order by 1")[1:],
        [(suite.sign_in_name, "failed", "interrupted")],
    )
    wait_until_stored(topic, lake)
    assert step_types(server) in (
        SIGN_IN_STEPS,
        SIGN_IN_STEPS[: suite.steps_sure_to_outlive_a_kill],
    )
    assert count_captures(server) == SIGN_IN_SCREENSHOTS
    (run,) = server.items("/v1/runs")
    assert (run["passed"], run["failed"], run["incomplete"]) == (1, 1, True)
    assert_no_secret_stored(suite, lake, topic)


def test_ctrl_c_ends_the_run_as_incomplete(suite, launcher, testlake, topic, lake):
    server = testlake.serve(*topic.consumer_flags)
    runner = launcher.start(suite.order, topic.variables)
    runner.wait_at("ordered")
    runner.interrupt()
    runner.finish(expect=suite.interrupted_code)

    wait_for_ended_run(server, topic, lake, attempts=1, incomplete=True)
    assert rows(server, "select status, reason from attempts") == [("failed", "interrupted")]


def test_with_the_server_stopped_it_spools_redacted_and_sends_later(
    suite, launcher, testlake, topic, lake
):
    server = testlake.serve(*topic.consumer_flags)
    runner = launcher.start(suite.sign_in, {"TESTLAKE_SERVER": server.url})
    runner.wait_at("opened")
    poll_until_equal(lambda: step_types(server), ["navigate"])

    server.stop()
    runner.open("opened")
    runner.wait_at("signed-in")
    poll_until(
        lambda: holds(spooled(launcher.spool), suite.last_step_label), "the last step in the spool"
    )
    assert_no_secret_spooled(suite, launcher)

    server.start()
    poll_until_equal(lambda: step_types(server), SIGN_IN_STEPS)
    runner.open("signed-in")
    runner.finish()
    wait_for_ended_run(server, topic, lake, attempts=2)
    assert count_captures(server) == SIGN_IN_SCREENSHOTS
    assert not holds(spooled(launcher.spool), suite.sign_in_name)
    assert objects_holding(lake, "typed ")
    assert_no_secret_stored(suite, lake, topic)


@pytest.mark.parametrize("outage", ["closed server", "silent server", "closed broker"])
def test_an_outage_neither_fails_nor_stalls_the_suite_and_a_later_command_sends_the_run(
    suite, launcher, testlake, client, topic, lake, outage
):
    with unreachable(outage) as destination:
        runner = launcher.start(suite.browserless, destination)
        runner.finish(seconds=UNSTALLED_SECONDS)
    assert "testlake ingest --spooled" in runner.output()
    assert holds(spooled(launcher.spool), suite.browserless_name)
    assert_no_secret_spooled(suite, launcher)

    server = testlake.serve(*topic.consumer_flags)
    client.run("ingest", "--spooled", "--spool", launcher.spool, *topic.flags)
    wait_for_ended_run(server, topic, lake, attempts=suite.browserless_attempts)
    assert spooled(launcher.spool) == []


def test_a_missing_program_or_a_bad_setting_is_only_a_warning(suite, launcher, testlake, tmp_path):
    missing = {"TESTLAKE_BIN": str(tmp_path / "missing")}
    sign_in_without_waiting(suite, launcher, missing, warning="TESTLAKE_BIN")
    invalid = {**testlake.variables, "TESTLAKE_TIMEOUT": "soon"}
    sign_in_without_waiting(suite, launcher, invalid, warning="status 2")
    assert testlake.lake.objects() == {}


def test_screenshots_that_the_processor_is_slow_to_read_arrive_after_the_results(
    suite, launcher, testlake, topic, lake, tmp_path
):
    tesseract, released = tmp_path / "held-tesseract", tmp_path / "released"
    hold = f"until [ -e {shlex.quote(str(released))} ]; do sleep 0.1; done"
    tesseract.write_text(f'#!/bin/sh\n{hold}\nexec tesseract "$@"\n')
    tesseract.chmod(0o755)
    server = testlake.serve(*topic.consumer_flags, variables={"TESTLAKE_TESSERACT": str(tesseract)})

    with ThreadPoolExecutor() as threads:
        try:
            # Like a child that is behind, this one leaves the images to the processor.
            variables = {**topic.variables, "TESTLAKE_TESSERACT": "off"}
            sign_in_without_waiting(suite, launcher, variables)
            poll_until_equal(lambda: rows(server, "select status from attempts"), [("passed",)] * 2)
            ended = threads.submit(wait_for_ended_run, server, topic, lake, attempts=2)
            assert not wait([ended], timeout=2).done, "the wait ended before the screenshots came"
            assert count_captures(server) == 0
            assert rows(server, "select incomplete from runs") == [(True,)]
        finally:
            released.touch()
        ended.result()

    stored = server.sql("select redactions from captures where digest is not null")
    assert ["scanned" in row["redactions"] for row in stored] == [True] * SIGN_IN_SCREENSHOTS
