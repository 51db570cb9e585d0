"""Spells a test's parameters the same way in every process, since they are part of its identity."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import re
import uuid
from collections.abc import Mapping
from pathlib import Path, PurePath

from testlake_pytest.wire import shorten

_MAX_CHARS = 2000
_MAX_DEPTH = 6
_LITERAL = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    re.Pattern,
)
_READABLE = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    fractions.Fraction,
    uuid.UUID,
)


def spell_parameters(values: Mapping[str, object], case_id: str, root: Path) -> dict[str, str]:
    """An object with no dependable spelling is named by its class, and `case_id` tells it apart."""
    speller = _Speller(root)
    spelled = {name: shorten(speller.spell(value), _MAX_CHARS) for name, value in values.items()}
    if speller.met_opaque:
        spelled["pytest id"] = case_id
    return spelled


class _Speller:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.met_opaque = False

    def spell(self, value: object, depth: int = 0) -> str:
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}"
        if isinstance(value, str) and depth == 0:
            return value
        if isinstance(value, _LITERAL):
            return repr(value)
        if isinstance(value, _READABLE):
            return str(value)
        if isinstance(value, PurePath):
            # The checkout is somewhere else on every machine.
            inside = value.is_relative_to(self._root)
            return (value.relative_to(self._root) if inside else value).as_posix()
        if depth < _MAX_DEPTH and (spelled := self._spell_container(value, depth + 1)):
            return spelled
        if isinstance(value, type):
            return value.__qualname__
        # An unknown repr may hold an address, a counter or the time.
        self.met_opaque = True
        return f"<{type(value).__name__}>"

    def _spell_container(self, value: object, depth: int) -> str | None:
        if isinstance(value, list | tuple):
            return "[" + ", ".join(self.spell(each, depth) for each in value) + "]"
        if isinstance(value, set | frozenset):
            return "{" + ", ".join(sorted(self.spell(each, depth) for each in value)) + "}"
        if isinstance(value, Mapping):
            pairs = (f"{self.spell(k, depth)}: {self.spell(v, depth)}" for k, v in value.items())
            return "{" + ", ".join(sorted(pairs)) + "}"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            # repr=False is how a dataclass keeps a field out of sight.
            names = [field.name for field in dataclasses.fields(value) if field.repr]
            fields = (f"{name}={self.spell(getattr(value, name, None), depth)}" for name in names)
            return f"{type(value).__name__}({', '.join(fields)})"
        return None
