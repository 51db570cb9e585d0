//! Playwright's JSON, CTRF and `go test -json`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn playwright_results_are_judged_against_what_was_expected() {
    let spec = |title: &str, expected: &str, results: Value| {
        json!({"title": title, "tags": ["smoke"], "tests": [{"projectName": "webkit", "expectedStatus": expected,
            "annotations": [{"type": "story", "description": "S3"}], "results": results}]})
    };
    let timed_out = json!({"status": "timedOut", "error": {"message": "30000ms"}, "stdout": [{"text": "a"}, {"buffer": "Yg=="}],
        "steps": [{"title": "outer", "steps": [{"title": "inner", "error": {"message": "x"}}]}],
        "attachments": [{"name": "screenshot", "contentType": "image/png", "path": "/ci/app/test-results/one/failed.png"}]});
    let report = json!({"config": {"metadata": {"gitCommit": {"hash": "c0de", "branch": "dev"}}}, "errors": [{"message": "setup broke"}],
        "suites": [{"title": "a.spec.ts", "specs": [], "suites": [{"title": "Cart", "specs": [
            spec("flakes", "passed", json!([timed_out, {"status": "passed", "retry": 1}])),
            spec("known bug", "failed", json!([{"status": "failed"}])),
            spec("mended bug", "failed", json!([{"status": "passed"}])),
            spec("never ran", "passed", json!([]))]}]}]});
    let desk = Desk::new();
    desk.write("test-results/one/failed.png", png()).write("report.json", report.to_string()).ok(&["ingest", "."]);
    assert_eq!(
        desk.rows("SELECT test_name, retry, status, reason, stdout FROM attempts ORDER BY 1, 2"),
        [
            "flakes|0|failed|timeout|ab",
            "flakes|1|passed||",
            "known bug|0|passed|expected_failure|",
            "mended bug|0|failed|unexpected_pass|",
            "never ran|0|skipped||"
        ]
    );
    assert_eq!(
        desk.rows("SELECT suite, variant, story, tags, capture_kind FROM captures"),
        [r#"a.spec.ts › Cart|webkit|S3|["@smoke"]|screenshot"#]
    );
    assert_eq!(
        desk.rows("SELECT label, parent_index, status FROM steps ORDER BY step_index"),
        ["outer||passed", "inner|0|failed"]
    );
    assert_eq!(desk.list(&["runs"], "commit branch errors"), [r#"c0de|dev|["setup broke"]"#]);
}

#[test]
fn ctrf_retries_count_once_however_they_are_listed() {
    let (failed, passed) = (json!({"status": "failed", "message": "cold"}), json!({"status": "passed"}));
    let report = json!({"reportFormat": "CTRF", "results": {"environment": {"commit": "c0de"}, "tests": [
        {"name": "bare", "status": "passed", "retries": 2},
        {"name": "earlier", "status": "passed", "retries": 1, "retryAttempts": [failed]},
        {"name": "whole", "suite": ["a", "b"], "status": "passed", "retries": 1, "retryAttempts": [failed, passed], "duration": 7,
         "steps": [{"name": "go", "status": "passed"}], "screenshot": PNG_BASE64, "stdout": ["x", "y"], "tags": ["t"]}]}});
    let desk = Desk::holding("ctrf.json", report.to_string());
    assert_eq!(
        desk.rows("SELECT test_name, count(*), max(retry) FROM attempts GROUP BY 1 ORDER BY 1"),
        ["bare|3|2", "earlier|2|1", "whole|2|1"]
    );
    assert_eq!(
        desk.rows("SELECT suite, commit, retry, stdout, tags FROM attempts WHERE duration_ms = 7"),
        ["a › b|c0de|1|x\ny|[\"t\"]"]
    );
    assert_eq!(desk.counts(), "1|7|1|1");
}

#[test]
fn a_go_test_that_never_ends_failed_and_a_failed_build_is_the_runs_error() {
    let event = |action: &str, test: &str, output: &str| json!({"Time": "2026-05-01T10:00:00Z", "Action": action, "Package": "mill", "Test": test, "Output": output, "Elapsed": 0.25});
    let stream = lines([
        json!({"ImportPath": "pond [pond.test]", "Action": "build-output", "Output": "undefined: duck\n"}),
        json!({"Action": "fail", "Package": "pond", "FailedBuild": "pond [pond.test]"}),
        event("run", "TestWheel", ""),
        event("run", "TestWheel/left", ""),
        event("run", "TestWheelNut", ""),
        event("pass", "TestWheel", ""),
        event("output", "TestWheelNut", "password=hunt"),
        event("output", "TestWheelNut", "er2hunter2\n"),
        event("output", "", "panic: no water\n"),
        event("fail", "", ""),
    ]);
    let desk = Desk::holding("go.json", stream);
    assert_eq!(
        desk.rows("SELECT suite, test_name, status, duration_ms, error LIKE '%no water' FROM attempts ORDER BY 2"),
        ["mill|TestWheel|passed|250.0|", "mill|TestWheel/left|passed||", "mill|TestWheelNut|failed||true"]
    );
    assert_eq!(desk.list(&["runs"], "errors incomplete"), [r#"["pond failed\nundefined: duck"]|false"#]);
    assert!(!desk.everything().contains("er2"));
}
