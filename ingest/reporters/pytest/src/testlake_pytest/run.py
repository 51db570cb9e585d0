"""The run's first and last lines. It lives in the process that owns the child."""

import os
import platform
from typing import Any

import pytest

from testlake_pytest import clock, workers
from testlake_pytest.child import Child
from testlake_pytest.wire import Json, contained, encode, shorten

_MAX_ERRORS = 100
_MAX_ERROR_CHARS = 16_000
_RAN_TO_THE_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Run:
    """A pytest plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self._errors: list[str] = []
        self._cut_off = True
        program = os.environ.get("TESTLAKE_BIN") or "testlake"
        self.child = Child([program, "ingest", "-", "--live"], config.invocation_params.dir)
        with contained(self.child):
            run = {"started_at": clock.rfc3339(clock.now()), "environment": _environment()}
            self.child.send(encode({"run": run | _shard(config)}))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        with contained(self.child):
            workers.connect(node, self.child)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._add_error(f"worker {node.gateway.id} went down: {error}")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._add_error(f"cannot collect {report.nodeid}\n{report.longreprtext}")

    def pytest_internalerror(self, excrepr: object) -> None:
        self._add_error(f"internal error in pytest\n{excrepr}")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        stopped_early = bool(session.shouldfail or session.shouldstop)
        self._cut_off = stopped_early or exitstatus not in _RAN_TO_THE_END

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        run = {"finished_at": clock.rfc3339(clock.now()), "errors": self._errors}
        with contained(self.child):
            self.child.finish(run | {"cut_off": True} if self._cut_off else run)

        lines = self.child.output.splitlines()
        if self.child.loss:
            # Not a Python warning, which `-W error` would turn into a failure.
            lines.append(f"testlake: warning: this run is not fully recorded: {self.child.loss}")
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal:
            for line in lines:
                terminal.write_line(line)

    def _add_error(self, error: str) -> None:
        error = shorten(error, _MAX_ERROR_CHARS)
        if error not in self._errors and len(self._errors) < _MAX_ERRORS:
            self._errors.append(error)


def _environment() -> dict[str, str]:
    return {
        "os": platform.system().lower(),
        "arch": platform.machine(),
        "python": platform.python_version(),
        "runner": f"pytest {pytest.__version__}",
    }


def _shard(config: pytest.Config) -> Json:
    """From our own option, pytest-split's, or pytest-shard's, which counts from 0."""
    if ours := config.getoption("testlake_shard"):
        return {"shard": ours[0], "shards": ours[1]}
    if config.getoption("splits", None) and config.getoption("group", None):
        return {"shard": config.option.group, "shards": config.option.splits}
    if (config.getoption("num_shards", None) or 1) > 1:
        return {"shard": config.option.shard_id + 1, "shards": config.option.num_shards}
    return {}
