"""The testlake binary, bound to one lake."""

import itertools
import json
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from support.processes import LOOPBACK, Argument, Daemon, clean_environment
from support.server import Row, Server
from support.stores import Lake

ANY_PORT = f"{LOOPBACK}:0"
EXIT_BAD_INPUT = 2
EXIT_UNAVAILABLE = 3
EXIT_NEEDS_OPERATOR = 4


class Cli:
    """Runs commands in `folder`. Leaving `with` kills the servers that it started.

    With a lake, every command gets it through TESTLAKE_LAKE, together with the store's keys.
    """

    def __init__(self, binary: Path, folder: Path, lake: Lake | None = None) -> None:
        self.binary = binary
        self.folder = folder
        self.lake = lake
        self._daemons = ExitStack()
        self._log_numbers = itertools.count(1)
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Cli:
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.close()

    @property
    def variables(self) -> dict[str, str]:
        """What a command needs to reach the lake."""
        return {"TESTLAKE_LAKE": self.lake.url, **self.lake.variables} if self.lake else {}

    def run(
        self,
        *arguments: Argument,
        expect: int = 0,
        variables: Mapping[str, str] | None = None,
        stdin: str = "",
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, and fails unless it exits with `expect`."""
        done = subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=clean_environment({**self.variables, **(variables or {})}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == expect, (
            f"testlake {arguments[0]} exited {done.returncode}, not {expect}:\n{done.stderr}"
        )
        return done

    def items(self, *arguments: Argument) -> list[Row]:
        """Every item of a list command, such as `flaky` or `search`."""
        answer = json.loads(self.run(*arguments, "--format", "json", "--limit", "0").stdout)
        items: list[Row] = answer["items"]
        assert answer["total"] == len(items)
        return items

    def sql(self, query: str) -> list[Row]:
        lines = self.run("sql", query, "--format", "ndjson").stdout.splitlines()
        return [json.loads(line) for line in lines]

    def token(self, name: str, *projects: str, access: str = "read", expires: str = "1d") -> str:
        """Makes a token for these projects, or with none named, for all."""
        scope = [f"--project={project}" for project in projects] or ["--all-projects"]
        flags = [*scope, "--access", access, "--expires", expires]
        return self.run("token", "create", name, *flags).stdout.strip()

    def launch(
        self,
        *arguments: Argument,
        address: str = ANY_PORT,
        variables: Mapping[str, str] | None = None,
    ) -> Daemon:
        """Starts `serve` and does not wait, for a server that may never become ready."""
        daemon = Daemon(
            [self.binary, "serve", "--listen", address, *arguments],
            self.folder / f"serve-{next(self._log_numbers)}.log",
            {**self.variables, **(variables or {})},
        )
        return self._daemons.enter_context(daemon)

    def serve(
        self,
        *arguments: Argument,
        flush_age: str = "100ms",
        variables: Mapping[str, str] | None = None,
        address: str = ANY_PORT,
        ca_file: Path | None = None,
    ) -> Server:
        """Starts `serve` on loopback, and returns when it is ready. TLS needs `ca_file`."""
        flags = ["--flush-age", flush_age, *arguments]
        return Server(
            lambda at: self.launch(*flags, address=at, variables=variables), address, ca_file
        )

    def server_logs(self) -> str:
        """All that this object's servers have printed."""
        logs = sorted(self.folder.glob("serve-*.log"))
        return "".join(log.read_text(errors="replace") for log in logs)
