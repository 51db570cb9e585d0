"""A field that only its type marks as secret, which may come late, and goes once it is filled."""

import asyncio

from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

DELAYS_MS = (0, 900)
PAGE = """<body><script>{
  const show = () => (document.body.innerHTML = '<input type=password oninput="this.remove()">');
  DELAY ? setTimeout(show, DELAY) : show();
}</script>"""


def test_sync(browser_type_launch_args):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(**browser_type_launch_args).new_page()
        for delay_ms in DELAYS_MS:
            word = f"quiet-harbour-{delay_ms}-one"
            page.set_content(PAGE.replace("DELAY", str(delay_ms)))
            page.fill("input", word)
            print("the page saw", word)


def test_async(browser_type_launch_args):
    async def scenario():
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(**browser_type_launch_args)
            page = await browser.new_page()
            for delay_ms in DELAYS_MS:
                word = f"quiet-harbour-{delay_ms}-two"
                await page.set_content(PAGE.replace("DELAY", str(delay_ms)))
                await page.fill("input", word)
                print("the page saw", word)

    asyncio.run(scenario())
