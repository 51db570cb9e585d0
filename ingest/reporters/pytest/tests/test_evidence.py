import base64

SOURCE = """
    import pytest

    def test_evidence(testlake, tmp_path):
        (tmp_path / "shot.png").write_bytes(b"pixels")
        testlake.hide("planted", None, "")
        with testlake.step("outer"):
            with pytest.raises(KeyError), testlake.step("inner", type="assert"):
                testlake.attach("note", "text")
                raise KeyError("lost")
            testlake.attach("order", {"id": 7})
        testlake.attach("page", tmp_path / "shot.png")
        testlake.attach("gone", tmp_path / "gone.txt")
"""


def test_steps_nest_and_hold_their_attachments(record):
    (attempt,) = record(SOURCE).attempts
    assert attempt["result"]["status"] == "passed"
    assert attempt["hide"] == ["planted"]
    assert [
        (step["index"], step.get("parent"), step["type"], step["status"], step.get("error"))
        for step in attempt["steps"]
    ] == [(1, 0, "assert", "failed", "KeyError: 'lost'"), (0, None, "step", "passed", None)]

    note, order, page, gone = attempt["captures"]
    assert (note["step"], note["media_type"], note["text"]) == (1, "text/plain", "text")
    assert (order["step"], order["text"]) == (0, '{"id": 7}')
    assert (page["kind"], base64.b64decode(page["data"])) == ("screenshot", b"pixels")
    assert gone["withheld"] == "cannot read the file: No such file or directory"


def test_the_fixture_works_with_the_reporter_off(record):
    recorded = record(SOURCE, on=False)
    recorded.result.assert_outcomes(passed=1)
    assert recorded.lines == []


def test_a_failure_promotes_only_the_recent_steps(record):
    (attempt,) = record("""
        def test_long(testlake):
            for n in range(60):
                with testlake.step(f"step {n}"):
                    pass
            assert False
    """).attempts
    assert len(attempt["steps"]) == 60
    (trail,) = attempt["captures"]
    assert '"step 10"' in trail["text"]
    assert '"step 9"' not in trail["text"]
