//! What one project sends changes nothing for another, and tells it nothing.

use serde_json::{Value, json};

use crate::support::*;

fn batch(project: &str, run_id: &str, attempt: Value) -> String {
    json!({"run": {"id": run_id, "project": project, "live": true}, "attempts": [attempt]}).to_string() + "\n"
}

fn send(server: &Server, batches: String) {
    server.post("/v1/events", batches).send().unwrap().error_for_status().unwrap();
}

#[test]
fn a_crowd_of_live_runs_does_not_make_the_gateway_forget_another_projects_secret() {
    let desk = Desk::new();
    let server = desk.listen(&["serve"]);
    let fill =
        json!({"index": 0, "type": "fill", "locator": "#password", "input_type": "password", "value": "Zq7hunter2xK"});
    send(&server, batch("shop", "r", json!({"test": {"name": "signs in"}, "steps": [fill]})));
    send(
        &server,
        (0..2100)
            .map(|run| json!({"run": {"id": format!("r{run}"), "project": "bank", "live": true}}).to_string() + "\n")
            .collect(),
    );
    send(
        &server,
        batch(
            "shop",
            "r",
            json!({"test": {"name": "next"}, "result": {"status": "failed", "error": "saw Zq7hunter2xK here"}}),
        ),
    );
    let error = desk.rows("SELECT error FROM attempts WHERE test_name = 'next'").concat();
    assert!(error.starts_with("saw ") && !error.contains("Zq7hunter2xK"), "{error}");
}

#[test]
fn a_test_id_that_another_project_states_stays_two_tests() {
    let desk = Desk::holding(
        "shop.ndjson",
        batch("shop", "r1", json!({"test": {"name": "pays"}, "result": {"status": "failed"}})),
    );
    let id = desk.rows("SELECT test_id FROM attempts").remove(0);
    desk.ok(&["quarantine", &id, "--reason", "known", "--expires", "1d"]);
    let server = desk.listen(&["serve"]);
    send(&server, batch("bank", "r2", json!({"test": {"name": "lends", "key": id}, "result": {"status": "passed"}})));
    for (project, expected) in [("shop", "r1|pays"), ("bank", "r2|lends")] {
        assert_eq!(
            cells(&server.json(&format!("/v1/tests/{id}/history?project={project}")), "run_id test_name"),
            [expected]
        );
    }
    assert_eq!(server.get(&format!("/v1/tests/{id}/history")).status(), 409);
    assert_eq!(cells(&server.json("/v1/quarantine"), "project test_name"), ["shop|pays"]);
    assert_eq!(cells(&server.json("/v1/runs/r1")["tests"], "verdict"), ["new"]);
}

#[test]
fn a_plan_tells_nothing_of_the_rows_that_share_a_file() {
    let attempt =
        |status: &str, time: &str| json!({"test": {"name": "t"}, "started_at": time, "result": {"status": status}});
    let both = batch("shop", "r1", attempt("passed", "2026-05-01T10:00:00Z"))
        + &batch("bank", "merger", attempt("failed", "2026-05-01T12:00:00Z"));
    let desk = Desk::holding("both.ndjson", both);
    let token = desk.ok(&["token", "create", "shop", "--project", "shop"]);
    let server = desk.listen(&["serve"]);
    let rows_read = |condition: &str| {
        let query = json!({"query": format!("EXPLAIN SELECT test_name FROM attempts WHERE {condition}")}).to_string();
        let plan = server.post("/v1/sql", query).bearer_auth(token.trim()).send().unwrap().text().unwrap();
        plan.split_once("rows=").unwrap().1[..2].to_owned()
    };
    for (right, wrong) in [
        ("project = 'bank'", "project = 'abbey'"),
        ("run_id = 'merger'", "run_id = 'z'"),
        ("status = 'failed'", "status = 'skipped'"),
        ("started_at > '2026-05-01T11:00:00Z'", "started_at > '2026-05-01T13:00:00Z'"),
    ] {
        assert_eq!(rows_read(right), rows_read(wrong), "{right}");
    }
}
