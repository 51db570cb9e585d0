#!/usr/bin/env python3
"""Loads a generated workload into a fresh lake, without Kafka and through it, on Linux.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/workload.py WORKLOAD

PYTHON is the interpreter that `tests/full/install` sets up. WORKLOAD holds the batches in
`events/`, and the same rows as flat Parquet in `attempts/` and `steps/`, which give the right
counts. An event is an attempt or a step. CPU is user and system time of testlake alone.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.dataset

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.broker import running_broker
from support.cli import Cli
from support.processes import Argument, Daemon
from support.stores import folder_lake

COUNTS = "SELECT (SELECT count(*) FROM attempts) AS attempts, (SELECT count(*) FROM steps) AS steps"


def usage(process: Daemon) -> tuple[float, int]:
    """CPU seconds and peak MiB so far."""
    folder = Path(f"/proc/{process.process.pid}")
    ticks = (folder / "stat").read_text().rsplit(")", 1)[1].split()[11:13]
    peak = (folder / "status").read_text().partition("VmHWM:")[2].split()[:1]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak[0]) // 1024 if peak else 0


def ingest(cli: Cli, *arguments: Argument) -> tuple[float, int]:
    with Daemon([cli.binary, "ingest", *arguments], cli.folder / "log", cli.variables) as daemon:
        peak = 0
        # Not reaped until its figures are read.
        while not os.waitid(os.P_PID, daemon.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, usage(daemon)[1])
            time.sleep(0.05)
        seconds = usage(daemon)[0]
        if daemon.process.wait():
            sys.exit(daemon.output())
    return seconds, peak


def main() -> None:
    binary, workload = Path(os.environ["TESTLAKE_BIN"]).resolve(), Path(sys.argv[1]).resolve()
    views = ("attempts", "steps")
    right = {view: pyarrow.dataset.dataset(workload / view).count_rows() for view in views}
    events = sum(right.values())

    def show(name: str, seconds: float, peak: int) -> None:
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
            show(name, *ingest(embedded, workload / "events"))
            check(embedded)
        with running_broker(behind_kafka.folder) as broker, behind_kafka as cli:
            topic = broker.create_topic(partitions=12)
            show("`ingest --kafka`", *ingest(cli, workload / "events", *topic.flags))
            server = cli.serve(*topic.flags, "--roles", "processor", flush_age="1s")
            while server.metric("testlake_events_committed_total") < events:
                time.sleep(0.5)
            show("The processor, reading that backlog", *usage(server.daemon))
            check(cli)


if __name__ == "__main__":
    main()
