"""A loopback proxy in front of an object store, which delays each request and notes it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from support.processes import LOOPBACK
from support.stores import Lake


@dataclass(frozen=True)
class Request:
    # S3 lists with a GET, but charges for it as for a PUT, so here it is LIST.
    method: str
    path: str
    status: int
    answer_bytes: int
    # By `time.monotonic`.
    started: float
    ended: float


@contextmanager
def proxied(lake: Lake, delay_seconds: float = 0) -> Iterator[tuple[Lake, list[Request]]]:
    """The same S3 lake through the proxy, and the growing list of its requests."""
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            self.store = HTTPConnection(lake.variables["AWS_ENDPOINT"].removeprefix("http://"))
            with closing(self.store), suppress(ConnectionError):
                super().handle()

        def forward(self) -> None:
            started = time.monotonic()
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            time.sleep(delay_seconds)
            # The signature covers Host, so that too goes on unchanged.
            self.store.request(self.command, self.path, body or None, dict(self.headers))
            answer = self.store.getresponse()
            content = answer.read()
            if self.command == "PUT" and answer.status != 200:
                # MinIO hangs up after refusing a write, which would cost the next request a retry.
                self.store.close()
            method = "LIST" if "list-type=" in self.path else self.command
            times = started, time.monotonic()
            requests.append(Request(method, self.path, answer.status, len(content), *times))
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() == "transfer-encoding":
                    self.send_header("content-length", str(len(content)))
                elif name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    class Proxy(ThreadingHTTPServer):
        request_queue_size = 512

    with Proxy((LOOPBACK, 0), Handler) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        endpoint = f"http://{LOOPBACK}:{proxy.server_port}"
        try:
            yield replace(lake, variables={**lake.variables, "AWS_ENDPOINT": endpoint}), requests
        finally:
            proxy.shutdown()
