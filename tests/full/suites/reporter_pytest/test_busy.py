"""More steps, requests and console messages than the rolling buffer holds."""

import pytest

CHATTER = """async () => {
  for (let n = 0; n < 250; n++) await fetch("/shop.css?n=" + n);
  for (let n = 0; n < 600; n++) console.log("line " + n);
}"""


def test_busy(page, testlake):
    page.goto("/")
    for number in range(60):
        with testlake.step(f"step {number}"):
            pass
    page.evaluate(CHATTER)
    pytest.fail("on purpose")
