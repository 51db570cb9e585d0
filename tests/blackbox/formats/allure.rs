use serde_json::{Value, json};

use crate::support::*;

fn result(uuid: &str, second: u64, status: &str, size: &str) -> Value {
    let start = (1_777_629_600 + second) * 1000;
    json!({"uuid": uuid, "historyId": "one-for-all", "name": "sorts", "status": status, "start": start, "stop": start + 500,
        "labels": [{"name": "suite", "value": "Eggs"}, {"name": "story", "value": "S2"}], "parameters": [{"name": "size", "value": size}]})
}

fn folder(results: &[Value]) -> Desk {
    let desk = Desk::new();
    for result in results {
        desk.write(&format!("allure/{}-result.json", result["uuid"].as_str().unwrap()), result.to_string());
    }
    desk
}

#[test]
fn retries_follow_the_clock_and_other_parameters_are_another_test() {
    let desk = folder(&[result("a", 2, "passed", "S"), result("b", 0, "broken", "S"), result("c", 1, "failed", "L")]);
    desk.ok(&["ingest", "allure"]);
    assert_eq!(
        desk.rows(
            "SELECT suite, story, parameters, retry, status, reason, duration_ms FROM attempts ORDER BY started_at"
        ),
        [
            r#"Eggs|S2|{"size":"S"}|0|failed|error|500.0"#,
            r#"Eggs|S2|{"size":"L"}|0|failed||500.0"#,
            r#"Eggs|S2|{"size":"S"}|1|passed||500.0"#
        ]
    );
}

#[test]
fn a_folder_that_was_never_cleaned_holds_runs_not_retries() {
    let desk = folder(&[result("a", 0, "failed", "<Egg at 0x7f11aa>")]);
    desk.ok(&["ingest", "allure"]);
    desk.write("allure/b-result.json", result("b", 3600, "passed", "<Egg at 0x7f22bb>").to_string())
        .ok(&["ingest", "allure"]);
    assert_eq!(
        desk.rows("SELECT count(*), count(DISTINCT run_id), count(DISTINCT test_id), max(retry) FROM attempts"),
        ["2|2|1|0"]
    );
}

#[test]
fn steps_fixtures_and_attachments_come_and_a_masked_parameter_does_not() {
    let mut rich = result("a", 0, "failed", "S");
    rich["parameters"] = json!([{"name": "word", "value": "'sesame-seed'", "mode": "masked"}]);
    rich["steps"] = json!([{"name": "say sesame-seed", "status": "failed", "steps": [{"name": "inner", "status": "failed", "attachments": [{"name": "log", "source": "1.txt"}]}]}]);
    let after = json!({"children": ["a"], "afters": [{"name": "page", "status": "passed", "attachments": [{"source": "2.png", "type": "image/png"}]}]});
    let desk = folder(&[rich]);
    desk.write("allure/1.txt", "heard")
        .write("allure/2.png", png())
        .write("allure/x-container.json", after.to_string())
        .ok(&["ingest", "allure"]);
    assert_eq!(
        desk.rows("SELECT step_index, parent_index, type FROM steps ORDER BY 1"),
        ["0||step", "1|0|step", "2||hook"]
    );
    assert_eq!(desk.rows("SELECT step_index, capture_kind FROM captures ORDER BY 1"), ["1|file", "2|screenshot"]);
    assert!(!desk.everything().contains("sesame-seed"));
}
