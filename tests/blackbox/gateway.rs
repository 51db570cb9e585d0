//! The HTTP service, without Kafka.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn what_is_acknowledged_is_redacted_and_survives_a_kill() {
    let desk = Desk::new();
    let server = desk.listen(&["serve"]);
    for duplicates in [0, 4] {
        let summary: Value = server.post("/v1/events", lines([signed_in("r")])).send().unwrap().json().unwrap();
        assert_eq!((&summary["attempts"], &summary["duplicates"]), (&json!(1), &json!(duplicates)));
    }
    says(&server.get("/metrics").text().unwrap(), &["testlake_events_committed_total 4"]);
    drop(server);
    assert_eq!(desk.counts(), "1|1|2|1");
    let stored = desk.everything();
    says(&stored, &["shop.test/login", "Accept", "the door stayed shut"]);
    assert!(!stored.contains("tr0ub4dor") && !stored.contains("Bearer"), "{stored}");
}

#[test]
fn a_posted_report_is_the_same_as_an_ingested_one() {
    let desk = Desk::new();
    let (server, report) = (desk.listen(&["serve"]), cucumber());
    assert_eq!(
        server
            .post("/v1/reports?package=till&commit=c0de", zip(&[("m.ndjson", report.as_bytes())]))
            .send()
            .unwrap()
            .status(),
        200
    );
    desk.write("m.ndjson", report);
    says(
        &desk.ok(&["ingest", "m.ndjson", "--package", "till", "--commit", "c0de", "--server", &server.url]),
        &["6 events already stored"],
    );
    assert_eq!(desk.list(&["runs"], "package commit attempts incomplete"), ["till|c0de|2|false"]);
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_refusal_is_a_problem_document_without_the_content() {
    let desk = Desk::new();
    let server = desk.listen(&["serve"]);
    for (route, body) in [
        ("/v1/events", lines([signed_in("r"), json!({"run": "private"})])),
        ("/v1/reports", "<testsuite><private></testsuite>".into()),
        ("/v1/sql", "private".into()),
    ] {
        let refusal = server.post(route, body).send().unwrap();
        assert_eq!(
            (refusal.status().as_u16(), refusal.headers()["content-type"].to_str().unwrap()),
            (400, "application/problem+json")
        );
        assert!(!refusal.text().unwrap().contains("private"));
    }
    assert_eq!(desk.counts(), "0|0|0|0");
}

#[test]
fn a_run_opens_down_to_its_captures() {
    let mut other = signed_in("r/1");
    other["run"]["package"] = "other".into();
    let desk = Desk::holding("n.ndjson", lines([signed_in("r/1"), other]));
    let server = desk.listen(&["serve", "--roles", "query"]);
    assert_eq!(
        ["/v1/runs/r%2F1", "/v1/runs/none", "/v1/tests/none/history", "/v1/captures/00"]
            .map(|route| server.get(route).status().as_u16()),
        [409, 404, 404, 404]
    );

    let run = server.json("/v1/runs/r%2F1?package=other");
    let test_id = run["tests"]["items"][0]["test_id"].as_str().unwrap();
    assert_eq!(desk.list(&["history", test_id, "--server", &server.url], "package status"), ["other|failed"]);
    let attempt = &server.json(&format!("/v1/runs/r%2F1/tests/{test_id}?package=other"))["items"][0];
    assert_eq!(attempt["steps"][1]["locator"], "#password");
    let capture = server.get(&format!("/v1/captures/{}", attempt["captures"][0]["digest"].as_str().unwrap()));
    says(capture.headers()["content-security-policy"].to_str().unwrap(), &["sandbox"]);
    assert_eq!(capture.json::<Value>().unwrap()["headers"], json!({"Accept": "*/*"}));

    let sql = |accept| {
        server
            .post("/v1/sql", r#"{"query": "SELECT count(*) AS n FROM runs"}"#)
            .header("accept", accept)
            .send()
            .unwrap()
            .bytes()
            .unwrap()
    };
    assert_eq!(sql("text/csv"), "n\n2\n");
    assert!(sql("application/vnd.apache.arrow.stream").starts_with(&[0xff; 4]));
    assert_eq!(desk.ok(&["export", "--format", "native", "--server", &server.url]), desk.everything());
    assert_eq!(server.post("/v1/events", "").send().unwrap().status(), 404);
}

#[test]
fn a_player_gets_the_part_of_a_clip_that_it_asks_for() {
    let capture = serde_json::json!({"kind": "file", "name": "clip.txt", "text": "0123456789"});
    let attempt = serde_json::json!({"test": {"name": "t"}, "captures": [capture], "result": {"status": "passed"}});
    let desk = Desk::holding("run.ndjson", serde_json::json!({"run": {"id": "r"}, "attempts": [attempt]}).to_string());
    let server = desk.listen(&["serve"]);
    let url = format!("{}/v1/captures/{}", server.url, desk.rows("SELECT digest FROM captures")[0]);
    for (range, status, content) in
        [("2-4", 206, "234"), ("7-", 206, "789"), ("8-99", 206, "89"), ("5-2", 200, "0123456789")]
    {
        let answer =
            reqwest::blocking::Client::new().get(&url).header("range", format!("bytes={range}")).send().unwrap();
        assert_eq!((answer.status().as_u16(), answer.text().unwrap().as_str()), (status, content));
    }
}

#[test]
fn a_token_of_testlake_in_a_log_is_not_stored() {
    let token = Desk::new().ok(&["token", "create", "ci", "--all-projects"]);
    let attempt = serde_json::json!({"test": {"name": "t"}, "result": {"status": "failed", "error": format!("curl said {token}")}});
    let desk = Desk::holding("run.ndjson", serde_json::json!({"run": {"id": "r"}, "attempts": [attempt]}).to_string());
    says(&desk.everything(), &["curl said"]);
    assert!(!desk.everything().contains(&token[20..60]));
}

#[test]
fn a_small_body_that_would_fill_the_memory_is_refused() {
    use std::io::Write;
    let desk = Desk::new();
    let (server, mut packed) =
        (desk.listen(&["serve"]), flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    write!(packed, r#"{{"run":{{"id":"r"}},"attempts":[{}{{}}]}}"#, "{},".repeat(3_000_000)).unwrap();
    let empty_attempts = [0x12, 0].repeat(3_000_000);
    for (body, media_type) in
        [(packed.finish().unwrap(), "application/x-ndjson"), (empty_attempts, "application/x-protobuf")]
    {
        let answer = server.post("/v1/events", body).header("content-type", media_type).send().unwrap();
        assert_eq!(answer.status(), 413);
        says(&answer.text().unwrap(), &["several requests"]);
    }
    let braces = format!(r#"{{"run":{{"id":"r"}},"unknown":"\"{}"}}"#, "{".repeat(3_000_000));
    assert_eq!(server.post("/v1/events", braces).send().unwrap().status(), 200);
}
