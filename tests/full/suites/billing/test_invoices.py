"""A sample suite whose results depend on the release under test. See support/history.py."""

import os

import pytest

RELEASE = int(os.environ["SHOP_RELEASE"])
SLOW_NETWORK = os.environ["SHOP_NETWORK"] == "slow"
PASSWORD = os.environ["SHOP_PASSWORD"]


@pytest.fixture
def covers(record_property):
    def record(story, condition):
        record_property("story", story)
        record_property("condition", condition)

    return record


@pytest.mark.parametrize(("prices", "total"), [([5], 5), ([5, 7], 12)], ids=["one", "two"])
def test_totals_the_lines(covers, prices, total):
    covers("S01", "TC-01")
    assert sum(prices) == total


def test_deducts_a_voucher(covers):
    """Broken by release 2, and never fixed."""
    covers("S01", "TC-02")
    ledger = f"postgres://billing:{PASSWORD}@ledger.example.test/invoices"
    print(f"connecting to {ledger}")
    if RELEASE >= 2:
        raise ValueError(f"the discount is missing from {ledger}")


def test_charges_the_card(covers):
    """Flaky."""
    covers("S02", "TC-03")
    print(f"POST /charges\nAuthorization: Bearer {PASSWORD}")
    if SLOW_NETWORK:
        raise TimeoutError("the payment provider did not answer")


def test_rounds_the_tax(covers):
    """Broken in release 1, and fixed since."""
    covers("S02", "TC-04")
    tax_cents = round(19.6) if RELEASE >= 2 else int(19.6)
    assert tax_cents == 20


def test_refunds_an_invoice(covers):
    covers("S03", "TC-05")
    pytest.skip("refunds are not built yet")
