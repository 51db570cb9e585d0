#!/usr/bin/env python3
"""Scores the flaky list, the verdicts and the gate against a generated workload's planted causes.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/verdicts.py WORKLOAD SCORER...

PYTHON is the interpreter that `tests/full/install` sets up. SCORER is the command of the workload's
`score.py`, which needs duckdb. The exit code is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.dataset

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.cli import Cli
from support.processes import Argument, clean_environment
from support.server import Row, Server
from support.stores import folder_lake

KEY = ("package", "run_id", "suite", "test_name", "variant", "retry")
VERDICTS = ("new", "broken", "flaky", "outage")
# A regression is `new` on its first commit, and `broken` after it.
BY_KIND = {"flake": "flaky", "outage": "outage", "branch_bug": "new", "unsupported": "broken"}


class Figure(NamedTuple):
    name: str
    value: str
    target: str = ""
    is_met: bool = True


def report(figures: Iterator[Figure]) -> None:
    """Prints each figure as it comes, and exits."""
    print("| Measure | Result | Target |\n| --- | --- | --- |")
    missed = False
    for name, value, target, is_met in figures:
        print(f"| {name} | {value} | {target}{'' if is_met else ' MISSED'} |", flush=True)
        missed |= not is_met
    sys.exit(int(missed))


def key(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in KEY)


def read_truth(workload: Path) -> tuple[list[Row], dict[str, Row]]:
    """Each failed attempt with its `kind`, its `truth` and whether it `is_final`; and the runs."""
    attempts = pyarrow.dataset.dataset(workload / "attempts").to_table()
    by_run = attempts.group_by(["run_id", "project", "package", "commit", "branch"])
    times = by_run.aggregate([("run_started_at", "min"), ("started_at", "max")])
    runs = {run["run_id"]: run for run in times.to_pylist()}
    retries = attempts.filter(pyarrow.dataset.field("retry") > 0).select(list(KEY)).to_pylist()
    retried = {key({**row, "retry": row["retry"] - 1}) for row in retries}
    failures = pyarrow.dataset.dataset(workload / "truth_failures").to_table().to_pylist()
    first_commits: dict[str, str] = {}
    for failure in sorted(failures, key=lambda row: runs[row["run_id"]]["run_started_at_min"]):
        run = runs[failure["run_id"]]
        if failure["kind"] == "regression" and run["branch"] == "main":
            first_commits.setdefault(failure["cause_id"], run["commit"])
    for failure in failures:
        is_first = first_commits.get(failure["cause_id"]) == runs[failure["run_id"]]["commit"]
        failure["truth"] = BY_KIND.get(failure["kind"], "new" if is_first else "broken")
        failure["is_final"] = key(failure) not in retried
    return failures, runs


def flaky_list(cli: Cli, workload: Path, scorer: list[str]) -> Iterator[Figure]:
    listed = cli.folder / "flaky.ndjson"
    cli.run("flaky", "--limit", "0", "--format", "ndjson", "--output", listed)
    lines = subprocess.check_output([*scorer, workload, listed], text=True).splitlines()
    *_, precision, _, recall, _, f1 = lines[-1].split()
    yield Figure("Flaky list: F1", f1, "at least 0.98", float(f1) >= 0.98)
    yield Figure("Flaky list: precision, recall", f"{precision}, {recall}")
    # A rule that other tools use has their names in brackets.
    best = max(line.split()[-1] for line in lines if "(" in line)
    yield Figure("The best rule of another tool: F1", best)


def verdicts(server: Server, failures: list[Row], misses: list[str]) -> Iterator[Figure]:
    judged = {key(row): row for row in server.items("/v1/verdicts")}
    if judged.keys() != set(map(key, failures)):
        sys.exit(f"the {len(judged)} judged attempts are not the {len(failures)} that failed")
    pairs = Counter((failure["truth"], judged[key(failure)]["verdict"]) for failure in failures)
    share = sum(pairs[verdict, verdict] for verdict in VERDICTS) / len(failures)
    yield Figure(
        "Right verdicts", f"{share:.2%} of {len(failures):,}", "at least 97%", share >= 0.97
    )
    for verdict in VERDICTS:
        true, given = (sum(n for pair, n in pairs.items() if pair[at] == verdict) for at in (0, 1))
        hits = pairs[verdict, verdict]
        scores = f"{hits / max(given, 1):.3f}, {hits / max(true, 1):.3f}"
        yield Figure(f"`{verdict}`: precision, recall", scores)
    wrong = defaultdict(list)
    for failure in failures:
        if (row := judged[key(failure)])["verdict"] != failure["truth"]:
            wrong[f"{failure['kind']} ({failure['truth']}) as {row['verdict_rule']}"].append(row)
    for mistake, rows in sorted(wrong.items(), key=lambda each: -len(each[1])):
        misses.append(f"{len(rows)} {mistake}, such as {key(rows[0])}: {rows[0]['error']!r}")


def gate(
    server: Server, failures: list[Row], runs: dict[str, Row], misses: list[str]
) -> Iterator[Figure]:
    def replay(run_id: str) -> Any:
        run = runs[run_id]
        until = (run["started_at_max"] + timedelta(milliseconds=1)).isoformat() + "Z"
        where = {"project": run["project"], "package": run["package"], "until": until}
        return server.get(f"/v1/runs/{run_id}/gate", **where).json()

    bugs = {failure["run_id"] for failure in failures if failure["truth"] == "new"}
    finals = [failure for failure in failures if failure["is_final"]]
    others = {failure["run_id"] for failure in finals if failure["kind"] != "flake"}
    flakes = {failure["run_id"] for failure in finals} - others - bugs
    for name, chosen, target in (
        ("a bug", bugs, "under 1%"),
        ("only flakes", flakes, "at least 80%"),
    ):
        passed = 0
        for run_id in sorted(chosen):
            answer = replay(run_id)
            passed += (has_passed := answer["outcome"] == "passed")
            if has_passed == (chosen is bugs):
                rules = Counter(failure["verdict_rule"] for failure in answer["failures"])
                misses.append(f"run {run_id} with {name}: {answer['outcome']}, {dict(rules)}")
        share = passed / len(chosen)
        value = f"{passed:,} of {len(chosen):,} ({share:.2%})"
        is_met = share < 0.01 if chosen is bugs else share >= 0.8
        yield Figure(f"Gate passes: runs with {name}", value, target, is_met)


def measure(asked: argparse.Namespace) -> Iterator[Figure]:
    binary, workload = Path(os.environ["TESTLAKE_BIN"]).resolve(), asked.workload.resolve()
    misses: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        lake = (asked.lake or Path(scratch, "lake")).resolve()
        with Cli(binary, Path(scratch), folder_lake(lake)) as cli:
            if not lake.exists():
                command: list[Argument] = [binary, "ingest", workload / "events"]
                subprocess.check_output(command, cwd=scratch, env=clean_environment(cli.variables))
            yield from flaky_list(cli, workload, asked.scorer)
            failures, runs = read_truth(workload)
            server = cli.serve("--roles", "query")
            yield from verdicts(server, failures, misses)
            yield from gate(server, failures, runs, misses)
    if asked.misses:
        print("", *misses, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lake", type=Path, help="keep the lake here; one that exists is reused")
    parser.add_argument("--misses", action="store_true", help="list the errors; for seed 1 only")
    parser.add_argument("workload", type=Path)
    parser.add_argument("scorer", nargs="+")
    report(measure(parser.parse_args()))
