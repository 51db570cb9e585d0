//! `ingest --live`, the child process of a reporter.

use serde_json::json;

use crate::support::*;

#[test]
fn a_damaged_spool_file_is_set_aside_and_holds_up_nothing() {
    let desk = Desk::new();
    desk.write("spool/0.ndjson", "{\"run\":").write("spool/1.ndjson", lines([signed_in("earlier")]));
    says(&desk.fails(2, &["ingest", "--spooled", "--spool", "spool"]), &["0.damaged"]);
    assert_eq!(desk.counts(), "1|1|2|1");
    desk.ok(&["ingest", "--spooled", "--spool", "spool"]);
}

#[test]
fn a_spool_that_cannot_be_written_loses_nothing() {
    let desk = Desk::new();
    assert_eq!(
        desk.write("file", "").feed(&["ingest", "--live", "--spool", "file/spool"], lines([signed_in("r")])).code,
        0
    );
    assert_eq!(desk.counts(), "1|1|2|1");
}

#[test]
fn sigterm_keeps_what_was_read_and_ends_the_run() {
    let desk = Desk::holding("seed.xml", junit("s", &["a"]));
    let mut child = desk.spawn(&["ingest", "--live", "--run-id", "live"]);
    child.tell(&lines([signed_in("r")]));
    eventually("2|2|2|1", || desk.counts());
    child.tell(&lines([json!({"attempts": [{"test": {"name": "hangs"}, "steps": [{"index": 0}]}]})]));
    assert_eq!(child.stop(), 0);
    assert_eq!(desk.list(&["runs", "--run-id", "live"], "failed incomplete"), ["2|true"]);
}

#[test]
fn a_capture_too_large_for_kafka_waits_in_the_spool_and_the_result_does_not() {
    let ((_cluster, desk), mut batch) = (crate::kafka::cluster(), signed_in("r"));
    batch["attempts"][0]["captures"][0] = json!({"name": "log", "text": "a long log\n".repeat(90_000)});
    let _server = desk.listen(&["serve"]);
    let said = desk.feed(&["ingest", "--live"], lines([batch])).err + &desk.ok(&["ingest", "--spooled"]);
    says(&said, &["too large for Kafka stay in"]);
    eventually("1|1|2|0", || desk.counts());
    desk.ok(&["ingest", "--spooled", "--lake", ".testlake"]);
    eventually("1|1|2|1", || desk.counts());
}
