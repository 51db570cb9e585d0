#!/usr/bin/env python3
"""Sends events through Kafka to MinIO under faults, and checks that exactly those are stored.

    TESTLAKE_BIN=target/release/testlake PYTHON tests/bench/chaos.py [--seed N]

PYTHON is the interpreter that `tests/full/install` sets up. tests/full/support/chaos.py has the
faults and the checks. A failed run keeps its folder, with the logs and MinIO's data.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "full"))

from support.chaos import run_chaos


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=720, help="to spread them over")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    binary, folder = Path(os.environ["TESTLAKE_BIN"]).resolve(), Path(tempfile.mkdtemp())
    print(f"seed {options.seed}, in {folder}", flush=True)

    started = time.monotonic()
    outcome = run_chaos(binary, folder, **vars(options))
    shutil.rmtree(folder)

    print(", ".join(f"{count} {kind}" for kind, count in outcome.faults.most_common()))
    print(f"{outcome.events:,} events sent, and {outcome.resent_events:,} sent again")
    print(f"{outcome.stored_under_faults:,} were stored when the last fault ended")
    print(f"exact after {outcome.commits:,} commits and {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
