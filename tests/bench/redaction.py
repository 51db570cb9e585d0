#!/usr/bin/env python3
"""Times redaction of logs and HAR files per core, beside Sentry Relay's default data scrubbing.

    pip install --requirement tests/bench/requirements.txt
    TESTLAKE_BIN=target/release/testlake python3 tests/bench/redaction.py

Each input is about 50 MB, in files of about 5 MB, made from a seed. MB is 10^6 bytes of those
files, and a time is the least CPU time, user and system, of several rounds.

testlake's time is that of one `testlake redact` process for the whole input, with its start-up,
reading and writing, and without OCR. A second column starts a process for each file.
Relay's time is that of its native call alone, warmed up, on an event that is already JSON.
It gets each file in several forms, and the fastest counts. No form has a value longer
than a line or a body, because Relay blanks a whole value at a word such as "token" and reads no
further. The exit code is 1 if a planted secret is left in testlake's output.
"""

import argparse
import base64
import importlib
import json
import os
import random
import resource
import string
import struct
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

type Json = dict[str, Any]

FILE_BYTES = 5_000_000
FILES = 10
LINES_PER_SECRET = 500
SITE = "https://shop.example.test"
# Ends every file. Both tools mask a card number, so one that stops early is caught.
LAST_CARD = "4539578763621486"
KEPT = "end of the evidence"

NOUNS = ["order", "cart", "invoice", "product", "shipment", "review", "coupon", "address", "refund"]
VERBS = ["load", "render", "validate", "update", "submit", "resolve", "fetch", "reserve", "price"]
PROSE = (
    "the a of with for and in from your our new wool cotton linen jacket boots scarf lamp kettle "
    "soft warm light sturdy handmade classic delivery returns within days free size colour fits "
    "washes well stock café größe ships today customers also bought"
)
WORDS = PROSE.split()
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/131.0.0.0 Safari/537.36"


class Invent:
    """Made-up values from a seed. It remembers the secrets that it has handed out."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.secrets = [LAST_CARD]
        self.clock = datetime(2026, 3, 14, 9, tzinfo=UTC)

    def secret(self, length: int = 28) -> str:
        self.secrets.append(self.chars(length))
        return self.secrets[-1]

    def chars(self, length: int) -> str:
        return "".join(self.random.choices(string.ascii_letters + string.digits, k=length))

    def hex(self, length: int) -> str:
        return f"{self.random.getrandbits(4 * length):0{length}x}"

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def number(self, below: int) -> int:
        return self.random.randrange(1, below)

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def noun(self) -> str:
        return self.random.choice(NOUNS)

    def function(self) -> str:
        return self.random.choice(VERBS) + self.noun().title()

    def words(self, count: int) -> str:
        return " ".join(self.random.choices(WORDS, k=count))

    def url(self) -> str:
        return f"{SITE}/api/v2/{self.noun()}s/{self.uuid()}?page={self.number(40)}&sort=created"

    def now(self) -> str:
        self.clock += timedelta(milliseconds=self.number(90))
        return self.clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def record(self) -> Json:
        return {
            "id": self.uuid(),
            "sku": f"SKU-{self.number(100_000)}",
            "title": self.words(4),
            "price": {"amount": self.number(50_000), "currency": "EUR"},
            "inStock": self.number(5) > 1,
            "updatedAt": self.now(),
        }


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def prefix(g: Invent) -> str:
    level = g.pick("INFO", "INFO", "INFO", "DEBUG", "DEBUG", "WARN")
    if g.number(8) == 1:
        return f"\x1b[2m{g.now()}\x1b[0m \x1b[32m{level:5}\x1b[0m \x1b[36m{g.noun()}\x1b[0m:"
    return f"{g.now()} {level:5} [worker-{g.number(9)}] shop.{g.noun()}.service:"


def stack_trace(g: Invent) -> str:
    frame = g.random.choice(
        [
            "    at {function} (/srv/shop/src/{noun}/index.ts:{line}:17)",
            "\tat com.example.shop.{noun}.Service.{function}(Service.java:{line})",
            '  File "/srv/shop/{noun}/views.py", line {line}, in {function}',
        ]
    )
    frames = [
        frame.format(function=g.function(), noun=g.noun(), line=g.number(900))
        for _ in range(4 + g.number(12))
    ]
    return "\n".join([f"{g.now()} ERROR TimeoutError: {g.noun()} took over 5000ms", *frames])


# What a log prints, and how often.
LOG_ENTRIES: list[tuple[int, Callable[[Invent], str]]] = [
    (25, lambda g: f"{prefix(g)} GET {g.url()} 200 {g.number(900)}ms request_id={g.uuid()}"),
    (20, lambda g: f"{prefix(g)} {g.function()} finished in {g.number(400)}ms, 0 retries"),
    (10, lambda g: f"{prefix(g)} published {g.noun()}.changed {compact(g.record())}"),
    (10, lambda g: compact({"time": g.now(), "msg": g.function(), "trace_id": g.hex(32)})),
    (10, lambda g: f"{prefix(g)} SELECT id, total FROM {g.noun()}s WHERE id = {g.number(10**7)}"),
    (10, lambda g: f"  \x1b[32m✓\x1b[39m {g.noun()}.spec.ts:{g.number(300)} {g.words(6)} (41ms)"),
    (4, lambda g: f"{g.now()} HEAD is now at {g.hex(40)} Fix {g.function()}"),
    (4, lambda g: f"{g.now()} pulled shop/{g.noun()}@sha256:{g.hex(64)}"),
    (3, lambda g: f"{prefix(g)} cache miss key={g.noun()}:{g.number(10**6)} ttl=300"),
    (2, lambda g: f"{prefix(g)} {g.pick('token refreshed', 'password reset sent', 'auth ok')}"),
    (2, stack_trace),
]
LEAKS = [
    "retrying with Authorization: Bearer {}",
    "connecting to postgres://shop:{}@db.example.test:5432/orders",
    f"GET {SITE}/export?format=csv&api_key={{}} 403",
    "environment: NODE_ENV=test DB_PASSWORD={} PORT=8080",
    'request body {{"user":"buyer","password":"{}"}}',
]


def log(g: Invent, size_bytes: int) -> str:
    weights, makers = zip(*LOG_ENTRIES, strict=True)
    entries: list[str] = []
    while size_bytes > 0:
        entry = g.random.choices(makers, weights)[0](g)
        if g.random.random() < (entry.count("\n") + 1) / LINES_PER_SECRET:
            entry += f"\n{prefix(g)} {g.pick(*LEAKS).format(g.secret())}"
        entries.append(entry)
        size_bytes -= len(entry.encode()) + 1
    return "\n".join([*entries, f"charged card {LAST_CARD}", KEPT, ""])


def html(g: Invent) -> str:
    cards = "".join(
        f'<li class="card card--{g.noun()}" data-id="{g.uuid()}">\n'
        f'  <a href="/products/{g.number(10**5)}"><img src="/img/{g.hex(16)}.png" alt=""></a>\n'
        f"  <h2>{g.words(3)}</h2><p>{g.words(24)} &amp; more</p>\n</li>\n"
        for _ in range(10 + g.number(50))
    )
    return (
        f'<!doctype html>\n<html lang="en"><head><title>{g.words(3)}</title>\n'
        f'<script src="/static/app.{g.hex(20)}.js"></script></head>\n'
        f'<body><input type="search" name="q" value=""><ul>{cards}</ul></body></html>'
    )


def script(g: Invent) -> str:
    shapes = [
        "function {f}(e,t){{return e&&e.{n}?t.map(n=>({{...n,key:n.id,total:n.price*{i}}})):[]}}",
        'const {f}=async e=>{{const t=await fetch("/api/v2/{n}s/"+e);return t.json()}};',
        'r.createElement("div",{{className:"{n}-row-{i}",onClick:()=>{f}(e)}},"{w}");',
        'if(typeof e.{n}!=="string"||!/^[a-z]+\\d{{2}}$/.test(e.{n}))throw new Error("{w}");',
    ]
    return "".join(
        g.pick(*shapes).format(f=g.function(), n=g.noun(), i=g.number(999), w=g.words(3))
        for _ in range(50 + g.number(600))
    )


def png(g: Invent, side: int = 24) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + g.random.randbytes(3 * side) for _ in range(side)))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def pairs(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def har_entry(g: Invent, url: str, media_type: str, body: str, cookie: str, bearer: str) -> Json:
    sent = {
        "Accept": "*/*",
        "Accept-Encoding": "gzip, deflate, br",
        "Accept-Language": "en-GB,en;q=0.9",
        "Cookie": f"session={cookie}",
        "Referer": f"{SITE}/{g.noun()}s",
        "User-Agent": BROWSER,
        "traceparent": f"00-{g.hex(32)}-{g.hex(16)}-01",
    }
    if "/api/" in url:
        sent["Authorization"] = f"Bearer {bearer}"
    answered = {
        "Cache-Control": "private, max-age=0",
        "Content-Length": str(len(body)),
        "Content-Type": media_type,
        "ETag": f'W/"{g.chars(27)}"',
        "X-Request-Id": g.uuid(),
    }
    query = dict(part.split("=") for part in url.partition("?")[2].split("&") if part)
    shared = {"httpVersion": "HTTP/1.1", "headersSize": -1, "bodySize": -1}
    return {
        "startedDateTime": g.now(),
        "time": g.number(9000) / 10,
        "request": {
            "method": "GET",
            "url": url,
            "headers": pairs(sent),
            "cookies": pairs({"session": cookie}),
            "queryString": pairs(query),
            **shared,
        },
        "response": {
            "status": 200,
            "statusText": "OK",
            "headers": pairs(answered),
            "cookies": [],
            "content": {"size": len(body), "mimeType": media_type, "text": body},
            "redirectURL": "",
            **shared,
        },
        "cache": {},
        "timings": {"send": 0.2, "wait": g.number(4000) / 10, "receive": g.number(200) / 10},
    }


def sign_in(g: Invent, cookie: str, bearer: str) -> Json:
    body = compact({"access_token": bearer, "expires_in": 3600})
    entry = har_entry(g, f"{SITE}/session", "application/json", body, cookie, bearer)
    form = compact({"user": "buyer", "password": g.secret(16)})
    entry["request"] |= {
        "method": "POST",
        "postData": {"mimeType": "application/json", "text": form},
    }
    entry["response"]["headers"] += pairs({"Set-Cookie": f"session={cookie}; Path=/; HttpOnly"})
    return entry


def page_request(g: Invent, cookie: str, bearer: str) -> Json:
    (kind,) = g.random.choices(["json", "html", "script", "image"], [76, 12, 10, 2])
    if kind == "json":
        body = compact({"items": [g.record() for _ in range(g.number(25))], "next": g.url()})
        return har_entry(g, g.url(), "application/json", body, cookie, bearer)
    if kind == "html":
        return har_entry(g, f"{SITE}/{g.noun()}s", "text/html", html(g), cookie, bearer)
    url = f"{SITE}/static/{g.hex(20)}"
    if kind == "script":
        return har_entry(g, f"{url}.js", "text/javascript", script(g), cookie, bearer)
    image = base64.b64encode(png(g)).decode()
    entry = har_entry(g, f"{url}.png", "image/png", image, cookie, bearer)
    entry["response"]["content"]["encoding"] = "base64"
    return entry


def har(g: Invent, size_bytes: int) -> str:
    entries: list[Json] = []
    cookie = bearer = ""
    while size_bytes > 0:
        if len(entries) % 100 == 0:
            cookie, bearer = g.secret(32), g.secret(40)
            entries.append(sign_in(g, cookie, bearer))
        else:
            entries.append(page_request(g, cookie, bearer))
        size_bytes -= len(compact(entries[-1]).encode())
    last = har_entry(g, f"{SITE}/receipt", "text/plain", f"card {LAST_CARD}", cookie, bearer)
    entries.append({**last, "comment": KEPT})
    creator = {"name": "Playwright", "version": "1.66.1"}
    return compact({"log": {"version": "1.2", "creator": creator, "entries": entries}})


def log_events(text: str) -> list[Json]:
    lines = text.splitlines()
    return [
        {"extra": {"lines": lines}},
        {"breadcrumbs": {"values": [{"message": line} for line in lines]}},
    ]


def har_events(text: str) -> list[Json]:
    entries = json.loads(text)["log"]["entries"]
    return [
        {"extra": {"entries": entries}},
        {"breadcrumbs": {"values": [{"data": entry} for entry in entries]}},
    ]


@dataclass(frozen=True)
class Kind:
    name: str
    suffix: str
    make: Callable[[Invent, int], str]
    # The forms in which Relay can be given a file.
    events: Callable[[str], list[Json]]


KINDS = [Kind("Log", "log", log, log_events), Kind("HAR", "har", har, har_events)]


@dataclass(frozen=True)
class Pass:
    cpu_seconds: float
    output: str


class Relay:
    """Sentry's scrubber, with the settings that a new Sentry project has."""

    def __init__(self) -> None:
        try:
            self.processing = importlib.import_module("sentry_relay.processing")
        except ImportError:
            sys.exit("sentry-relay is missing: pip install -r tests/bench/requirements.txt")
        settings = {"scrubData": True, "scrubDefaults": True}
        self.config = json.dumps(self.processing.convert_datascrubbing_config(settings))
        self.scrub(compact({"extra": {"line": "Relay compiles its patterns at first use"}}))

    def scrub(self, event: str) -> Pass:
        started = time.process_time()
        output = self.processing.pii_strip_event(self.config, event, json_loads=str, json_dumps=str)
        return Pass(time.process_time() - started, output)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def redact(binary: str, paths: list[Path], scratch: Path) -> list[Pass]:
    """One process for all the files, whose time they share evenly."""
    with tempfile.TemporaryDirectory(dir=scratch) as output:
        before = children_cpu_seconds()
        done = subprocess.run(
            [binary, "redact", *paths, "-o", output],
            cwd=scratch,
            env={"TESTLAKE_TESSERACT": "off"},
            capture_output=True,
            text=True,
        )
        share = (children_cpu_seconds() - before) / len(paths)
        if done.returncode != 0:
            sys.exit(f"testlake redact exited {done.returncode}:\n{done.stderr}")
        return [Pass(share, Path(output, path.name).read_text()) for path in paths]


@dataclass(frozen=True)
class Input:
    path: Path
    secrets: list[str]


def write_inputs(kind: Kind, folder: Path, seed: int, scale: float) -> list[Input]:
    count = max(1, round(FILES * scale))
    inputs = []
    for number in range(count):
        invent = Invent(f"{seed}/{kind.name}/{number}")
        path = folder / f"{number:02}.{kind.suffix}"
        text = kind.make(invent, round(FILE_BYTES * FILES * scale / count))
        path.write_text(text)
        inputs.append(Input(path, invent.secrets))
    return inputs


@dataclass
class Total:
    cpu_seconds: float = 0
    secrets_left: int = 0

    def add(self, source: Input, passes: list[Pass]) -> None:
        best = min(passes, key=lambda each: each.cpu_seconds)
        if KEPT not in best.output or LAST_CARD in best.output:
            sys.exit(f"the end of {source.path.name} was dropped or not scanned")
        self.cpu_seconds += best.cpu_seconds
        self.secrets_left += sum(secret in best.output for secret in source.secrets)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1, help="the same seed gives the same inputs")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the inputs' size")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each file (default 3)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leaves the inputs there")
    arguments = parser.parse_args()
    if arguments.scale <= 0 or arguments.rounds < 1:
        parser.error("--scale and --rounds must be above zero")
    binary = Path(os.environ.get("TESTLAKE_BIN", "")).resolve()
    if not binary.is_file():
        parser.error("TESTLAKE_BIN must name a release build of testlake")
    relay, rounds = Relay(), range(arguments.rounds)

    leaked = 0
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        folder = (arguments.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        inputs = {k: write_inputs(k, folder, arguments.seed, arguments.scale) for k in KINDS}

        print(
            "| Input | MB | testlake, MB/s per core | With a process for each file "
            "| sentry-relay, MB/s per core | Ratio "
            "| Secrets | Left by testlake | Left by sentry-relay |"
        )
        print("| --- |" + " ---: |" * 8, flush=True)
        for kind, sources in inputs.items():
            ours, apart, theirs = Total(), Total(), Total()
            paths = [source.path for source in sources]
            together = [redact(str(binary), paths, scratch) for _ in rounds]
            for number, source in enumerate(sources):
                ours.add(source, [passes[number] for passes in together])
                apart.add(source, [redact(str(binary), [source.path], scratch)[0] for _ in rounds])
                events = map(compact, kind.events(source.path.read_text()))
                theirs.add(source, [relay.scrub(event) for event in events for _ in rounds])
            size_mb = sum(source.path.stat().st_size for source in sources) / 1e6
            print(
                f"| {kind.name} | {size_mb:.1f} | {size_mb / ours.cpu_seconds:.1f} "
                f"| {size_mb / apart.cpu_seconds:.1f} | {size_mb / theirs.cpu_seconds:.1f} "
                f"| {theirs.cpu_seconds / ours.cpu_seconds:.2f} "
                f"| {sum(len(source.secrets) for source in sources)} "
                f"| {ours.secrets_left} | {theirs.secrets_left} |",
                flush=True,
            )
            leaked += ours.secrets_left
    if leaked:
        sys.exit(f"testlake left {leaked} planted secrets in its output")


if __name__ == "__main__":
    main()
