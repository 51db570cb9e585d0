"""The system's Chromium, driven by Playwright, and axe-core's judgement of a page."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, ConsoleMessage, Page, ViewportSize, expect, sync_playwright

from support.cli import ANY_PORT
from support.polling import DEADLINE_SECONDS
from support.processes import Daemon
from support.server import Server
from support.tools import NODE_MODULES

type Theme = Literal["light", "dark"]

THEMES: tuple[Theme, ...] = ("light", "dark")
WIDE: ViewportSize = {"width": 1280, "height": 800}
NARROW: ViewportSize = {"width": 390, "height": 800}
AXE = NODE_MODULES / "axe-core/axe.min.js"

expect.set_options(timeout=DEADLINE_SECONDS * 1000)


@contextmanager
def running_browser(*flags: str) -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=flags) as browser,
    ):
        yield browser


@contextmanager
def running_demo(binary: Path, folder: Path) -> Iterator[Server]:
    """`testlake demo`, with its scratch lake and its log in `folder`."""
    variables = {"TESTLAKE_TESSERACT": "off", "TMPDIR": str(folder)}
    with Daemon([binary, "demo", "--listen", ANY_PORT], folder / "demo.log", variables) as daemon:
        yield Server(lambda _: daemon, ANY_PORT)


@contextmanager
def open_page(browser: Browser, base_url: str | None = None) -> Iterator[Page]:
    """A page with storage of its own. A script error or a breach of the policy fails the test."""
    faults: list[str] = []

    def note(message: ConsoleMessage) -> None:
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with browser.new_context(base_url=base_url, viewport=WIDE) as context:
        context.set_default_timeout(DEADLINE_SECONDS * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        yield page
    assert faults == []


def violations(page: Page) -> list[str]:
    """What axe-core finds serious or critical on the page as it stands, in either theme."""
    # Evaluated, since the content security policy would refuse a script element.
    page.evaluate(AXE.read_text())
    found = []
    for theme in THEMES:
        page.emulate_media(color_scheme=theme)
        # Without preload, axe would fetch the style sheets again.
        result = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")
        found += [
            f"{theme}: {violation['id']}: {node['html'][:200]}: {node['failureSummary']}"
            for violation in result["violations"]
            if violation["impact"] in ("serious", "critical")
            for node in violation["nodes"][:3]
        ]
    page.emulate_media(color_scheme="null")
    return found


def overflows(page: Page) -> bool:
    """Whether the page scrolls sideways on a phone."""
    page.set_viewport_size(NARROW)
    wider: bool = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    page.set_viewport_size(WIDE)
    return wider
