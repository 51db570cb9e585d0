"""Cucumber messages, in a runner's order: all features, then all test cases, then the results."""

from collections.abc import Callable, Iterable, Iterator

from reports.cases import CASES_PER_SUITE, FIRST_START_MS, Case, cases, line, suites

type Attachments = Callable[[Case], Iterable[dict[str, str]]]


def feature_path(case: Case) -> str:
    return f"features/{case.area}/{case.suite}.feature"


def scenario_line(case: Case) -> int:
    return 3 + case.number % CASES_PER_SUITE * 11


def messages(
    numbers: range, uri_prefix: str = "", attachments: Attachments = lambda _: ()
) -> Iterator[str]:
    yield line({"meta": {"protocolVersion": "28.0.0", "implementation": {"name": "cucumber-js"}}})
    for suite in suites(numbers):
        yield from map(line, feature(suite, uri_prefix + feature_path(suite[0])))
    yield line({"testRunStarted": {"timestamp": clock(FIRST_START_MS)}})
    for case in cases(numbers):
        steps = [
            {
                "id": case.id(f"test step {index}"),
                "pickleStepId": case.id(f"pickle step {index}"),
                "stepDefinitionIds": [step.type],
                "stepMatchArgumentsLists": [{"stepMatchArguments": []}],
            }
            for index, step in enumerate(case.steps)
        ]
        ids = {"id": case.id("case"), "pickleId": case.id("pickle")}
        yield line({"testCase": {**ids, "testSteps": steps}})
    end_ms = FIRST_START_MS
    for case in cases(numbers):
        yield from map(line, results(case, attachments))
        end_ms = max(end_ms, case.stop_ms)
    yield line({"testRunFinished": {"success": False, "timestamp": clock(end_ms)}})


def feature(suite: list[Case], uri: str) -> Iterator[object]:
    source = f"Feature: {suite[0].suite}\n"
    for case in suite:
        source += f"\n  @smoke\n  Scenario: {case.name}\n"
        source += "".join(f"    When {step.label}\n" for step in case.steps)
    yield {"source": {"uri": uri, "data": source, "mediaType": "text/x.cucumber.gherkin+plain"}}
    children = [{"scenario": scenario(case)} for case in suite]
    document = {"keyword": "Feature", "name": suite[0].suite, "children": children}
    yield {"gherkinDocument": {"uri": uri, "feature": document, "comments": []}}
    for case in suite:
        steps = [
            {
                "id": case.id(f"pickle step {index}"),
                "text": step.label,
                "type": "Action",
                "astNodeIds": [case.id(f"step {index}")],
            }
            for index, step in enumerate(case.steps)
        ]
        pickle = {
            "id": case.id("pickle"),
            "uri": uri,
            "name": case.name,
            "steps": steps,
            "tags": [{"name": "@smoke", "astNodeId": case.id("tag")}],
            "astNodeIds": [case.id("scenario")],
        }
        yield {"pickle": pickle}


def scenario(case: Case) -> object:
    steps = [
        {
            "id": case.id(f"step {index}"),
            "location": {"line": scenario_line(case) + 1 + index, "column": 5},
            "keyword": "When ",
            "keywordType": "Action",
            "text": step.label,
        }
        for index, step in enumerate(case.steps)
    ]
    return {
        "id": case.id("scenario"),
        "location": {"line": scenario_line(case), "column": 3},
        "tags": [{"name": "@smoke", "id": case.id("tag")}],
        "keyword": "Scenario",
        "name": case.name,
        "steps": steps,
        "examples": [],
    }


def results(case: Case, attachments: Attachments) -> Iterator[object]:
    attempt = {"testCaseStartedId": case.id("attempt")}
    ids = {"id": case.id("attempt"), "testCaseId": case.id("case")}
    yield {"testCaseStarted": {**ids, "attempt": 0, "timestamp": clock(case.start_ms)}}
    for index, step in enumerate(case.steps):
        place = {**attempt, "testStepId": case.id(f"test step {index}")}
        result = {"status": step.status.upper(), "duration": clock(step.duration_ms)}
        if step.error:
            result |= {"message": case.stack, "exception": {"message": step.error}}
        end = clock(step.start_ms + step.duration_ms)
        yield {"testStepStarted": {**place, "timestamp": clock(step.start_ms)}}
        yield {"testStepFinished": {**place, "testStepResult": result, "timestamp": end}}
    for attachment in attachments(case):
        yield {"attachment": attempt | attachment}
    end = clock(case.stop_ms)
    yield {"testCaseFinished": {**attempt, "timestamp": end, "willBeRetried": False}}


def clock(milliseconds: int) -> object:
    return {"seconds": milliseconds // 1000, "nanos": milliseconds % 1000 * 1_000_000}
