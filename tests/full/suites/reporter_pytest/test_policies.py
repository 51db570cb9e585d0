import pytest
import shop
from playwright.sync_api import expect


def add_an_item(page):
    page.goto("/catalogue")
    page.get_by_role("button", name="Add item 1").click()
    expect(page.locator("#count")).to_have_text("1")


@pytest.mark.story("S01", condition="TC-01")
def test_untagged(page):
    add_an_item(page)


@pytest.mark.smoke
def test_smoke(page):
    add_an_item(page)


@pytest.mark.sanity
def test_sanity(page):
    add_an_item(page)


@pytest.mark.regression
def test_regression(page):
    add_an_item(page)


@pytest.mark.visual
def test_visual(page):
    add_an_item(page)


def test_payment_fails(page):
    page.goto("/")
    page.get_by_label("User").fill("buyer")
    page.get_by_label("Word").fill(shop.PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    with page.expect_event("pageerror"):
        page.get_by_role("button", name="Pay").click()
    expect(page.locator("#count")).to_have_text("paid", timeout=200)


def test_api(page):
    response = page.request.post(
        "/api/orders", data={"item": 3}, headers={"Authorization": f"Bearer {shop.API_TOKEN}"}
    )
    expect(response).to_be_ok()


def test_secrets_on_screen(page, testlake):
    testlake.hide(shop.RECOVERY_PHRASE)
    page.goto("/account")
    page.get_by_label("Word").fill(shop.PASSWORD)
    page.get_by_role("button", name="Show").click()
    pytest.fail("on purpose")


def test_soft_assertion(page):
    page.goto("/")
    expect.soft(page).to_have_title("Bank", timeout=200)
    expect(page).to_have_title("Shop")
