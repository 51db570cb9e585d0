"""Whatever becomes of the child, the suite passes, says so once, and the run is not complete."""

import json
import time

import pytest

from testlake_pytest import child
from testlake_pytest.child import Child

# More than a pipe holds.
CHATTY = """
    import pytest

    @pytest.mark.parametrize("n", range(20))
    def test_chatty(n, testlake):
        testlake.attach("log", "x" * 100_000)
"""


def assert_passed_with_one_warning(recorded, reason):
    assert recorded.result.ret == pytest.ExitCode.OK
    recorded.result.assert_outcomes(passed=20)
    (warning,) = recorded.warnings
    assert reason in warning


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_missing_binary(record, use_child, workers):
    use_child("").unlink()
    assert_passed_with_one_warning(record(CHATTY, "-W", "error", "-n", workers), "cannot start")


def test_a_child_that_dies_has_its_last_words_shown(record, use_child):
    use_child("echo 'error: no such topic' >&2; exit 2")
    recorded = record(CHATTY, "-W", "error")
    assert_passed_with_one_warning(recorded, "exited with status 2")
    assert "error: no such topic" in recorded.result.outlines


def test_a_child_that_never_reads(record, use_child, pytester):
    use_child("exec sleep 600")
    pytester.makeconftest("from testlake_pytest import child\nchild.EXIT_TIMEOUT_S = 0.2")
    assert_passed_with_one_warning(record(CHATTY, "-W", "error"), "stopped reading")


def test_a_fault_in_the_reporter_cuts_the_run_off(record, pytester):
    pytester.makeconftest("""
        from testlake_pytest import attempt
        attempt.Attempt.capture = lambda *args, **fields: {}["a secret"]
    """)
    recorded = record(CHATTY)
    assert_passed_with_one_warning(recorded, "met KeyError")
    assert "a secret" not in recorded.warnings[0]
    assert recorded.run["cut_off"]


def test_a_full_queue_drops_all_later_lines_and_cuts_the_run_off(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "MAX_QUEUED_BYTES", 1_000_000)
    slow = Child(["sh", "-c", "until [ -e go ]; do sleep 0.01; done; cat > received"], tmp_path)
    started = time.monotonic()
    for _ in range(100):
        slow.send(b'"' + b"x" * 400_000 + b'"\n')
    slow.send(b'"small"\n')
    assert time.monotonic() - started < 5
    (tmp_path / "go").touch()
    slow.finish({"errors": []})

    *kept, last = (tmp_path / "received").read_text().splitlines()
    assert len(kept) == 2
    assert json.loads(last) == {"run": {"cut_off": True, "errors": [slow.loss]}}
