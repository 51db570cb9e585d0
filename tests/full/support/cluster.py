"""A Ballista scheduler and two executors, each a process of its own on loopback."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.cli import Cli
from support.processes import LOOPBACK, Argument, Daemon, accepts_connections, free_ports


@dataclass(frozen=True)
class Executor:
    daemon: Daemon
    work_dir: Path

    def jobs(self) -> set[str]:
        """Those for which it has written partial results."""
        folders = {each.name for each in self.work_dir.iterdir() if each.is_dir()}
        return {name for name in folders if not name.startswith("datafusion-")}

    def cpu_ticks(self) -> int:
        """Hundredths of a second that it has worked, which a busy machine does not stretch."""
        fields = Path(f"/proc/{self.daemon.process.pid}/stat").read_text().rpartition(") ")[2]
        return sum(map(int, fields.split()[11:13]))


@dataclass(frozen=True)
class Cluster:
    url: str
    scheduler: Daemon
    executors: list[Executor]

    @property
    def flags(self) -> list[str]:
        """Makes `serve` or `sql` send it every query that reads a row."""
        return ["--cluster", self.url, "--cluster-from", "1"]


@contextmanager
def running_cluster(testlake: Cli, folder: Path) -> Iterator[Cluster]:
    def start(name: str, port: int, *arguments: Argument) -> Daemon:
        command = [testlake.binary, "cluster", *arguments, "--listen", f"{LOOPBACK}:{port}"]
        daemon = daemons.enter_context(Daemon(command, folder / f"{name}.log", testlake.variables))
        daemon.wait_until(lambda: accepts_connections(port), name)
        return daemon

    with ExitStack() as daemons:
        (port,) = free_ports(1)
        cluster = Cluster(f"http://{LOOPBACK}:{port}", start("scheduler", port, "scheduler"), [])
        for name in ("executor-1", "executor-2"):
            (port, control_port), work_dir = free_ports(2), folder / name
            work_dir.mkdir()
            flags = ["--scheduler", cluster.url, "--control-port", str(control_port)]
            daemon = start(name, port, "executor", *flags, "--work-dir", work_dir)
            cluster.executors.append(Executor(daemon, work_dir))
        yield cluster
