#!/usr/bin/env python3
"""Times the import of each report format, through the CLI and through the gateway, on Linux.

    TESTLAKE_BIN=target/release/testlake python3 tests/bench/imports.py --large

Each report is made at a usual size (5 MB, or 1,000 files) and at ten times that, and goes into a
fresh lake in a temporary folder. The CLI's time is that of the whole process. The gateway's is that
of one POST to a fresh server, with a folder sent as a tar. MB is 10^6 bytes of the report's files,
unpacked, and memory is the peak resident set of the testlake process.
"""

import argparse
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from reports import cucumber, files, folders

USUAL_BYTES = 5_000_000
USUAL_FILES = 1000
SAMPLE = range(200)

# A child's ru_maxrss starts at its parent's, so the parent must be smaller than what it measures.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Report:
    path: Path
    upload: Path
    size_bytes: int


@dataclass(frozen=True)
class OneFile:
    name: str
    text: Callable[[range], Iterator[str]]

    def cases_in(self, size_bytes: int = USUAL_BYTES) -> float:
        return size_bytes * len(SAMPLE) / sum(map(len, self.text(SAMPLE)))

    def write(self, folder: Path, cases: int) -> Report:
        path = folder / self.name
        with path.open("w") as file:
            file.writelines(self.text(range(cases)))
        return Report(path, path, path.stat().st_size)


@dataclass(frozen=True)
class ManyFiles:
    contents: Callable[[range], folders.Files]
    zipped: bool = False

    def cases_in(self, count: int = USUAL_FILES) -> float:
        return count * len(SAMPLE) / sum(1 for _ in self.contents(SAMPLE))

    def write(self, folder: Path, cases: int) -> Report:
        root, size_bytes = folder / "results", 0
        for name, content in self.contents(range(cases)):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            size_bytes += (root / name).write_bytes(content)
        if self.zipped:
            with zipfile.ZipFile(folder / "results.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for path in sorted(root.rglob("*")):
                    archive.write(path, path.relative_to(folder))
            return Report(folder / "results.zip", folder / "results.zip", size_bytes)
        with tarfile.open(folder / "results.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(root, root.name)
        return Report(root, folder / "results.tar", size_bytes)


FORMATS: dict[str, OneFile | ManyFiles] = {
    "native": OneFile("native.ndjson", files.native),
    "junit": OneFile("junit.xml", files.junit),
    "cucumber": OneFile("messages.ndjson", cucumber.messages),
    "playwright": OneFile("playwright.json", files.playwright),
    "allure": ManyFiles(folders.allure),
    "ctrf": OneFile("ctrf.json", files.ctrf),
    "trx": OneFile("results.trx", files.trx),
    "gotest": OneFile("gotest.json", files.gotest),
    "tancat": ManyFiles(folders.tancat),
    "sdods": ManyFiles(folders.sdods),
    "manual": ManyFiles(folders.manual_pass),
    "junit-zip": ManyFiles(folders.junit, zipped=True),
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_kib: int


@dataclass(frozen=True)
class Testlake:
    """Runs with an empty environment: the caller's settings could name a real destination."""

    binary: str
    lake: Path

    def command(self, *arguments: str) -> list[str]:
        return [self.binary, "--lake", str(self.lake), *arguments]

    def environment(self) -> dict[str, str]:
        return {"TMPDIR": str(self.lake.parent)}

    def output(self, command: list[str]) -> str:
        done = subprocess.run(
            command, env=self.environment(), capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"testlake exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ingest(self, report: Report) -> Cost:
        launcher = [sys.executable, "-I", "-S", "-c", LAUNCHER]
        output = self.output(launcher + self.command("ingest", str(report.path)))
        seconds, peak_kib = output.split()[-2:]
        return Cost(float(seconds), int(peak_kib))

    def post(self, report: Report) -> Cost:
        command = self.command("serve", "--listen", "127.0.0.1:0")
        with subprocess.Popen(
            command, env=self.environment(), stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout is not None
                address = re.search(r"listening on http://(\S+)", server.stdout.readline())
                if address is None:
                    sys.exit("the server did not start")
                seconds = upload(address[1], report.upload)
                status = Path(f"/proc/{server.pid}/status").read_text()
                return Cost(seconds, int(status.split("VmHWM:")[1].split()[0]))
            finally:
                server.terminate()

    def check_and_empty(self, cases: int) -> None:
        query = "select count(*) as stored from attempts"
        answer = json.loads(self.output(self.command("sql", query, "--format", "json")))
        if (stored := answer["items"][0]["stored"]) != cases:
            sys.exit(f"the report has {cases} attempts, but the lake has {stored}")
        shutil.rmtree(self.lake)


def upload(address: str, path: Path) -> float:
    connection = http.client.HTTPConnection(address, blocksize=1 << 20)
    headers = {"content-length": str(path.stat().st_size)}
    started = time.perf_counter()
    with path.open("rb") as body:
        connection.request("POST", "/v1/reports", body, headers)
    with connection.getresponse() as response:
        answer = response.read().decode()
    seconds = time.perf_counter() - started
    connection.close()
    if response.status != 200:
        sys.exit(f"the gateway answered {response.status}: {answer}")
    return seconds


def measure(binary: str, name: str, size: str, cases: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="testlake-imports-") as folder:
        report = FORMATS[name].write(Path(folder), cases)
        # Otherwise the lake's first fsync may pay for writing the report.
        os.sync()
        testlake, megabytes = Testlake(binary, Path(folder) / "lake"), report.size_bytes / 1e6
        cells = [name, size, f"{cases:,}", f"{megabytes:.1f}"]
        for send in testlake.ingest, testlake.post:
            cost = send(report)
            testlake.check_and_empty(cases)
            rate, peak_mib = megabytes / cost.seconds, cost.peak_kib / 1024
            cells += [f"{cost.seconds:.2f}", f"{rate:.1f}", f"{peak_mib:.0f}"]
        return cells


def show(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument(
        "--large", action="store_true", help="add 1 GB of Cucumber and a million JUnit cases"
    )
    options = parser.parse_args()
    binary = shutil.which(os.environ.get("TESTLAKE_BIN", "testlake"))
    if binary is None:
        parser.error("set TESTLAKE_BIN, or put testlake on PATH")

    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, scale {options.scale:g}\n")
    costs = [f"{way} {unit}" for way in ("CLI", "Gateway") for unit in ("s", "MB/s", "MiB")]
    show(["Format", "Size", "Attempts", "MB", *costs])
    show(["---"] * 2 + ["---:"] * 8)
    for name in options.formats:
        usual = FORMATS[name].cases_in()
        sizes = {"usual": usual, "10x": 10 * usual}
        if options.large and name == "cucumber":
            sizes["large"] = FORMATS[name].cases_in(10**9)
        elif options.large and name == "junit":
            sizes["large"] = 10**6
        for size, count in sizes.items():
            cases = max(1, round(count * options.scale))
            show(measure(str(Path(binary).resolve()), name, size, cases))


if __name__ == "__main__":
    main()
