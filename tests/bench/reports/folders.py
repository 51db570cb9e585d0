"""The formats that are many files. Each function yields their paths and contents."""

import base64
import json
from collections.abc import Iterator

from reports import cucumber, files
from reports.cases import CASES_PER_SUITE, FIRST_START_MS, SITE, Case, cases, instant, screenshot

type Files = Iterator[tuple[str, bytes]]


SDODS_PROJECT = "shop--ui--chromium"


def document(content: object) -> bytes:
    return json.dumps(content, indent=2).encode()


def junit(numbers: range) -> Files:
    for start in range(0, len(numbers), CASES_PER_SUITE):
        text = "".join(files.junit(numbers[start : start + CASES_PER_SUITE]))
        yield f"module-{start // 1000}/surefire-reports/TEST-{start}.xml", text.encode()


def allure(numbers: range) -> Files:
    for case in cases(numbers):
        attachments = []
        for name, media_type, content in (
            ("stdout.txt", "text/plain", case.stdout.encode()),
            ("failure.png", "image/png", screenshot(case.name) if case.error else b""),
        ):
            if content:
                source = f"{case.id(name)}-attachment-{name}"
                attachments.append({"name": name, "source": source, "type": media_type})
                yield source, content
        steps = [
            {
                "name": step.label,
                "status": step.status,
                "start": step.start_ms,
                "stop": step.start_ms + step.duration_ms,
                "parameters": [{"name": "locator", "value": step.locator}],
            }
            for step in case.steps
        ]
        labels = {"parentSuite": case.area, "suite": case.suite, "story": case.story}
        result = {
            "uuid": case.id("result"),
            "historyId": case.id("history"),
            "name": case.name,
            "fullName": f"{case.area}.{case.suite}#{case.identifier}",
            "status": case.status,
            "statusDetails": {"message": case.error, "trace": case.stack},
            "start": case.start_ms,
            "stop": case.stop_ms,
            "labels": [{"name": name, "value": value} for name, value in labels.items()],
            "steps": steps,
            "attachments": attachments,
        }
        yield f"{case.id('result')}-result.json", document(result)


def tancat(numbers: range) -> Files:
    for case in cases(numbers):
        package = f"generated_tests/test_20260921_141320_{case.suite.lower()}"
        name, steps = f"test_{case.identifier}[chromium]", []
        for index, step in enumerate(case.steps):
            image = f"evidence/{name}_{index}_{step.type}_{step.start_ms // 1000}.png"
            if step.type != "fill":
                yield f"{package}/{image}", screenshot(image)
            result = {"status": step.status, "elapsed_ms": step.duration_ms, "run_count": 1}
            steps.append(
                {
                    "step": index + 1,
                    "type": step.type,
                    "label": step.label,
                    "locator": step.locator,
                    "value": step.value or None,
                    "screenshot": None if step.type == "fill" else image,
                    "url": step.url,
                    "element": {"tag": "button", "bbox": {"x": 40, "y": 60 * index, "width": 90}},
                    "result": result | {"error": step.error or None},
                }
            )
        test = {
            "name": name,
            "condition_ref": f"TC-{case.number}",
            "story_ref": case.story,
            "status": case.status,
            "duration_s": case.duration_ms / 1000,
        }
        sidecar = {
            "schema_version": "1.0",
            "test": test,
            "page": {"url": case.steps[-1].url},
            "run_history": {"total_runs": 1, "passed_runs": int(case.status == "passed")},
            "steps": steps,
        }
        yield f"{package}/evidence/{name}.evidence.json", document(sidecar)


def sdods_payloads(case: Case) -> Iterator[tuple[str, str, str, bytes]]:
    """The attachment name, file name, media type and content of each."""
    for phase in "start", "end":
        image = screenshot(f"{case.name} {phase}")
        yield f"sdods/shot/scenario/{phase}", f"scenario-{phase}.png", "image/png", image
    request = {"method": "GET", "url": f"{SITE}/api/{case.area}", "headers": {"cookie": "***"}}
    body = [{"id": case.id(step.label), "title": step.label} for step in case.steps]
    response = {"status": 200, "headers": {"content-type": "application/json"}, "body": body}
    for side, content in ("request", document(request)), ("response", document(response)):
        yield f"sdods/api/00/1/{side}", f"api/00-1-{side}.json", "application/json", content


def sdods(numbers: range) -> Files:
    def attachments(case: Case) -> Iterator[dict[str, str]]:
        for name, _, media_type, content in sdods_payloads(case):
            body = {"body": base64.b64encode(content).decode(), "contentEncoding": "BASE64"}
            yield {"fileName": name, "mediaType": media_type, **body}

    run = ".sdods/runs/nightly-1"
    manifest = {"runId": "nightly-1", "projectSlug": "shop", "startedAt": instant(FIRST_START_MS)}
    yield f"{run}/run.json", document(manifest)
    messages = cucumber.messages(numbers, f"[{SDODS_PROJECT}]:", attachments)
    yield f"{run}/messages.ndjson", "".join(messages).encode()
    for case in cases(numbers):
        folder = f"{run}/shop/{case.id('fingerprint').replace('-', '')[:16]}/r0"
        meta = {
            "runnerProject": SDODS_PROJECT,
            "featureUri": cucumber.feature_path(case),
            "scenarioName": case.name,
            "pickleLine": cucumber.scenario_line(case),
            "retry": 0,
            "status": case.status,
        }
        yield f"{folder}/meta.json", document(meta)
        for _, name, _, content in sdods_payloads(case):
            yield f"{folder}/{name}", content


def manual_pass(numbers: range) -> Files:
    trail, requests, console = [], [], ""
    for case in cases(numbers):
        image = f"screenshots/{case.number}.png"
        yield image, screenshot(image)
        trail.append(
            {
                "suite": case.suite,
                "name": case.name,
                "story": case.story,
                "verdict": case.status,
                "note": case.error,
                "started_at": instant(case.start_ms),
                "steps": [{"label": step.label, "verdict": step.status} for step in case.steps],
                "screenshot": image,
            }
        )
        headers = [{"name": "Cookie", "value": f"session={case.id('session')}"}]
        request = {"method": "GET", "url": case.steps[0].url, "headers": headers}
        requests.append({"request": request, "response": {"status": 200, "headers": []}})
        console += case.stdout
    yield "network.har", document({"log": {"version": "1.2", "entries": requests}})
    yield "console.log", console.encode()
    record = {
        "manual_pass": {"id": "release-1", "started_at": instant(FIRST_START_MS)},
        "environment": {"browser": "Firefox 140", "os": "Linux", "viewport": "1280x720"},
        "har": "network.har",
        "console": "console.log",
        "cases": trail,
    }
    yield "manual-pass.json", document(record)
