"""Waiting for a condition, with a deadline."""

import time
from collections.abc import Callable

# Generous, because a debug build shares a small machine with a broker. Only a failure waits it out.
DEADLINE_SECONDS = 90.0


def poll_until[T](
    probe: Callable[[], T | None],
    what: str,
    *,
    seconds: float = DEADLINE_SECONDS,
    interval_seconds: float = 0.1,
) -> T:
    """Returns the probe's first true value. `what` completes "timed out waiting for ..."."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out after {seconds:.0f} s waiting for {what}")
        time.sleep(interval_seconds)
    return value


def poll_until_equal[T](
    probe: Callable[[], T], expected: T, *, seconds: float = DEADLINE_SECONDS
) -> None:
    """Waits until the probe returns `expected`; a failure shows what it returned last."""
    deadline = time.monotonic() + seconds
    while (value := probe()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"after {seconds:.0f} s: got {value!r}, expected {expected!r}")
        time.sleep(0.2)
