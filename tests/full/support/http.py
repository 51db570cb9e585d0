"""HTTP requests to loopback servers: no proxy, no redirects, and an error status is an answer."""

import json
import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.polling import DEADLINE_SECONDS


@dataclass(frozen=True)
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """The body of a successful answer."""
        assert 200 <= self.status < 300, f"HTTP {self.status}: {self.body[:2000]!r}"
        return json.loads(self.body)


def request(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: Path | None = None,
) -> Response:
    parts = urlsplit(url)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    connection = HTTPConnection(parts.netloc, timeout=DEADLINE_SECONDS)
    if parts.scheme == "https":
        trust = ssl.create_default_context(cafile=ca_file)
        connection = HTTPSConnection(parts.netloc, timeout=DEADLINE_SECONDS, context=trust)
    with closing(connection):
        connection.request(method, target, body, dict(headers or {}))
        answer = connection.getresponse()
        return Response(answer.status, answer.headers, answer.read())


def status_of(url: str, ca_file: Path | None = None) -> int | None:
    """The status of a GET, or None while nothing listens."""
    try:
        return request("GET", url, ca_file=ca_file).status
    except ConnectionError:
        return None
