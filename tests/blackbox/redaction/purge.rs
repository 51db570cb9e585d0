use super::*;

const LEAK: &str = "quince-8841";

fn leaky(run_id: &str) -> Value {
    let mut batch = run_of(
        run_id,
        json!({"test": {"name": format!("opens {LEAK}"), "tags": ["first", LEAK]},
        "steps": [{"url": "https://shop.test/quince%2D8841/cart", "attributes": {"seen": LEAK}}, {"label": format!("x{LEAK}x")}],
        "captures": [{"name": "log", "text": "issued cXVpbmNlLTg4NDE= today"}, binary("zip", &zip(&[("a.txt", LEAK.as_bytes())])), {"name": "same", "text": "in every run"}],
        "result": {"status": "failed", "error": format!("{LEAK} was refused")}}),
    );
    batch["run"]["errors"] = json!([LEAK]);
    batch
}

fn clean(run_id: &str) -> Value {
    run_of(run_id, json!({"captures": [{"name": "same", "text": "in every run"}]}))
}

#[track_caller]
fn is_gone(desk: &Desk) {
    lacks(&on_disk(desk), &["quince", "cXVpbmNl"]);
}

#[test]
fn a_value_leaves_every_file_and_a_resend_does_not_bring_it_back() {
    let desk = Desk::holding("n.ndjson", lines([leaky("1"), clean("2")]));
    let (counts, ids) = (desk.counts(), desk.rows("SELECT test_id FROM attempts ORDER BY run_id"));
    // What a writer leaves that crashes before its commit.
    let orphan = walkdir::WalkDir::new(desk.path(".testlake/evidence/kind=attempt"))
        .into_iter()
        .flatten()
        .last()
        .unwrap()
        .into_path();
    std::fs::copy(&orphan, orphan.with_file_name("orphan.parquet")).unwrap();
    desk.write(".testlake/captures/0000/00/00", LEAK);

    says(&desk.ok(&["purge", "--value", LEAK, "--dry-run"]), &["would be masked: runs 1, rows 7, captures 2"]);
    says(&desk.everything(), &[LEAK]);
    let said = desk.feed(&["purge", "--value", "-"], format!("{LEAK}\n"));
    says(&said.out, &["masked: runs 1, rows 7, captures 2", "Kafka"]);
    lacks(&(said.out + &said.err), &[LEAK]);
    is_gone(&desk);
    says(&desk.everything(), &["~ was refused", "~/cart", "issued ~"]);

    desk.ok(&["ingest", "n.ndjson"]);
    desk.write("export.ndjson", desk.everything()).ok(&["ingest", "export.ndjson"]);
    is_gone(&desk);
    assert_eq!((desk.counts(), desk.rows("SELECT test_id FROM attempts ORDER BY run_id")), (counts, ids));
}

#[test]
fn a_kafka_replay_does_not_bring_it_back_past_a_running_server() {
    let (_cluster, desk) = crate::kafka::cluster();
    let mut batch = leaky("1");
    batch["attempts"][0]["captures"][0]["text"] = format!("{LEAK}\n{}", "a long log\n".repeat(30_000)).into();
    let server = desk.listen(&["serve"]);
    desk.write("n.ndjson", lines([batch.clone()])).ok(&["ingest", "n.ndjson", "--lake", ".testlake"]);
    eventually("1|1|2|3", || desk.counts());
    desk.ok(&["purge", "--value", LEAK]);
    assert_eq!(server.json(&format!("/v1/search?q={LEAK}"))["total"], 0);

    desk.write("n.ndjson", lines([batch, clean("1")])).ok(&["ingest", "n.ndjson", "--lake", ".testlake"]);
    eventually("1|2|2|4", || desk.counts());
    assert_eq!(server.stop(), 0);
    is_gone(&desk);
}

#[test]
fn a_run_goes_with_the_captures_that_only_it_has() {
    let mut namesake = clean("1");
    namesake["run"]["package"] = "other".into();
    let desk = Desk::holding("n.ndjson", lines([leaky("1"), namesake]));
    says(&desk.fails(2, &["purge", "--run-id", "1"]), &["shop/default, shop/other", "--package"]);
    says(&desk.ok(&["purge", "--run-id", "1", "--package", "default"]), &["removed: runs 1, rows 7"]);
    desk.ok(&["ingest", "n.ndjson"]);
    is_gone(&desk);
    assert_eq!(desk.counts(), "1|1|0|1");
    says(&desk.everything(), &["in every run"]);
    says(&desk.fails(2, &["purge", "--run-id", "none"]), &["no such run"]);
}

#[test]
fn a_project_goes_whole_and_can_start_again() {
    let desk = Desk::holding("n.ndjson", lines([leaky("1"), leaky("2")]));
    desk.write("out/a.xml", junit("s", &[LEAK])).ok(&["ingest", "out", "--project", "shop"]);
    desk.write("kept.xml", junit("s", &["kept"])).ok(&["ingest", "kept.xml"]);
    says(&desk.ok(&["purge", "--project", "shop"]), &["removed: runs 3"]);
    lacks(&on_disk(&desk), &["shop", "in every run"]);

    // A new neighbour gives the report another run id.
    desk.write("out/b.xml", junit("t", &["new"])).ok(&["ingest", "out", "n.ndjson", "--project", "shop"]);
    is_gone(&desk);
    assert_eq!(desk.rows("SELECT test_name FROM attempts ORDER BY 1"), ["kept", "new"]);
}

#[test]
fn a_purge_must_say_what_and_spares_common_words() {
    let desk = Desk::holding("n.ndjson", lines([leaky("1")])).with(&[("TESTLAKE_PROJECT", "shop")]);
    says(&desk.fails(2, &["purge"]), &["--value"]);
    for word in ["", "abc", "failed", "REDACTED"] {
        says(&desk.fails(2, &["purge", "--value", word]), &["would ruin evidence"]);
    }
    assert_eq!(desk.counts(), "1|1|2|3");
}

#[test]
fn purged_runs_stay_out_after_compaction() {
    let desk = Desk::holding("n.ndjson", lines([clean("1"), clean("2"), clean("3")]));
    desk.ok(&["purge", "--run-id", "1"]);
    desk.ok(&["purge", "--run-id", "2"]);
    desk.ok(&["compact", "--grace", "0s"]);
    desk.ok(&["ingest", "n.ndjson"]);
    assert_eq!(desk.rows("SELECT run_id FROM attempts"), ["3"]);
}
