#!/usr/bin/env python3
"""Scores failure groups on Defects4J, and the forecast of a test's next result on IOF/ROL.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/real_histories.py HISTORY

PYTHON is the interpreter that `tests/full/install` sets up. HISTORY holds `iofrol/iofrol.csv`
(Spieker et al., ISSTA 2017), and Defects4J's trigger tests (Just, Jalali and Ernst, ISSTA 2014) as
`defects4j/PROJECT/BUG`. The exit code is 1 if a target is missed.
"""

import csv
import json
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from math import comb, log
from pathlib import Path
from statistics import fmean

from verdicts import Figure, report

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.cli import Cli
from support.server import Row, Server
from support.stores import folder_lake

LAST_TUNING_CYCLE = 160


@contextmanager
def serving(runs: dict[tuple[str, str], list[Row]]) -> Iterator[Server]:
    """A lake of these attempts, which are by project and run id."""
    binary = Path(os.environ["TESTLAKE_BIN"]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "runs.ndjson").open("w") as file:
            for (project, run_id), attempts in runs.items():
                run = {"id": run_id, "project": project, "package": "tests"}
                print(json.dumps({"run": run, "attempts": attempts}), file=file)
        with Cli(binary, Path(scratch), folder_lake(Path(scratch, "lake"))) as cli:
            cli.run("ingest", "runs.ndjson")
            yield cli.serve("--roles", "query")


def attempt(minute: int, name: str, retry: int = 0, **result: str) -> Row:
    started_at = (datetime(2020, 1, 1) + timedelta(minutes=minute)).isoformat() + "Z"
    return {"test": {"name": name}, "retry": retry, "started_at": started_at, "result": result}


def group_scores(failures: list[tuple[str, str, str]]) -> list[tuple[float, float]]:
    """For (project, bug, group): precision and recall per failure, and over pooled pairs."""
    both, bugs = Counter(failures), Counter((project, bug) for project, bug, _ in failures)
    groups = Counter((project, group) for project, _, group in failures)
    precision = fmean(both[each] / groups[each[0], each[2]] for each in failures)
    recall = fmean(both[each] / bugs[each[0], each[1]] for each in failures)
    right, grouped, true = (sum(comb(n, 2) for n in c.values()) for c in (both, groups, bugs))
    return [(precision, recall), (right / grouped, right / true)]


def defects4j(folder: Path) -> Iterator[Figure]:
    runs, messages = defaultdict[tuple[str, str], list[Row]](list), list[tuple[str, str, str]]()
    for file in sorted(folder.glob("*/*")):
        bug = file.parent.name, file.name
        for block in ("\n" + file.read_text(errors="replace")).split("\n--- ")[1:]:
            name, _, body = block.partition("\n")
            error = body.partition("\n\tat ")[0]
            result = {"status": "failed", "error": error, "stack": body[len(error) + 1 :]}
            # A bug can list a test twice.
            retry = sum(each["test"]["name"] == name for each in runs[bug])
            runs[bug].append(attempt(len(messages), name, retry, **result))
            messages.append((*bug, error))
    with serving(runs) as server:
        rows = server.items("/v1/verdicts")
    if len(rows) != len(messages):
        sys.exit(f"{len(rows)} verdicts for {len(messages)} failures")
    signatures = [(row["project"], row["run_id"], row["signature"]) for row in rows]
    for name, failures in ("signature", signatures), ("exact message", messages):
        senses = zip(("per failure", "pooled pairs"), group_scores(failures), strict=True)
        for sense, (precision, recall) in senses:
            figure = Figure(
                f"Defects4J, {name}, {sense}: precision, recall", f"{precision:.4f}, {recall:.4f}"
            )
            if (name, sense) == ("signature", "per failure"):
                is_met = precision >= 0.95 and recall >= 0.6
                figure = figure._replace(target="at least 0.95, 0.60", is_met=is_met)
            yield figure


def iofrol(file: Path) -> Iterator[Figure]:
    runs, tries = defaultdict[tuple[str, str], list[Row]](list), Counter[tuple[str, str]]()
    executions = list(csv.DictReader(file.read_text().splitlines(), delimiter=";"))
    for minute, row in enumerate(executions):
        name, cycle, status = row["Name"], row["Cycle"], ("passed", "failed")[int(row["Verdict"])]
        runs["iofrol", cycle].append(attempt(minute, name, tries[name, cycle], status=status))
        tries[name, cycle] += 1
    with serving(runs) as server:
        rows = [
            row
            for test in server.sql("SELECT DISTINCT test_id FROM attempts")
            for row in server.items(f"/v1/tests/{test['test_id']}/history", forecast="true")
        ]
    if len(rows) != len(executions):
        sys.exit(f"{len(rows)} forecasts for {len(executions)} executions")
    held_out = [row for row in rows if int(row["run_id"]) > LAST_TUNING_CYCLE]
    rate = fmean(r["status"] == "failed" for r in rows if int(r["run_id"]) <= LAST_TUNING_CYCLE)

    def loss(chances: list[float]) -> float:
        results = zip(chances, held_out, strict=True)
        return fmean(-log(p if row["status"] == "failed" else 1 - p) for p, row in results)

    ours = loss([row["failure_chance"] for row in held_out])
    name = f"IOF/ROL, {len(held_out):,} results: log loss"
    yield Figure(name, f"{ours:.4f}", "at most 0.53", ours <= 0.53)
    constant = loss([rate] * len(held_out))
    yield Figure("IOF/ROL, the earlier cycles' failure rate: log loss", f"{constant:.4f}")


def measure(history: Path) -> Iterator[Figure]:
    yield from defects4j(history / "defects4j")
    yield from iofrol(history / "iofrol/iofrol.csv")


if __name__ == "__main__":
    report(measure(Path(sys.argv[1])))
