"""Real time, even in a test that freezes or moves the clock."""

import time

# freezegun swaps the clocks that modules hold by name, but does not look inside a tuple;
# time-machine moves the wall clock, but not this counter.
_COUNTER = (time.perf_counter,)
_EPOCH_OFFSET = time.time() - time.perf_counter()


def now() -> float:
    """Seconds since the epoch. It never goes back."""
    return _EPOCH_OFFSET + _COUNTER[0]()


def elapsed_ms(since: float) -> float:
    return round((now() - since) * 1000, 3)


def rfc3339(instant: float) -> str:
    seconds, micros = divmod(int(instant * 1_000_000), 1_000_000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{micros:06}Z"
