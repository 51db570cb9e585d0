use super::*;

/// Each script is a project of its own. What is expected is the verdict of each run that has a failure.
fn check(cases: Vec<(Script<'_>, &str)>) {
    let projects: Vec<String> = (0..cases.len()).map(|number| format!("case{number}")).collect();
    let batches =
        cases.iter().zip(&projects).flat_map(|((script, _), project)| Script { project, ..*script }.batches());
    let desk = Desk::holding("runs.ndjson", lines(batches));
    let server = desk.listen(&["serve"]);
    for ((script, expected), project) in cases.iter().zip(&projects) {
        let mut runs =
            cells(&server.json(&format!("/v1/verdicts?project={project}&package=p0&limit=0")), "run_id verdict");
        runs.dedup();
        let verdicts: Vec<&str> = runs.iter().rev().map(|run| run.split_once('|').unwrap().1).collect();
        assert_eq!(verdicts.join(" "), *expected, "{} with {} tests", script.runs, script.tests);
        let is_listed = server.json(&format!("/v1/flaky?project={project}"))["total"] != 0;
        assert_eq!(is_listed, expected.contains("flaky"), "{}", script.runs);
    }
}

#[test]
fn a_failure_is_new_until_the_default_branch_already_has_it() {
    let cases = [
        ("F", "new"),
        ("P P F F", "new broken"),
        ("P P F =F", "new new"),
        ("P P F G", "new new"),
        ("P P F S F", "new broken"),
        ("P P F x:F", "new broken"),
        ("P P F x:G", "new new"),
        ("P P F P x:F", "new new"),
        ("P P x:F x:F P F", "new new new"),
        ("P F F F P P F", "new broken broken new"),
        ("F F F", "broken broken broken"),
        ("master:P master:F x:F x:F x:F", "new broken broken broken"),
    ];
    check(cases.map(|(runs, expected)| (script(runs), expected)).into());
}

#[test]
fn a_flake_is_proven_or_inferred_and_another_error_is_new() {
    let cases = [
        ("P FP", "flaky"),
        ("P F =P", "flaky"),
        ("P FP P x:FFF", "flaky flaky"),
        ("P FP P x:GGG", "flaky new"),
        ("P FP P GP", "flaky flaky"),
        ("P FP P P FF FF FF", "flaky new broken broken"),
        ("P F P P F P x:F", "flaky flaky flaky"),
    ];
    let bare = [("P N P P N P", "flaky flaky"), ("P P N N", "new broken")];
    let bare = bare.map(|(runs, expected)| (Script { has_commits: false, ..script(runs) }, expected));
    check(cases.map(|(runs, expected)| (script(runs), expected)).into_iter().chain(bare).collect());
}

#[test]
fn an_outage_goes_away_and_a_bug_in_shared_code_stays() {
    let mut cases = Vec::new();
    for runs in ["P P C P", "P P C =P", "P P CP", "P P x:C x:P"] {
        cases.extend([
            (Script { tests: 10, packages: 3, ..script(runs) }, "outage"),
            (Script { tests: 4, ..script(runs) }, "outage"),
        ]);
    }
    cases.push((Script { tests: 15, packages: 2, hours_apart: 0.2, ..script("P P C C P") }, "outage outage"));
    for (runs, expected) in [
        ("P P x:C", "new"),
        ("P P x:C P x:C", "new new"),
        ("P P C =C P", "new new"),
        ("P P C C C P", "new broken broken"),
        ("P P G P", "new"),
    ] {
        cases.extend([0.02, 24.0].map(|hours_apart| (Script { tests: 30, hours_apart, ..script(runs) }, expected)));
    }
    check(cases);
}

#[test]
fn a_verdict_has_its_reason_and_evidence_in_each_interface() {
    let desk = script("P P F x:F").desk();
    let (server, columns) =
        (desk.listen(&["serve"]), "run_id verdict verdict_reason evidence_run_id earlier_results failing_step");
    let expected = [
        "r3|broken|It was already failing this way on main, since run r2.|r2|PPF|Click in t0",
        "r2|new|It began to fail this way with this commit; it last passed in run r1.|r1|PP|Click in t0",
    ];
    assert_eq!(desk.list(&["verdicts"], columns), expected);
    assert_eq!(desk.list(&["verdicts", "--verdict", "NEW", "--server", &server.url], columns), expected[1..]);
    assert_eq!(
        desk.rows(&format!("SELECT {} FROM verdicts ORDER BY started_at DESC", columns.replace(' ', ", "))),
        expected
    );
    assert_eq!(cells(&server.json("/v1/runs/r3?status=failed")["tests"], "verdict"), ["broken"]);
    says(&script("P F").desk().list(&["verdicts"], "verdict_reason")[0], &["too short"]);
    says(&server.get("/v1/verdicts?verdict=mine").text().unwrap(), &["mine", "outage", "400"]);
}

#[test]
fn no_answer_depends_on_the_order_of_arrival_or_on_compaction() {
    let mut batches = Script { tests: 4, packages: 2, ..script("P FP C =P x:G F F P F P x:FF") }.batches();
    let (whole, piecemeal) = (Desk::holding("runs.ndjson", lines(batches.clone())), Desk::new());
    let server = piecemeal.listen(&["serve", "--upkeep-every", "50ms", "--grace", "0s"]);
    fastrand::Rng::with_seed(1).shuffle(&mut batches);
    for mut batch in batches {
        batch["attempts"].as_array_mut().unwrap().reverse();
        server.post("/v1/events", batch.to_string()).send().unwrap().error_for_status().unwrap();
        server.json("/v1/flaky");
    }
    for list in ["verdicts", "flaky", "failures", "trend"] {
        let expected = whole.list(&[list, "--limit", "0"], "");
        assert!(!expected.is_empty());
        assert_eq!(cells(&server.json(&format!("/v1/{list}?limit=0")), ""), expected, "{list}");
    }
}
