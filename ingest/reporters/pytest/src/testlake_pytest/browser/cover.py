"""Chooses what a screenshot paints over."""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from testlake_pytest.browser.actions import Subject, is_attached

_WORDS = (
    "passw",
    "passphrase",
    "passcode",
    "pwd",
    "secret",
    "token",
    "apikey",
    "api-key",
    "api_key",
    "api key",
    "credential",
    "card",
    "cvv",
    "cvc",
    "iban",
    "email",
    "e-mail",
)
# These occur inside harmless words: shipping, footprint, classname.
_WHOLE_WORDS = ("pin", "otp", "ssn")
_NAMING_ATTRIBUTES = ("name", "id", "placeholder", "aria-label", "data-testid")
_FIELD_TESTS = (
    "[type=password i]",
    "[type=email i]",
    "[autocomplete*=password i]",
    "[autocomplete*=cc- i]",
    "[autocomplete*=one-time-code i]",
    *(f'[{name}*="{word}" i]' for name in _NAMING_ATTRIBUTES for word in _WORDS),
    *(f'[{name}~="{word}" i]' for name in _NAMING_ATTRIBUTES for word in _WHOLE_WORDS),
)
_FIELDS = "input:not([type=checkbox], [type=radio], [type=submit], [type=button]), textarea"
_ALWAYS_COVERED = "[data-testlake-hide]"
_SENSITIVE_NAME = re.compile(
    "|".join(_WORDS) + rf"|(?<![a-z])({'|'.join(_WHOLE_WORDS)})(?![a-z])", re.IGNORECASE
)
# A shorter value would match, and black out, unrelated text.
_MIN_SECRET_CHARS = 4
_MAX_SECRET_CHARS = 200
_REMEMBERED = 100


class Cover:
    """Remembers across tests, because a page can outlive the test that typed into it."""

    def __init__(self) -> None:
        self._secrets: deque[str] = deque(maxlen=_REMEMBERED)
        self._typed: deque[tuple[Subject, str, bool]] = deque(maxlen=_REMEMBERED)

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            start = secret.strip()[:_MAX_SECRET_CHARS]
            if len(start) >= _MIN_SECRET_CHARS and start not in self._secrets:
                self._secrets.append(start)

    def note_typed(self, subject: Subject, input_type: str | None, value: str) -> None:
        """A field stays covered even if "show password" later changes its type."""
        sensitive = input_type == "password" or bool(_SENSITIVE_NAME.search(subject.selector or ""))
        if sensitive:
            self.learn([value])
        if subject.selector:
            self._typed.append((subject, value, sensitive))

    def masks(self, page: Any) -> list[Any]:
        masks = []
        shown = re.compile("|".join(_spaced(secret) for secret in self._secrets))
        for frame in page.frames:
            masks.append(frame.locator(_ALWAYS_COVERED))
            masks.append(frame.locator(_FIELDS).and_(frame.locator(", ".join(_FIELD_TESTS))))
            if self._secrets:
                masks.append(frame.get_by_text(shown))
        for subject, value, sensitive in self._typed:
            secret = sensitive or any(each in value for each in self._secrets)
            if secret and subject.page is page and is_attached(subject):
                masks.append(subject.element)
        return masks


def _spaced(secret: str) -> str:
    return r"\s+".join(re.escape(word) for word in secret.split())
