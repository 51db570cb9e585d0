"""Runs the two sample suites with the real pytest and cucumber-js, over three commits.

build  release  network  billing (pytest)           checkout (cucumber-js)
1      1        normal   tax fails
2      2        slow     voucher and card fail      card fails, then passes on retry
3      2        normal   voucher fails
4      3        normal   voucher fails              code fails
"""

import secrets
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.processes import Argument, clean_environment
from support.tools import NODE_MODULES, REPOSITORY

PROJECT = "shop"
COMMITS = {release: str(release) * 40 for release in (1, 2, 3)}
BUILDS = [(1, "normal"), (2, "slow"), (2, "normal"), (3, "normal")]


@dataclass(frozen=True)
class Report:
    path: Path
    package: str
    run_id: str
    commit: str

    @property
    def arguments(self) -> list[Argument]:
        """For `testlake ingest`."""
        return [
            self.path,
            *("--project", PROJECT, "--package", self.package, "--run-id", self.run_id),
            *("--commit", self.commit, "--branch", "main"),
        ]


@dataclass(frozen=True)
class History:
    reports: list[Report]
    # Every report holds it. testlake is never told it, so its rules have to find it.
    password: str


def run_suite(command: Sequence[Argument], suite: Path, variables: dict[str, str]) -> None:
    environment = clean_environment({"NODE_PATH": str(NODE_MODULES), **variables})
    done = subprocess.run(
        command, cwd=suite, env=environment, capture_output=True, text=True, timeout=180
    )
    # Both runners exit 1 when a test fails.
    assert done.returncode in (0, 1), done.stdout + done.stderr


def pytest_command(report: Path) -> list[Argument]:
    # Of pytest's JUnit dialects, xunit1 is the one that allows properties on a case.
    options = ["-o", "junit_family=xunit1", "-o", "junit_logging=all"]
    return [sys.executable, "-m", "pytest", f"--junitxml={report}", *options]


def cucumber_command(report: Path) -> list[Argument]:
    retries = ["--retry", "1", "--retry-tag-filter", "@retried"]
    return [NODE_MODULES / ".bin/cucumber-js", "--format", f'"message":"{report}"', *retries]


def record_history(folder: Path) -> History:
    password = f"plum-{secrets.token_hex(5)}"
    suites = shutil.copytree(REPOSITORY / "tests/full/suites", folder / "suites")
    feature = suites / "checkout/features/checkout.feature"
    feature.write_text(feature.read_text().replace("PLANTED_PASSWORD", password))

    reports = []
    runners = [("billing", "xml", pytest_command), ("checkout", "ndjson", cucumber_command)]
    for build, (release, network) in enumerate(BUILDS, start=1):
        variables = {
            "SHOP_RELEASE": str(release),
            "SHOP_NETWORK": network,
            "SHOP_PASSWORD": password,
        }
        for package, extension, command in runners:
            path = folder / f"{package}-{build}.{extension}"
            run_suite(command(path), suites / package, variables)
            reports.append(Report(path, package, f"build-{build}", COMMITS[release]))
    return History(reports, password)
