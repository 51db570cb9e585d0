"""What the tests of both live reporters need: a runner's process, its spool and its evidence."""

import base64
import io
import json
import os
import signal
import socket
import subprocess
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from support.broker import Topic
from support.cli import Cli
from support.counts import delta_table
from support.polling import DEADLINE_SECONDS, poll_until, poll_until_equal
from support.processes import LOOPBACK, Argument, clean_environment, closed_address
from support.server import Row, Server
from support.stores import Lake

PYTEST_SUITE = Path(__file__).parents[1] / "suites/reporter_pytest"
PLAYWRIGHT_SUITE = Path(__file__).parents[1] / "suites/playwright"


def install_pytest() -> str:
    """An interpreter with the suite's runner, and the reporter installed from its path."""
    return subprocess.check_output([PYTEST_SUITE / "install"], text=True).strip()


def install_playwright(project: Path, *npm_flags: str) -> Path:
    """A copy of the suite, with the reporter installed from its path, which npm makes a link."""
    subprocess.run([PLAYWRIGHT_SUITE / "install", project, *npm_flags], check=True)
    return project


def pytest_command(python: str, file: str, *arguments: Argument) -> list[Argument]:
    return [python, "-m", "pytest", "--testlake", PYTEST_SUITE / file, *arguments]


def playwright_command(project: Path, *arguments: Argument, config: str = ".") -> list[Argument]:
    return [project / "node_modules/.bin/playwright", "test", "-c", project / config, *arguments]


class Runner:
    """A test runner in its own process group. Its tests wait at gates: files in `folder`."""

    def __init__(
        self, command: Sequence[Argument], folder: Path, variables: Mapping[str, str]
    ) -> None:
        self.folder = folder
        with NamedTemporaryFile(dir=folder, prefix="runner-", suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=clean_environment({"GATES": str(folder), **variables}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def warnings(self) -> list[str]:
        return [line for line in self.output().splitlines() if "testlake: warning" in line]

    def wait_at(self, gate: str) -> None:
        def reached() -> bool:
            assert self.process.poll() is None, self.output()
            return (self.folder / f"{gate}.reached").exists()

        poll_until(reached, f"the gate {gate}")

    def open(self, gate: str) -> None:
        (self.folder / gate).touch()

    def finish(self, expect: int = 0, *, warning: str = "", seconds: float = 240) -> None:
        """Waits for the exit code `expect`, with the one warning named, or else with none."""
        assert self.process.wait(timeout=seconds) == expect, self.output()
        found = [warning in line for line in self.warnings()]
        assert found == ([True] if warning else []), self.output()

    def interrupt(self) -> None:
        """Ctrl-C, which a terminal sends to the whole group."""
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self) -> None:
        """kill -9, for the runner's whole group, as a CI system does."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Launcher(ExitStack):
    """Starts runners that share their gates and a spool. Leaving `with` kills them."""

    def __init__(self, binary: Path, folder: Path) -> None:
        super().__init__()
        self.spool = folder / "spool"
        self._variables = {"TESTLAKE_BIN": str(binary), "TESTLAKE_SPOOL": str(self.spool)}
        self._folder = folder / "runner"
        self._folder.mkdir()

    def start(self, command: Sequence[Argument], variables: Mapping[str, str]) -> Runner:
        return self.enter_context(Runner(command, self._folder, {**self._variables, **variables}))


@contextmanager
def unreachable(outage: str) -> Iterator[dict[str, str]]:
    """The variables of a loopback destination that has this outage."""
    with closed_address() as closed, socket.create_server((LOOPBACK, 0)) as silent:
        yield {
            "closed server": {"TESTLAKE_SERVER": f"http://{closed}"},
            "silent server": {"TESTLAKE_SERVER": f"http://{LOOPBACK}:{silent.getsockname()[1]}"},
            "closed broker": {"TESTLAKE_KAFKA": closed},
        }[outage]


def rows(server: Server, query: str) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in server.sql(query)]


def step_types(server: Server) -> list[str]:
    return [row["type"] for row in server.sql("select type from steps order by step_index")]


def wait_until_stored(topic: Topic, lake: Lake) -> None:
    """Waits until the lake has all that the topic holds now.

    No row can show that: later messages overtake one whose image the processor is reading. The
    lake's offsets never do.
    """
    settings = {"bootstrap.servers": topic.address, "group.id": f"{topic.name}-inspection"}
    with closing(Consumer(settings)) as consumer:
        cluster = consumer.list_topics(topic.name, DEADLINE_SECONDS).cluster_id
        ends = {
            f"testlake/{cluster}/{topic.name}/{number}": consumer.get_watermark_offsets(
                TopicPartition(topic.name, number), DEADLINE_SECONDS
            )[1]
            for number in range(topic.partitions)
        }

    def caught_up() -> bool:
        table = delta_table(lake)
        return all((table.transaction_version(name) or 0) >= end for name, end in ends.items())

    poll_until(caught_up, f"the lake to reach the offsets {ends}")


def wait_for_ended_run(
    server: Server, topic: Topic, lake: Lake, *, attempts: int, incomplete: bool = False
) -> None:
    """Waits until the lake's only run has its last line, and every line before it."""

    def states() -> list[tuple[int, bool, bool]]:
        runs = server.items("/v1/runs")
        return [(run["attempts"], bool(run["finished_at"]), run["incomplete"]) for run in runs]

    poll_until_equal(states, [(attempts, True, incomplete)])
    wait_until_stored(topic, lake)


def exported_attempts(testlake: Cli, retry: int = 0) -> dict[str, Row]:
    """By test name, each with its steps, and its captures' content."""
    found = {}
    for line in testlake.run("export", "--format", "native").stdout.splitlines():
        for attempt in json.loads(line).get("attempts", []):
            if attempt.get("retry", 0) == retry:
                assert attempt["test"]["name"] not in found
                found[attempt["test"]["name"]] = {"steps": [], "captures": [], **attempt}
    return found


def captures(attempt: Row, kind: str) -> list[Row]:
    return [capture for capture in attempt["captures"] if capture["kind"] == kind]


def named(attempt: Row, name: str) -> Row:
    found: list[Row] = [each for each in attempt["captures"] if each["name"] == name]
    (capture,) = found
    return capture


def content(capture: Row) -> bytes:
    text: str = capture.get("text", "")
    return text.encode() or base64.b64decode(capture.get("data", ""))


def shots(attempt: Row) -> set[tuple[str, int | None]]:
    """The phase and step of each screenshot."""
    return {(each["phase"], each.get("step")) for each in captures(attempt, "screenshot")}


def unzipped(data: bytes) -> list[bytes]:
    """The files of a zip archive, such as a trace. Anything else stands for itself."""
    if not data.startswith(b"PK\x03\x04"):
        return [data]
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return [archive.read(name) for name in archive.namelist()]


def spooled(spool: Path) -> list[bytes]:
    """Each file of a spool, and the decoded content of each capture in it."""
    contents = []
    for file in filter(Path.is_file, spool.rglob("*")):
        with suppress(FileNotFoundError):  # The child renames its files into place.
            stored = file.read_bytes()
            contents.append(stored)
            lines = stored.splitlines() if file.suffix == ".ndjson" else []
            for attempt in (
                each for line in lines for each in json.loads(line).get("attempts", [])
            ):
                for capture in attempt.get("captures", []):
                    contents += unzipped(content(capture))
    return contents
