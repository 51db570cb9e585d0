import pytest


def test_each_outcome_has_its_status_and_reason(record):
    recorded = record("""
        import pytest

        @pytest.fixture
        def bad_setup():
            raise OSError("no database")

        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("cannot clean up")

        def test_passes(): pass
        def test_fails(): assert 1 + 1 == 3
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_no_fixture(absent): pass

        @pytest.mark.skip(reason="not today")
        def test_skipped(): pass

        @pytest.mark.xfail(reason="known bug")
        def test_xfail(): assert False

        @pytest.mark.xfail
        def test_xpass(): pass

        @pytest.mark.xfail(strict=True, reason="fixed")
        def test_strict_xpass(): pass

        def test_failed_subtest(subtests):
            with subtests.test():
                raise ValueError("inner")

        def test_skipped_subtest(subtests):
            with subtests.test():
                pytest.skip("inner")
    """)
    assert {
        name: (result["status"], result.get("reason"), result.get("error"))
        for name, result in recorded.results.items()
    } == {
        "test_passes": ("passed", None, None),
        "test_fails": ("failed", None, "assert (1 + 1) == 3"),
        "test_setup": ("failed", "error", "OSError: no database"),
        "test_teardown": ("failed", "error", "OSError: cannot clean up"),
        "test_no_fixture": ("failed", "error", "fixture 'absent' not found"),
        "test_skipped": ("skipped", None, "not today"),
        "test_xfail": ("skipped", "expected_failure", "known bug"),
        "test_xpass": ("passed", None, None),
        "test_strict_xpass": ("failed", None, "[XPASS(strict)] fixed"),
        "test_failed_subtest": ("failed", None, "ValueError: inner"),
        "test_skipped_subtest": ("passed", None, None),
    }
    assert "def test_fails" in recorded.results["test_fails"]["stack"]
    assert "started_at" in recorded.lines[0]["run"]
    assert recorded.lines[-1]["run"].keys() == {"finished_at", "errors"}
    assert recorded.warnings == []


def test_markers_give_tags_story_and_condition(record):
    recorded = record(
        """
        import pytest

        pytestmark = pytest.mark.story("S01", condition="TC-01")

        @pytest.mark.smoke
        class TestCart:
            @pytest.mark.condition("TC-02")
            @pytest.mark.parametrize("browser_name", ["firefox"])
            @pytest.mark.parametrize("role", ["a::b"])
            def test_adds(self, role, browser_name): pass

        def test_plain(): pass
        """,
        "--strict-markers",
    )
    adds, plain = recorded.attempts
    assert adds["test"] == {
        "suite": "test_sample.TestCart",
        "name": "test_adds",
        "file": "test_sample.py",
        "tags": ["@smoke"],
        "story": "S01",
        "condition": "TC-02",
    }
    assert (adds["variant"], adds["parameters"]) == ("firefox", {"role": "a::b"})
    assert (plain["test"]["story"], plain["test"]["condition"]) == ("S01", "TC-01")


def test_cases_that_are_spelled_alike_keep_their_number_when_deselected(record):
    recorded = record(
        """
        import pytest

        @pytest.mark.parametrize("value", [1, "1"], ids=["number", "text"])
        def test_value(value): pass
        """,
        *("-k", "text"),
    )
    assert [each["test"]["occurrence"] for each in recorded.attempts] == [1]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_retries_are_attempts_with_their_own_output(record, workers):
    recorded = record(
        """
        import logging

        def test_flaky(request):
            count = request.node.execution_count
            print(f"out {count}")
            logging.warning("log %d", count)
            assert count == 3
        """,
        *("--reruns", "5", "-n", workers, "--log-format=%(message)s"),
    )
    assert [
        (each["retry"], *(each["result"][name] for name in ("status", "stdout", "stderr")))
        for each in recorded.attempts
    ] == [
        (0, "failed", "out 1\n", "log 1\n"),
        (1, "failed", "out 2\n", "log 2\n"),
        (2, "passed", "out 3\n", "log 3\n"),
    ]


def test_odd_text_and_a_moved_clock_leave_the_lines_valid(record):
    recorded = record("""
        import time

        def test_odd(monkeypatch, testlake):
            monkeypatch.setattr(time, "time", lambda: 0.0)
            with testlake.step("caf\\xe9 \\udc80"):
                pass
    """)
    (attempt,) = recorded.attempts
    (step,) = attempt["steps"]
    assert step["label"] == "café ?"
    assert step["started_at"] >= attempt["started_at"] >= recorded.run["started_at"]
