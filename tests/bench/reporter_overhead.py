"""Times a suite with and without its live reporter. Each runner has a script that uses this.

The time is that of the runner's whole process, so it includes starting the child and waiting for
it. The child writes to a lake in a temporary folder, so the redaction and the commits share this
machine too.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SUITES = Path(__file__).resolve().parents[1] / "full/suites"
TARGET_RATIO = 1.03
CALIBRATION_JOURNEYS = (2, 12)
# So that an ordinary wobble leaves every run above the least length.
LENGTH_MARGIN = 1.1


@dataclass(frozen=True)
class Commands:
    """Both run the same $JOURNEYS tests."""

    with_reporter: list[str]
    without_reporter: list[str]


@dataclass(frozen=True)
class Bench:
    commands: Commands
    binary: str
    folder: Path

    def environment(self) -> dict[str, str]:
        """Leaves out the caller's testlake settings, which could name a real destination."""
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        return {**kept, "TESTLAKE_BIN": self.binary, "TESTLAKE_LAKE": str(self.folder / "lake")}

    def seconds(self, journeys: int, *, reporter: bool) -> float:
        started = time.perf_counter()
        done = subprocess.run(
            self.commands.with_reporter if reporter else self.commands.without_reporter,
            cwd=self.folder,
            env={**self.environment(), "JOURNEYS": str(journeys)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        elapsed = time.perf_counter() - started
        if done.returncode != 0 or "testlake: warning" in done.stdout:
            sys.exit(f"the suite did not run cleanly:\n{done.stdout}")
        if reporter:
            self.check_recorded(journeys)
        elif (self.folder / "lake").exists():
            sys.exit("the reporter ran where it should have been off")
        return elapsed

    def check_recorded(self, journeys: int) -> None:
        """A reporter that sent nothing would be cheap."""
        answer = subprocess.check_output(
            [self.binary, "runs", "--format", "json"], cwd=self.folder, env=self.environment()
        )
        runs = [(run["passed"], run["incomplete"]) for run in json.loads(answer)["items"]]
        if runs != [(journeys, False)]:
            sys.exit(f"expected one complete run of {journeys} passes, and found {runs}")
        shutil.rmtree(self.folder / "lake")

    def journeys_for(self, seconds: float) -> int:
        """A number of tests that has been seen to take at least this long."""
        few, many = CALIBRATION_JOURNEYS
        short, long = (self.seconds(count, reporter=False) for count in (few, many))
        # The floor keeps one noisy calibration from asking for an endless suite.
        each = max((long - short) / (many - few), long / many / 2)
        journeys = math.ceil(LENGTH_MARGIN * seconds / each)
        while (elapsed := self.seconds(journeys, reporter=False)) < seconds:
            journeys = math.ceil(LENGTH_MARGIN * journeys * seconds / elapsed)
        return journeys


def main(description: str, install: Callable[[Path], Commands]) -> None:
    """`install` sets up the runner and the reporter, and may use the folder that it is given."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60, help="the suite's least length")
    parser.add_argument("--journeys", type=int, help="its number of tests, in place of --seconds")
    parser.add_argument("--pairs", type=int, default=4, help="runs with, and without, the reporter")
    options = parser.parse_args()
    binary = shutil.which(os.environ.get("TESTLAKE_BIN", "testlake"))
    if binary is None:
        parser.error("set TESTLAKE_BIN, or put testlake on PATH")

    times: dict[bool, list[float]] = {False: [], True: []}
    with tempfile.TemporaryDirectory(prefix="reporter-overhead-") as folder:
        bench = Bench(install(Path(folder)), str(Path(binary).resolve()), Path(folder))
        bench.seconds(1, reporter=True)  # Warms the file cache for both sides.
        journeys = options.journeys or bench.journeys_for(options.seconds)
        print(f"{journeys} tests, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        for pair in range(options.pairs):
            # Each side goes first in turn, so that a drift in the machine's speed cancels out.
            for reporter in (False, True) if pair % 2 == 0 else (True, False):
                times[reporter].append(bench.seconds(journeys, reporter=reporter))
            print(f"without {times[False][-1]:.2f} s, with {times[True][-1]:.2f} s", flush=True)

    ratios = [on / off for off, on in zip(times[False], times[True], strict=True)]
    print(
        f"ratio {statistics.median(ratios):.3f} (median of {len(ratios)} pairs, "
        f"{min(ratios):.3f} to {max(ratios):.3f}); the target is under {TARGET_RATIO}"
    )
    if min(times[False]) < 60:
        print("the suite took under a minute, so start-up weighs more than the target assumes")
