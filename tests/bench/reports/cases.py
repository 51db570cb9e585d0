"""The tests behind every report. A case depends only on its number, so it can be made twice."""

import functools
import hashlib
import json
import random
import struct
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

FIRST_START_MS = 1_790_000_000_000
CASES_PER_SUITE = 20
FAILURE_RATE = 0.03
SKIP_RATE = 0.01
SITE = "https://shop.example.test"

AREAS = ("cart", "billing", "search", "accounts", "shipping", "catalogue", "returns", "reviews")
VERBS = ("adds", "removes", "renames", "shows", "rejects", "keeps", "sorts", "exports", "merges")
NOUNS = ("invoice", "address", "voucher", "order", "parcel", "wishlist", "refund", "gift", "price")
WHENS = ("for a guest", "after a reload", "in another currency", "when offline", "on a slow link")
ACTIONS = ("click", "fill", "click", "assertion")


@dataclass(frozen=True)
class Step:
    type: str
    label: str
    locator: str
    value: str
    url: str
    start_ms: int
    duration_ms: int
    status: str
    error: str


@dataclass(frozen=True)
class Case:
    number: int
    area: str
    suite: str
    name: str
    status: str
    duration_ms: int
    error: str
    stack: str
    stdout: str

    @property
    def start_ms(self) -> int:
        return FIRST_START_MS + self.number * 250

    @property
    def stop_ms(self) -> int:
        return self.start_ms + self.duration_ms

    @property
    def story(self) -> str:
        return f"S{self.number // 50:02}"

    @property
    def identifier(self) -> str:
        return self.name.replace(" ", "_")

    def id(self, role: str) -> str:
        digest = hashlib.blake2b(f"{self.number} {role}".encode(), digest_size=16).digest()
        return str(uuid.UUID(bytes=digest, version=4))

    @functools.cached_property
    def steps(self) -> list[Step]:
        """Three to eight. A failed case fails at the last."""
        chance = random.Random(f"steps {self.number}")
        count, steps = chance.randint(3, 8), []
        url = f"{SITE}/{self.area}/{chance.randrange(10_000)}?page={chance.randint(1, 9)}"
        for index in range(count):
            action, noun = chance.choice(ACTIONS) if index else "navigate", chance.choice(NOUNS)
            value = f"{noun} {chance.randrange(1000)}" if action == "fill" else ""
            label = {
                "navigate": f"I open the {self.area} page",
                "click": f"I choose {noun} {chance.randint(1, 40)}",
                "fill": f'I enter "{value}" as the {noun}',
                "assertion": f"the {noun} total is {chance.randrange(500)}",
            }[action]
            error = self.error if index == count - 1 else ""
            status = "passed" if self.status == "failed" and not error else self.status
            share = self.duration_ms // count
            start_ms, duration_ms = self.start_ms + index * share, chance.randint(0, share)
            locator = f"[data-testid={self.area}-{noun}]"
            steps.append(
                Step(action, label, locator, value, url, start_ms, duration_ms, status, error)
            )
        return steps


def case(number: int) -> Case:
    chance, group = random.Random(number), number // CASES_PER_SUITE
    area, noun = AREAS[group % len(AREAS)], chance.choice(NOUNS)
    suite = f"{area.title()}{NOUNS[group % len(NOUNS)].title()}{group}"
    name = f"{chance.choice(VERBS)} {noun} {number} {chance.choice(WHENS)}"
    luck, error, stack, stdout = chance.random(), "", "", ""
    status = "failed" if luck < FAILURE_RATE else "skipped" if luck > 1 - SKIP_RATE else "passed"
    if status == "failed":
        error = f"expected the {noun} total to be {chance.randrange(500)}, but it was <empty>"
        frames = (
            f"    at {chance.choice(VERBS)} (src/{area}/{chance.choice(NOUNS)}.ts:{line}:9)"
            for line in chance.sample(range(1, 900), chance.randint(6, 24))
        )
        stack = "\n".join([f"AssertionError: {error}", *frames])
    if status == "failed" or chance.random() < 0.1:
        stdout = "".join(
            f"INFO GET {SITE}/api/{area}/{chance.randrange(10**6)} answered 200 in {took} ms\n"
            for took in chance.sample(range(2, 400), chance.randint(1, 6))
        )
    duration_ms = 10 + int(chance.expovariate(1 / 800))
    return Case(number, area, suite, name, status, duration_ms, error, stack, stdout)


def cases(numbers: range) -> Iterator[Case]:
    return map(case, numbers)


def suites(numbers: range) -> Iterator[list[Case]]:
    for start in range(0, len(numbers), CASES_PER_SUITE):
        yield list(cases(numbers[start : start + CASES_PER_SUITE]))


def instant(milliseconds: int) -> str:
    time = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def line(document: object) -> str:
    return json.dumps(document, separators=(",", ":")) + "\n"


def screenshot(seed: str) -> bytes:
    """A PNG of about 20 kB, different for each seed: a white page with some noisy rows."""
    width, height, chance = 640, 400, random.Random(seed)
    rows = (chance.randbytes(width) if row % 14 == 0 else b"\xff" * width for row in range(height))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows), 1),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
