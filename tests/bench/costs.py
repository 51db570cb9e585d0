"""The CPU and memory that a process takes, on Linux."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from support.broker import Topic
from support.cli import Cli
from support.polling import poll_until
from support.processes import Argument, Daemon

SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: int


def cpu_seconds(daemon: Daemon) -> float:
    """User and system time so far, with that of its finished children."""
    ticks = Path(f"/proc/{daemon.process.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def family_kib(pid: int) -> int:
    """The peaks of a process and of its living descendants, added up."""
    folder, total, children = Path(f"/proc/{pid}"), 0, []
    # A process or a thread can end at any moment.
    with suppress(FileNotFoundError, ProcessLookupError, IndexError):
        total = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
        for thread in (folder / "task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                children += (thread / "children").read_text().split()
    return total + sum(family_kib(int(child)) for child in children)


@contextmanager
def watched(daemon: Daemon) -> Iterator[Callable[[], int]]:
    """Gives the peak MiB so far. It is sampled, because a child takes its figure with it."""
    peaks, done = {0}, Event()

    def peak_mib() -> int:
        peaks.add(family_kib(daemon.process.pid) // 1024)
        return max(peaks.copy())

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            peak_mib()

    Thread(target=sample, daemon=True).start()
    try:
        yield peak_mib
    finally:
        done.set()


def command_cost(cli: Cli, *arguments: Argument) -> Cost:
    """Runs a command to its end, with its output to /dev/null."""
    command: list[Argument] = ["sh", "-c", 'exec "$@" >/dev/null', "sh", cli.binary, *arguments]
    started = time.monotonic()
    with Daemon(command, cli.folder / "log", cli.variables) as daemon, watched(daemon) as peak_mib:
        # Not reaped until its figures are read.
        os.waitid(os.P_PID, daemon.process.pid, os.WEXITED | os.WNOWAIT)
        cost = Cost(cpu_seconds(daemon), time.monotonic() - started, peak_mib())
        if daemon.process.wait():
            sys.exit(daemon.output())
    return cost


def backlog_cost(cli: Cli, topic: Topic, events: int) -> Cost:
    """A processor with the default settings, from its start until it has committed the events."""
    started = time.monotonic()
    server = cli.serve(*topic.flags, "--group", topic.name, "--roles", "processor", flush_age="1s")
    poll_until(lambda: server.events()["committed"] >= events, "the backlog", seconds=3600)
    cost = Cost(cpu_seconds(server.daemon), time.monotonic() - started, server.daemon.peak_mib())
    server.stop()
    return cost
