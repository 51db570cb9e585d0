"""One attempt, published piece by piece."""

import base64
import itertools
import json
from collections import deque
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from testlake_pytest import clock
from testlake_pytest.wire import Json, Sink, encode, shorten

MAX_CAPTURE_BYTES = 32 << 20
RECENT_STEPS = 50
_MAX_ERROR_CHARS = 4000
# No value, error or attribute: only in a step's own fields does the redactor know typed input.
_TRAIL_FIELDS = ("index", "type", "label", "locator", "url", "status", "started_at", "duration_ms")


@dataclass
class Step:
    """A step that has begun."""

    attempt: Attempt
    index: int
    fields: Json
    started: float


# The innermost `with testlake.step(...)`. Each thread and task has its own.
enclosing_step: ContextVar[Step | None] = ContextVar("testlake_step", default=None)


class Attempt:
    def __init__(self, sink: Sink, identity: Json, retry: int) -> None:
        self.sink = sink
        self.tags: list[str] = identity["test"]["tags"]
        self.hidden: list[str] = []
        self._started = clock.now()
        self._identity = identity | {"retry": retry, "started_at": clock.rfc3339(self._started)}
        self._indexes = itertools.count()
        self._recent_steps: deque[Json] = deque(maxlen=RECENT_STEPS)
        self._publish({})

    def enclosing_index(self) -> int | None:
        step = enclosing_step.get()
        # A step in a module's fixture stays open after the attempt that set it up.
        return step.index if step and step.attempt is self else None

    def begin_step(self, **fields: object) -> Step:
        fields["parent"] = self.enclosing_index()
        return Step(self, next(self._indexes), fields, clock.now())

    def stop_step(self, step: Step, error: BaseException | None) -> None:
        """Fixes the step's time and status, so that collecting its evidence is not counted."""
        step.fields |= {
            "index": step.index,
            "started_at": clock.rfc3339(step.started),
            "duration_ms": clock.elapsed_ms(step.started),
            "status": "passed",
        }
        if isinstance(error, pytest.skip.Exception):
            step.fields["status"] = "skipped"
        elif error is not None:
            step.fields["status"] = "failed"
            step.fields["error"] = shorten(f"{type(error).__name__}: {error}", _MAX_ERROR_CHARS)

    def publish_step(self, step: Step) -> None:
        fields = {name: value for name, value in step.fields.items() if value is not None}
        self._recent_steps.append({name: fields[name] for name in _TRAIL_FIELDS if name in fields})
        self._publish({"steps": [fields]})

    def capture(
        self, kind: str, name: str, media_type: str, content: bytes | str, **fields: object
    ) -> None:
        if len(content) > MAX_CAPTURE_BYTES:
            reason = f"over the reporter's limit of {MAX_CAPTURE_BYTES >> 20} MiB"
            self.withhold(kind, name, reason, **fields)
            return
        if isinstance(content, str):
            fields["text"] = content
        else:
            fields["data"] = base64.b64encode(content).decode()
        capture = {"kind": kind, "name": name, "media_type": media_type, **fields}
        self._publish({"captures": [capture]})

    def capture_json(self, kind: str, name: str, content: object, **fields: object) -> None:
        text = json.dumps(content, ensure_ascii=False, default=str)
        self.capture(kind, name, "application/json", text, **fields)

    def withhold(self, kind: str, name: str, reason: str, **fields: object) -> None:
        """Records that a capture was wanted, and why there is none."""
        self._publish({"captures": [{"kind": kind, "name": name, "withheld": reason, **fields}]})

    def hide(self, values: Iterable[str]) -> None:
        if new := [value for value in values if value and value not in self.hidden]:
            self.hidden += new
            self._publish({"hide": new})

    def finish(self, result: Json) -> None:
        if result["status"] == "failed" and self._recent_steps:
            self.capture_json("file", "steps.json", list(self._recent_steps), phase="failure")
        self._publish({"result": {"duration_ms": clock.elapsed_ms(self._started), **result}})

    def _publish(self, fragment: Json) -> None:
        self.sink.send(encode({"attempts": [self._identity | fragment]}))
