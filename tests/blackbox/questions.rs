//! Search, flaky, coverage, runs, SQL and export.

use serde_json::{Value, json};

use crate::support::*;

/// `results` gives each test's tries in order, as `p`, `f` or `s`.
fn run(package: &str, day: u32, commit: &str, source: &str, results: &[(&str, &str, &str)]) -> Value {
    let attempts = results.iter().flat_map(|(story, name, tries)| {
        tries.chars().enumerate().map(move |(retry, letter)| {
            let status = ["passed", "failed", "skipped"].into_iter().find(|status| status.starts_with(letter));
            json!({"test": {"name": name, "story": story}, "retry": retry, "result": {"status": status}})
        })
    });
    let run = json!({"id": format!("r{day}"), "package": package, "commit": commit, "source": source, "started_at": format!("2026-05-{day:02}T10:00:00Z")});
    json!({"run": run, "attempts": attempts.collect::<Vec<_>>()})
}

fn history() -> Desk {
    Desk::holding(
        "n.ndjson",
        lines([
            run(
                "cart",
                1,
                "a",
                "",
                &[
                    ("S1", "retried", "fp"),
                    ("S1", "rerun", "f"),
                    ("S2", "broke", "p"),
                    ("S3", "mended", "ff"),
                    ("S4", "parked", "p"),
                ],
            ),
            run("cart", 2, "a", "", &[("S1", "retried", "p"), ("S1", "rerun", "p")]),
            run(
                "cart",
                3,
                "b",
                "",
                &[("S1", "retried", "fp"), ("S2", "broke", "ff"), ("S3", "mended", "p"), ("S4", "parked", "s")],
            ),
            run("till", 4, "b", "linux", &[("S1", "not portable", "p")]),
            run("till", 4, "b", "windows", &[("S1", "not portable", "f")]),
        ]),
    )
}

#[test]
fn flaky_needs_both_outcomes_on_the_same_code_and_system() {
    assert_eq!(
        history().list(&["flaky"], "test_name runs failures flakes flake_rate"),
        ["rerun|2|1|1|0.5", "retried|3|2|2|0.6667"]
    );
}

#[test]
fn pages_have_an_exact_total_and_miss_nothing() {
    let desk = history();
    let (server, mut seen, mut cursor) = (desk.listen(&["serve"]), Vec::new(), json!(""));
    while let Some(from) = cursor.as_str() {
        let page = server.json(&format!("/v1/search?limit=5&cursor={from}"));
        assert_eq!(page["total"], 17);
        seen.extend(cells(&page, ""));
        cursor = page["next"].clone();
    }
    assert_eq!(seen, desk.list(&["search", "--limit", "0"], ""));
    says(&desk.feed(&["runs", "--limit", "1"], "").err, &["1 of 4"]);
}

fn searchable() -> Desk {
    let step = json!({"type": "click", "label": "Press Ünïcode", "url": "https://pay.shop.test/", "status": "passed"});
    Desk::holding(
        "n.ndjson",
        lines([
            json!({"run": {"id": "old", "project": "p", "package": "k", "branch": "dev", "started_at": "2026-05-01T23:59:00Z"}, "attempts": [
            {"test": {"name": "one", "story": "S1", "condition": "TC-01", "tags": ["@smoke"]}, "variant": "webkit", "steps": [{"label": "Look"}, step],
             "result": {"status": "failed", "error": "first\nit's 100% a_b \\ '' \"q\""}}]}),
            json!({"run": {"id": "new", "started_at": "2026-05-02T00:00:00Z"}, "attempts": [
            {"test": {"name": "=two()"}, "result": {"status": "passed", "stdout": "it is 1000 axb"}}]}),
        ]),
    )
}

#[test]
fn search_text_is_plain_in_any_letter_case() {
    let desk = searchable();
    for text in ["0% A", "a_b", "%", "\\", "it's", "\\ ''", "\"q\"", "üNÏcode", "PAY.shop"] {
        assert_eq!(desk.list(&["search", "-q", text], "test_name"), ["one"], "{text}");
    }
    assert_eq!(desk.list(&["search", "-q", "100"], "run_id"), ["new", "old"]);
    assert_eq!(desk.list(&["search", "-q", "\\' OR true --"], "run_id"), [""; 0]);
    let steps = desk.list(&["search", "-q", "press"], "steps").remove(0);
    assert!(steps.contains("Press") && !steps.contains("Look"), "{steps}");
    assert_eq!(desk.list(&["search", "--scope", "steps", "--status", "passed"], "step_index"), ["1"]);
}

#[test]
fn each_filter_means_the_same_in_each_list() {
    let desk = searchable();
    let server = desk.listen(&["serve"]);
    let filters = "project=p package=k branch=dev variant=webkit run_id=old status=FAILED domain=pay.shop condition_prefix=tc- story_ref=S1 step_type=click tag=smoke until=2026-05-02";
    for filter in filters.split(' ') {
        for list in ["search", "runs", "verdicts"] {
            assert_eq!(cells(&server.json(&format!("/v1/{list}?{filter}")), "run_id"), ["old"], "{list} {filter}");
        }
        assert_eq!(cells(&server.json(&format!("/v1/coverage?{filter}")), "story"), ["S1"], "{filter}");
        assert_eq!(cells(&server.json(&format!("/v1/trend?{filter}")), "package"), ["k"], "{filter}");
        assert_eq!(cells(&server.json(&format!("/v1/failures?{filter}")), "example_run_id"), ["old"], "{filter}");
        assert_eq!(server.json(&format!("/v1/flaky?{filter}"))["total"], 0);
    }
    assert_eq!(desk.list(&["runs", "--since", "2026-05-02T02:00:00+02:00"], "run_id"), ["new"]);
    assert_eq!(desk.list(&["runs", "--since", "100y", "--server", &server.url], "run_id"), ["new", "old"]);
    says(&desk.fails(2, &["runs", "--since", "05/02/2026"]), &["since", "30d"]);
    says(&desk.fails(2, &["runs", "--status", "red", "--server", &server.url]), &["red", "passed, failed or skipped"]);
    says(&server.get("/v1/runs?brnch=dev").text().unwrap(), &["brnch", "branch", "\"status\":400"]);
}

#[test]
fn sql_reads_the_lake_and_nothing_else() {
    let desk = searchable();
    desk.write("private.csv", "a\n1\n");
    for query in [
        "COPY (SELECT 1) TO 'out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'private.csv'",
        "DELETE FROM steps",
        "SET a.b = 1",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'out.csv'",
    ] {
        says(&desk.fails(2, &["sql", query]), &["read-only"]);
    }
    says(&desk.fails(2, &["sql", "SELECT * FROM 'private.csv'"]), &["not found"]);
    says(&desk.fails(2, &["sql", "SELECT colour FROM runs"]), &["colour"]);
    says(&desk.fails(2, &["sql", &format!("SELECT 1{}", "+1".repeat(20_000))]), &["over 20000"]);
    assert!(!desk.path("out.csv").exists());
    assert_eq!(desk.rows("SELECT * FROM generate_series(1, 500)").len(), 500);
    assert_eq!(
        desk.rows("SELECT a.run_id, b.run_id FROM runs a JOIN runs b ON a.started_at < b.started_at"),
        ["old|new"]
    );
}

#[test]
fn text_stays_text_in_a_spreadsheet_and_a_terminal() {
    let desk = searchable();
    assert_eq!(
        desk.ok(&["sql", "SELECT test_name, -1 AS n FROM attempts WHERE run_id = 'new'", "--format", "csv"]),
        "test_name,n\n'=two(),-1\n"
    );
    says(&desk.ok(&["export", "--format", "csv"]), &["project,package,run_id", "\n'=two(),"]);
    assert_eq!(desk.ok(&["sql", "SELECT 'a' || chr(27) || '[2J' AS t"]), "t\na [2J\n");
}

#[test]
fn a_native_export_can_be_ingested_again_without_loss() {
    let (first, second) = (searchable(), Desk::new());
    let mut pictured = signed_in("r");
    pictured["attempts"][0]["captures"][0] = json!({"step": 1, "kind": "screenshot", "data": PNG_BASE64});
    let stream = cucumber();
    first
        .write("more/a.ndjson", lines([pictured, signed_in("s")]))
        .write("more/cut.ndjson", &stream[..stream.len() - 150])
        .ok(&["ingest", "more"]);
    first.ok(&["export", "--format", "native", "-o", "all.ndjson"]);
    second.ok(&["ingest", first.path("all.ndjson").to_str().unwrap()]);
    let counts = first.counts();
    for view in ["runs", "attempts", "steps", "captures"] {
        let [one, other] = [&first, &second]
            .map(|desk| std::collections::BTreeSet::from_iter(desk.rows(&format!("SELECT * FROM {view}"))));
        assert_eq!(one, other);
    }
    first.ok(&["ingest", "all.ndjson"]);
    assert_eq!(first.counts(), counts);
}

#[test]
fn a_lake_that_does_not_exist_is_no_empty_answer() {
    for path in ["mistyped", "src"] {
        says(&Desk::new().write("src/main.c", "").fails(2, &["runs", "--lake", path]), &["no lake at", path]);
    }
}

#[test]
fn a_filter_from_a_variable_is_told() {
    let said = history().with(&[("TESTLAKE_COMMIT", "b")]).feed(&["runs", "--format", "ndjson"], "");
    assert_eq!((said.out.lines().count(), said.err.as_str()), (2, "filtered by TESTLAKE_COMMIT\n"));
}

#[test]
fn a_filter_on_one_side_of_a_join_stays_on_that_side() {
    let desk = history();
    assert_eq!(desk.list(&["search", "-q", "rerun", "--status", "failed"], "test_name"), ["rerun"]);
    let query = "SELECT attempt.test_name, attempt.run_id, later.run_id
        FROM (SELECT * FROM runs WHERE run_id = 'r3') later RIGHT JOIN (SELECT * FROM attempts WHERE status = 'failed') attempt USING (package, commit)
        WHERE attempt.test_name = 'rerun' OR later.run_id IS NOT NULL ORDER BY 1";
    assert_eq!(desk.rows(query), ["broke|r3|r3", "broke|r3|r3", "rerun|r1|", "retried|r3|r3"]);
}

#[test]
fn a_plain_join_finds_steps_that_have_no_source_or_variant() {
    let query =
        "SELECT count(*) FROM attempts JOIN steps USING (project, package, run_id, source, test_id, variant, retry)";
    assert_eq!(Desk::holding("n.ndjson", lines([signed_in("r")])).rows(query), ["2"]);
}

#[test]
fn search_looks_inside_small_and_large_text_captures() {
    let attempt = |name: &str, text: String| json!({"test": {"name": name}, "result": {"status": "passed"}, "captures": [{"kind": "console", "name": "out.log", "text": text}]});
    let attempts = [
        attempt("small", "a NÉEDLE_1".into()),
        attempt("large", "hay ".repeat(50_000) + "Néedle_1"),
        attempt("none", "néedle-1".into()),
    ];
    let desk = Desk::holding("n.ndjson", lines([json!({"run": {"id": "r"}, "attempts": attempts})]));
    assert_eq!(desk.list(&["search", "-q", "néedle_"], "test_name"), ["large", "small"]);
    says(&desk.ok(&["search", "-q", "néedle_", "--verbose"]), &["out.log"]);
}

#[test]
fn detail_opens_a_hit_of_the_last_search_with_all_its_steps() {
    let desk = searchable();
    says(&desk.fails(2, &["detail", "1"]), &["testlake search"]);
    says(&desk.ok(&["search", "--query", "100"]), &["\n1 ", "\n2 "]);
    says(&desk.ok(&["detail", "2"]), &["one", "Look", "Press Ünïcode", "it's 100%", "verdict         new"]);
    says(&desk.fails(2, &["detail", "3"]), &["hits 1 to 2"]);
    desk.ok(&["search", "-q", "100", "--cursor", "1"]);
    assert_eq!(desk.list(&["detail", "2"], "run_id"), ["old"]);
}
