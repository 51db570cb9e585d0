"""The formats that are one file. Each function yields its text, with one attempt for each case."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape, quoteattr

from reports.cases import FIRST_START_MS, Case, cases, instant, line, suites

LIST = "the long list"


def with_long_list(document: object, items: Iterable[object]) -> Iterator[str]:
    """Indented JSON, with `items` streamed in the place of `LIST`."""
    head, tail = json.dumps(document, indent=2).split(json.dumps(LIST))
    yield head + "["
    for position, item in enumerate(items):
        yield (",\n" if position else "\n") + textwrap.indent(json.dumps(item, indent=2), "    ")
    yield "\n]" + tail


def native(numbers: range) -> Iterator[str]:
    run = {"id": "nightly-1", "project": "shop", "started_at": instant(FIRST_START_MS)}
    for suite in suites(numbers):
        yield line({"run": run, "attempts": [native_attempt(case) for case in suite]})


def native_attempt(case: Case) -> object:
    steps = [
        {
            "index": index,
            "type": step.type,
            "label": step.label,
            "locator": step.locator,
            "value": step.value or None,
            "url": step.url,
            "status": step.status,
            "started_at": instant(step.start_ms),
            "duration_ms": step.duration_ms,
            "error": step.error or None,
        }
        for index, step in enumerate(case.steps)
    ]
    texts = {"error": case.error, "stack": case.stack, "stdout": case.stdout}
    return {
        "test": {"suite": case.suite, "name": case.name, "story": case.story, "tags": ["@smoke"]},
        "variant": "chromium",
        "started_at": instant(case.start_ms),
        "steps": steps,
        "result": {"status": case.status, "duration_ms": case.duration_ms, **texts},
    }


def junit(numbers: range) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n'
    for suite in suites(numbers):
        name = f"shop.{suite[0].area}.{suite[0].suite}Test"
        failures = sum(case.status == "failed" for case in suite)
        yield f'  <testsuite name="{name}" tests="{len(suite)}" failures="{failures}"'
        yield f' timestamp="{instant(suite[0].start_ms)}">\n'
        for case in suite:
            inner = "<skipped/>" if case.status == "skipped" else ""
            if case.error:
                inner = f"<failure message={quoteattr(case.error)}>{escape(case.stack)}</failure>"
            if case.stdout:
                inner += f"<system-out><![CDATA[{case.stdout}]]></system-out>"
            yield f'    <testcase classname="{name}" name="{case.identifier}"'
            yield f' time="{case.duration_ms / 1000}"'
            yield f">{inner}</testcase>\n" if inner else "/>\n"
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def playwright(numbers: range) -> Iterator[str]:
    report = {
        "config": {"rootDir": "/ci/shop/tests", "projects": [{"name": "chromium"}]},
        "suites": LIST,
        "errors": [],
        "stats": {"startTime": instant(FIRST_START_MS), "duration": len(numbers) * 250},
    }
    files = (
        {"title": f"{suite[0].suite}.spec.ts", "specs": [playwright_spec(case) for case in suite]}
        for suite in suites(numbers)
    )
    return with_long_list(report, files)


def playwright_spec(case: Case) -> object:
    error = {"message": case.error, "stack": case.stack}
    steps = [
        {"title": step.label, "duration": step.duration_ms}
        | ({"error": error} if step.error else {})
        for step in case.steps
    ]
    result = {
        "workerIndex": case.number % 4,
        "status": case.status,
        "duration": case.duration_ms,
        "errors": [error] if case.error else [],
        "stdout": [{"text": text} for text in case.stdout.splitlines(keepends=True)],
        "stderr": [],
        "retry": 0,
        "steps": steps,
        "startTime": instant(case.start_ms),
        "attachments": [],
    } | ({"error": error} if case.error else {})
    test = {
        "timeout": 30000,
        "annotations": [{"type": "story", "description": case.story}],
        "expectedStatus": "passed",
        "projectName": "chromium",
        "results": [result],
    }
    return {
        "title": case.name,
        "ok": not case.error,
        "tags": ["smoke"],
        "tests": [test],
        "id": case.id("spec"),
        "file": f"{case.suite}.spec.ts",
    }


def ctrf(numbers: range) -> Iterator[str]:
    results = {
        "tool": {"name": "playwright"},
        "summary": {"tests": len(numbers), "start": FIRST_START_MS},
        "tests": LIST,
    }
    tests = (
        {
            "name": case.name,
            "status": case.status,
            "duration": case.duration_ms,
            "start": case.start_ms,
            "stop": case.stop_ms,
            "suite": [case.area, case.suite],
            "filePath": f"tests/{case.suite}.spec.ts",
            "browser": "chromium",
            "stdout": case.stdout.splitlines(),
            "steps": [{"name": step.label, "status": step.status} for step in case.steps],
        }
        | ({"message": case.error, "trace": case.stack} if case.error else {})
        for case in cases(numbers)
    )
    return with_long_list({"reportFormat": "CTRF", "results": results}, tests)


def trx(numbers: range) -> Iterator[str]:
    outcomes = {"passed": "Passed", "failed": "Failed", "skipped": "NotExecuted"}
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield '<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010">\n'
    yield f'  <Times start="{instant(FIRST_START_MS)}"/>\n  <Results>\n'
    for case in cases(numbers):
        output = f"<StdOut>{escape(case.stdout)}</StdOut>" if case.stdout else ""
        if case.error:
            output += f"<ErrorInfo><Message>{escape(case.error)}</Message>"
            output += f"<StackTrace>{escape(case.stack)}</StackTrace></ErrorInfo>"
        yield (
            f'    <UnitTestResult executionId="{case.id("execution")}" testId="{case.id("test")}"'
            f' testName="Shop.{case.suite}.{case.identifier}" computerName="agent-1"'
            f' duration="00:00:{case.duration_ms / 1000:010.7f}" outcome="{outcomes[case.status]}"'
            f' startTime="{instant(case.start_ms)}" endTime="{instant(case.stop_ms)}">'
            f"<Output>{output}</Output></UnitTestResult>\n"
        )
    yield "  </Results>\n  <TestDefinitions>\n"
    for case in cases(numbers):
        yield (
            f'    <UnitTest name="{case.identifier}" id="{case.id("test")}">'
            f'<Execution id="{case.id("execution")}"/><TestMethod codeBase="Shop.Tests.dll"'
            f' className="Shop.{case.suite}" name="{case.identifier}"/></UnitTest>\n'
        )
    yield '  </TestDefinitions>\n  <ResultSummary outcome="Completed"/>\n</TestRun>\n'


def gotest(numbers: range) -> Iterator[str]:
    for suite in suites(numbers):
        path = f"example.test/shop/{suite[0].area}/{suite[0].suite.lower()}"
        yield line({"Time": instant(suite[0].start_ms), "Action": "start", "Package": path})
        for case in suite:
            name, action = f"Test_{case.identifier}", case.status[:4]
            test = {"Time": instant(case.start_ms), "Package": path, "Test": name}
            seconds = case.duration_ms / 1000
            yield line({"Action": "run", **test})
            printed = (case.stdout + case.stack).splitlines()
            for text in f"=== RUN   {name}", *printed, f"--- {action.upper()}: {name} ({seconds}s)":
                yield line({"Action": "output", **test, "Output": f"{text}\n"})
            yield line({"Action": action, **test, "Elapsed": seconds})
        action = "fail" if any(case.error for case in suite) else "pass"
        yield line({"Time": instant(suite[-1].stop_ms), "Action": action, "Package": path})
