//! What the scan does for speed changes no answer.

use serde_json::{Value, json};

use crate::support::*;

fn lake() -> Desk {
    let mut dice = fastrand::Rng::with_seed(3);
    let mut run = |number: usize| {
        let mut attempt = |test: usize| {
            let mut step = || {
                let locator = [json!(null), json!("#cart"), json!("a locator of more than twelve bytes")]
                    [dice.usize(..3)]
                .clone();
                let (kind, status) = (["click", "scroll"][dice.usize(..2)], ["passed", "failed"][dice.usize(..2)]);
                let value = if kind == "scroll" { dice.u32(..40).to_string() } else { "no number".into() };
                json!({"type": kind, "label": format!("step {}", dice.u32(..300)), "locator": locator, "value": value, "status": status,
                    "duration_ms": dice.bool().then(|| dice.u32(..100))})
            };
            json!({"test": {"name": format!("t{test}")}, "steps": [step(), step(), step()], "result": {"status": "passed"}})
        };
        let attempts: Vec<Value> = (0..60).map(&mut attempt).collect();
        let (project, started_at) = (format!("p{}", number % 2), format!("2026-05-0{}T10:00:00Z", 1 + number % 3));
        json!({"run": {"id": format!("r{number}"), "project": project, "started_at": started_at}, "attempts": attempts})
            .to_string()
    };
    Desk::holding("runs.ndjson", (0..12).map(&mut run).collect::<Vec<_>>().join("\n"))
}

const QUERIES: [&str; 9] = [
    "SELECT project, locator, count(*), count(duration_ms), sum(duration_ms), max(label) FROM steps GROUP BY 1, 2",
    "SELECT test_name, label, value, run_id, count(*) FILTER (WHERE status = 'failed') FROM steps GROUP BY 1, 2, 3, 4",
    "SELECT type, sum(CAST(value AS INT)) FILTER (WHERE type = 'scroll'), count(DISTINCT label) FROM steps WHERE type = 'scroll' GROUP BY 1",
    "SELECT locator, count(*) FROM steps WHERE locator IS NULL OR locator LIKE '#%' GROUP BY 1",
    "SELECT count(*) FROM steps WHERE coalesce(locator, 'none') <> '#cart' AND duration_ms > 50",
    "SELECT run_id, count(*) FROM steps WHERE run_id IN ('r1', 'r2') OR run_id = 'r11' GROUP BY 1",
    "SELECT run_id, count(*) FROM steps WHERE run_id NOT IN ('r1', 'r2', 'r3', 'r4') AND (project = 'p0' OR status = 'failed') GROUP BY 1",
    "SELECT started_at, count(*) FROM steps WHERE started_at > '2026-05-01T10:00:00Z' AND started_at <= '2026-05-03T10:00:00Z' GROUP BY 1",
    "SELECT DISTINCT status, type FROM steps WHERE duration_ms > (SELECT avg(duration_ms) FROM attempts) OR label = 'step 7'",
];

/// Nothing is moved below a limit, so there DataFusion filters and groups alone.
#[test]
fn filters_and_groups_in_the_scan_give_what_datafusion_gives() {
    let desk = lake();
    let server = desk.listen(&["serve", "--roles", "query"]);
    let sorted = |query: &str| {
        let answer =
            server.post("/v1/sql", json!({"query": query}).to_string()).send().unwrap().json::<Value>().unwrap();
        assert!(answer["items"].as_array().is_some_and(|items| !items.is_empty()), "{query}: {answer}");
        let mut rows = cells(&answer, "");
        rows.sort();
        rows
    };
    let fenced =
        |query: &str| query.replace("FROM steps", "FROM (SELECT * FROM steps ORDER BY label LIMIT 1000000) steps");
    says(&sorted(&format!("EXPLAIN {}", QUERIES[0])).concat(), &["grouped=true"]);
    says(&sorted(&format!("EXPLAIN {}", fenced(QUERIES[2]))).concat(), &["filters=[], grouped=false"]);
    for _ in ["fresh files", "merged files"] {
        for query in QUERIES {
            assert_eq!(sorted(query), sorted(&fenced(query)), "{query}");
        }
        desk.ok(&["compact", "--grace", "0s"]);
    }
}

#[test]
fn only_rows_that_pass_can_fail_a_query() {
    let desk = lake();
    let numbers = desk.rows("SELECT count(*) FROM steps WHERE type = 'scroll'");
    assert_eq!(desk.rows("SELECT count(*) FROM steps WHERE type = 'scroll' AND CAST(value AS INT) >= 0"), numbers);
    says(&desk.fails(2, &["sql", "SELECT count(*) FROM steps WHERE CAST(value AS INT) >= 0"]), &["no number"]);
}

#[test]
fn a_subquery_can_compare_a_table_with_itself() {
    let attempts = [0, 1, 2]
        .map(|ms| json!({"test": {"name": format!("t{ms}")}, "result": {"status": "passed", "duration_ms": ms}}));
    let desk = Desk::holding("run.ndjson", json!({"run": {"id": "r"}, "attempts": attempts}).to_string());
    for (comparison, count) in [("> ANY", "2"), (">= ALL", "1")] {
        let query = |table: &str| {
            format!("SELECT count(*) FROM attempts WHERE duration_ms {comparison} (SELECT duration_ms FROM {table})")
        };
        assert_eq!(desk.rows(&query("attempts other")), [count]);
        assert_eq!(desk.rows(&query("attempts")), [count]);
    }
}
