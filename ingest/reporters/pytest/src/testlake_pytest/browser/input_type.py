"""The type of the field that a step types in, which tells the redactor a password."""

import asyncio
from contextlib import suppress

from testlake_pytest.browser.actions import Subject, awaited_attribute
from testlake_pytest.browser.calls import resolved, start_for

_TIMEOUT_MS = 500


class InputType:
    """Asked for early, because typing may submit the form and take the field away."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._found: str | None = None
        self._asking: asyncio.Task[None] | None = None

    async def before_typing(self) -> None:
        if self._subject.selector:
            # Beside the action, which needs several trips to the browser before it types.
            self._asking = start_for(self._subject.element, self._ask_beside())
        else:
            await self._ask()

    async def after_typing(self, *, typed: bool) -> str | None:
        """None if the field was not found."""
        if self._asking:
            self._asking.cancel()
        if self._found is None and typed:
            await self._ask()
        return self._found

    async def _ask_beside(self) -> None:
        with suppress(Exception):
            self._found = (await awaited_attribute(self._subject.element, "type") or "").lower()

    async def _ask(self) -> None:
        subject = self._subject
        with suppress(Exception):
            if subject.selector:
                found = subject.element.first.get_attribute("type", timeout=_TIMEOUT_MS)
            elif subject.element:
                found = subject.element.get_attribute("type")
            else:
                # The keyboard. The root always matches, so this never waits for something to focus.
                focused = subject.page.locator(":root, :focus").last
                found = focused.get_attribute("type", timeout=_TIMEOUT_MS)
            self._found = str(await resolved(found) or "").lower()
