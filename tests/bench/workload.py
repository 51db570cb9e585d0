#!/usr/bin/env python3
"""Loads a generated workload into a fresh lake, without Kafka and through it, on Linux.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/workload.py WORKLOAD

PYTHON is the interpreter that `tests/full/install` sets up. WORKLOAD holds the batches in
`events/`, and the same rows as flat Parquet in `attempts/` and `steps/`, which give the right
counts. An event is an attempt or a step. CPU is user and system time of testlake alone.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import pyarrow.dataset

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from costs import Cost, backlog_cost, command_cost
from support.broker import running_broker
from support.cli import Cli
from support.stores import folder_lake

COUNTS = "SELECT (SELECT count(*) FROM attempts) AS attempts, (SELECT count(*) FROM steps) AS steps"


def show_sizes(folder: Path, topic: str, events: int) -> None:
    """Of a backlog's commits, which are as large as `--flush-bytes` allows."""
    rows, size = [], 0
    for commit in folder.glob("lake/evidence/_delta_log/*.json"):
        actions = map(json.loads, commit.read_text().splitlines())
        files = [action["add"] for action in actions if "add" in action]
        rows.append(sum(json.loads(file["stats"])["numRecords"] for file in files))
        size += sum(file["size"] for file in files)
    in_kafka = sum(file.stat().st_size for file in folder.glob(f"data/{topic}-*/*.log"))
    print(f"\nThe median commit has {median(rows):,.0f} rows. An event takes")
    print(f"{in_kafka / events:.1f} bytes in Kafka and {size / events:.1f} in a commit's files.")


def main() -> None:
    binary, workload = Path(os.environ["TESTLAKE_BIN"]).resolve(), Path(sys.argv[1]).resolve()
    views = ("attempts", "steps")
    right = {view: pyarrow.dataset.dataset(workload / view).count_rows() for view in views}
    events = sum(right.values())

    def show(name: str, cost: Cost) -> None:
        seconds, peak = cost.cpu_seconds, cost.peak_mib
        print(f"| {name} | {seconds:.1f} | {events / seconds:,.0f} | {peak} |", flush=True)

    def check(cli: Cli) -> None:
        if (stored := cli.sql(COUNTS)) != [right]:
            sys.exit(f"stored {stored}, expected {right}")

    print(f"{right}\n\n| Process | CPU seconds | Events per CPU second | Peak MiB |")
    print("| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        embedded, behind_kafka = (
            Cli(binary, Path(scratch, name), folder_lake(Path(scratch, name, "lake")))
            for name in ("embedded", "kafka")
        )
        for name in ("`ingest`, without Kafka", "The same again, all duplicates"):
            show(name, command_cost(embedded, "ingest", workload / "events"))
            check(embedded)
        with running_broker(behind_kafka.folder) as broker, behind_kafka as cli:
            topic = broker.create_topic(partitions=12)
            show("`ingest --kafka`", command_cost(cli, "ingest", workload / "events", *topic.flags))
            show("The processor, reading that backlog", backlog_cost(cli, topic, events))
            check(cli)
            show_sizes(cli.folder, topic.name, events)


if __name__ == "__main__":
    main()
