#!/usr/bin/env python3
"""Times a Chromium suite with and without the pytest reporter, under the default policy.

    TESTLAKE_BIN=target/release/testlake python3 tests/bench/reporter_overhead_pytest.py

Each test signs in to a loopback shop, fills a cart and calls its API, with no pause.
"""

import subprocess
from pathlib import Path

from reporter_overhead import SUITES, Commands, main

SUITE = SUITES / "reporter_pytest"


def install(_folder: Path) -> Commands:
    python = subprocess.check_output([SUITE / "install"], text=True).strip()
    pytest = [python, "-m", "pytest", "-q", str(SUITE / "test_journeys.py")]
    return Commands([*pytest, "--testlake"], [*pytest, "-p", "no:testlake"])


if __name__ == "__main__":
    main(__doc__, install)
