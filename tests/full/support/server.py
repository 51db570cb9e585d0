"""A running `testlake serve`."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from support.http import Response, request, status_of
from support.processes import Daemon

Row = dict[str, Any]

ANNOUNCEMENT = re.compile(r"listening on http://(\S+)\n")


class Server:
    """Made by `Cli.serve`. `launch` starts the process on the address that it is given."""

    def __init__(self, launch: Callable[[str], Daemon], address: str) -> None:
        self._launch = launch
        self.address = address
        self.start()

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def start(self) -> None:
        """Waits until the server is ready. After `stop` or `kill`, it has the same address."""
        daemon = self.daemon = self._launch(self.address)
        announcement = daemon.wait_until(
            lambda: ANNOUNCEMENT.search(daemon.output()), "its address"
        )
        self.address = announcement[1]
        daemon.wait_until(lambda: status_of(f"{self.url}/readyz") == 200, "/readyz")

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

    def get(self, path: str, **query: str | int) -> Response:
        return request("GET", f"{self.url}{path}?{urlencode(query)}")

    def post(self, path: str, body: bytes, content_type: str, **query: str) -> Response:
        url = f"{self.url}{path}?{urlencode(query)}"
        return request("POST", url, body, {"content-type": content_type})

    def items(self, path: str, **query: str) -> list[Row]:
        """Every item of a list route."""
        items: list[Row] = self.get(path, limit=0, **query).json()["items"]
        return items

    def sql(self, query: str) -> list[Row]:
        body = json.dumps({"query": query}).encode()
        rows: list[Row] = self.post("/v1/sql", body, "application/json").json()["items"]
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
