"""The run page, the attempt viewer, the recorder and the reports, in Chromium."""

import base64
import html
import io
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, expect

from support.browser import open_page, overflows, running_browser, violations
from support.cli import Cli
from support.polling import poll_until_equal
from support.server import Server
from support.stores import folder_lake

type Json = dict[str, Any]

SCRIPT = "document.title='ran'"
HOSTILE = f'"><img src=x onerror="{SCRIPT}"></style>|[a](b) {{noformat}}```'
PASSWORD = "plum-Tree-4471"
FAKE_SCREEN = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
COUNT_REQUESTS_TO_SHARE = """
    const share = navigator.mediaDevices.getDisplayMedia.bind(navigator.mediaDevices);
    window.asked = 0;
    navigator.mediaDevices.getDisplayMedia = (options) => (window.asked++, share(options));
"""
HAR = {
    "log": {
        "entries": [
            {
                "time": 23,
                "request": {"method": "GET", "url": "https://shop.example/offers"},
                "response": {"status": 404},
            }
        ]
    }
}


def png(dark_rows: int) -> bytes:
    """160 by 100 grey pixels."""
    rows = b"".join(b"\0" + (b"\x20" if y < dark_rows else b"\xff") * 160 for y in range(100))
    header = struct.pack(">IIBBBBB", 160, 100, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    )


def screenshot(phase: str, dark_rows: int, step: int | None = None) -> Json:
    data = base64.b64encode(png(dark_rows)).decode()
    content = {"name": f"{phase}.png", "media_type": "image/png", "data": data}
    return {"kind": "screenshot", "phase": phase, "step": step, "covered": True, **content}


def document(kind: str, content: object, step: int | None = None) -> Json:
    return {"kind": kind, "step": step, "name": f"{kind}.json", "text": json.dumps(content)}


def voucher(day: int, retry: int, status: str) -> Json:
    error = "expected -10.00 but found -1.00" if status == "failed" else None
    rows = 35 if error else 10
    steps: list[Json] = [
        {"type": "fill", "label": "Fill the password", "locator": "#password", "value": PASSWORD},
        {"type": "click", "label": "Apply", "attributes": {"element": '{"tag": "button"}'}},
        {"label": "Check the total", "locator": "#total", "status": status, "error": error},
    ]
    times = [f"2026-03-0{day}T10:0{retry}:0{second}Z" for second in range(len(steps))]
    return {
        "test": {"name": "applies a voucher"},
        "variant": "chromium",
        "retry": retry,
        "started_at": times[0],
        "steps": [
            {"status": "passed", "started_at": time, "duration_ms": 900, **step}
            for step, time in zip(steps, times, strict=True)
        ],
        "captures": [
            screenshot("before", 5, step=1),
            screenshot("after", rows, step=1),
            screenshot("visual", rows),
            document("api_request", {"method": "POST", "headers": {"Cookie": "id=1"}}, step=1),
            document("api_response", {"status": 200, "body": {"discount": -1}}, step=1),
            document("heal", {"originalSelector": "#apply", "healedSelector": "#use"}, step=1),
            document("har", HAR),
            {"kind": "console", "name": "console.log", "text": "a line of the log\n" * 3},
            {"kind": "video", "name": "clip.webm", "withheld": "over the size limit"},
        ],
        "result": {"status": status, "duration_ms": 3000, "error": error},
    }


def hostile() -> Json:
    markup = f"<html><script>{SCRIPT}</script></html>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><script>{SCRIPT}</script></svg>'
    return {
        "test": {"name": HOSTILE, "suite": HOSTILE, "tags": [HOSTILE]},
        "variant": HOSTILE,
        "steps": [{"label": HOSTILE, "locator": HOSTILE, "attributes": {"element": "[1]"}}] * 2,
        "captures": [
            {"kind": "file", "name": HOSTILE, "media_type": "text/html", "text": markup},
            {"kind": "screenshot", "name": "a.svg", "media_type": "image/svg+xml", "text": svg},
            document("har", {"log": {"entries": [7, {"time": "x", "request": {"url": [1]}}]}}),
            document("api_response", {"status": HOSTILE, "headers": 3, "body": HOSTILE}),
            document("heal", {"originalSelector": {"a": HOSTILE}, "healedSelector": 5}),
            {"kind": "trace", "name": "trace.txt", "text": "a trace"},
        ],
        "result": {"status": "failed", "error": HOSTILE, "stack": HOSTILE, "stdout": HOSTILE},
    }


def batch(run_id: str, day: int, attempts: list[Json], package: str = "cart") -> str:
    run = {"id": run_id, "project": "shop", "package": package, "environment": {"os": "linux"}}
    run["started_at"] = f"2026-03-0{day}T10:00:00Z"
    return json.dumps({"run": run, "attempts": attempts})


@pytest.fixture(scope="module")
def cli(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cli]:
    folder = tmp_path_factory.mktemp("viewer")
    with Cli(binary, folder, folder_lake(folder / "lake")) as cli:
        yield cli


@pytest.fixture(scope="module")
def server(cli: Cli) -> Server:
    untimed = [
        {"test": {"name": f"case {number:02}"}, "result": {"status": "passed", "duration_ms": 5}}
        for number in range(60)
    ]
    failures = [{"test": {"name": name}, "result": {"status": "failed"}} for name in "cab"]
    batches = [
        batch("green", 1, [voucher(1, 0, "passed")]),
        batch("red", 2, [voucher(2, 0, "failed"), voucher(2, 1, "passed")]),
        batch("red", 2, untimed, package="search"),
        batch("hostile", 3, [hostile()]),
        batch(HOSTILE, 4, [*failures, *untimed[:1]], package="search"),
    ]
    (cli.folder / "runs.ndjson").write_text("\n".join(batches))
    (cli.folder / "plan.csv").write_text("story,condition\nPAY-1,TC-01\nPAY-1,TC-02\nPAY-2,TC-03\n")
    no_ocr = {"TESTLAKE_TESSERACT": "off"}
    cli.run("ingest", "runs.ndjson", variables=no_ocr)
    cli.run("plan", "plan.csv", "--project", "shop")
    cli.run("baseline", "set", "--run-id", "green")
    return cli.serve(variables=no_ocr)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with running_browser(*FAKE_SCREEN) as browser:
        yield browser


@pytest.fixture
def page(browser: Browser, server: Server) -> Iterator[Page]:
    with open_page(browser, server.url) as page:
        yield page


def failure_in(server: Server, run_id: str) -> str:
    [failure] = server.items("/v1/search", run_id=run_id, status="failed")
    return f"/runs/{run_id}/tests/{failure['test_id']}"


def assert_usable(page: Page) -> None:
    assert violations(page) == []
    assert not overflows(page)


def assert_loaded(image: Locator) -> None:
    image.scroll_into_view_if_needed()
    expect(image).to_have_js_property("naturalWidth", 160)


def test_a_run_leads_to_its_failing_step(page: Page) -> None:
    page.goto("/runs/red")
    page.get_by_role("link", name="shop / cart").click()
    expect(page.locator("#failures")).to_contain_text("passed on a retry")
    expect(page.locator(".step-bars i")).to_have_count(6)
    expect(page.locator("#tests")).not_to_contain_text("start times")
    assert_usable(page)

    page.locator("#failures").get_by_role("link", name="applies a voucher").click()
    page.locator("#error").get_by_role("link", name="Check the total").click()
    expect(page.locator(".step:target .error")).to_have_text("expected -10.00 but found -1.00")
    expect(page.locator("#step-0 summary .redacted")).to_be_visible()
    for shown in ["<button>", "#apply became #use", '"discount": -1', "header:cookie"]:
        expect(page.locator("#step-1")).to_contain_text(shown)
    expect(page.locator(".network")).to_contain_text("/offers")
    expect(page.locator(".panel", has_text="console.log")).to_contain_text("a line of the log")
    expect(page.locator(".withheld")).to_contain_text("over the size limit")
    assert PASSWORD not in page.content()
    assert_usable(page)

    page.locator(".attempts").get_by_role("link", name="retry 1").click()
    expect(page.locator(".attempts [aria-current]")).to_contain_text("passed")
    expect(page.locator("#error")).to_have_count(0)


def test_a_run_without_start_times_says_so_and_is_paged(page: Page) -> None:
    page.goto("/runs/red?package=search")
    expect(page.locator("#tests")).to_contain_text("gave no start times")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".timeline tbody tr")).to_have_count(10)


def test_each_way_to_compare_screenshots(page: Page, server: Server) -> None:
    page.goto(failure_in(server, "red"))
    comparison = page.locator("#step-1 .comparison")
    before, after = comparison.locator(".layers img").all()
    assert_loaded(before)
    comparison.get_by_role("slider").fill("25")
    expect(before).to_have_css("clip-path", "inset(0px 75% 0px 0px)")

    comparison.get_by_label("Overlay").check()
    expect(before).to_have_css("opacity", "0.25")

    comparison.get_by_label("Side by side").check()
    left, right = before.bounding_box(), after.bounding_box()
    assert left
    assert right
    assert left["x"] + left["width"] <= right["x"]

    comparison.get_by_label("Pixel diff").check()
    page.reload()
    expect(before).to_be_hidden()
    assert_loaded(comparison.locator(".difference"))

    expect(page.locator("#last-pass").get_by_role("link", name="green")).to_be_visible()
    assert_loaded(page.get_by_alt_text("Screenshot: last pass"))
    expect(page.locator(".baseline")).to_contain_text("25.0% of pixels changed")


def test_the_history_strip_and_its_keys_lead_to_other_attempts(page: Page, server: Server) -> None:
    page.goto(failure_in(server, "red"))
    marks = page.locator("#history .strip a")
    assert [mark.get_attribute("data-status") for mark in marks.all()] == [
        "passed",
        "flaky",
        "passed",
    ]
    expect(marks.nth(1)).to_have_attribute("aria-current", "true")
    for key, address in [("]", "/red/.*retry=1"), ("[", "/red/.*retry=0"), ("[", "/green/")]:
        page.keyboard.press(key)
        page.wait_for_url(re.compile(address))
    marks.last.click()
    expect(page.locator(".attempts [aria-current]")).to_contain_text("retry 1")
    page.get_by_role("searchbox").press("[")
    expect(page.get_by_role("searchbox")).to_have_value("[")


def test_the_arrows_go_through_a_runs_failures(page: Page) -> None:
    page.goto("/runs?status=failed&package=search")
    page.get_by_role("link", name=HOSTILE[:50]).click()
    expect(page.locator("#failures .name")).to_have_text(["a", "b", "c"])
    page.locator("#tests").get_by_role("link", name="case 00").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("case 00")
    for key, name in [("Right", "a"), ("Right", "b"), ("Right", "c"), ("Left", "b")]:
        page.wait_for_load_state()
        page.keyboard.press(f"Arrow{key}")
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator(".pager")).to_contain_text("2 of 3 tests")

    # The run's id is hostile, and the packet is named after it.
    with page.expect_download() as download:
        page.get_by_role("link", name="Evidence packet").click()
    assert re.fullmatch(r"[\w.-]+\.zip", download.value.suggested_filename)


def test_a_run_of_100_000_tests_and_a_log_of_50_mb_are_paged(
    browser: Browser, binary: Path, tmp_path: Path
) -> None:
    log = "".join(f"line {number} {'of the log ' * 8}\n" for number in range(500_000))
    assert len(log) > 50_000_000
    attempts: list[Json] = [
        {"test": {"name": f"case {number:05}"}, "result": {"status": status}}
        for number, status in enumerate(["failed", *["passed"] * 9] * 10_000)
    ]
    attempts[0]["captures"] = [{"kind": "console", "name": "big.log", "text": log}]
    (tmp_path / "run.ndjson").write_text(batch("big", 1, attempts))
    sizes = []
    with Cli(binary, tmp_path, folder_lake(tmp_path / "lake")) as cli:
        cli.run("ingest", "run.ndjson")
        with open_page(browser, cli.serve().url) as page:
            page.on("response", lambda answer: sizes.append(int(answer.headers["content-length"])))
            page.goto("/runs/big")
            expect(page.locator("#failures")).to_contain_text("40 of 10,000 failed")
            page.keyboard.press("ArrowRight")
            expect(page.locator(".pager")).to_contain_text("51\N{EN DASH}100 of 100,000")
            expect(page.locator(".timeline tbody tr")).to_have_count(50)

            page.get_by_role("link", name="Previous").click()
            page.locator("#tests").get_by_role("link", name="case 00000").click()
            page.get_by_role("link", name="Text").click()
            expect(page.locator("pre")).to_contain_text("line 0 of")
            page.get_by_role("link", name="Last").click()
            expect(page.locator("pre")).to_contain_text("line 499999 of")
            assert_usable(page)
    assert 0 < max(sizes) < 200_000


@pytest.mark.parametrize(
    ("address", "detail"),
    [
        ("/runs/blue", 'there is no run "blue"'),
        ("/runs/green/tests/lost", 'there is no test "lost"'),
        (f"/captures/{'0' * 64}", "there is no capture"),
        ("/elsewhere", "there is no such route"),
    ],
)
def test_an_unknown_id_is_a_page_with_a_policy(server: Server, address: str, detail: str) -> None:
    answer = server.get(address)
    assert answer.status == 404
    assert detail in html.unescape(answer.body.decode())
    assert "default-src 'none'; script-src 'self';" in answer.headers["content-security-policy"]


def test_a_manual_pass_survives_a_refusal_and_is_stored(
    page: Page, server: Server, tmp_path: Path
) -> None:
    page.add_init_script(COUNT_REQUESTS_TO_SHARE)
    page.goto("/record")
    page.get_by_label("Run id").fill("by-hand")
    page.get_by_role("group", name="TC-01").get_by_label("Pass").check()
    page.get_by_label("Another case").fill(HOSTILE)
    page.keyboard.press("Enter")
    page.locator(".case").last.get_by_label("Skip").check()
    assert page.evaluate("asked") == 0

    case = page.get_by_role("group", name="TC-02")
    case.get_by_role("button", name="Record").click()
    expect(case.get_by_role("button", name="Stop")).to_be_visible()
    case.get_by_role("button", name="Shot").click()
    expect(case.locator("img")).to_be_visible()
    (tmp_path / "network.har").write_text(json.dumps(HAR))
    with page.expect_file_chooser() as chooser:
        case.get_by_role("button", name="Add HAR or log").click()
    chooser.value.set_files(tmp_path / "network.har")
    case.get_by_label("Note").fill("The total is wrong")
    # Meanwhile the recording gets its frames.
    assert_usable(page)
    case.get_by_label("Fail").check()
    expect(case.locator("video")).to_be_visible()
    assert page.evaluate("asked") == 1

    page.route("**/v1/events", lambda route: route.fulfill(status=503), times=1)
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_role("status")).to_contain_text("Not published")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_role("status")).to_contain_text("Published.")

    def stored() -> dict[str, str]:
        attempts = server.items("/v1/search", run_id="by-hand", tag="@manual")
        return {attempt["test_name"]: attempt["status"] for attempt in attempts}

    poll_until_equal(stored, {"TC-01": "passed", "TC-02": "failed", HOSTILE: "skipped"})
    [failed] = server.items(f"/v1{failure_in(server, 'by-hand')}")
    assert [failed["story"], failed["condition"]] == ["PAY-1", "TC-02"]
    kinds = [capture["capture_kind"] for capture in failed["captures"] if capture["digest"]]
    assert kinds == ["har", "screenshot", "video"]

    page.get_by_role("link", name="Open the run").click()
    expect(page.locator("main")).to_contain_text("1280x800")
    page.locator("#failures").get_by_role("link", name="TC-02").click()
    page.locator("video").evaluate("video => video.play()")


def test_hostile_text_stays_text(page: Page, server: Server, tmp_path: Path) -> None:
    report = tmp_path / "report.html"
    report.write_bytes(server.get("/reports/html", run_id="hostile").body)
    for address in ["/runs/hostile", failure_in(server, "hostile"), report.as_uri()]:
        page.goto(address)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator("main img")).to_have_count(0)
        assert not overflows(page)

    for markup, fence in [("md", "````"), ("jira", "{noformat}")]:
        text = server.get(f"/reports/{markup}", run_id="hostile").body.decode()
        prose, _error, more_prose = text.split(f"\n{fence}\n")
        assert not any(sign in prose + more_prose for sign in ["<img", "[a]"])


@pytest.mark.parametrize("media_type", ["text/html", "image/svg+xml"])
def test_a_stored_document_runs_no_script(page: Page, server: Server, media_type: str) -> None:
    captures = server.items("/v1/captures", run_id="hostile")
    [digest] = [capture["digest"] for capture in captures if capture["media_type"] == media_type]
    page.goto(f"/captures/{digest}")
    expect(page.locator("pre")).to_contain_text("<script>")
    page.goto(f"/v1/captures/{digest}")
    assert page.locator("script").count() == 1
    assert page.title() != "ran"


def test_a_packet_holds_the_report_of_its_test(server: Server) -> None:
    packet = server.get(f"{failure_in(server, 'red')}/packet.zip", package="cart")
    report = zipfile.ZipFile(io.BytesIO(packet.body)).read("report.md").decode()
    assert "**1 failed**, 1 passed" in report
    assert "Check the total" in report


def test_the_report_reads_with_the_server_stopped(
    page: Page, server: Server, tmp_path: Path
) -> None:
    page.goto("/runs/red?package=cart")
    with page.expect_download() as download:
        page.get_by_role("link", name="HTML report").click()
    report = tmp_path / "report.html"
    download.value.save_as(report)
    server.stop()
    try:
        page.goto(report.as_uri())
        for shown in ["1failed", "Check the total", "1 in 1 run", "#apply became #use"]:
            expect(page.locator("main")).to_contain_text(shown)
        assert_loaded(page.get_by_alt_text("step 1, after").first)
        expect(page.locator("script, link, a, img:not([src^='data:'])")).to_have_count(0)
        assert_usable(page)
    finally:
        server.start()
