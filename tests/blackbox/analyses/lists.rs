use super::*;

#[test]
fn flaky_tests_are_ranked_by_harm_with_their_rate_and_since_when() {
    let mut batches = script(&("P ".repeat(60) + &"FP P ".repeat(10))).batches();
    batches.extend(Script { project: "till", ..script("P FP P FF P") }.batches());
    let desk = Desk::holding("runs.ndjson", lines(batches));
    let columns = "project runs flakes proven_flakes inferred_flakes flake_rate flake_rate_low flake_rate_high runs_blocked minutes_lost failing_step";
    assert_eq!(
        desk.list(&["flaky"], columns),
        ["till|5|2|1|1|0.4|0.1176|0.7693|1|4.0|Click in t0", "shop|80|10|10|0|0.125|0.0693|0.215|0|10.0|Click in t0"]
    );
    assert_eq!(
        desk.rows("SELECT run_id FROM flaky JOIN runs ON flaky_since = started_at WHERE flaky.project = 'shop'"),
        ["r60"]
    );
}

#[test]
fn a_test_is_fixed_after_the_clean_runs_that_were_needed() {
    let state = |clean: usize| {
        script(&("FP P ".repeat(10) + &"P ".repeat(clean))).desk().list(&["flaky"], "clean_runs_needed state").remove(0)
    };
    let needed: usize = state(0).split_once('|').unwrap().0.parse().unwrap();
    assert_eq!([state(needed - 1), state(needed)], ["1|flaky", "0|fixed"]);
    assert_eq!(script(&("FP ".to_owned() + &"P ".repeat(20))).desk().list(&["flaky"], "state"), ["flaky"]);
}

#[test]
fn failures_are_grouped_across_packages_with_what_they_lean_to() {
    let run = |number: usize| {
        let (os, package) = (["linux", "windows"][number % 2], ["cart", "till"][number / 2 % 2]);
        let error = |is_failed: bool, text: String| {
            if is_failed { json!({"status": "failed", "error": text}) } else { json!({"status": "passed"}) }
        };
        let attempts = [
            json!({"test": {"name": "saves"}, "result": error(os == "windows", format!("OSError: cannot lock {number}f3a after {number}.5 s"))}),
            json!({"test": {"name": "draws"}, "variant": "webkit", "result": error(number > 7, "no canvas".into())}),
            json!({"test": {"name": "draws"}, "variant": "firefox", "result": {"status": "passed"}}),
        ];
        let started_at = format!("2026-05-{:02}T10:00:00Z", number + 1);
        json!({"run": {"id": format!("r{number}"), "package": package, "commit": format!("c{number}"), "started_at": started_at, "environment": {"os": os, "ci": "yes"}}, "attempts": attempts})
    };
    let desk = Desk::holding("runs.ndjson", lines((0..14).map(run)));
    assert_eq!(
        desk.list(&["failures"], "error_type message failures tests packages first_seen_at last_good_commit first_commit last_commit leans_to"),
        [
            r#"OSError|cannot lock # after # s|7|2|["cart","till"]|2026-05-02T10:00:00Z|c0|c1|c13|os=windows"#,
            r#"|no canvas|6|2|["cart","till"]|2026-05-09T10:00:00Z|c5|c8|c13|variant=webkit"#
        ]
    );
    let signature = desk.list(&["failures"], "signature").remove(1);
    assert_eq!(desk.list(&["verdicts", "--signature", &signature], "test_name"), ["draws"; 6]);
}

#[test]
fn history_survives_a_rename_by_a_declared_id_or_an_alias() {
    let mut batches = script("P FP P FF").batches();
    for (batch, number) in batches.iter_mut().zip(0..) {
        for attempt in batch["attempts"].as_array_mut().unwrap() {
            match attempt["test"]["name"].as_str().unwrap() {
                "t0" if number >= 2 => attempt["test"]["name"] = json!("renamed"),
                "sound" => attempt["test"] = json!({"name": format!("sound {number}"), "id": "T-1"}),
                _ => {}
            }
        }
    }
    let desk = Desk::holding("runs.ndjson", lines(batches));
    let server = desk.listen(&["serve"]);
    assert_eq!(desk.list(&["history", "sound 0"], "run_id"), ["r3", "r2", "r1", "r0"]);
    assert_eq!(desk.list(&["history", "renamed"], "verdict"), ["new", "new", ""]);

    desk.ok(&["alias", "t0", "renamed", "--server", &server.url]);
    assert_eq!(
        desk.list(&["history", "renamed"], "run_id verdict"),
        ["r3|flaky", "r3|flaky", "r2|", "r1|", "r1|flaky", "r0|"]
    );
    assert_eq!(cells(&server.json("/v1/flaky"), "test_name runs"), ["renamed|4"]);
    let chances: Vec<f64> = desk
        .list(&["history", "renamed", "--forecast"], "failure_chance")
        .iter()
        .map(|chance| chance.parse().unwrap())
        .collect();
    assert!(chances[0] > chances[1], "a failure makes the next one likelier: {chances:?}");

    desk.ok(&["alias", "--remove", "t0"]);
    assert_eq!(desk.list(&["history", "renamed"], "run_id").len(), 3);
    says(&desk.fails(2, &["history", "0123abcd"]), &["no test \"0123abcd\"", "test_id"]);
}

/// One run a day from Monday, 4 May 2026.
fn days(count: usize, attempts: impl Fn(usize) -> Vec<Value>) -> Desk {
    let run = |day| json!({"run": {"id": format!("r{day}"), "started_at": format!("2026-05-{:02}T10:00:00Z", day + 4)}, "attempts": attempts(day)});
    Desk::holding("runs.ndjson", lines((0..count).map(run)))
}

#[test]
fn trends_go_by_day_or_week_and_by_package_owner_or_tag() {
    let test = |file: &str, tags: &[&str], retry, letter| {
        let mut attempt = attempt(file, retry, letter);
        attempt["test"] = json!({"name": "t", "suite": file, "file": file, "tags": tags});
        attempt
    };
    let desk = days(8, |_| {
        let retried = [test("cart/a.spec.ts", &["@smoke"], 0, 'F'), test("cart/a.spec.ts", &["@smoke"], 1, 'P')];
        [retried, [test("cart/b.spec.ts", &["@owner:till"], 0, 'P'), test("/ci/web/other/c.py", &[], 0, 'S')]].concat()
    });
    let columns = "day attempts passed failed skipped flakes pass_rate flake_rate mean_duration_ms";
    assert_eq!(desk.list(&["trend", "--limit", "1"], columns), ["2026-05-11|4|2|1|1|1|0.6667|0.3333|60000.0"]);
    assert_eq!(desk.list(&["trend", "--per", "week"], "day attempts"), ["2026-05-11|4", "2026-05-04|28"]);
    assert_eq!(
        desk.list(&["trend", "--by", "tag", "--since", "2026-05-11"], "tag attempts"),
        ["|1", "@owner:till|1", "@smoke|2"]
    );

    desk.write("CODEOWNERS", "# all\r\n* @org/all\r\n/web/cart/ @org/cart ann@shop.test\r\n*.py\r\n").ok(&[
        "owners",
        "CODEOWNERS",
        "--folder",
        "web",
    ]);
    assert_eq!(
        desk.list(&["trend", "--by", "owner", "--since", "2026-05-11"], "owner attempts"),
        ["|1", "@org/cart|2", "ann|2", "till|1"]
    );
    assert_eq!(desk.rows("SELECT owners FROM flaky"), [r#"["@org/cart","ann"]"#]);
    says(
        &desk.write("CODEOWNERS", "ok @a\nthis is prose").fails(2, &["owners", "CODEOWNERS"]),
        &["CODEOWNERS: line 2"],
    );
    says(&desk.fails(2, &["trend", "--by", "colour"]), &["colour", "owner, tag"]);
}

#[test]
fn trends_name_the_slower_and_stopped_tests_and_the_worst_locators() {
    let desk = days(14, |day| {
        let timed = |name: &str, duration_ms: usize| json!({"test": {"name": name}, "result": {"status": "passed", "duration_ms": duration_ms}});
        let mut healed = attempt("heals", 0, 'P');
        healed["captures"] = json!([{"kind": "heal", "step": 0, "text": r#"{"originalSelector":"[name=\"old\"]"}"#}]);
        let mut attempts = vec![
            timed("slows", if day > 8 { 900 } else { 300 }),
            timed("spikes", if day == 13 { 9000 } else { 300 }),
            healed,
        ];
        attempts.push(attempt("parked", 0, if day < 2 { 'F' } else { 'S' }));
        attempts.extend(
            [("removed", day < 9), ("weekly", day % 5 == 0)]
                .iter()
                .filter(|(_, runs)| *runs)
                .map(|(name, _)| timed(name, 1)),
        );
        attempts
    });
    assert_eq!(desk.list(&["trend", "--show", "slower"], "test_name earlier_ms recent_ms"), ["slows|300.0|900.0"]);
    assert_eq!(
        desk.list(&["trend", "--show", "stopped"], "test_name state runs_missed"),
        ["removed|absent|5", "parked|skipped|12"]
    );
    assert_eq!(
        desk.list(&["trend", "--show", "locators"], "locator failures heals"),
        [r#"[name="old"]|0|14"#, "#buy|2|0"]
    );
    let counts = ["slower_tests", "stopped_tests", "locators"]
        .map(|view| desk.rows(&format!("SELECT count(*) FROM {view}")).remove(0));
    assert_eq!(counts, ["1", "2", "2"]);
}

#[test]
fn a_report_declares_an_id_by_a_property() {
    let desk = Desk::new();
    for name in ["before", "after"] {
        let property = r#"<properties><property name="test_id" value="T-1"/></properties>"#;
        desk.write(
            "r.xml",
            format!(r#"<testsuite name="s"><testcase name="{name}">{property}</testcase></testsuite>"#),
        )
        .ok(&["ingest", "r.xml"]);
    }
    assert_eq!(desk.list(&["history", "after"], "test_name"), ["after", "before"]);
}
