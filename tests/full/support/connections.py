"""Requests that a test leaves half sent, or unanswered."""

import socket
from contextlib import suppress
from http.client import HTTPResponse

from support.http import Response
from support.polling import DEADLINE_SECONDS
from support.server import Server


def dial(server: Server) -> socket.socket:
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE_SECONDS)


def begin(
    server: Server, start: str, body: bytes = b"", length: int | None = None
) -> socket.socket:
    """Sends a request such as "POST /v1/events", which may declare more than its body."""
    lines = [f"{start} HTTP/1.1", f"host: {server.address}", "content-type: application/json"]
    lines.append(f"content-length: {length or len(body)}")
    if server.token:
        lines.append(f"authorization: Bearer {server.token}")
    connection = dial(server)
    # A server may refuse, and hang up, before it has read all.
    with suppress(ConnectionError):
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    return connection


def answer_on(connection: socket.socket) -> Response:
    with connection, HTTPResponse(connection) as answer:
        answer.begin()
        return Response(answer.status, answer.headers, answer.read())


def last_words(connection: socket.socket) -> bytes:
    """All that the server sends before it hangs up. Fails if it does not."""
    said = b""
    with connection, suppress(ConnectionError):
        while part := connection.recv(65536):
            said += part
    return said
