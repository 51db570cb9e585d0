"""The dashboard, the lists and the heatmaps, in Chromium."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import Browser, Page, expect

from support.batches import Batch, write_native
from support.browser import open_page, overflows, running_browser, running_demo, violations
from support.cli import Cli
from support.polling import poll_until_equal
from support.server import Server
from support.stores import folder_lake

MARKUP = "\"'><i id=planted>x</i><script>alert(1)</script>"
SIGN_IN = "https://shop.example/sign-in"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with running_browser() as running:
        yield running


@pytest.fixture(scope="module")
def demo(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with running_demo(binary, tmp_path_factory.mktemp("demo")) as running:
        yield running


@pytest.fixture
def page(browser: Browser, demo: Server) -> Iterator[Page]:
    with open_page(browser, demo.url) as opened:
        yield opened


@pytest.fixture
def lake_of_its_own(binary: Path, tmp_path: Path) -> Iterator[Cli]:
    with Cli(binary, tmp_path / "testlake", folder_lake(tmp_path / "lake")) as cli:
        yield cli


def visit(page: Page, address: str) -> int:
    answer = page.goto(address)
    assert answer
    return answer.status


def acting(label: str, url: str, x: float, **element: str) -> dict[str, object]:
    """A click as TanCat records it: `url` is the page after it."""
    attributes = {"element": json.dumps({"viewport_pct": {"x": x, "y": 40}, **element})}
    step = {"type": "click", "label": label, "locator": label, "url": url, "status": "passed"}
    return {**step, "attributes": attributes}


def test_the_dashboard_leads_to_what_is_broken(page: Page) -> None:
    page.goto("/")
    expect(page.locator(".chart polyline")).to_have_count(2)
    page.get_by_role("region", name="Broken now").get_by_role(
        "link", name="applies a voucher"
    ).click()

    expect(page).to_have_url(re.compile(r"/runs/[^/]+/tests/\w+\?package=checkout&project=shop"))
    expect(page.get_by_role("main")).to_contain_text('expected "-10.00" but found "-1.00"')
    expect(page.get_by_role("main")).to_contain_text("Expect #discount")


def test_a_number_leads_to_the_failures_behind_it(page: Page) -> None:
    page.goto("/failures")
    number = page.get_by_role("link", name=re.compile(r"^\d+ new$")).first
    count = int(number.inner_text().split()[0])
    number.click()

    expect(page.locator("tbody .verdict")).to_have_text(["new"] * count)


def test_a_group_shows_its_history_and_a_flake_its_failures(page: Page) -> None:
    page.goto("/failures")
    marks = page.get_by_role("row", name="applies a voucher").locator(".strip i")
    expect(marks).to_have_count(30)
    expect(marks.last).to_have_attribute("data-status", "failed")

    page.goto("/flaky")
    row = page.locator("tbody tr").first
    expect(row).to_contain_text(re.compile(r"%\s+[\d.]+%.[\d.]+%"))
    expect(row.locator(".strip i")).to_have_count(30)
    row.get_by_role("link", name=re.compile(r"\d+ of \d+ runs")).click()
    expect(page.get_by_label("Status")).to_have_value("failed")
    assert set(page.locator("tbody .status").all_inner_texts()) == {"failed"}


def test_runs_tell_failed_from_retried_and_incomplete(
    browser: Browser, lake_of_its_own: Cli, tmp_path: Path
) -> None:
    results = {"red": ["failed"] * 2, "amber": ["failed", "passed"], "green": ["passed"]}
    batches: list[Batch] = [
        {
            "run": {"id": name, "shard": 1, "shards": 2 if name == "cut" else 1},
            "attempts": [
                {"test": {"name": "pays"}, "retry": retry, "result": {"status": status}}
                for retry, status in enumerate(statuses)
            ],
        }
        for name, statuses in {**results, "cut": ["passed"]}.items()
    ]
    lake_of_its_own.run("ingest", write_native(tmp_path / "runs.ndjson", batches))

    with open_page(browser, lake_of_its_own.serve().url) as page:
        page.goto("/")
        expect(page.locator("section", has_text="has not arrived").locator(".name")).to_have_text(
            ["cut"]
        )
        page.goto("/runs")
        names, words = (page.locator(part).all_inner_texts() for part in [".name", ".status"])
        assert dict(zip(names, words, strict=True)) == {
            "red": "1 test failed",
            "amber": "retried",
            "green": "passed",
            "cut": "incomplete",
        }


def test_a_hit_leads_to_its_step_and_facets_say_what_they_count(page: Page) -> None:
    page.goto("/search?q=fill+the+password")
    expect(page.locator(".facets")).to_contain_text("of the 50 hits on this page, not of all")
    page.get_by_role("link", name="Fill the password").first.click()
    expect(page.locator(".step:target[open] > summary")).to_contain_text("Fill the password")

    page.goto("/search?q=ECONNREFUSED&package=warehouse")
    total = page.get_by_role("heading", level=1).inner_text().split()[0]
    expect(page.locator(".facets").get_by_role("link", name="failed")).to_have_text(
        f"failed {total}"
    )
    expect(page.locator(".facets")).not_to_contain_text("on this page")


def test_search_marks_the_step_and_exports_what_the_facets_leave(page: Page) -> None:
    page.goto("/flaky")
    page.keyboard.press("/")
    page.keyboard.type("RECEIPT\n")
    expect(page.locator(".matches mark").first).to_have_text("receipt")

    page.get_by_role("link", name="firefox").click()
    expect(page).to_have_url(re.compile(r"/search\?q=RECEIPT&variant=firefox$"))
    total = int(page.get_by_role("heading", level=1).inner_text().split()[0])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == total


def test_filters_and_pages_live_in_the_address(page: Page) -> None:
    page.goto("/runs")
    page.get_by_label("Package").fill("checkout")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(re.compile(r"/runs\?package=checkout$"))

    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("navigation", name="Pages")).to_contain_text("51\N{EN DASH}")
    expect(page.get_by_label("Package")).to_have_value("checkout")


def test_coverage_goes_down_to_conditions_and_tests(page: Page) -> None:
    page.goto("/coverage")
    page.get_by_role("link", name="Its latest run failed").click()
    expect(page.locator(".tile")).to_have_count(1)
    page.get_by_role("link", name="CART-2").click()

    condition = page.locator("section", has_text="TC-03")
    expect(condition).to_contain_text("failing")
    condition.get_by_role("link", name="applies a voucher").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("applies a voucher")


def test_the_keyboard_moves_through_rows_and_the_theme_is_kept(page: Page) -> None:
    page.goto("/flaky")
    page.keyboard.press("?")
    expect(page.get_by_role("heading", name="Keyboard shortcuts")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.type("jjjk")
    expect(page.locator("a.name").nth(1)).to_be_focused()

    page.get_by_role("button", name="Theme").dblclick()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_an_unknown_id_says_what_to_do(page: Page) -> None:
    assert visit(page, "/tests/unheard-of") == 404
    expect(page.get_by_role("main")).to_contain_text('there is no test "unheard-of"')
    expect(page.get_by_role("link", name="Browse the runs")).to_be_visible()


def test_an_empty_lake_shows_how_to_get_data_in(browser: Browser, lake_of_its_own: Cli) -> None:
    server = lake_of_its_own.serve()
    with open_page(browser, server.url) as page:
        page.goto("/")
        expect(page.get_by_role("main")).to_contain_text(f"--server {server.url}")
        assert violations(page) == []
    for path in ["/runs", "/search", "/flaky", "/failures", "/coverage", "/heatmap"]:
        assert server.get(path).status == 200, path


def test_a_signed_in_person_records_a_pass_and_signs_out(
    browser: Browser, lake_of_its_own: Cli
) -> None:
    scope = ["--project", "shop", "--access", "read,write"]
    token = lake_of_its_own.run("token", "create", "ann", *scope).stdout.strip()

    def sign_in(page: Page, token: str) -> None:
        page.get_by_label("Access token").fill(token)
        page.get_by_role("button", name="Sign in").click()

    with open_page(browser, lake_of_its_own.serve().url) as page:
        assert visit(page, "/record?project=shop") == 401
        sign_in(page, "tlk_wrong")
        expect(page.get_by_role("alert")).to_be_visible()
        assert violations(page) == []
        assert not overflows(page)
        sign_in(page, token)
        expect(page.get_by_role("banner")).to_contain_text("ann")
        assert not overflows(page)
        page.get_by_label("Run id").fill("by-hand")
        page.get_by_label("Another case").fill("pays")
        page.keyboard.press("Enter")
        page.get_by_label("Pass", exact=True).check()

        other = page.context.new_page()
        other.goto("/")
        other.get_by_role("button", name="Sign out").click()
        expect(other.get_by_label("Access token")).to_be_visible()
        page.get_by_role("button", name="Publish").click()
        expect(page.get_by_role("status")).to_contain_text("sign in again in another tab")
        sign_in(other, token)
        expect(other.get_by_role("button", name="Sign out")).to_be_visible()
        page.get_by_role("button", name="Publish").click()
        expect(page.get_by_role("status")).to_contain_text("Published.")

    stored = "select project, run_id from attempts"
    poll_until_equal(
        lambda: lake_of_its_own.sql(stored), [{"project": "shop", "run_id": "by-hand"}]
    )


def test_the_heatmap_draws_a_click_on_the_page_it_left(
    browser: Browser, lake_of_its_own: Cli, tmp_path: Path
) -> None:
    home = "https://shop.example/home"
    steps = [
        {"type": "navigate", "url": f"{SIGN_IN}/?from=mail", "status": "passed"},
        acting("Off the page", SIGN_IN, 640),
        acting("Submit", home, 25),
        acting("Sign out", SIGN_IN, 75, measured_url=home),
    ]
    attempt = {"test": {"name": "signs in"}, "steps": steps, "result": {"status": "passed"}}
    batch = {"run": {"id": "one"}, "attempts": [attempt]}
    lake_of_its_own.run("ingest", write_native(tmp_path / "run.ndjson", [batch]))

    with open_page(browser, lake_of_its_own.serve().url) as page:
        page.goto("/heatmap")
        page.get_by_role("link", name=SIGN_IN).click()
        expect(page.locator("a.name")).to_have_text(["Submit"])
        expect(page.locator(".spot")).to_have_attribute("style", re.compile("left: 25%; top: 40%"))
        expect(page.locator("figcaption")).to_contain_text("Not drawn: 1 step")


def hostile_batch(number: int, statuses: list[str]) -> Batch:
    test = dict.fromkeys(["suite", "name", "story", "condition"], MARKUP) | {"tags": [MARKUP]}
    attempts = [
        {
            "test": test,
            "variant": MARKUP,
            "retry": retry,
            "steps": [acting(MARKUP, SIGN_IN + MARKUP, 50)],
            "captures": [{"kind": "console", "name": MARKUP, "text": MARKUP}],
            "result": {
                "status": status,
                "error": f"{MARKUP} {'ab'[number]}" * (status == "failed"),
            },
        }
        for retry, status in enumerate(statuses)
    ]
    run = dict.fromkeys(["project", "package", "branch"], MARKUP)
    return {
        "run": {**run, "id": f"{MARKUP}{number}", "commit": f"{MARKUP}{number}"},
        "attempts": attempts,
    }


def test_markup_in_names_stays_text(browser: Browser, lake_of_its_own: Cli, tmp_path: Path) -> None:
    batches = [hostile_batch(0, ["failed", "passed"]), hostile_batch(1, ["failed"])]
    lake_of_its_own.run("ingest", write_native(tmp_path / "runs.ndjson", batches))
    server = lake_of_its_own.serve()
    failure = server.items("/v1/verdicts")[0]
    addresses: list[tuple[str, dict[str, str]]] = [
        ("/", {}),
        ("/runs", {"branch": MARKUP}),
        ("/search", {"q": "<i id", "story_ref": MARKUP}),
        ("/search", {"q": MARKUP, "scope": "steps"}),
        ("/flaky", {}),
        ("/failures", {}),
        ("/failures", {"signature": failure["signature"]}),
        (f"/tests/{failure['test_id']}", {}),
        ("/coverage", {}),
        ("/coverage", {"story_ref": MARKUP}),
        ("/heatmap", {}),
        ("/heatmap", {"url": SIGN_IN + MARKUP}),
        ("/runs", {"since": MARKUP}),
    ]
    with open_page(browser, server.url) as page:
        for path, query in addresses:
            status = visit(page, f"{path}?{urlencode(query)}")
            assert status == (400 if "since" in query else 200), (path, query)
            assert "<i id=planted>" in page.get_by_role("main").inner_text(), (path, query)
            assert page.locator("#planted, body script").count() == 0, (path, query)


# Filters keep the lists short, since axe-core is slow and the rows are alike.
@pytest.mark.parametrize(
    "address",
    [
        "/",
        "/runs?package=checkout&since=3d",
        "/search?q=discount&status=failed&variant=firefox&since=1d",
        "/flaky",
        "/failures",
        "/failures?verdict=new",
        "/tests/applies a voucher?since=1d",
        "/coverage",
        "/coverage?story_ref=CART-2",
        "/heatmap?url=https://shop.example/checkout",
        "/tests/unheard-of",
    ],
)
def test_a_page_is_accessible_and_fits_a_phone(page: Page, address: str) -> None:
    assert visit(page, address) == (404 if "unheard-of" in address else 200)
    assert violations(page) == []
    assert not overflows(page)
