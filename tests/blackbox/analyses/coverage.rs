use super::*;

fn results() -> Desk {
    let run = |id: &str, package: &str, branch: &str, age_days: f64, tests: &[(&str, &str, &str)]| {
        let attempts = tests.iter().flat_map(|(story, condition, tries)| {
            tries.chars().enumerate().map(move |(retry, letter)| {
                let mut attempt = attempt("", retry, letter);
                attempt["test"] =
                    json!({"name": format!("{story} {condition}"), "story": story, "condition": condition});
                attempt
            })
        });
        let started_at = Timestamp::now().plus_ms(-age_days * 24.0 * HOUR_MS);
        json!({"run": {"id": id, "project": "shop", "package": package, "branch": branch, "started_at": started_at}, "attempts": Vec::from_iter(attempts)})
    };
    let today = [
        ("S1", "A", "P"),
        ("S2", "A", "P"),
        ("S3", "A", "FP"),
        ("S5", "A", "P"),
        ("S5", "B", "F"),
        ("S6", "A", "P"),
        ("S8", "A", "S"),
    ];
    Desk::holding(
        "runs.ndjson",
        lines([
            run("old", "web", "main", 90.0, &[("S1", "A", "F"), ("S4", "A", "P")]),
            run("new", "web", "main", 1.0, &today),
            run("draft", "web", "mine", 0.5, &[("S1", "A", "G")]),
            run("api", "api", "main", 1.0, &[("S1", "B", "P")]),
        ]),
    )
}

const PLAN: &str = "story,condition,reviewed\nS1,A,yes\nS1,B,yes\nS2,A,no\nS3,A,yes\nS4,A,yes\nS5,A,yes\nS6,A,yes\nS6,B,yes\nS7,,yes\n";

#[test]
fn without_a_plan_the_stories_seen_are_listed_by_package() {
    let states = results().list(&["coverage"], "package story state");
    let others =
        ["S1|unverified", "S2|unverified", "S3|unverified", "S4|unverified", "S5|failing", "S6|unverified", "S8|gap"];
    assert_eq!(
        states,
        [vec!["api|S1|unverified".to_owned()], others.map(|story| format!("web|{story}")).into()].concat()
    );
}

#[test]
fn a_plan_gives_each_story_its_state_and_joins_packages() {
    let desk = results();
    let server = desk.listen(&["serve"]);
    says(
        &desk.write("plan.csv", PLAN).ok(&["plan", "plan.csv", "--server", &server.url]),
        &["shop: planned: stories 7, conditions 8, reviewed 7"],
    );
    let expected = [
        "S1|confirmed|",
        "S2|unverified|unreviewed",
        "S3|unverified|only flaky",
        "S4|unverified|stale",
        "S5|failing|",
        "S6|gap|no test ran",
        "S7|gap|no test ran",
        "S8|gap|no test ran",
    ];
    assert_eq!(desk.list(&["coverage"], "story state why"), expected);
    assert_eq!(desk.rows("SELECT story, state, why FROM coverage ORDER BY story"), expected);
    assert_eq!(cells(&server.json("/v1/coverage?story_ref=S1"), "packages tests"), [r#"["api","web"]|2"#]);
    assert_eq!(
        cells(&server.json("/v1/coverage?story_ref=S6&by=condition"), "condition state"),
        ["A|confirmed", "B|gap"]
    );
    assert_eq!(desk.list(&["coverage", "--story-ref", "s4", "--fresh", "1y"], "state"), ["confirmed"]);
    assert_eq!(desk.list(&["coverage", "--story-ref", "S1", "--branch", "mine"], "state"), ["failing"]);
}

#[test]
fn a_plan_reads_alike_however_it_was_saved() {
    let sheet = "Release 4 plan;;\r\n;;\r\n STORY ID ;Test Condition;Review Status\r\nS1;A;Reviewed\r\n;;\r\n;B;draft\r\nS2;;X\r\nTotal: 3;;\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", sheet.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [&[u8]; 5] = [
        sheet.as_bytes(),
        &utf16,
        b"stories:\n  - id: S1\n    conditions:\n      - {id: A, reviewed: true}\n      - B\n  - {id: S2, Reviewed: yes}\n",
        b"S1:\n  conditions: {A: true, B: false}\nS2: {reviewed: true}\n",
        br#"[{"story": "S1", "id": "A", "reviewed": true}, {"story_ref": "S1", "condition_ref": "B"}, {"story": "S2", "reviewed": 1}]"#,
    ];
    for form in forms {
        let desk = Desk::new();
        desk.write("plan", form).ok(&["plan", "plan"]);
        assert_eq!(
            desk.list(&["plan"], "story condition reviewed"),
            ["S1|A|true", "S1|B|false", "S2||true"],
            "{}",
            String::from_utf8_lossy(form)
        );
    }
}

#[test]
fn a_bad_plan_is_named_and_leaves_the_stored_one() {
    let desk = results();
    desk.write("plan.csv", PLAN).ok(&["plan", "plan.csv"]);
    for (content, cause) in [
        ("story,reviewed\nS1,yes\nS2,perhaps\n", "line 3: the review state perhaps"),
        ("a,b\n1,2\n", "no header names a story"),
        ("story,condition,reviewed\nS1,A,yes\ns1,a,no\n", "both as reviewed and as not"),
        ("stories:\n  - id: 1.10\n", "in quotes"),
        ("{\"stories\": [", "no valid JSON"),
        ("story\n", "no story"),
    ] {
        says(&desk.write("bad", content).fails(2, &["plan", "bad"]), &["bad: ", cause]);
    }
    assert_eq!(desk.list(&["plan"], "story").len(), 9);
}

#[test]
fn a_purge_reaches_the_plan() {
    let desk = results();
    desk.write("plan.csv", "story,title\nS1,signs in with quokka-wombat\n").ok(&["plan", "plan.csv"]);
    desk.ok(&["purge", "--value", "quokka-wombat"]);
    says(&desk.list(&["coverage", "--story-ref", "S1"], "title")[0], &["signs in with ~REDACTED"]);
    desk.ok(&["purge", "--project", "shop"]);
    assert_eq!(desk.list(&["plan"], "story"), [""; 0]);
    assert!(
        walkdir::WalkDir::new(desk.path(".testlake/annotations"))
            .into_iter()
            .flatten()
            .all(|entry| entry.file_type().is_dir())
    );
}
