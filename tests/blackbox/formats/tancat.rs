use serde_json::json;

use crate::support::*;

/// 2026-05-01T10:00:00Z.
const SHOT: &str = "evidence/test_pay[chromium]_1_click_1777629600.png";

fn sidecar(status: &str, total_runs: u32) -> String {
    json!({"schema_version": "1.0", "page": {"url": "https://shop.test/done"},
        "test": {"name": "test_pay[chromium]", "story_ref": "S01", "condition_ref": "unknown", "status": status, "duration_s": 1.5},
        "run_history": {"total_runs": total_runs, "passed_runs": 5, "failed_runs": 3},
        "steps": [
            {"type": "fill", "label": "Fill name with 'Ann Other'", "locator": "#name", "value": "Ann Other", "result": {"status": "passed", "elapsed_ms": "NAN"}},
            {"type": "click", "label": "Pay", "locator": "#pay", "url": "https://shop.test/done", "screenshot": SHOT,
             "element": {"tag": "button"}, "result": {"status": "partial_pass", "elapsed_ms": 40}}]})
    .to_string()
    .replace("\"NAN\"", "NaN")
}

fn write(desk: &Desk, package: &str, sidecar: String) {
    desk.write(&format!("generated_tests/{package}/evidence/test_pay[chromium].evidence.json"), sidecar)
        .write(&format!("generated_tests/{package}/{SHOT}"), png());
}

#[test]
fn sidecars_of_all_packages_come_with_their_steps_and_counters() {
    let desk = Desk::new();
    write(&desk, "shop", sidecar("passed", 8));
    write(&desk, "till", sidecar("passed", 8));
    desk.ok(&["ingest", "."]);
    assert_eq!(
        desk.rows("SELECT package, test_name, variant, story, condition, status, reason, duration_ms, started_at FROM attempts ORDER BY 1"),
        ["shop", "till"].map(|package| format!("{package}|test_pay|chromium|S01||passed|partial_pass|1500.0|2026-05-01T10:00:00Z"))
    );
    says(&desk.rows("SELECT attributes FROM attempts")[0], &[r#""total_runs":"8""#, "shop.test/done"]);
    says(
        &desk.rows("SELECT locator, url, duration_ms, attributes FROM steps WHERE step_index = 1")[0],
        &["#pay|https://shop.test/done|40.0|", "button"],
    );
    assert_eq!(desk.rows("SELECT step_index, capture_kind FROM captures"), ["1|screenshot"; 2]);
    assert!(!desk.everything().contains("Ann Other"));
}

#[test]
fn a_running_test_is_interrupted_until_it_ends() {
    let desk = Desk::new();
    write(&desk, "shop", sidecar("running", 7));
    desk.ok(&["ingest", "."]);
    assert_eq!(desk.rows("SELECT status, reason FROM attempts"), ["failed|interrupted"]);

    write(&desk, "shop", sidecar("passed", 8));
    desk.ok(&["ingest", "."]);
    assert_eq!(desk.list(&["runs"], "attempts passed incomplete"), ["1|1|false"]);
}

#[test]
fn the_history_gives_past_runs_and_the_latest_counts_once() {
    let desk = Desk::new();
    write(&desk, "shop", sidecar("passed", 8));
    desk.write("evidence/.keep", "");
    // Left open, so that its rows are still in the write-ahead log.
    let history = rusqlite::Connection::open(desk.path("evidence/run_results.sqlite")).unwrap();
    history.execute_batch("PRAGMA journal_mode = WAL;
        CREATE TABLE runs (run_id, test_package, duration); CREATE TABLE test_results (run_id, name, status, duration, error_message, file_path);
        INSERT INTO runs VALUES ('2026-04-30T09:00:00+00:00', 'generated_tests/shop', 4), ('2026-05-01T10:00:05+00:00', 'generated_tests/shop', 9);
        INSERT INTO test_results VALUES ('2026-04-30T09:00:00+00:00', 'test_pay[chromium]', 'error', 2, 'no browser', 't.py'),
                                        ('2026-05-01T10:00:05+00:00', 'test_pay[chromium]', 'passed', 1.62, '', 't.py');").unwrap();
    desk.ok(&["ingest", "."]);
    desk.ok(&["ingest", "."]);
    assert_eq!(
        desk.list(&["runs"], "package started_at passed failed incomplete"),
        ["shop|2026-05-01T09:59:56Z|1|0|false", "shop|2026-04-30T08:59:56Z|0|1|false"]
    );
    assert_eq!(desk.rows("SELECT count(DISTINCT test_id) FROM attempts"), ["1"]);
    assert_eq!(desk.counts(), "2|2|2|1");
}
