"""The short form of tests/bench/chaos.py."""

import pytest

from support.chaos import KINDS, expect_same, run_chaos


def test_exactly_the_sent_events_are_stored_through_every_kind_of_fault(binary, tmp_path):
    outcome = run_chaos(binary, tmp_path, events=50_000, faults=12, seconds=36, seed=1)

    assert set(outcome.faults) == set(KINDS)
    assert outcome.resent_events > 0
    assert outcome.stored_under_faults > 0


@pytest.mark.parametrize("stored", ["a", "abb", "aa", "ac"])
def test_the_comparison_notices_a_wrong_row_even_when_the_count_is_right(stored):
    with pytest.raises(AssertionError):
        expect_same("a reader", iter(stored), {"a", "b"})
