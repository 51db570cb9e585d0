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

const QUERIES: [&str; 13] = [
    "SELECT step_index, upper(type), test_name LIKE 't1%', count(*), avg(duration_ms) FROM steps WHERE status <> 'failed' GROUP BY 1, 2, 3",
    "SELECT duration_ms, locator, count(*) FROM steps WHERE step_index > 0 GROUP BY 1, 2",
    "SELECT CAST(started_at AS DATE), date_trunc('month', started_at), count(*) FROM steps GROUP BY 1, 2",
    "SELECT package, test_name, sum(CASE WHEN status = 'passed' THEN 0 ELSE 1 END) FROM steps GROUP BY 1, 2",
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
    says(&sorted(&format!("EXPLAIN {}", fenced(QUERIES[6]))).concat(), &["filters=[], grouped=false"]);
    for _ in ["fresh files", "merged files"] {
        for query in QUERIES {
            assert_eq!(sorted(query), sorted(&fenced(query)), "{query}");
        }
        desk.ok(&["compact", "--grace", "0s"]);
    }
}

/// Tests come and go from day to day, and each run has times and durations of its own. One in five has a null.
fn timed_lake() -> Desk {
    let mut dice = fastrand::Rng::with_seed(4);
    let run = |number: usize| {
        let (day, longest) = (1 + number / 3, [3, 300, 90_000][dice.usize(..3)]);
        let mut attempt = |test: usize| {
            let (hour, status) = (dice.u32(..1 + 11 * (number as u32 % 3)), ["passed", "failed"][dice.usize(..2)]);
            let duration_ms =
                (!number.is_multiple_of(5) || !test.is_multiple_of(20)).then(|| f64::from(dice.u32(..longest)) / 2.0);
            json!({"test": {"name": format!("t{test}")}, "started_at": format!("2026-03-0{day}T{hour:02}:{:02}:00Z", test % 3 * 29),
                "result": {"status": status, "duration_ms": duration_ms}})
        };
        let attempts = Vec::from_iter((20 * number..20 * number + 150).map(&mut attempt));
        json!({"run": {"id": format!("r{number}"), "project": format!("p{}", number % 2)}, "attempts": attempts})
    };
    let desk = Desk::holding("runs.ndjson", lines((0..27).map(run)));
    desk.ok(&["compact", "--grace", "0s"]);
    desk
}

#[test]
fn what_footers_and_limits_rule_out_changes_no_answer() {
    let desk = timed_lake();
    let server = desk.listen(&["serve", "--roles", "query"]);
    let mut queries = Vec::new();
    for key in ["duration_ms", "started_at", "retry"] {
        for order in ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"] {
            for (filter, limit) in [("true", "1"), ("status = 'failed'", "30 OFFSET 5")] {
                queries.push(format!(
                    "SELECT test_name AS name, {key} AS key, run_id FROM attempts WHERE {filter} \
                     ORDER BY key {order}, name, run_id LIMIT {limit}"
                ));
            }
        }
    }
    says(&server.sql(&format!("EXPLAIN {}", queries[0])).concat(), &["top=true"]);
    for key in [
        "CAST(started_at AS DATE)",
        "CAST(started_at AS TIME)",
        "CAST(started_at AT TIME ZONE '-05:00' AS DATE)",
        "date_trunc('day', started_at)",
        "date_trunc('hour', started_at)",
        "extract(hour FROM started_at)",
        "extract(hour FROM started_at AT TIME ZONE '+05:30')",
        "date_part('dow', started_at) + extract(hour FROM started_at) > 9",
        "extract(hour FROM started_at) + extract(minute FROM started_at)",
        "date_bin(INTERVAL '7 hours', started_at)",
        "started_at >= '2026-03-04T05:00:00Z'",
        "duration_ms < 2",
        "duration_ms <> 0.5",
        "floor(duration_ms / 100)",
        "ceil(duration_ms - 1)",
        "CAST(round(duration_ms) AS BIGINT) / 7",
    ] {
        for totals in ["count(*)", "max(started_at), sum(duration_ms)"] {
            queries.push(format!("SELECT {key}, {totals} FROM attempts GROUP BY 1 ORDER BY 1"));
        }
        queries.push(format!("SELECT test_name, {key}, count(*) FROM attempts GROUP BY 1, 2 ORDER BY 1, 2"));
    }
    for filter in ["duration_ms <= 1", "duration_ms > 149", "duration_ms >= 0", "started_at < '2026-03-04T05:00:00Z'"] {
        queries.push(format!("SELECT run_id, count(*) FROM attempts WHERE {filter} GROUP BY 1 ORDER BY 1"));
    }
    for query in queries {
        let fenced = "FROM (SELECT * FROM attempts ORDER BY test_id LIMIT 1000000) attempts";
        let expected = server.sql(&query.replace("FROM attempts", fenced));
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(server.sql(&query), expected, "{query}");
    }
}

fn lasting(durations: &[f64]) -> Desk {
    let attempt = |(ms, number): (&f64, usize)| json!({"test": {"name": format!("t{number}")}, "result": {"status": "passed", "duration_ms": ms}});
    let attempts = Vec::from_iter(durations.iter().zip(0..).map(attempt));
    Desk::holding("run.ndjson", json!({"run": {"id": "r"}, "attempts": attempts}).to_string())
}

#[test]
fn no_function_is_called_for_a_duration_that_no_row_has() {
    let desk = lasting(&[3.0, 300.0]);
    let server = desk.listen(&["serve", "--roles", "query", "--sql-memory", "400MiB"]);
    let query = "SELECT length(repeat('#', CAST(duration_ms AS INT))), count(*) FROM attempts GROUP BY 1 ORDER BY 1";
    assert_eq!(server.sql(query), ["3|1", "300|1"]);
}

#[test]
fn a_duration_of_minus_zero_sorts_as_zero() {
    assert_eq!(lasting(&[0.0, -0.0]).rows("SELECT test_name FROM attempts ORDER BY duration_ms, 1"), ["t0", "t1"]);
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
    let desk = lasting(&[0.0, 1.0, 2.0]);
    for (comparison, count) in [("> ANY", "2"), (">= ALL", "1")] {
        let query = |table: &str| {
            format!("SELECT count(*) FROM attempts WHERE duration_ms {comparison} (SELECT duration_ms FROM {table})")
        };
        assert_eq!(desk.rows(&query("attempts other")), [count]);
        assert_eq!(desk.rows(&query("attempts")), [count]);
    }
}
