"""Runs real pytest processes against a child that only writes its input to a file."""

import json
from dataclasses import dataclass

import pytest


@dataclass
class Recorded:
    result: pytest.RunResult
    lines: list

    @property
    def run(self):
        merged = {}
        for line in self.lines:
            merged |= line.get("run", {})
        return merged

    @property
    def attempts(self):
        """Each attempt with its fragments joined, in the order in which they began."""
        joined = {}
        for fragment in (each for line in self.lines for each in line.get("attempts", [])):
            identity = ("test", "variant", "retry", "parameters", "started_at")
            key = json.dumps([fragment[name] for name in identity])
            attempt = joined.setdefault(key, {"steps": [], "captures": [], "hide": []})
            for name, value in fragment.items():
                attempt[name] = attempt[name] + value if isinstance(value, list) else value
        return list(joined.values())

    @property
    def results(self):
        return {each["test"]["name"]: each.get("result") for each in self.attempts}

    @property
    def warnings(self):
        return [line for line in self.result.outlines if line.startswith("testlake: warning")]


@pytest.fixture
def use_child(tmp_path, monkeypatch):
    """Makes a shell script the testlake program. $RECEIVED is the file that `record` reads."""

    def use(script):
        program = tmp_path / "testlake"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("TESTLAKE_BIN", str(program))
        return program

    return use


@pytest.fixture
def record(pytester, use_child, tmp_path, monkeypatch):
    received = tmp_path / "received.ndjson"
    monkeypatch.setenv("RECEIVED", str(received))
    monkeypatch.delenv("TESTLAKE_REPORTER", raising=False)
    use_child('[ "$*" = "ingest - --live" ] && exec cat >> "$RECEIVED"')

    def run(source, *arguments, on=True):
        received.write_text("")
        pytester.makepyfile(test_sample=source)
        flags = ["--testlake"] if on else []
        result = pytester.runpytest_subprocess(*flags, *arguments, timeout=120)
        return Recorded(result, [json.loads(line) for line in received.read_bytes().splitlines()])

    return run
