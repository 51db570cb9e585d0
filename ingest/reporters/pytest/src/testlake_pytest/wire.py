"""The native format, and where its lines go."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

type Json = dict[str, Any]


class Sink(Protocol):
    """The child's input, or a pytest-xdist worker's way to it. Neither call raises or waits."""

    def send(self, line: bytes) -> None: ...

    def report_loss(self, reason: str) -> None:
        """Evidence was lost, so the run must not read as complete."""


def encode(batch: Json) -> bytes:
    # A lone surrogate, escaped, would make the whole line invalid to a strict parser.
    return json.dumps(batch, ensure_ascii=False).encode(errors="replace") + b"\n"


def shorten(text: str, limit: int) -> str:
    """Keeps the start and the end of a long text."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[-(limit // 2) :]
    # Half a token is no longer recognised as one, so words that were cut are dropped.
    head = "".join(head.rsplit(maxsplit=1)[:-1])
    tail = "".join(tail.split(maxsplit=1)[1:])
    return f"{head}\n[{len(text) - len(head) - len(tail)} characters left out]\n{tail}"


@contextmanager
def contained(sink: Sink) -> Iterator[None]:
    """Keeps a fault of the reporter's own away from the test."""
    try:
        yield
    except Exception as error:
        # Only the type and the place: the message may quote a secret, and is printed unredacted.
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        place = f" in {trace.tb_frame.f_code.co_name}" if trace else ""
        sink.report_loss(f"the reporter met {type(error).__name__}{place}")
