"""A running `testlake serve`."""

import copy
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from support.http import Response, request, status_of
from support.processes import Daemon

type Row = dict[str, Any]

ANNOUNCEMENT = re.compile(r"listening on https?://(\S+)\n")


class Server:
    """Made by `Cli.serve`. `launch` starts the process on the address that it is given."""

    def __init__(
        self, launch: Callable[[str], Daemon], address: str, ca_file: Path | None = None
    ) -> None:
        self._launch = launch
        self.address = address
        self.ca_file = ca_file
        self.token: str | None = None
        self.start()

    @property
    def url(self) -> str:
        return f"{'https' if self.ca_file else 'http'}://{self.address}"

    def using(self, token: str | None) -> Server:
        """The same server, asked with this bearer token."""
        other = copy.copy(self)
        other.token = token
        return other

    def start(self) -> None:
        """Waits until the server is ready. After `stop` or `kill`, it has the same address."""
        daemon = self.daemon = self._launch(self.address)
        announcement = daemon.wait_until(
            lambda: ANNOUNCEMENT.search(daemon.output()), "its address"
        )
        self.address = announcement[1]
        daemon.wait_until(lambda: status_of(f"{self.url}/readyz", self.ca_file) == 200, "/readyz")

    def stop(self) -> None:
        """Sends SIGTERM and expects a clean exit."""
        code = self.daemon.stop()
        assert code == 0, f"serve exited {code}:\n{self.daemon.output()[-4000:]}"

    def kill(self) -> None:
        """kill -9."""
        self.daemon.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        bearer = {"authorization": f"Bearer {self.token}"} if self.token else {}
        return request(method, self.url + target, body, {**bearer, **(headers or {})}, self.ca_file)

    def get(self, path: str, **query: str | int) -> Response:
        return self.request("GET", f"{path}?{urlencode(query)}")

    def post(self, path: str, body: bytes, content_type: str, **query: str) -> Response:
        target = f"{path}?{urlencode(query)}"
        return self.request("POST", target, body, {"content-type": content_type})

    def items(self, path: str, **query: str) -> list[Row]:
        """Every item of a list route."""
        items: list[Row] = self.get(path, limit=0, **query).json()["items"]
        return items

    def try_sql(self, query: str, accept: str = "application/json") -> Response:
        headers = {"content-type": "application/json", "accept": accept}
        return self.request("POST", "/v1/sql", json.dumps({"query": query}).encode(), headers)

    def sql(self, query: str) -> list[Row]:
        rows: list[Row] = self.try_sql(query).json()["items"]
        return rows

    def metric(self, name: str) -> float:
        """The sum of a metric over its labels, since this process started."""
        page = self.get("/metrics").body.decode()
        samples = re.findall(rf"^{re.escape(name)}(?:{{.*}})? (\S+)$", page, re.MULTILINE)
        assert samples, f"/metrics has no {name}:\n{page}"
        return sum(map(float, samples))

    def events(self) -> dict[str, int]:
        """The event metrics at one moment: `consumed`, `committed`, `in_flight` and so on."""
        page = self.get("/metrics").body.decode()
        samples = re.findall(r"^testlake_events_(\w+?)(?:_total)? (\S+)$", page, re.MULTILINE)
        return {name: int(float(value)) for name, value in samples}
