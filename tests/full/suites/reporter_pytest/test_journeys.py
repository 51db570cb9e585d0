"""The benchmark's suite: $JOURNEYS purchases, with no tag and no pause."""

import os

import pytest
import shop
from playwright.sync_api import expect


@pytest.mark.parametrize("journey", range(int(os.environ.get("JOURNEYS", "1"))))
def test_purchase(page, journey):
    page.goto("/")
    page.get_by_label("User").fill(f"buyer-{journey}")
    page.get_by_label("Word").fill(shop.PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("listitem")).to_have_count(6)
    page.get_by_label("Search").fill("lamp")
    for count in range(1, 4):
        page.get_by_role("button", name=f"Add item {count}").click()
        expect(page.locator("#count")).to_have_text(str(count))
    expect(page.request.post("/api/orders", data={"journey": journey})).to_be_ok()
