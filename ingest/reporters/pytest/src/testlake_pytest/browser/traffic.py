"""The rolling buffer of network and console, which a failure promotes to captures.

A passing test pays only for keeping references: entries are read and formatted on a failure.
"""

from collections import OrderedDict, deque
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakSet

from testlake_pytest import clock
from testlake_pytest.attempt import Attempt
from testlake_pytest.browser.actions import listen
from testlake_pytest.browser.exchange import text_of
from testlake_pytest.wire import Json, shorten

RECENT_REQUESTS = 200
RECENT_MESSAGES = 500
_MAX_MESSAGE_CHARS = 4000
_MAX_POST_BYTES = 64 << 10


class Traffic:
    def __init__(self) -> None:
        self._contexts: WeakSet[Any] = WeakSet()
        self._started: OrderedDict[Any, float] = OrderedDict()
        self._responses: dict[Any, Any] = {}
        self._messages: deque[tuple[float, str, str]] = deque(maxlen=RECENT_MESSAGES)

    def watch(self, context: Any) -> None:
        if context in self._contexts:
            return
        self._contexts.add(context)
        # Playwright raises a listener's error in the test, so these do nothing that can fail.
        listen(context, "request", self._on_request)
        listen(context, "response", self._on_response)
        listen(context, "console", self._on_console)
        listen(context, "weberror", self._on_page_error)

    def clear(self) -> None:
        self._started.clear()
        self._responses.clear()
        self._messages.clear()

    def promote(self, attempt: Attempt) -> None:
        if self._started:
            entries = [
                _har_entry(request, self._responses.get(request), started)
                for request, started in self._started.items()
            ]
            creator = {"name": "testlake-pytest", "version": "1"}
            log = {"version": "1.2", "creator": creator, "entries": entries}
            attempt.capture_json("har", "network.har", {"log": log}, phase="failure")
        if self._messages:
            lines = (
                f"{clock.rfc3339(at)} [{level}] {text}\n" for at, level, text in self._messages
            )
            attempt.capture("console", "console.log", "text/plain", "".join(lines), phase="failure")

    def _on_request(self, request: Any) -> None:
        self._started[request] = clock.now()
        if len(self._started) > RECENT_REQUESTS:
            oldest, _ = self._started.popitem(last=False)
            self._responses.pop(oldest, None)

    def _on_response(self, response: Any) -> None:
        request = response.request
        if request in self._started:
            self._responses[request] = response

    def _on_console(self, message: Any) -> None:
        self._log(message.type, message.text)

    def _on_page_error(self, event: Any) -> None:
        self._log("pageerror", event.error.stack or event.error.message)

    def _log(self, level: str, text: object) -> None:
        self._messages.append((clock.now(), level, shorten(str(text), _MAX_MESSAGE_CHARS)))


def _har_entry(request: Any, response: Any, started: float) -> Json:
    """From what Python already holds, so it works after the browser has gone, and cannot hang."""
    timing = request.timing
    wait_ms = max(timing["responseStart"], 0)
    receive_ms = max(timing["responseEnd"] - wait_ms, 0)
    query = parse_qsl(urlsplit(request.url).query, keep_blank_values=True)
    headers = response.headers if response else {}
    entry: Json = {
        "startedDateTime": clock.rfc3339(started),
        "time": wait_ms + receive_ms,
        "request": {
            **_har_message(request.headers),
            "method": request.method,
            "url": request.url,
            "queryString": [{"name": name, "value": value} for name, value in query],
        },
        "response": {
            **_har_message(headers),
            # 0 is how browsers write a request that failed or is still waiting.
            "status": response.status if response else 0,
            "statusText": response.status_text if response else "",
            "content": {"size": -1, "mimeType": headers.get("content-type", "")},
            "redirectURL": headers.get("location", ""),
        },
        "cache": {},
        "timings": {"send": 0, "wait": wait_ms, "receive": receive_ms},
    }
    if request.failure:
        entry["response"]["_error"] = request.failure
    if posted := request.post_data_buffer:
        media_type = request.headers.get("content-type", "")
        text = text_of(posted, _MAX_POST_BYTES)
        entry["request"]["postData"] = {"mimeType": media_type, "text": text}
    return entry


def _har_message(headers: dict[str, str]) -> Json:
    return {
        "httpVersion": "",
        "headers": [{"name": name, "value": value} for name, value in headers.items()],
        "cookies": [],
        "headersSize": -1,
        "bodySize": -1,
    }
