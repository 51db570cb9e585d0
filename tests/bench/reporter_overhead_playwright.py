#!/usr/bin/env python3
"""Times a Chromium suite with and without the Playwright reporter, under the default policy.

    TESTLAKE_BIN=target/release/testlake python3 tests/bench/reporter_overhead_playwright.py

Each test is refused by a loopback shop, signs in again and calls its API, with no pause.
"""

import subprocess
from pathlib import Path

from reporter_overhead import SUITES, Commands, main


def install(folder: Path) -> Commands:
    subprocess.run([SUITES / "playwright/install", folder], check=True)
    playwright = [str(folder / "node_modules/.bin/playwright"), "test", "journeys.spec"]
    # The flag replaces the configuration's reporters, which are `line` and ours.
    return Commands(playwright, [*playwright, "--reporter", "line"])


if __name__ == "__main__":
    main(__doc__, install)
