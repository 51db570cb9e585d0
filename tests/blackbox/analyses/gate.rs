use super::*;

fn gate(desk: &Desk, run_id: &str) -> Said {
    desk.feed(&["gate", "--run-id", run_id, "--wait", "0s"], "")
}

#[test]
fn only_a_runs_own_failures_block_it() {
    let desk = script("P FP P x:FF y:GG").desk();
    assert_eq!(["r0", "r1", "r3", "r4"].map(|run_id| gate(&desk, run_id).code), [0, 0, 0, 1]);
    says(
        &gate(&desk, "r4").out,
        &["## Failed: 1 failure of its own", "### This run's own (1)", "`p0 › t0` | new |", "x is null"],
    );
    says(&gate(&desk, "r3").out, &["## Passed", "Not this run's", "| flaky |"]);
}

#[test]
fn a_second_push_does_not_pass_where_no_default_branch_is_known() {
    assert_eq!(gate(&script("pr-7:P pr-7:F pr-7:F").desk(), "r2").code, 1);
    assert_eq!(gate(&Script { has_commits: false, ..script("P F F") }.desk(), "r2").code, 1);
    assert_eq!(gate(&script("P F F").desk(), "r2").code, 0);
}

#[test]
fn until_judges_by_the_past_alone() {
    let desk = script("P P x:F x:=P").desk();
    let (server, until) = (desk.listen(&["serve"]), desk.list(&["runs"], "started_at").remove(0));
    assert_eq!(server.json("/v1/runs/r2/gate")["outcome"], "passed");
    desk.fails(1, &["gate", "--run-id", "r2", "--until", &until, "--server", &server.url]);
}

#[test]
fn a_run_that_is_not_whole_never_passes() {
    let passing = [attempt("t", 0, 'P')];
    let runs = [
        json!({"run": {"id": "sharded", "shard": 1, "shards": 2}, "attempts": passing}),
        json!({"run": {"id": "errored", "errors": ["cannot load <b>x</b>"]}, "attempts": passing}),
        json!({"run": {"id": "empty"}}),
        json!({"run": {"id": "skipped"}, "attempts": [attempt("t", 0, 'S')]}),
    ];
    let desk = Desk::holding("runs.ndjson", lines(runs));
    assert_eq!(
        ["sharded", "mistyped", "errored", "empty", "skipped"].map(|run_id| gate(&desk, run_id).code),
        [5, 6, 7, 8, 8]
    );

    std::thread::scope(|threads| {
        let waiting = threads.spawn(|| desk.ok(&["gate", "--run-id", "sharded", "--wait", "60s", "--format", "json"]));
        std::thread::sleep(std::time::Duration::from_secs(1));
        desk.feed(
            &["ingest", "-"],
            json!({"run": {"id": "sharded", "shard": 2, "shards": 2}, "attempts": [attempt("u", 0, 'P')]}).to_string(),
        );
        says(&waiting.join().unwrap(), &[r#""outcome":"passed""#]);
    });
}

#[test]
fn a_name_stays_text_in_the_summary() {
    let desk = Desk::holding(
        "r.ndjson",
        lines([json!({"run": {"id": "r"}, "attempts": [attempt("a|`b`\n# [c](http://d) @all", 0, 'F')]})]),
    );
    says(&gate(&desk, "r").out, &["| `default › a¦'b' # [c](http://d) @all` | new |"]);
}

#[test]
fn a_quarantined_test_does_not_block_but_is_shown_until_it_expires() {
    let desk = script("P FP P G").desk();
    let server = desk.listen(&["serve"]);
    says(&desk.fails(2, &["quarantine", "t0"]), &["reason"]);
    says(&desk.fails(2, &["quarantine", "t0", "--reason", "x", "--expires", "2020-01-01"]), &["past"]);
    says(&desk.fails(2, &["quarantine", "t0", "--reason", "x", "--variant", "webkit"]), &["variants"]);
    says(&desk.fails(2, &["quarantine", "heal", "--reason", "x"]), &["no test \"heal\"", "p0: healthy"]);

    desk.ok(&["quarantine", "t0", "--reason", "SHOP-1 password=hunter2-x9", "--server", &server.url]);
    assert_eq!(
        cells(&server.json("/v1/quarantine"), "test_name broken reason"),
        ["t0|true|SHOP-1 password=~REDACTED-password-1~"]
    );
    let said = gate(&desk, "r3");
    assert_eq!(said.code, 0);
    says(&said.out, &["In quarantine (1)", "| new |"]);
    assert_eq!(desk.list(&["flaky"], "state quarantined"), ["broken|true"]);

    desk.ok(&["quarantine", "t0", "--remove"]);
    assert_eq!(gate(&desk, "r3").code, 1);
    desk.ok(&["quarantine", "t0", "--reason", "brief", "--expires", "1s"]);
    eventually("0", || server.json("/v1/quarantine")["total"].to_string());
    assert_eq!(gate(&desk, "r3").code, 1);
}
