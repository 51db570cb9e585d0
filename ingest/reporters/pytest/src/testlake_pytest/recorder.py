"""Follows pytest's phases in the process that runs the tests, and turns them into attempts."""

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

import pytest

from testlake_pytest import outcome
from testlake_pytest.attempt import Attempt
from testlake_pytest.browser.observer import Observer
from testlake_pytest.identity import identify, references
from testlake_pytest.wire import Json, Sink, contained


@dataclass
class _Test:
    identity: Json
    attempts: int = 0
    # An item keeps the output of its earlier attempts.
    sections_sent: int = 0


_TEST = pytest.StashKey[_Test]()


class Recorder:
    """A pytest plugin.

    Results come from `makereport`, not `logreport`: plugins that retry hold back or rewrite the
    reports of the attempts that they repeat.
    """

    def __init__(self, sink: Sink) -> None:
        self.attempt: Attempt | None = None
        self._sink = sink
        self._browser = Observer()
        self._occurrences: Counter[str] = Counter()
        self._reports: list[pytest.TestReport] = []
        self._logged: list[pytest.TestReport] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # Before any plugin deselects or shuffles, so that every shard numbers collisions alike.
        with contained(self._sink):
            self._test_of(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._logged = []
        try:
            return (yield)
        finally:
            with contained(self._sink):
                if self.attempt:
                    self._finish(item, {"status": "failed", "reason": "interrupted"})
                elif self._logged and self._test_of(item).attempts == 0:
                    # It ran in another process, as with pytest-forked: only its reports came back.
                    self._begin(item)
                    self._reports = self._logged
                    duration_ms = sum(report.duration for report in self._logged) * 1000
                    self._finish(item, outcome.verdict(self._logged) | {"duration_ms": duration_ms})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._logged.append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        with contained(self._sink):
            self._begin(item)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        with contained(self._sink):
            self._browser.before_call(getattr(item, "funcargs", {}).values())
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self.attempt:
            self._reports.append(report)
            with contained(self._sink):
                # While the page is still as the failure left it.
                if report.failed:
                    self._browser.on_failure()
            with contained(self._sink):
                if report.when == "teardown":
                    self._finish(item, outcome.verdict(self._reports))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        __tracebackhide__ = True
        with contained(self._sink):
            self._browser.before_teardown()
        return (yield)

    def pytest_unconfigure(self) -> None:
        self._browser.uninstall()

    def _test_of(self, item: pytest.Item) -> _Test:
        if _TEST not in item.stash:
            identity = identify(item)
            key = repr(identity)
            if self._occurrences[key]:
                identity["test"]["occurrence"] = self._occurrences[key]
            self._occurrences[key] += 1
            item.stash[_TEST] = _Test(identity)
        return item.stash[_TEST]

    def _begin(self, item: pytest.Item) -> None:
        test = self._test_of(item)
        if test.attempts == 0:
            test.identity["test"] |= references(item)
        # pytest-rerunfailures also counts attempts that crashed another worker.
        retry = max(test.attempts, getattr(item, "execution_count", 1) - 1)
        test.attempts = retry + 1
        self._reports = []
        self.attempt = Attempt(self._sink, test.identity, retry)
        self._browser.begin(self.attempt)

    def _finish(self, item: pytest.Item, result: Json) -> None:
        attempt, self.attempt = self.attempt, None
        assert attempt is not None
        with contained(self._sink):
            self._browser.end(failed=result["status"] == "failed")
        if self._reports:
            test = self._test_of(item)
            sections = [
                each for each in self._reports[-1].sections if each[0].startswith("Captured ")
            ]
            result |= outcome.output(sections[test.sections_sent :])
            test.sections_sent = len(sections)
        attempt.finish(result)
