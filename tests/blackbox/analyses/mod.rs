//! Verdicts, the gate, and the other analyses, on small made-up histories.

mod coverage;
mod gate;
mod lists;
mod verdicts;

use serde_json::{Value, json};
use testlake_proto::Timestamp;

use crate::support::*;

const HOUR_MS: f64 = 3_600_000.0;

fn error(letter: char) -> &'static str {
    match letter {
        'F' => "AssertionError: expected 1 to be 2",
        'G' => "TypeError: x is null",
        'C' => "Error: connect refused 10.0.0.1:5432",
        _ => "",
    }
}

/// A history in which some tests share their results, beside two that always pass.
struct Script<'a> {
    /// Each word is a run: `[branch:][=]tries`. `=` repeats the commit, `P` passes, `S` skips, and other letters fail.
    runs: &'a str,
    project: &'a str,
    tests: usize,
    packages: usize,
    hours_apart: f64,
    has_commits: bool,
}

fn script(runs: &str) -> Script<'_> {
    Script { runs, project: "shop", tests: 1, packages: 1, hours_apart: 2.0, has_commits: true }
}

fn attempt(name: &str, retry: usize, letter: char) -> Value {
    let status = [('P', "passed"), ('S', "skipped")]
        .iter()
        .find(|(own, _)| *own == letter)
        .map_or("failed", |(_, status)| status);
    let steps = [json!({"label": format!("Click in {name}"), "locator": "#buy", "status": status})];
    json!({"test": {"name": name}, "retry": retry, "steps": steps, "result": {"status": status, "error": error(letter), "duration_ms": 60_000}})
}

impl Script<'_> {
    /// The runs are `r0`, `r1` and so on, and the last was a while ago.
    fn batches(&self) -> Vec<Value> {
        let (mut commit, mut batches, count) = (0, Vec::new(), self.runs.split_whitespace().count());
        for (number, word) in self.runs.split_whitespace().enumerate() {
            let (branch, tries) = word.split_once(':').unwrap_or(("main", word));
            commit += usize::from(!tries.starts_with('='));
            let tries = tries.trim_start_matches('=').chars().enumerate();
            let own = (0..self.tests)
                .flat_map(|test| tries.clone().map(move |(retry, letter)| attempt(&format!("t{test}"), retry, letter)));
            let attempts: Vec<Value> = own.chain(["healthy", "sound"].map(|name| attempt(name, 0, 'P'))).collect();
            let started_at = Timestamp::now().plus_ms(-self.hours_apart * HOUR_MS * (count - number) as f64);
            for package in 0..self.packages {
                let mut run = json!({"id": format!("r{number}"), "project": self.project, "package": format!("p{package}"), "started_at": started_at});
                if self.has_commits {
                    (run["commit"], run["branch"]) = (json!(format!("c{commit}")), json!(branch));
                }
                batches.push(json!({"run": run, "attempts": attempts}));
            }
        }
        batches
    }

    fn desk(&self) -> Desk {
        Desk::holding("runs.ndjson", lines(self.batches()))
    }
}
