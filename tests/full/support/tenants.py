"""Two projects with something in every view, so that one can be searched for the other's data.

They share a package, run ids, test names and one capture. Every other text of `HIDDEN` holds
`MARK`, and no identifier does, so a request can name its things without echoing the mark.
"""

import base64
import json
import struct
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from support.batches import Batch, encode
from support.server import Server

MARK = "okapi"
# One name starts with the other, as a check by prefix would overlook.
OWN, HIDDEN = "shop", "shop-bank"
PACKAGE = "web"
RUNS = 14
NOW = datetime.now(UTC).replace(microsecond=0)


def png(shade: int) -> str:
    """8 by 8 grey pixels, in base64."""
    header = struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0)
    rows = zlib.compress((b"\0" + bytes([shade]) * 8) * 8)
    chunks = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    )
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + chunks).decode()


@dataclass(frozen=True)
class Tenant:
    project: str
    word: str
    # Of its screenshots, and the minutes by which its runs are early.
    shade: int

    @property
    def lone_run(self) -> str:
        """The newest run, whose id and package the other project lacks."""
        return f"lone-{self.shade}"

    def attempt(self, name: str, time: datetime, status: str, ms: int, retry: int = 0) -> Batch:
        word, started_at = self.word, time.isoformat()
        error = f"{word} was refused" if status == "failed" else None
        step = {"type": "click", "label": f"Open {word}", "locator": f"#{word}", "index": 0}
        step |= {"url": f"https://{word}.example/cart", "status": status, "error": error}
        shot = {"kind": "screenshot", "phase": "visual", "name": f"{word}.png", "covered": True}
        test = {"suite": f"{word} suite", "name": name, "file": f"{word}/cart.ts"}
        return {
            "test": {**test, "story": f"{word}-1", "condition": "TC-1", "tags": [f"@{word}"]},
            "variant": "chromium",
            "retry": retry,
            "started_at": started_at,
            "attributes": {"animal": word},
            "steps": [{**step, "started_at": started_at}],
            "captures": [
                {"kind": "console", "name": f"{word}.log", "text": f"{word} loaded"},
                {"kind": "console", "name": "common.log", "text": "both projects have this"},
                {**shot, "media_type": "image/png", "data": png(self.shade), "step": 0},
            ],
            "result": {"status": status, "duration_ms": ms, "error": error, "stdout": word},
        }

    def run(self, number: int, run_id: str, package: str) -> Batch:
        """One test is flaky, one breaks, one slows down, one stops, and one never ends."""
        start = NOW - timedelta(hours=3 * (RUNS + 2 - number), minutes=self.shade)
        late = number >= RUNS - 5
        results = [
            (f"{self.word} flakes", "failed", 10, 0),
            (f"{self.word} flakes", "passed", 10, 1),
            ("pays by card", "failed" if late else "passed", 10, 0),
            (f"{self.word} slows", "passed", 900 if late else 10, 0),
            *([] if late else [(f"{self.word} stops", "passed", 10, 0)]),
            *([(f"{self.word} retires", "passed", 10, 0)] * (number == 0)),
            (f"{self.word} hangs", "passed", 10, 0),
        ]
        attempts = [
            self.attempt(name, start + timedelta(seconds=place), status, ms, retry)
            for place, (name, status, ms, retry) in enumerate(results)
        ]
        if number == RUNS:
            del attempts[-1]["result"]
        run = {"id": run_id, "project": self.project, "package": package, "branch": "main"}
        run |= {"commit": f"{self.word}{number}", "started_at": start.isoformat()}
        facts = {"environment": {"zoo": self.word}, "errors": [f"{self.word} hook"] * (number == 0)}
        end = {"finished_at": (start + timedelta(minutes=1)).isoformat()}
        return {"run": {**run, **facts, **end}, "attempts": attempts}

    def events(self) -> bytes:
        runs = [self.run(number, f"run-{number}", PACKAGE) for number in range(RUNS)]
        runs.append(self.run(RUNS, self.lone_run, self.lone_run))
        return b"".join(encode(run) + b"\n" for run in runs)

    @property
    def rules(self) -> str:
        return f'[projects.{self.project}.redaction]\nfields = ["{self.word}_number"]\n'

    def test_id(self, server: Server, verb: str) -> str:
        hits = server.items("/v1/search", q=f"{self.word} {verb}", package=PACKAGE)
        return str(hits[0]["test_id"])

    def annotate(self, admin: Server) -> None:
        """Tells the lake all that it can be told."""

        def change(method: str, path: str, body: str = "") -> Any:
            target = f"{path}{'&' if '?' in path else '?'}project={self.project}"
            headers = {"content-type": "application/json"} if method == "POST" else {}
            return admin.request(method, target, body.encode(), headers).json()

        word = self.word
        change("PUT", "/v1/plan", f"story,condition,title\n{word}-1,TC-1,Feeds the {word}\n")
        change("PUT", "/v1/owners", f"* @{word}-keepers\n")
        entry = {
            "test": self.test_id(admin, "flakes"),
            "reason": f"{word} is shy",
            "expires": "14d",
        }
        change("POST", "/v1/quarantine", json.dumps(entry))
        change("PUT", f"/v1/aliases/{self.test_id(admin, 'retires')}/{entry['test']}")
        change("PUT", f"/v1/baselines?run_id={self.lone_run}")


OWN_TENANT = Tenant(OWN, "walrus", 10)
HIDDEN_TENANT = Tenant(HIDDEN, MARK, 20)
