//! A server finds the open attempts that have no result from those of an earlier version.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testlake_proto::Timestamp;

use crate::support::*;

/// The runs before this one have long been silent.
const FIRST_RECENT_RUN: usize = 4;

/// By run and test: whether it has a result.
type Attempts = BTreeMap<(usize, usize), bool>;

fn batch(run: usize, has_ended: bool, attempts: &[Value]) -> String {
    let started_at = (run < FIRST_RECENT_RUN).then(|| format!("2026-05-0{}T10:00:00Z", 1 + run % 2));
    let finished_at = has_ended.then_some("2026-05-03T10:00:00Z");
    let (id, project) = (format!("r{run}"), format!("p{}", run % 3));
    json!({"run": {"id": id, "project": project, "started_at": started_at, "finished_at": finished_at}, "attempts": attempts})
        .to_string()
}

fn attempt(test: usize, has_result: bool) -> Value {
    json!({"test": {"name": format!("t{test}")}, "result": has_result.then(|| json!({"status": "passed"}))})
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// By SQL, a search and the ledger.
fn assert_holds(server: &Server, expected: &[String]) {
    let query = "SELECT run_id, test_name, status FROM attempts GROUP BY 1, 2, 3 HAVING count(*) = 1";
    assert_eq!(sorted(server.sql(query)), expected);
    assert_eq!(sorted(cells(&server.json("/v1/search?limit=0"), "run_id test_name status")), expected);
    let failed = Vec::from_iter(expected.iter().filter_map(|row| row.strip_suffix("|failed")));
    assert_eq!(sorted(cells(&server.json("/v1/verdicts?limit=0"), "run_id test_name")), failed);
}

#[test]
fn interrupted_attempts_follow_late_results_ends_compaction_and_a_purge() {
    let (desk, mut dice) = (Desk::new(), fastrand::Rng::with_seed(7));
    let server = desk.listen(&["serve", "--roles", "gateway,query"]);
    let (mut attempts, mut ended, mut most_interrupted) = (Attempts::new(), BTreeSet::new(), 0);
    for round in 0..50 {
        let (run, ends) = (dice.usize(usize::from(round > 30)..8), dice.usize(..8) == 0);
        let tests = BTreeMap::from_iter((0..3).map(|_| (dice.usize(..6), dice.bool())));
        let sent = Vec::from_iter(tests.iter().map(|(test, has_result)| attempt(*test, *has_result)));
        server.post("/v1/events", batch(run, ends, &sent)).send().unwrap().error_for_status().unwrap();
        tests.into_iter().for_each(|(test, has_result)| *attempts.entry((run, test)).or_default() |= has_result);
        ended.extend(ends.then_some(run));
        if round % 20 == 19 {
            desk.ok(&["compact", "--grace", "0s"]);
        } else if round == 30 {
            desk.ok(&["purge", "--run-id", "r0"]);
            attempts.retain(|(run, _), _| *run != 0);
        }
        let row = |((run, test), has_result): (&(usize, usize), &bool)| {
            let status = if *has_result { "passed" } else { "failed" };
            (*has_result || *run < FIRST_RECENT_RUN || ended.contains(run)).then(|| format!("r{run}|t{test}|{status}"))
        };
        let expected = Vec::from_iter(attempts.iter().filter_map(row));
        most_interrupted = most_interrupted.max(expected.iter().filter(|row| row.ends_with("failed")).count());
        assert_holds(&server, &expected);
    }
    assert!(most_interrupted > 5 && ended.last() >= Some(&FIRST_RECENT_RUN));
    let plan = server.sql("EXPLAIN SELECT status, count(*) FROM attempts GROUP BY 1").concat();
    says(&plan, &["UnionExec", "kind=attempt", "grouped=true"]);
}

#[test]
fn a_revision_leaves_a_server_with_what_a_command_finds() {
    let desk = Desk::new();
    let server = desk.listen(&["serve", "--roles", "gateway,query"]);
    for (has_result, revision) in [(false, 0), (true, 0), (false, 1), (true, 2)] {
        let mut sent = attempt(0, has_result);
        sent["revision"] = revision.into();
        server.post("/v1/events", batch(0, false, &[sent])).send().unwrap().error_for_status().unwrap();
        let expected = desk.rows("SELECT run_id, test_name, status FROM attempts");
        assert_eq!(expected.len(), 1);
        assert_holds(&server, &expected);
    }
}

#[test]
fn an_attempt_whose_result_expires_first_is_the_same_to_a_server_and_a_command() {
    let desk = Desk::new();
    let server = desk.listen(&["serve", "--roles", "gateway,query"]);
    let [mut open, mut result] = [attempt(0, false), attempt(0, true)];
    open["started_at"] = json!(Timestamp::now().plus_ms(-86_400_000.0));
    result["started_at"] = "2026-05-01T10:00:00Z".into();
    let sent = batch(1, false, &[open, result]);
    server.post("/v1/events", sent).send().unwrap().error_for_status().unwrap();
    assert_holds(&server, &["r1|t0|passed".into()]);
    desk.write("testlake.toml", "[projects.p1.retention]\nattempts = \"10d\"\n").ok(&["compact", "--grace", "0s"]);
    assert_eq!(desk.rows("SELECT status FROM attempts"), ["failed"]);
    assert_holds(&server, &["r1|t0|failed".into()]);
}
