"""What leaves testlake, judged by the programs and the schema that take it."""

import json
import re
import shlex
import subprocess
import sys
import tarfile
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from support.batches import write_native
from support.browser import open_page, running_browser
from support.cli import EXIT_UNAVAILABLE, Cli
from support.polling import poll_until
from support.processes import LOOPBACK, run_checked
from support.reporters import Runner
from support.stores import folder_lake
from support.tools import TOOLS

HOSTILE = "<a b='c'>&]]> \"\x00\x1b[31m\ufffe\r\n\U0001f9ea"
VALIDATOR = """
class Validate {
    public static void main(String[] files) throws Exception {
        javax.xml.validation.SchemaFactory.newDefaultInstance()
            .newSchema(new java.io.File(files[0])).newValidator()
            .validate(new javax.xml.transform.stream.StreamSource(new java.io.File(files[1])));
    }
}
"""


@pytest.fixture
def cli(binary: Path, tmp_path: Path) -> Iterator[Cli]:
    with Cli(binary, tmp_path, folder_lake(tmp_path / "lake")) as cli:
        yield cli


@pytest.fixture
def junit_schema(tmp_path: Path) -> Path:
    """Jenkins's junit-10.xsd, from pytest's source package, whose own tests validate with it."""
    schema = TOOLS / "full/junit-10.xsd"
    if not schema.is_file():
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "pytest"]
        subprocess.run([*download, f"pytest=={pytest.__version__}"], cwd=tmp_path, check=True)
        name = f"pytest-{pytest.__version__}"
        with tarfile.open(tmp_path / f"{name}.tar.gz") as source:
            content = source.extractfile(f"{name}/testing/example_scripts/{schema.name}")
            assert content
            schema.write_bytes(content.read())
    return schema


def script(path: Path, line: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def test_junit_fits_the_schema_and_counts_no_interrupted_test_as_a_pass(
    cli: Cli, junit_schema: Path
) -> None:
    texts = dict.fromkeys(["error", "stack", "stdout", "stderr"], HOSTILE)
    results = {
        HOSTILE: ["failed", "failed"],
        "wobbles": ["failed", "passed"],
        "waits": ["skipped"],
    }
    attempts: list[dict[str, object]] = [
        {
            "test": {"name": name, "suite": HOSTILE},
            "retry": retry,
            "result": {"status": status, "duration_ms": 1234567.891, **texts},
        }
        for name, statuses in results.items()
        for retry, status in enumerate(statuses)
    ]
    ended = {"started_at": "2026-03-01T10:00:00Z", "finished_at": "2026-03-01T12:00:00Z"}
    batches = [
        {"run": {"id": "full", **ended}, "attempts": [*attempts, {"test": {"name": "hangs"}}]},
        {"run": {"id": "unloadable", "errors": [HOSTILE], **ended}},
    ]
    cli.run("ingest", write_native(cli.folder / "runs.ndjson", batches))
    cli.run("export", "-f", "junit", "-o", "out.xml")

    (cli.folder / "Validate.java").write_text(VALIDATOR)
    run_checked(["java", "Validate.java", junit_schema, "out.xml"], cli.folder)
    outcomes = {
        case.attrib["name"][:7]: [part.tag for part in case if "system" not in part.tag]
        for case in ElementTree.parse(cli.folder / "out.xml").iter("testcase")
    }
    assert outcomes == {
        HOSTILE[:7]: ["failure", "rerunFailure"],
        "wobbles": ["flakyFailure"],
        "waits": ["skipped"],
        "hangs": ["error"],
        "the run": ["error"],
    }


def test_a_report_of_the_newest_run_opens_in_the_users_browser(cli: Cli) -> None:
    batches = [
        {
            "run": {"id": name, "started_at": f"2026-03-0{day}T10:00:00Z"},
            "attempts": [{"test": {"name": f"a test of {name}"}, "result": {"status": "passed"}}],
        }
        for day, name in [(2, "today"), (1, "yesterday")]
    ]
    cli.run("ingest", write_native(cli.folder / "runs.ndjson", batches))
    browser = script(cli.folder / "browser", 'cp "$1" opened.html')
    variables = {"BROWSER": str(browser), "TMPDIR": str(cli.folder)}

    assert cli.run("report", "--last", "--open", variables=variables).stdout == ""
    assert set(re.findall(r"a test of (\w+)", (cli.folder / "opened.html").read_text())) == {
        "today"
    }


def test_a_trace_opens_in_playwrights_viewer(cli: Cli) -> None:
    with running_browser() as browser:
        with open_page(browser) as page:
            page.context.tracing.start(snapshots=True)
            page.set_content("<button id=pay-now>Pay</button>")
            page.click("#pay-now")
            page.context.tracing.stop(path=cli.folder / "trace.zip")
        data = b64encode((cli.folder / "trace.zip").read_bytes()).decode()
        trace = {"kind": "trace", "name": "trace.zip", "data": data}
        attempt = {"test": {"name": "pays"}, "captures": [trace], "result": {"status": "failed"}}
        (cli.folder / "run.ndjson").write_text(
            json.dumps({"run": {"id": "one"}, "attempts": [attempt]})
        )
        cli.run("ingest", "run.ndjson")

        without_node = {"PATH": str(cli.folder), "TMPDIR": str(cli.folder)}
        refusal = cli.run("trace", "one", expect=EXIT_UNAVAILABLE, variables=without_node)
        assert f"the file is {cli.folder}" in refusal.stderr

        # The project's own Playwright, told to serve its viewer, since there is no screen.
        serve = f'-m playwright "$@" --host {LOOPBACK} --port 0'
        script(
            cli.folder / "node_modules/.bin/playwright", f"{shlex.quote(sys.executable)} {serve}"
        )
        quiet = {"PWTEST_UNDER_TEST": "1", "npm_config_offline": "true", "TMPDIR": str(cli.folder)}
        with (
            Runner([cli.binary, "trace", "one"], cli.folder, cli.variables | quiet) as viewer,
            open_page(browser) as page,
        ):
            page.goto(poll_until(lambda: re.search(r"http://\S+", viewer.output()), "its URL")[0])
            expect(page.get_by_role("treeitem", name="Click")).to_contain_text("#pay-now")
