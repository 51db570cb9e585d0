#!/usr/bin/env python3
"""Times a Chromium suite with and without the pytest reporter, under the default policy.

    TESTLAKE_BIN=target/release/testlake python3 tests/bench/reporter_overhead_pytest.py

Each test signs in to a loopback shop, fills a cart and calls its API, with no pause. The time is
that of the whole pytest process, so it includes starting the child and waiting for it. The child
writes to a lake in a temporary folder, so the redaction and the commits share this machine too.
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
from dataclasses import dataclass
from pathlib import Path

SUITE = Path(__file__).resolve().parents[1] / "full/suites/reporter_pytest"
TARGET_RATIO = 1.03
CALIBRATION_JOURNEYS = (2, 12)


@dataclass(frozen=True)
class Bench:
    python: str
    binary: str
    folder: Path

    def environment(self) -> dict[str, str]:
        """Leaves out the caller's testlake settings, which could name a real destination."""
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        return {**kept, "TESTLAKE_BIN": self.binary, "TESTLAKE_LAKE": str(self.folder / "lake")}

    def seconds(self, journeys: int, *, reporter: bool) -> float:
        flags = ["--testlake"] if reporter else ["-p", "no:testlake"]
        started = time.perf_counter()
        done = subprocess.run(
            [self.python, "-m", "pytest", "-q", str(SUITE / "test_journeys.py"), *flags],
            cwd=self.folder,
            env={**self.environment(), "JOURNEYS": str(journeys)},
            capture_output=True,
            text=True,
            check=False,
        )
        elapsed = time.perf_counter() - started
        if done.returncode != 0 or "testlake: warning" in done.stdout:
            sys.exit(f"the suite did not run cleanly:\n{done.stdout}{done.stderr}")
        if reporter:
            self.check_recorded(journeys)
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
        few, many = CALIBRATION_JOURNEYS
        self.seconds(few, reporter=True)  # Warms the file cache for both sides.
        short, long = (self.seconds(count, reporter=False) for count in (few, many))
        # The floor keeps one noisy calibration from asking for an endless suite.
        each = max((long - short) / (many - few), long / many / 2)
        return math.ceil(1.1 * seconds / each)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60, help="the suite's least length")
    parser.add_argument("--journeys", type=int, help="its number of tests, in place of --seconds")
    parser.add_argument("--pairs", type=int, default=4, help="runs with, and without, the reporter")
    options = parser.parse_args()
    binary = shutil.which(os.environ.get("TESTLAKE_BIN", "testlake"))
    if binary is None:
        parser.error("set TESTLAKE_BIN, or put testlake on PATH")
    python = subprocess.check_output([SUITE / "install"], text=True).strip()

    times: dict[bool, list[float]] = {False: [], True: []}
    with tempfile.TemporaryDirectory(prefix="reporter-overhead-") as folder:
        bench = Bench(python, str(Path(binary).resolve()), Path(folder))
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


if __name__ == "__main__":
    main()
