//! What names a run, and what makes it whole.

use serde_json::json;

use crate::support::*;

#[test]
fn each_ci_names_the_run() {
    let systems = [
        (
            "GITHUB_ACTIONS=true GITHUB_RUN_ID=7 GITHUB_RUN_ATTEMPT=2 GITHUB_SHA=c0de GITHUB_REF_NAME=9/merge GITHUB_HEAD_REF=dev GITHUB_SERVER_URL=https://ci.test GITHUB_REPOSITORY=o/r",
            "7-2|https://ci.test/o/r/actions/runs/7|",
        ),
        (
            "GITLAB_CI=true CI_PIPELINE_ID=7 CI_COMMIT_SHA=c0de CI_COMMIT_REF_NAME=dev CI_PIPELINE_URL=https://ci.test/7 CI_NODE_INDEX=1 CI_NODE_TOTAL=2",
            "7|https://ci.test/7|2",
        ),
        (
            "JENKINS_URL=https://ci.test BUILD_TAG=jenkins-shop-7 GIT_COMMIT=c0de GIT_BRANCH=origin/dev BUILD_URL=https://ci.test/7",
            "jenkins-shop-7|https://ci.test/7|",
        ),
        (
            "BUILDKITE=true BUILDKITE_BUILD_ID=7 BUILDKITE_COMMIT=c0de BUILDKITE_BRANCH=dev BUILDKITE_BUILD_URL=https://ci.test/7 BUILDKITE_PARALLEL_JOB=0 BUILDKITE_PARALLEL_JOB_COUNT=3",
            "7|https://ci.test/7|3",
        ),
        (
            "CIRCLECI=true CIRCLE_WORKFLOW_ID=7 CIRCLE_SHA1=c0de CIRCLE_BRANCH=dev CIRCLE_BUILD_URL=https://ci.test/7 CIRCLE_NODE_INDEX=0 CIRCLE_NODE_TOTAL=4",
            "7|https://ci.test/7|4",
        ),
        (
            "TF_BUILD=True BUILD_BUILDID=7 SYSTEM_JOBATTEMPT=2 BUILD_SOURCEVERSION=c0de BUILD_SOURCEBRANCH=refs/heads/dev SYSTEM_COLLECTIONURI=https://ci.test/ SYSTEM_TEAMPROJECTID=p SYSTEM_JOBPOSITIONINPHASE=1 SYSTEM_TOTALJOBSINPHASE=5",
            "7-2|https://ci.test/p/_build/results?buildId=7|5",
        ),
    ];
    for (variables, expected) in systems {
        let desk =
            Desk::new().with(&variables.split(' ').map(|pair| pair.split_once('=').unwrap()).collect::<Vec<_>>());
        desk.write("r.xml", junit("s", &["a"])).ok(&["ingest", "r.xml"]);
        assert_eq!(desk.list(&["runs"], "commit branch run_id build_url shards"), [format!("c0de|dev|{expected}")]);
    }
}

#[test]
fn head_is_no_commit() {
    let desk = Desk::new().with(&[("BUILDKITE", "true"), ("BUILDKITE_BUILD_ID", "7"), ("BUILDKITE_COMMIT", "HEAD")]);
    desk.write("r.xml", junit("s", &["a"])).ok(&["ingest", "r.xml"]);
    assert_eq!(desk.list(&["runs"], "run_id commit"), ["7|"]);
}

#[test]
fn flags_come_before_the_report_and_the_report_before_the_ci() {
    let desk = Desk::new().with(&[
        ("GITHUB_ACTIONS", "true"),
        ("GITHUB_RUN_ID", "7"),
        ("GITHUB_SHA", "ci"),
        ("GITHUB_REF_NAME", "ci"),
    ]);
    let report =
        json!({"results": {"tool": {}, "tests": [], "environment": {"commit": "report", "branchName": "report"}}});
    desk.write("r.json", report.to_string()).ok(&["ingest", "r.json", "--branch", "flag"]);
    assert_eq!(desk.list(&["runs"], "project package run_id commit branch"), ["default|default|7|report|flag"]);
}

#[test]
fn the_same_content_at_another_commit_is_another_run() {
    let desk = Desk::new();
    for commit in ["a1", "b2", "a1"] {
        desk.write("r.xml", junit("s", &["a"])).ok(&["ingest", "r.xml", "--commit", commit]);
    }
    assert_eq!(desk.counts(), "2|2|0|0");
}

#[test]
fn a_run_is_whole_when_its_shards_and_batches_are() {
    let desk = Desk::new();
    let incomplete = |run: &str| desk.list(&["runs", "--run-id", run], "incomplete").remove(0);
    for (shard, expected) in [("2", "true"), ("2", "true"), ("1", "false")] {
        desk.write("r.xml", junit("s", &[shard]))
            .ok(&["ingest", "r.xml", "--run-id", "sharded", "--shard", shard, "--shards", "2"]);
        assert_eq!(incomplete("sharded"), expected);
    }
    for (run, expected) in
        [(json!({"id": "parts", "batch": 2, "batches": 2}), "true"), (json!({"id": "parts", "batch": 1}), "false")]
    {
        desk.feed(&["ingest", "-"], lines([json!({"run": run, "attempts": []})]));
        assert_eq!(incomplete("parts"), expected);
    }
}

#[test]
fn an_open_attempt_is_interrupted_when_its_run_ends_and_a_late_result_replaces_that() {
    let desk = Desk::new();
    let send = |run, attempts| {
        assert_eq!(desk.feed(&["ingest", "-"], lines([json!({"run": run, "attempts": attempts})])).code, 0)
    };
    let verdicts = || desk.rows("SELECT run_id, status, reason FROM attempts ORDER BY 1");
    let fragment = json!([{"test": {"name": "a"}, "steps": [{"index": 0, "label": "go"}]}]);
    send(json!({"id": "live"}), fragment.clone());
    send(json!({"id": "silent", "started_at": "2026-05-01T10:00:00Z"}), fragment);
    assert_eq!(verdicts(), ["silent|failed|interrupted"]);
    assert_eq!(desk.list(&["runs"], "incomplete"), ["true", "true"]);

    send(json!({"id": "live", "finished_at": "2026-05-01T10:00:00Z"}), json!([]));
    assert_eq!(verdicts()[0], "live|failed|interrupted");
    send(json!({"id": "live"}), json!([{"test": {"name": "a"}, "result": {"status": "passed"}}]));
    assert_eq!(verdicts(), ["live|passed|", "silent|failed|interrupted"]);
}

#[test]
fn a_different_result_under_one_identity_is_kept_and_flagged() {
    let mut other = signed_in("r");
    other["attempts"][0]["result"]["status"] = "passed".into();
    let desk = Desk::holding("n.ndjson", lines([signed_in("r"), signed_in("r"), other]));
    assert_eq!(desk.rows("SELECT status, conflict FROM attempts ORDER BY 1"), ["failed|false", "passed|true"]);
}

#[test]
fn a_run_tells_failed_tests_from_retried_ones_and_gives_their_steps() {
    let tried = |name: &str, retry: u32, status: &str| serde_json::json!({"test": {"name": name}, "retry": retry, "steps": [{"label": name}], "result": {"status": status}});
    let attempts = [
        tried("healed", 0, "failed"),
        tried("healed", 1, "passed"),
        tried("broken", 0, "failed"),
        tried("broken", 1, "failed"),
        tried("then skipped", 0, "failed"),
        tried("then skipped", 1, "skipped"),
        tried("sound", 0, "passed"),
    ];
    let desk = Desk::holding("run.ndjson", serde_json::json!({"run": {"id": "r"}, "attempts": attempts}).to_string());
    assert_eq!(desk.list(&["runs"], "attempts passed failed skipped failed_tests"), ["7|2|4|1|2"]);
    let run = desk.listen(&["serve"]).json("/v1/runs/r?steps=true&limit=2&cursor=3");
    assert_eq!(cells(&run["tests"], "test_name retry"), ["healed|1", "sound|0"]);
    assert_eq!(run["tests"]["items"][1]["steps"][0]["label"], "sound");
}

#[test]
fn one_attempts_steps_come_whole_from_a_large_row_group() {
    let step = |test: usize, index: usize| json!({"label": format!("step {index} of test {test}"), "url": format!("/{test}/{index}")});
    let attempt = |test: usize| {
        let steps = Vec::from_iter((0..10).map(|index| step(test, index)));
        json!({"test": {"id": format!("t{test}"), "name": "t"}, "steps": steps, "result": {"status": "passed"}})
    };
    let desk = Desk::holding(
        "r.ndjson",
        lines([json!({"run": {"id": "r"}, "attempts": Vec::from_iter((0..800).map(attempt))})]),
    );
    let test_id = &desk.rows("SELECT test_id FROM attempts WHERE declared_id = 't321'")[0];
    let page = desk.listen(&["serve", "--roles", "query"]).json(&format!("/v1/runs/r/tests/{test_id}"));
    let steps = page["items"][0]["steps"].as_array().unwrap().iter();
    let found = Vec::from_iter(steps.map(|step| json!({"label": step["label"], "url": step["url"]})));
    assert_eq!(found, Vec::from_iter((0..10).map(|index| step(321, index))));
}
