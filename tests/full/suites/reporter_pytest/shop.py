"""A small shop on loopback: a sign-in form, a catalogue with pictures, and a JSON API.

Whatever a screenshot must cover is magenta, and the banner, which it must keep, is green.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "violet-Otter-4417"
RECOVERY_PHRASE = "maple (tundra) quartz+9"
API_TOKEN = "k3y-for-the-orders-api-5521"

STYLE = """
h1 { background: #0f0 }
input, p.private { display: block; margin: 8px; width: 300px }
.private { background: #f0f; color: #fff; border: 0 }
img { width: 48px; height: 48px }
"""
SCRIPT = """
const byId = (id) => document.getElementById(id);
async function signIn() {
  const body = JSON.stringify({ user: byId("user").value, password: byId("word").value });
  console.log("signing in with " + byId("word").value);
  const headers = { "content-type": "application/json" };
  await fetch("/api/session", { method: "POST", body, headers });
  location = "/catalogue";
}
async function add(item) {
  await fetch("/api/cart", { method: "POST", body: JSON.stringify({ item }) });
  byId("count").textContent = Number(byId("count").textContent) + 1;
  console.info("added", item);
}
async function pay() {
  const response = await fetch("/api/payment", { method: "POST" });
  throw new Error("payment answered " + response.status);
}
"""
HEAD = """<!doctype html><title>Shop</title>
<link rel="stylesheet" href="/shop.css"><script src="/shop.js"></script>
<h1>Shop</h1>"""
SIGN_IN = f"""{HEAD}
<label>User <input id="user"></label>
<label>Word <input id="word" type="password" class="private"></label>
<button onclick="byId('word').type = 'text'">Show</button>
<button onclick="signIn()">Sign in</button>
"""
ACCOUNT = f"""{SIGN_IN}
<p class="private">Your phrase is {RECOVERY_PHRASE}</p>
<p class="private" data-testlake-hide>12 Harbour Street</p>
<iframe srcdoc="<input autocomplete='cc-number' style='background: #f0f; border: 0'>"></iframe>
"""
ITEMS = "".join(
    f'<li><img src="/item-{n}.svg" alt=""><button onclick="add({n})">Add item {n}</button>'
    for n in range(6)
)
CATALOGUE = f"""{HEAD}
<input aria-label="Search"><ul>{ITEMS}</ul><p id="count">0</p>
<button onclick="pay()">Pay</button>
"""
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg"><circle cx="24" cy="24" r="20"/></svg>'
FILES = {
    "/": ("text/html", SIGN_IN),
    "/account": ("text/html", ACCOUNT),
    "/catalogue": ("text/html", CATALOGUE),
    "/shop.css": ("text/css", STYLE),
    "/shop.js": ("text/javascript", SCRIPT),
    **{f"/item-{n}.svg": ("image/svg+xml", PICTURE) for n in range(6)},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        found = FILES.get(self.path.partition("?")[0])
        self.answer(200 if found else 404, *(found or ("text/plain", "not found")))

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        status = 503 if self.path == "/api/payment" else 201
        self.answer(status, "application/json", json.dumps({"order": 1042}))

    def answer(self, status: int, media_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps requests out of the tests' captured output."""


class Server(ThreadingHTTPServer):
    # Chromium opens more connections at once than the default allows to wait.
    request_queue_size = 64


@contextmanager
def serving() -> Iterator[str]:
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
