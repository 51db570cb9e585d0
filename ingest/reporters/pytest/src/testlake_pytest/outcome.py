"""One result from the reports of an attempt's setup, call, subtests and teardown."""

from collections.abc import Sequence

import pytest

from testlake_pytest.wire import Json, shorten

_MAX_ERROR_CHARS = 16_000
_MAX_OUTPUT_CHARS = 256_000


def verdict(reports: Sequence[pytest.TestReport]) -> Json:
    failures = [report for report in reports if report.failed]
    if failures:
        error = shorten(_message(failures[0]), _MAX_ERROR_CHARS)
        stack = "\n\n".join(report.longreprtext for report in failures)
        result = {"status": "failed", "error": error, "stack": shorten(stack, _MAX_OUTPUT_CHARS)}
        if error.startswith("Failed: Timeout"):  # pytest-timeout
            result["reason"] = "timeout"
        elif failures[0].when != "call":
            result["reason"] = "error"
        return result

    # Subtests report before their test does, and one that is skipped does not skip the test.
    last_of_each_phase = {report.when: report for report in reports}
    for report in last_of_each_phase.values():
        if report.skipped and hasattr(report, "wasxfail"):
            error = shorten(report.wasxfail or _message(report), _MAX_ERROR_CHARS)
            return {"status": "skipped", "reason": "expected_failure", "error": error}
        if report.skipped:
            return {"status": "skipped", "error": shorten(_message(report), _MAX_ERROR_CHARS)}
    return {"status": "passed"}


def output(sections: Sequence[tuple[str, str]]) -> Json:
    """What pytest captured. Log records go with stderr, where they would have been printed."""
    titles = {"stdout": ("Captured stdout",), "stderr": ("Captured stderr", "Captured log")}
    streams = {}
    for stream, prefixes in titles.items():
        parts = [text.removesuffix("\n") for title, text in sections if title.startswith(prefixes)]
        if parts:
            streams[stream] = shorten("\n".join(parts) + "\n", _MAX_OUTPUT_CHARS)
    return streams


def _message(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    # A missing fixture has no crash, and its text begins with the test's source.
    missing_fixture = getattr(report.longrepr, "errorstring", "")
    return missing_fixture.partition("\n")[0] or report.longreprtext
