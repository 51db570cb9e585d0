"""Made-up batches in the native format, for tests that need a known amount of evidence."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

type Batch = dict[str, Any]

JSON_HEADERS = {"content-type": "application/json"}
STEPS_PER_ATTEMPT = 3
# The attempt itself, its steps and its capture.
EVENTS_PER_ATTEMPT = STEPS_PER_ATTEMPT + 2
STARTED_AT = "2025-06-02T10:00:00Z"
LOG_TEXT = "page loaded"


def attempt(number: int, started_at: str = STARTED_AT, text: str = LOG_TEXT) -> dict[str, Any]:
    """Every fifth attempt fails, starting with the first. Each has one capture."""
    steps = [
        {"type": "click", "label": f"Open shelf {index}", "status": "passed"}
        for index in range(STEPS_PER_ATTEMPT)
    ]
    log = {"kind": "console", "name": "page.log", "media_type": "text/plain", "text": text}
    failure = {"status": "failed", "error": f"shelf {number} is empty"}
    return {
        "test": {"suite": "shelves", "name": f"lists shelf {number}"},
        "started_at": started_at,
        "steps": steps,
        "captures": [log],
        "result": failure if number % 5 == 0 else {"status": "passed"},
    }


def batch(run_id: str, attempts: int = 5) -> Batch:
    run = {"id": run_id, "project": "shop", "package": "catalogue", "started_at": STARTED_AT}
    return {"run": run, "attempts": [attempt(number) for number in range(attempts)]}


def dated_batch(
    run_id: str,
    time: datetime,
    numbers: range = range(5),
    text: str = LOG_TEXT,
    project: str = "shop",
) -> Batch:
    """The attempts of those numbers, each with `text` as its capture."""
    started_at = time.isoformat()
    run = {"id": run_id, "project": project, "package": "catalogue", "started_at": started_at}
    return {"run": run, "attempts": [attempt(number, started_at, text) for number in numbers]}


def encode(value: Batch) -> bytes:
    return json.dumps(value).encode()


def write_native(path: Path, batches: Iterable[Batch]) -> Path:
    path.write_bytes(b"".join(encode(each) + b"\n" for each in batches))
    return path
