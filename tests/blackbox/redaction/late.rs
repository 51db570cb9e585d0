//! A value that is known to be a secret only after a fragment with it has gone out.

use super::*;

fn fragments() -> [Value; 3] {
    let batch = |attempt| json!({"run": {"id": "r", "live": true}, "attempts": [attempt]});
    let early = json!({"test": {"name": "a quince-8841"}, "steps": [{"index": 0, "url": "https://shop.test/quince-8841/cart"}, {"index": 1, "label": "harmless"}],
        "captures": [{"name": "log", "text": "issued quince-8841"}, {"name": "other", "text": "harmless"}]});
    let finished = json!({"test": {"name": "b"}, "result": {"status": "failed", "error": "saw quince-8841"}});
    let telling = json!({"test": {"name": "a quince-8841"}, "steps": [{"index": 2, "type": "fill", "locator": "#otp", "value": "quince-8841"}], "result": {"status": "passed"}});
    [early, finished, telling].map(batch)
}

#[track_caller]
fn is_mended(desk: &Desk) {
    assert_eq!(desk.counts(), "1|2|3|2");
    assert_eq!(desk.rows("SELECT count(DISTINCT test_id) FROM steps"), ["1"]);
    let stored = on_disk(desk);
    says(&stored, &["issued ~REDACTED", "saw ~REDACTED", "harmless", "/cart"]);
    lacks(&stored, &["quince"]);
}

#[test]
fn the_gateway_takes_it_out_of_what_it_stored_and_a_resend_does_not_bring_it_back() {
    let (desk, [early, finished, telling]) = (Desk::new(), fragments());
    let post = |server: &Server, batch: &Value| {
        assert_eq!(server.post("/v1/events", batch.to_string()).send().unwrap().status(), 200)
    };
    let server = desk.listen(&["serve"]);
    [&early, &finished].into_iter().for_each(|batch| post(&server, batch));
    says(&on_disk(&desk), &["issued quince-8841"]);
    post(&server, &telling);
    is_mended(&desk);

    let forgetful = desk.listen(&["serve"]);
    [&early, &finished].into_iter().for_each(|batch| post(&forgetful, batch));
    is_mended(&desk);
}

#[test]
fn a_reporters_child_takes_it_out_through_kafka() {
    let ((_cluster, desk), [early, finished, telling]) = (crate::kafka::cluster(), fragments());
    let _server = desk.listen(&["serve"]);
    let mut child = desk.spawn(&["ingest", "--live"]);
    child.tell(&lines([early, finished]));
    eventually("1|1|2|2", || desk.counts());
    child.tell(&lines([telling]));
    eventually("1|2|3|2", || desk.counts());
    assert_eq!(child.stop(), 0);
    eventually("0", || desk.rows("SELECT count(*) FROM attempts WHERE error LIKE '%quince%'").remove(0));
    is_mended(&desk);
}

#[test]
fn a_file_of_fragments_never_stores_it() {
    let desk = Desk::holding("n.ndjson", lines(fragments()));
    is_mended(&desk);
    desk.ok(&["ingest", "n.ndjson"]);
    is_mended(&desk);
}

#[test]
fn a_later_test_of_a_report_teaches_the_earlier_ones() {
    let case =
        |name: &str, output: &str| format!("<testcase name='{name}'><system-out>{output}</system-out></testcase>");
    let desk = Desk::holding(
        "r.xml",
        format!("<testsuite>{}{}</testsuite>", case("a", "got quince-8841"), case("b", "password=quince-8841")),
    );
    lacks(&on_disk(&desk), &["quince"]);
}
