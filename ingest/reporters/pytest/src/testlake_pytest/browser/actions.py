"""Which of Playwright's methods are steps, and what a call of one is about.

Playwright has no public way to get a locator's selector or an assertion's subject. All reading
of such private attributes is here, but for the event loop in `calls`.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from testlake_pytest.wire import Json, shorten

_MAX_LABEL_CHARS = 500
_UI_CLASSES = ("Page", "Frame", "Locator", "ElementHandle", "Keyboard", "Mouse", "Touchscreen")
_ASSERTION_CLASSES = ("PageAssertions", "LocatorAssertions", "APIResponseAssertions")
_UI_METHODS = {
    "navigate": ("goto", "reload", "go_back", "go_forward", "set_content"),
    "click": ("click", "dblclick", "tap"),
    "fill": ("fill", "type", "press_sequentially", "insert_text", "clear"),
    "press": ("press",),
    "check": ("check", "uncheck", "set_checked"),
    "select": ("select_option",),
    "upload": ("set_input_files",),
    "hover": ("hover",),
    "drag": ("drag_to", "drag_and_drop"),
    "wait": ("wait_for", "wait_for_selector", "wait_for_url", "wait_for_load_state"),
}
_REQUEST_METHODS = ("fetch", "get", "head", "post", "put", "patch", "delete")


@dataclass(frozen=True)
class Action:
    """A method that is recorded as a step of this type."""

    owner: type
    method: str
    type: str


@dataclass
class Subject:
    """What a call acts on, as far as it is known."""

    page: Any = None
    # A locator or an element handle.
    element: Any = None
    selector: str | None = None


def actions_of(api: ModuleType) -> Iterator[Action]:
    for name in _UI_CLASSES:
        owner = getattr(api, name)
        for step_type, methods in _UI_METHODS.items():
            yield from (Action(owner, each, step_type) for each in methods if hasattr(owner, each))
    for name in _ASSERTION_CLASSES:
        owner = getattr(api._generated, name)
        for method in list(vars(owner)):
            if method.startswith(("to_", "not_to_")):
                yield Action(owner, method, "assert")
    yield from (Action(api.APIRequestContext, each, "request") for each in _REQUEST_METHODS)


def subject_of(target: Any, arguments: Json) -> Subject:
    inner = target._impl_obj
    public = sys.modules[type(target).__module__].mapping.from_impl
    match type(target).__name__:
        case "Locator":
            return Subject(target.page, target, inner._selector)
        case "LocatorAssertions":
            return subject_of(public(inner._actual_locator), {})
        case "PageAssertions":
            return Subject(public(inner._actual_page))
        case "Page" | "Frame" as name:
            page = target if name == "Page" else target.page
            selector = arguments.get("selector") or arguments.get("source")
            return Subject(page, target.locator(selector) if selector else None, selector)
        case "ElementHandle":
            return Subject(element=target)
        case "Keyboard" | "Mouse" | "Touchscreen" if hasattr(inner, "_page"):
            return Subject(public(inner._page))
    return Subject()


def listen(target: Any, event: str, listener: Callable[[Any], None]) -> None:
    """As `target.on`, which would inspect the listener's signature at every event."""
    public = sys.modules[type(target).__module__].mapping.from_impl
    target._impl_obj.on(event, lambda inner: listener(public(inner)))


async def awaited_attribute(locator: Any, name: str) -> str | None:
    """Of the first match. A true coroutine under either API, so it can run beside another call."""
    value: str | None = await locator.first._impl_obj.get_attribute(name=name, timeout=None)
    return value


def is_attached(subject: Subject) -> bool:
    """A mask in a frame that has gone makes the whole screenshot fail."""
    return not subject.element._impl_obj._frame.is_detached()


def soft_failures() -> list[AssertionError]:
    """Those of `expect.soft` so far in this test. They are collected, not raised."""
    return getattr(sys.modules.get("playwright._impl._assertions"), "_soft_errors", None) or []


def describe(action: Action, subject: Subject, arguments: Json) -> Json:
    """A step's type, label, locator and value. Typed text goes in the value alone."""
    locator = subject.selector.replace("internal:", "") if subject.selector else None
    step_type, value = action.type, None
    words = [action.method.replace("_", " ").capitalize(), locator]
    if step_type == "navigate" and action.method == "goto":
        words = ["Go to", arguments.get("url")]
    elif step_type == "fill":
        value = str(arguments.get("value", arguments.get("text", "")))
    elif step_type == "press":
        key = str(arguments.get("key"))
        if len(key) == 1:
            step_type, value = "fill", key
        else:
            words = ["Press", key, locator and f"in {locator}"]
    elif step_type == "select":
        chosen = (arguments.get(name) for name in ("value", "label", "index"))
        value = next((str(each) for each in chosen if each is not None), None)
    elif step_type == "assert":
        subject_word = locator or ("page" if subject.page else "response")
        words = ["Expect", subject_word, action.method.replace("_", " ")]
        # The value of a field is typed input too.
        if "have_value" not in action.method:
            words += [_expected(each) for name, each in arguments.items() if name != "timeout"]
    label = shorten(" ".join(str(word) for word in words if word), _MAX_LABEL_CHARS)
    return {"type": step_type, "label": label, "locator": locator, "value": value}


def _expected(value: object) -> str | None:
    if isinstance(value, re.Pattern):
        return f"/{value.pattern}/"
    if isinstance(value, str):
        return f'"{value}"'
    return None if value is None or isinstance(value, bool) else str(value)
