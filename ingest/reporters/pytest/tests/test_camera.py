"""A screenshot that fails is tried again, unless that would only hold up the test."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from testlake_pytest.attempt import Attempt
from testlake_pytest.browser.calls import run_sync
from testlake_pytest.browser.camera import Camera
from testlake_pytest.browser.cover import Cover

NAVIGATED = RuntimeError("Execution context was destroyed")


def photograph(outcomes, *, closed=False):
    """The capture, and the masks of each try. Every try finds a new frame."""
    lines = []
    attempt = Attempt(SimpleNamespace(send=lines.append), {"test": {"tags": []}}, 0)
    page = Mock(frames=[Mock()], is_closed=lambda: closed)
    screenshot = Mock(side_effect=outcomes)

    def navigate_and_shoot(**options):
        page.frames = [Mock()]
        return screenshot(**options)

    page.screenshot = navigate_and_shoot
    run_sync(Camera(attempt, Cover()).at_failure(page))
    (capture,) = json.loads(lines[-1])["attempts"][0]["captures"]
    return capture, [call.kwargs["mask"] for call in screenshot.call_args_list]


def test_a_shot_that_navigations_spoil_is_taken_again_with_new_masks():
    capture, masks = photograph([NAVIGATED, NAVIGATED, b"png"])
    assert capture["data"] == "cG5n"
    assert masks[0] != masks[1] != masks[2]


@pytest.mark.parametrize(
    ("error", "closed", "tries"),
    [(NAVIGATED, False, 4), (NAVIGATED, True, 1), (TimeoutError(), False, 1)],
    ids=["restless", "closed", "frozen"],
)
def test_a_page_that_gives_no_shot_leaves_a_withheld_capture(error, closed, tries):
    capture, masks = photograph(error, closed=closed)
    assert capture["withheld"] == f"the page gave no screenshot: {type(error).__name__}"
    assert len(masks) == tries
