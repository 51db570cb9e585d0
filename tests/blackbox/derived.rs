//! What a server keeps between questions changes no answer.

use serde_json::{Value, json};

use crate::support::*;

const WORDS: [&str; 19] = [
    "Cart", "add", "to", "ord", "9bf77a", "4", "404", "e2e", "face", "a1", "x9", "ÉTÉ", "ΟΔΟΣ", "be", "0", "quokka77",
    "ſtop", "STOP", "5%_\\",
];

fn text(dice: &mut fastrand::Rng) -> String {
    (0..dice.usize(1..5))
        .flat_map(|_| [WORDS[dice.usize(..WORDS.len())], [" ", "-", "/", "", " "][dice.usize(..5)]])
        .collect()
}

fn run(number: usize, dice: &mut fastrand::Rng) -> Value {
    let mut attempt = |test: usize| {
        let status = ["passed", "failed"][usize::from(dice.usize(..4) == 0)];
        let mut step = |status: &str| json!({"type": (["click", "Fill"][dice.usize(..2)]), "label": text(dice), "url": text(dice), "status": status});
        let steps = [step("passed"), step(status)];
        json!({"test": {"name": format!("t{test}"), "story": "S1"}, "steps": steps, "result": {"status": status, "stdout": text(dice)}})
    };
    let attempts = [attempt(0), attempt(1), attempt(2)];
    let started_at = format!("2026-05-0{}T1{}:00:00Z", dice.usize(1..5), dice.usize(..3));
    let [project, package] = ["p", "k"].map(|name| format!("{name}{}", dice.usize(..2)));
    json!({"run": {"id": format!("r{number}"), "project": project, "package": package, "started_at": started_at}, "attempts": attempts})
}

/// The server has an index, and a command has none.
fn compare(desk: &Desk, server: &Server, dice: &mut fastrand::Rng) {
    let (steps, mut hits) = (server.json("/v1/search?scope=steps&limit=0"), 0);
    let steps = steps["items"].as_array().unwrap();
    assert_eq!(desk.rows("SELECT count(*) FROM steps"), [steps.len().to_string()]);
    let fold = |text: &str| text.to_lowercase().replace('ς', "σ");
    for round in 0..60 {
        let letters: Vec<char> =
            steps[dice.usize(..steps.len())]["label"].as_str().unwrap().to_uppercase().chars().collect();
        let start = dice.usize(..letters.len());
        let term: String = letters[start..=dice.usize(start..letters.len())].iter().collect();
        let (name, column, value) =
            [("", "", ""), ("status", "status", "failed"), ("step_type", "type", "fill"), ("package", "package", "k1")]
                [dice.usize(..4)];
        let is_hit = |step: &&Value| {
            ["label", "url"].iter().any(|column| fold(step[column].as_str().unwrap()).contains(&fold(&term)))
                && (name.is_empty() || fold(step[column].as_str().unwrap()) == value)
        };
        let expected: Vec<&Value> = steps.iter().filter(is_hit).collect();
        let encoded: String = term.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let filter = if name.is_empty() { String::new() } else { format!("&{name}={value}") };
        let page = server.json(&format!("/v1/search?scope=steps&limit=7&q={encoded}{filter}"));
        assert_eq!(page["total"], expected.len(), "{term:?}{filter}");
        assert_eq!(page["items"], json!(expected[..expected.len().min(7)]), "{term:?}{filter}");
        hits += expected.len();
        if round % 3 == 0 {
            let flag = format!("--{}={value}", name.replace('_', "-"));
            let command = ["search", "--limit=7", "--format=json", "-q", &term, &flag];
            let unindexed: Value =
                serde_json::from_str(&desk.ok(&command[..command.len() - usize::from(name.is_empty())])).unwrap();
            assert_eq!(server.json(&format!("/v1/search?limit=7&q={encoded}{filter}")), unindexed, "{term:?}{filter}");
            let (by_steps, flags) = (
                format!("/v1/search?limit=0&step_type=fill&domain={encoded}"),
                ["--step-type=fill", &format!("--domain={term}")],
            );
            assert_eq!(
                cells(&server.json(&by_steps), ""),
                desk.list(&[&["search", "--limit=0"], &flags[..]].concat(), ""),
                "{term:?}"
            );
            let by_url = steps.iter().filter(|step| fold(step["url"].as_str().unwrap()).contains(&fold(&term)));
            assert_eq!(
                server.json(&format!("/v1/search?scope=steps&domain={encoded}"))["total"],
                by_url.count(),
                "{term:?}"
            );
        }
    }
    assert!(hits > 400);
    compare_sql(desk, server, dice);
    for list in ["verdicts", "trend", "coverage"] {
        assert_eq!(cells(&server.json(&format!("/v1/{list}?limit=0")), ""), desk.list(&[list, "--limit", "0"], ""));
    }
}

/// A server's SQL has an index, and a command's has none.
fn compare_sql(desk: &Desk, server: &Server, dice: &mut fastrand::Rng) {
    let mut hits = 0;
    for (table, [column, other]) in [("steps", ["label", "url"]), ("attempts", ["stdout", "test_name"])] {
        eventually("true", || {
            let plan = server.sql(&format!("EXPLAIN SELECT 1 FROM {table} WHERE {column} LIKE '%wombat%'"));
            plan.concat().contains("rows=0,").to_string()
        });
        let texts = desk.rows(&format!("SELECT {column} FROM {table} ORDER BY 1"));
        let mut filters =
            ["ILIKE '%stop%'", "ILIKE '%ſtop%'", "ILIKE '%οδος%'", r"LIKE '%5\%\_\\%'", "NOT LIKE '%wombat%'"]
                .map(|test| format!("{column} {test}"))
                .to_vec();
        for round in 0..35 {
            let whole = &texts[dice.usize(..texts.len())];
            let (letters, start) = (Vec::from_iter(whole.chars()), dice.usize(..whole.chars().count()));
            let term: String = letters[start..=dice.usize(start..letters.len())].iter().collect();
            filters.push(match round % 7 {
                0 => format!("{column} LIKE '%{term}%'"),
                1 => format!("{column} ILIKE '%{}%'", term.to_uppercase()),
                2 => format!("lower({column}) LIKE '%{}%'", term.to_lowercase()),
                3 => format!("{column} = '{whole}'"),
                4 => format!("contains({column}, '{term}') AND status = 'failed'"),
                5 => format!("{column} LIKE '%wombat%' OR {other} LIKE '%{term}%' OR {column} = '{whole}'"),
                _ => format!("{column} LIKE '%{}%' OR run_id = 'r7'", term.replacen(['a', '4'], "_", 1)),
            });
        }
        let counts =
            filters.iter().zip(0..).map(|(filter, n)| format!("SELECT {n}, count(*) FROM {table} WHERE {filter}"));
        let query = format!("{} ORDER BY 1", Vec::from_iter(counts).join(" UNION ALL "));
        let unindexed = desk.rows(&query);
        assert_eq!(server.sql(&query), unindexed, "{filters:#?}");
        hits += unindexed.iter().filter(|row| !row.ends_with("|0")).count();
    }
    assert!(hits > 60, "{hits}");
}

#[test]
fn answers_are_the_same_with_fresh_files_late_data_compaction_and_a_purge() {
    let (desk, mut dice) = (Desk::new(), fastrand::Rng::with_seed(1));
    let server = desk.listen(&["serve", "--roles", "gateway,query"]);
    let send = |numbers: std::ops::Range<usize>, dice: &mut fastrand::Rng| {
        for number in numbers {
            server.post("/v1/events", run(number, dice).to_string()).send().unwrap().error_for_status().unwrap();
        }
    };
    send(0..20, &mut dice);
    compare(&desk, &server, &mut dice);
    desk.ok(&["compact", "--grace", "0s"]);
    send(20..26, &mut dice);
    compare(&desk, &server, &mut dice);
    desk.ok(&["purge", "--value", "quokka77"]);
    desk.ok(&["purge", "--run-id", "r3"]);
    compare(&desk, &server, &mut dice);
    assert_eq!(server.json("/v1/search?scope=steps&q=quokka77")["total"], 0);
}

#[test]
fn sql_indexes_no_file_that_is_large_beside_its_memory() {
    let run = |day: usize| {
        let stdout = |test: usize| format!("{test} {}", "and so on ".repeat(if day <= 2 { 10_000 } else { 1 }));
        let attempt = |test| json!({"test": {"name": format!("t{test}")}, "result": {"status": "passed", "stdout": stdout(test)}});
        let run = json!({"id": format!("r{day}"), "started_at": format!("2026-05-0{day}T10:00:00Z")});
        json!({"run": run, "attempts": Vec::from_iter((0..70).map(attempt))})
    };
    let desk = Desk::holding("runs.ndjson", lines((1..=5).map(run)));
    let server = desk.listen(&["serve", "--roles", "query", "--sql-memory", "400MiB"]);
    eventually("true", || {
        let plan = server.sql("EXPLAIN SELECT 1 FROM attempts WHERE stdout LIKE '%wombat%'");
        plan.concat().contains("rows=140,").to_string()
    });
    assert_eq!(server.sql("SELECT count(*) FROM attempts WHERE stdout LIKE '69 and%'"), ["5"]);
}
