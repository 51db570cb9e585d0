use serde_json::json;

use crate::support::*;

#[test]
fn retries_steps_tags_and_attachments() {
    let shot = json!({"attachment": {"testCaseStartedId": "try0", "testStepId": "t1", "mediaType": "image/png", "body": PNG_BASE64, "contentEncoding": "BASE64"}});
    let stream = lines(
        [
            cucumber_opening("till.feature"),
            cucumber_try(0, "FAILED", &[shot]),
            cucumber_try(1, "PASSED", &[]),
            cucumber_end(),
        ]
        .concat(),
    );
    let desk = Desk::holding("run.log", format!("> npm test\n{stream}done\n"));
    assert_eq!(
        desk.rows(
            "SELECT suite, test_name, story, retry, status, error, duration_ms, started_at FROM attempts ORDER BY retry"
        ),
        [
            "Till|Pay|S7|0|failed|card refused|2000.0|2026-05-01T10:00:00Z",
            "Till|Pay|S7|1|passed||2000.0|2026-05-01T10:00:02Z"
        ]
    );
    assert_eq!(
        desk.rows("SELECT step_index, label, status, duration_ms FROM steps WHERE retry = 0 ORDER BY 1"),
        ["0|Given a cart|passed|250.0", "1|Then it is paid|failed|250.0"]
    );
    assert_eq!(desk.rows("SELECT retry, step_index, capture_kind FROM captures"), ["0|1|screenshot"]);
}

#[test]
fn an_undefined_step_fails_and_a_global_hook_is_the_runs_error() {
    let hook = json!({"testRunHookFinished": {"result": {"status": "FAILED", "message": "no database"}}});
    let desk = Desk::holding(
        "m.ndjson",
        lines([cucumber_opening("a.feature"), cucumber_try(0, "UNDEFINED", &[]), vec![hook], cucumber_end()].concat()),
    );
    assert_eq!(desk.rows("SELECT status, reason FROM attempts"), ["failed|undefined"]);
    assert_eq!(desk.list(&["runs"], "errors incomplete"), [r#"["no database"]|false"#]);
}

#[test]
fn a_cut_off_stream_is_interrupted_until_its_whole_form_arrives() {
    let whole = cucumber();
    let desk = Desk::holding("m.ndjson", &whole[..whole.rfind("{\"testCaseFinished").unwrap() + 9]);
    assert_eq!(
        desk.rows("SELECT retry, status, reason FROM attempts ORDER BY 1"),
        ["0|failed|", "1|failed|interrupted"]
    );
    assert_eq!(desk.list(&["runs"], "incomplete"), ["true"]);

    desk.write("m.ndjson", whole).ok(&["ingest", "m.ndjson"]);
    assert_eq!(desk.list(&["runs"], "passed failed incomplete"), ["1|1|false"]);
    assert_eq!(desk.counts(), "1|2|4|0");
}

#[test]
fn a_password_in_a_data_table_is_masked() {
    let row = |cells: [&str; 2]| json!({"cells": cells.map(|value| json!({"value": value}))});
    let mut opening = cucumber_opening("a.feature");
    opening[2]["pickle"]["steps"][0]["argument"] =
        json!({"dataTable": {"rows": [row(["user", "password"]), row(["ann-marie", "plum-pudding"])]}});
    let stored = Desk::holding("m.ndjson", lines([opening, cucumber_try(0, "PASSED", &[]), cucumber_end()].concat()))
        .everything();
    assert!(stored.contains("ann-marie") && !stored.contains("plum-pudding"), "{stored}");
}
