import pytest

PASSING = "def test_one(): pass\ndef test_two(): pass"


def test_the_flag_beats_the_variable_which_beats_the_ini_file(record, pytester, monkeypatch):
    def reports(*flags):
        return bool(record(PASSING, *flags, on=False).lines)

    assert not reports()
    pytester.makeini("[pytest]\ntestlake = true")
    assert reports()
    assert not reports("--collect-only")
    monkeypatch.setenv("TESTLAKE_REPORTER", "0")
    assert not reports()
    monkeypatch.setenv("TESTLAKE_REPORTER", "1")
    assert reports("-o", "testlake=false")
    assert not reports("--no-testlake")


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_collection_error_is_one_error_of_the_run(record, workers):
    (error,) = record("import absent_module", "-n", workers).run["errors"]
    assert error.startswith("cannot collect test_sample.py")
    assert "No module named 'absent_module'" in error


def test_an_interrupt_fails_the_open_attempt_and_cuts_the_run_off(record):
    recorded = record("def test_one(): raise KeyboardInterrupt\ndef test_two(): pass")
    (result,) = recorded.results.values()
    assert (result["status"], result["reason"]) == ("failed", "interrupted")
    assert recorded.run["cut_off"]


def test_stopping_at_the_first_failure_cuts_the_run_off(record):
    assert record("def test_one(): assert False\ndef test_two(): pass", "-x").run["cut_off"]


@pytest.mark.parametrize("flags", ["--testlake-shard=2/3", "--splits=3 --group=2"])
def test_a_shard_is_declared(record, flags):
    run = record(PASSING, *flags.split()).run
    assert (run["shard"], run["shards"]) == (2, 3)


def test_a_shard_outside_its_run_is_refused(record):
    recorded = record(PASSING, "--testlake-shard=0/3")
    assert recorded.result.ret == pytest.ExitCode.USAGE_ERROR


def test_workers_reach_the_one_child_while_their_tests_run(record):
    recorded = record(
        """
        import os, pathlib, time, pytest

        @pytest.mark.parametrize("n", range(4))
        def test_sees_its_step(n, testlake):
            with testlake.step(f"step {n}"):
                pass
            deadline = time.monotonic() + 30
            while f"step {n}" not in pathlib.Path(os.environ["RECEIVED"]).read_text():
                assert time.monotonic() < deadline
                time.sleep(0.01)
        """,
        *("-n", "2"),
    )
    assert [each["result"]["status"] for each in recorded.attempts] == ["passed"] * 4
    assert sum("run" in line for line in recorded.lines) == 2


def test_a_crashed_worker_leaves_its_attempt_open(record):
    recorded = record("import os\ndef test_one(): os._exit(1)\ndef test_two(): pass", "-n", "1")
    assert recorded.results["test_one"] is None
    assert recorded.results["test_two"]["status"] == "passed"
    assert recorded.run["errors"][0].startswith("worker gw0 went down")
