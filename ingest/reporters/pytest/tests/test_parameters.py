import dataclasses
import datetime
import enum
from pathlib import Path
from unittest import mock

import pytest

from testlake_pytest.parameters import spell_parameters

ROOT = Path("/checkout")
Role = enum.IntEnum("Role", "BUYER")


@dataclasses.dataclass
class User:
    name: str
    password: str = dataclasses.field(repr=False)


@pytest.mark.parametrize(
    ("value", "spelled"),
    [
        ("buyer", "buyer"),
        (None, "None"),
        (1.5, "1.5"),
        (Role.BUYER, "Role.BUYER"),
        (datetime.date(2020, 2, 29), "2020-02-29"),
        (ROOT / "data/a.csv", "data/a.csv"),
        ({"c", "a", "b"}, "{'a', 'b', 'c'}"),
        ({"b": (1, "x"), "a": []}, "{'a': [], 'b': [1, 'x']}"),
        (User("buyer", "planted"), "User(name='buyer')"),
        (KeyError, "KeyError"),
    ],
)
def test_plain_values_are_spelled_out(value, spelled):
    assert spell_parameters({"value": value}, "id", ROOT) == {"value": spelled}


@pytest.mark.parametrize(
    ("value", "spelled"),
    [(object(), "<object>"), ([mock.Mock()], "[<Mock>]"), (lambda: 0, "<function>")],
)
def test_other_objects_have_no_address_and_are_told_apart_by_id(value, spelled):
    parameters = spell_parameters({"value": value}, "guest", ROOT)
    assert parameters == {"value": spelled, "pytest id": "guest"}


def test_a_cycle_ends():
    cycle = []
    cycle.append(cycle)
    assert spell_parameters({"value": cycle}, "id", ROOT)["value"] == "[[[[[[<list>]]]]]]"
