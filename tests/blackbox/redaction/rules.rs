//! A project's own rules.

use super::*;

const RULES: &str = r#"
[projects.shop.redaction]
inputs = "sensitive"
fields = ["birth_date"]
patterns = { staff = 'EMP-(\d{4})' }
except_fields = ["sort_token"]
except_patterns = ['help@shop\.test']
"#;

fn run(run_id: &str) -> Value {
    run_of(
        run_id,
        json!({"test": {"name": "greets EMP-7731"}, "parameters": {"birthDate": "1990-02-03"},
        "steps": [{"type": "fill", "locator": "#search", "value": "red shoes", "error": "fill(\"red shoes\")"}, {"type": "fill", "locator": "#password", "value": "tr0ub4dor-3"}],
        "captures": [{"text": r#"{"Birth Date": "1991-04-05", "sort_token": "price-asc-1"}"#}],
        "result": {"status": "failed", "error": "birth_date=1992-06-07 sort_token=price-asc-2 help@shop.test ann@shop.test"}}),
    )
}

#[track_caller]
fn obeys(stored: &str) {
    says(stored, &["EMP-~REDACTED-custom-", "red shoes", "price-asc-1", "price-asc-2", "help@shop.test"]);
    lacks(stored, &["EMP-7731", "1990-02", "1991-04", "1992-06", "ann@", "tr0ub4dor", "REDACTED-input"]);
}

#[test]
fn they_apply_to_their_project_alone_and_stay_with_the_lake() {
    let desk = Desk::new();
    desk.write("testlake.toml", RULES).write("n.ndjson", lines([run("1")])).ok(&["ingest", "n.ndjson"]);
    says(
        &desk.list(&["redact", "n.ndjson"], "rule").join("\n"),
        &["the project's pattern staff", "the project's fields"],
    );
    std::fs::remove_file(desk.path("testlake.toml")).unwrap();
    desk.ok(&["ingest", "n.ndjson", "--run-id", "2"]);
    obeys(&desk.everything());

    desk.ok(&["ingest", "n.ndjson", "--project", "other"]);
    let other = desk.ok(&["export", "--format", "native", "--project", "other"]);
    says(&other, &["EMP-7731", "1990-02-03"]);
    lacks(&other, &["red shoes", "price-asc", "help@"]);
}

#[test]
fn a_new_rule_that_renames_a_test_keeps_its_history() {
    let desk = Desk::holding("n.ndjson", lines([run("1")]));
    desk.write("testlake.toml", RULES).ok(&["ingest", "n.ndjson", "--run-id", "2"]);
    desk.write("testlake.toml", "[projects.shop.redaction]").ok(&["ingest", "n.ndjson", "--run-id", "3"]);
    assert_eq!(
        desk.rows("SELECT count(*), count(DISTINCT test_name), count(DISTINCT test_id) FROM attempts"),
        ["3|2|1"]
    );
    assert_eq!(std::fs::read_dir(desk.path(".testlake/rules")).unwrap().count(), 2);
}

#[test]
fn a_publisher_fetches_them_and_keeps_them_for_an_outage() {
    let (desk, publisher) = (Desk::new(), Desk::new());
    let server = desk.write("testlake.toml", RULES).listen(&["serve"]);
    let url = server.url.clone();
    publisher.write("n.ndjson", lines([run("1")])).ok(&["ingest", "n.ndjson", "--server", &url]);
    obeys(&desk.everything());

    drop(server);
    assert_eq!(publisher.feed(&["ingest", "--live", "--server", &url], lines([run("2")])).code, 0);
    obeys(
        &std::fs::read_dir(publisher.path(".testlake-spool"))
            .unwrap()
            .map(|entry| decoded(&entry.unwrap().path()))
            .collect::<String>(),
    );
}

#[test]
fn the_processor_applies_them_to_any_producer() {
    let (cluster, desk) = crate::kafka::cluster();
    crate::kafka::publish(&cluster, &[run("1").to_string()]);
    let _server = desk.write("testlake.toml", RULES).listen(&["serve"]);
    eventually("1|1|2|1", || desk.counts());
    obeys(&desk.everything());
}

#[test]
fn an_unknown_or_invalid_rule_stops_start_up_and_is_named() {
    let desk = Desk::new();
    desk.write("n.ndjson", lines([run("1")]));
    for (rule, cause) in [
        ("feilds = []", "line 2: unknown field `feilds`"),
        ("inputs = 'none'", "inputs: unknown variant `none`"),
        ("patterns = { staff = '(' }", "projects.shop.redaction.patterns.staff: unclosed group"),
        ("except_patterns = ['x*']", "except_patterns[0]: it matches empty text"),
        ("regions = [{ x = 0, y = 0, width = 0, height = 9 }]", "regions[0]: it has no area"),
    ] {
        desk.write("testlake.toml", format!("[projects.shop.redaction]\n{rule}"));
        says(&desk.fails(2, &["ingest", "n.ndjson"]), &["testlake.toml", cause]);
        says(&desk.fails(2, &["serve", "--listen", "127.0.0.1:0"]), &[cause]);
    }
    assert!(!desk.path(".testlake").exists());
}
