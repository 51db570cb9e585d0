"""The run's one `testlake ingest - --live` process, fed so that it can never hold up a test."""

import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from testlake_pytest.wire import Json, encode

MAX_QUEUED_BYTES = 128 << 20
# The child promises to exit about 5 s after its input ends, even with its destination down.
EXIT_TIMEOUT_S = 10.0
_MAX_OUTPUT_BYTES = 4096


class Child:
    """A `Sink`. After `finish`, `loss` says why the run is incomplete, if it is."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self.loss: str | None = None
        self.output = ""
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._queued_bytes = 0
        self._accepting = False
        self._written = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # A file, because nobody reads a pipe once the runner has been killed.
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            self.report_loss(f"cannot create a temporary file ({error.strerror})")
            return
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                # It outlives a signal to the runner's group, and sends what it has.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._log.close()
            self.report_loss(
                f"cannot start {command[0]} ({error.strerror}); put it on PATH or set TESTLAKE_BIN"
            )
            return
        self._accepting = True
        self._writer = threading.Thread(
            target=self._feed, args=(self._process,), name="testlake-writer", daemon=True
        )
        self._writer.start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    def send(self, line: bytes) -> None:
        if not self._accepting:
            return
        with self._lock:
            if self._queued_bytes + len(line) > MAX_QUEUED_BYTES:
                # For good: a dropped line may have named a secret that later lines contain.
                self._accepting = False
                self.report_loss("testlake fell too far behind the tests")
            if self._accepting:
                self._queued_bytes += len(line)
                self._lines.put(line)

    def report_loss(self, reason: str) -> None:
        self.loss = self.loss or reason

    def finish(self, run: Json) -> None:
        """Sends the run's last line, and waits a bounded time for the child to exit."""
        if self._process is None:
            return
        self._accepting = False
        if self.loss:
            run = {**run, "cut_off": True, "errors": [*run["errors"], self.loss]}
        self._lines.put(encode({"run": run}))
        self._lines.put(None)

        self._writer.join(EXIT_TIMEOUT_S)
        if not self._written.is_set():
            self.report_loss("testlake stopped reading")
            self._process.kill()
        elif self._writer.is_alive():
            # It may hold the only copy of the last events, so it is left to finish.
            self.report_loss(f"testlake has not exited after {EXIT_TIMEOUT_S:g} s")
        elif self._process.returncode != 0:
            self.loss = f"testlake exited with status {self._process.returncode}"

        self._log.seek(0)
        self.output = self._log.read(_MAX_OUTPUT_BYTES).decode(errors="replace").strip()
        self._log.close()

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        try:
            with process.stdin:
                while (line := self._lines.get()) is not None:
                    _write_all(process.stdin, line)
                    with self._lock:
                        self._queued_bytes -= len(line)
        except OSError:
            self._accepting = False
            self.report_loss("testlake exited before the run ended")
        self._written.set()
        process.wait()

    def _disown(self) -> None:
        """A fork has no writer, and its copy of the pipe would hide the runner's death."""
        self._accepting = False
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
        self._process = None


def _write_all(pipe: IO[bytes], line: bytes) -> None:
    rest = memoryview(line)
    while rest:
        rest = rest[pipe.write(rest) :]
