"""The entry point: options, markers and the fixture. Nothing else runs until it is turned on."""

import argparse
import os
import re

import pytest

from testlake_pytest.evidence import Evidence
from testlake_pytest.recorder import Recorder
from testlake_pytest.run import Run
from testlake_pytest.workers import worker_sink

_RECORDER = pytest.StashKey[Recorder]()
_MARKERS = (
    "story(id, condition=None): the story that this test verifies",
    "condition(id): the test condition that this test verifies",
    "smoke: testlake takes a screenshot at the start and the end",
    "sanity: testlake takes a screenshot at the start and the end",
    "regression: testlake takes a screenshot before and after each UI step",
    "visual: testlake takes a full-page screenshot at the end",
)
_OPTIONS_THAT_RUN_NO_TEST = (
    "cacheshow",
    "collectonly",
    "setuponly",
    "setupplan",
    "show_fixtures_per_test",
    "showfixtures",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("testlake", "live reporting to testlake")
    group.addoption(
        "--testlake",
        action="store_true",
        default=None,
        help="publish this run to testlake while it runs (or set TESTLAKE_REPORTER=1)",
    )
    group.addoption(
        "--no-testlake",
        action="store_false",
        default=None,
        dest="testlake",
        help="do not publish this run, whatever the environment and the ini file say",
    )
    group.addoption(
        "--testlake-shard",
        type=_parse_shard,
        metavar="N/TOTAL",
        help="declare this to be shard N of a run, from 1; it selects no tests",
    )
    parser.addini("testlake", "publish runs to testlake", type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        sink = worker_sink(config)
    elif _is_on(config):
        run = Run(config)
        config.pluginmanager.register(run, "testlake-run")
        sink = run.child
    else:
        sink = None
    if sink and not config.pluginmanager.has_plugin("dsession"):
        config.stash[_RECORDER] = Recorder(sink)
        config.pluginmanager.register(config.stash[_RECORDER], "testlake-recorder")


@pytest.fixture(scope="session")
def testlake(pytestconfig: pytest.Config) -> Evidence:
    """Adds steps, attachments and values to hide to the test that is running."""
    recorder = pytestconfig.stash.get(_RECORDER, None)
    return Evidence(lambda: recorder.attempt if recorder else None)


def _is_on(config: pytest.Config) -> bool:
    if any(config.getoption(name, False) for name in _OPTIONS_THAT_RUN_NO_TEST):
        return False
    if (flag := config.getoption("testlake")) is not None:
        return bool(flag)
    if variable := os.environ.get("TESTLAKE_REPORTER"):
        return variable.lower() in ("1", "true", "yes", "on")
    return bool(config.getini("testlake"))


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard such as 1/4")
    return int(match[1]), int(match[2])
