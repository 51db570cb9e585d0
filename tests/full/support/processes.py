"""Child processes: their environment, their loopback ports and their lifetime."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from support.polling import poll_until

type Argument = str | Path

LOOPBACK = "127.0.0.1"
INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "JAVA_HOME")


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Leaves out the caller's cloud credentials, proxies, CI variables and testlake settings."""
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    return {**inherited, **(extra or {})}


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports, for servers that must know theirs before they start."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind((LOOPBACK, 0))
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def closed_address() -> Iterator[str]:
    """A loopback host:port that refuses connections. It stays bound, so nothing else takes it."""
    with socket.socket() as reserved:
        reserved.bind((LOOPBACK, 0))
        yield f"{LOOPBACK}:{reserved.getsockname()[1]}"


def accepts_connections(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


def run_checked(command: Sequence[Argument], cwd: Path) -> str:
    """Runs a set-up command and returns its stdout; a failure shows all that it printed."""
    done = subprocess.run(
        command, cwd=cwd, env=clean_environment(), capture_output=True, text=True, timeout=180
    )
    if done.returncode != 0:
        raise AssertionError(f"{command[0]} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Daemon:
    """A background process that writes stdout and stderr to a log. Leaving `with` kills it."""

    def __init__(
        self, command: Sequence[Argument], log: Path, variables: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=log.parent,
                env=clean_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self) -> Daemon:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until[T](self, probe: Callable[[], T | None], what: str) -> T:
        """Like `poll_until`, but fails at once if the process exits, and shows its log."""

        def while_alive() -> T | None:
            if self.process.poll() is not None:
                raise AssertionError(f"exited {self.process.returncode} while waiting for {what}")
            return probe()

        try:
            return poll_until(while_alive, what, interval_seconds=0.05)
        except AssertionError as failure:
            raise AssertionError(f"{failure}; {self.log} ends:\n{self.output()[-4000:]}") from None

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    def kill(self) -> None:
        """Sends SIGKILL, unless the process has ended."""
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """SIGSTOP: its connections stay open, and nothing answers on them."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def peak_mib(self) -> int:
        """The most memory that it has had resident. Needs Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024


class Service:
    """A daemon that can go away and come back on the same address, with the same data."""

    def __init__(self, launch: Callable[[], Daemon], is_ready: Callable[[Daemon], bool]) -> None:
        self._launch = launch
        self._is_ready = is_ready

    def _start(self) -> None:
        daemon = self.daemon = self._launch()
        with ExitStack() as on_failure:
            on_failure.enter_context(daemon)
            daemon.wait_until(lambda: self._is_ready(daemon), "the service to start")
            on_failure.pop_all()

    def __enter__(self) -> Service:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.daemon.kill()

    @contextmanager
    def killed(self) -> Iterator[None]:
        self.daemon.kill()
        try:
            yield
        finally:
            self._start()

    def frozen(self) -> AbstractContextManager[None]:
        return self.daemon.frozen()
