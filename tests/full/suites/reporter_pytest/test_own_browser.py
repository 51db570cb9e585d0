"""Without pytest-playwright's fixtures: the browser is gone before pytest hears of the failure."""

import asyncio

import pytest
import shop
from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright


def test_sync(base_url, browser_type_launch_args):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(**browser_type_launch_args).new_page()
        page.goto(base_url)
        page.click("#word")
        page.keyboard.type(shop.PASSWORD)
        pytest.fail("on purpose")


def test_async(base_url, browser_type_launch_args):
    async def scenario():
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(**browser_type_launch_args)
            page = await browser.new_page()
            await page.goto(base_url)
            await page.click("#word")
            await page.keyboard.type(shop.PASSWORD)
            pytest.fail("on purpose")

    asyncio.run(scenario())
