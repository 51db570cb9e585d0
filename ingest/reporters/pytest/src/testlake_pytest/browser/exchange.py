"""The request and the response of a call on an `APIRequestContext`, as API captures."""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from testlake_pytest.browser.calls import resolved
from testlake_pytest.wire import Json

MAX_BODY_BYTES = 1 << 20


def request_of(method: str, arguments: Json) -> Json:
    target: Any = arguments.get("url", arguments.get("url_or_request", ""))
    if isinstance(target, str):
        request: Json = {"method": "GET", "url": target, "headers": {}, "body": None}
    else:
        request = {name: getattr(target, name) for name in ("method", "url", "headers")}
        request["body"] = body_of(target.post_data_buffer)
    verb = arguments.get("method") if method == "fetch" else method
    request["method"] = (verb or request["method"]).upper()
    request["headers"] = dict(arguments.get("headers") or request["headers"])
    if query := arguments.get("params"):
        separator = "&" if "?" in request["url"] else "?"
        request["url"] += separator + (query if isinstance(query, str) else urlencode(query))

    if (data := arguments.get("data")) is not None:
        raw = data if isinstance(data, str | bytes) else json.dumps(data, default=str)
        request["body"] = body_of(raw)
    elif form := arguments.get("form") or arguments.get("multipart"):
        request["body"] = _fields_of(form)
    return request


async def response_of(response: Any, method: str) -> Json:
    headers = response.headers
    length = headers.get("content-length", "")
    body: object = _left_out(length)
    # Fetching a large download only to drop it would slow the test.
    if method == "HEAD" or not (length.isdecimal() and int(length) > MAX_BODY_BYTES):
        body = "[the body could not be read]"
        with suppress(Exception):  # The context may have been closed by now.
            body = body_of(await resolved(response.body()))
    return {
        "method": method,
        "url": response.url,
        "status": response.status,
        "headers": headers,
        "body": body,
    }


def body_of(raw: bytes | str | None) -> object:
    """A JSON value, or else text. Binary and large bodies are left out whole, never cut."""
    if not raw:
        return None
    text = text_of(raw, MAX_BODY_BYTES)
    try:
        # NaN and infinities are not JSON, and would spoil the capture around them.
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError, RecursionError:
        return text
    return value


def text_of(raw: bytes | str, limit: int) -> str:
    if len(raw) <= limit:
        with suppress(UnicodeDecodeError):
            return raw if isinstance(raw, str) else raw.decode()
    return _left_out(len(raw))


def _left_out(size: object) -> str:
    return f"[{size} bytes left out]"


def _fields_of(form: object) -> object:
    if not isinstance(form, dict):
        return f"[a {type(form).__name__} left out]"
    return {
        name: value if isinstance(value, str | int | float) else "[a file left out]"
        for name, value in form.items()
    }
