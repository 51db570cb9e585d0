"""These stop half-way, so that the test that runs them can look, or break something."""

import pytest
import shop
from playwright.sync_api import expect


def test_before():
    assert shop.FILES


@pytest.mark.regression
def test_signs_in(page, gate):
    page.goto("/")
    gate("opened")
    page.get_by_label("Word").fill(shop.PASSWORD)
    print(f"typed {shop.PASSWORD}")
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#count")).to_have_text("0")
    gate("signed-in")
