"""What the `testlake` fixture gives a test."""

import mimetypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from testlake_pytest.attempt import MAX_CAPTURE_BYTES, Attempt, enclosing_step
from testlake_pytest.wire import contained


class Evidence:
    """Adds to the attempt that is running. With the reporter off, its methods do nothing."""

    def __init__(self, current_attempt: Callable[[], Attempt | None]) -> None:
        self._current_attempt = current_attempt

    @contextmanager
    def step(self, label: str, *, type: str = "step") -> Iterator[None]:
        """Records the block as a step, which holds the steps and attachments made inside it."""
        __tracebackhide__ = True
        attempt = self._current_attempt()
        if attempt is None:
            yield
            return
        step = attempt.begin_step(type=str(type), label=str(label))
        outer = enclosing_step.get()
        enclosing_step.set(step)
        failure = None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            # Not reset(), which raises when an async fixture ends in another context.
            enclosing_step.set(outer)
            with contained(attempt.sink):
                attempt.stop_step(step, failure)
                attempt.publish_step(step)

    def attach(
        self,
        name: str,
        content: object,
        *,
        media_type: str | None = None,
        kind: str | None = None,
    ) -> None:
        """Attaches text, bytes, the file at a `Path`, or anything else as JSON."""
        attempt = self._current_attempt()
        if attempt is None:
            return
        with contained(attempt.sink):
            step = attempt.enclosing_index()
            media_type = media_type or mimetypes.guess_type(name)[0]
            if isinstance(content, os.PathLike):
                media_type = media_type or mimetypes.guess_type(content)[0]
                try:
                    with Path(content).open("rb") as file:
                        content = file.read(MAX_CAPTURE_BYTES + 1)
                except OSError as error:
                    reason = f"cannot read the file: {error.strerror}"
                    attempt.withhold(kind or "file", name, reason, step=step)
                    return
            if isinstance(content, bytearray | memoryview):
                content = bytes(content)
            if not isinstance(content, str | bytes):
                attempt.capture_json(kind or "file", name, content, step=step)
                return
            fallback = "text/plain" if isinstance(content, str) else "application/octet-stream"
            media_type = media_type or fallback
            attempt.capture(kind or _kind_of(media_type), name, media_type, content, step=step)

    def hide(self, *values: object) -> None:
        """Has these values masked in all later evidence, and covered in screenshots."""
        if attempt := self._current_attempt():
            with contained(attempt.sink):
                attempt.hide(
                    value.decode(errors="replace") if isinstance(value, bytes) else str(value)
                    for value in values
                    if value is not None
                )


def _kind_of(media_type: str) -> str:
    return {"image": "screenshot", "video": "video"}.get(media_type.partition("/")[0], "file")
