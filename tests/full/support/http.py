"""HTTP requests to loopback servers: no proxy, no redirects, and an error status is an answer."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from typing import Any
from urllib.parse import urlsplit

from support.polling import DEADLINE_SECONDS


@dataclass(frozen=True)
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        """The body of a successful answer."""
        assert 200 <= self.status < 300, f"HTTP {self.status}: {self.body[:2000]!r}"
        return json.loads(self.body)


def request(
    method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    parts = urlsplit(url)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    with closing(HTTPConnection(parts.netloc, timeout=DEADLINE_SECONDS)) as connection:
        connection.request(method, target, body, dict(headers or {}))
        answer = connection.getresponse()
        return Response(answer.status, answer.headers, answer.read())


def status_of(url: str) -> int | None:
    """The status of a GET, or None while nothing listens."""
    try:
        return request("GET", url).status
    except ConnectionError:
        return None
