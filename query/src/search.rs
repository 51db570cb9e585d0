//! Substring search over attempts and steps.

use testlake_proto::{Page, Problem, Scope, Search};

use crate::conditions::{ATTEMPT_KEY, Conditions, all, contains, same_attempt};
use crate::engine::Session;
use crate::evidence::{self, STEP_COLUMNS};
use crate::page::Window;
use crate::questions::{ATTEMPT_COLUMNS, NEWEST_FIRST};

const ATTEMPT_TEXT: [&str; 8] = ["test_name", "suite", "story", "condition", "error", "stack", "stdout", "stderr"];
const STEP_TEXT: [&str; 5] = ["label", "locator", "value", "url", "error"];

pub(crate) async fn search(
    session: &Session,
    asked: &Search,
    conditions: &Conditions,
    window: Window,
) -> Result<Page, Problem> {
    let (text, has_status) = (asked.query.as_str(), conditions.has_status());
    let step_matches = if text.is_empty() { "true".into() } else { contains(&STEP_TEXT, text) };
    if asked.scope == Scope::Steps {
        let chosen = all([&conditions.run, &conditions.time, &conditions.test, &conditions.step]);
        let sql = format!(
            "SELECT project, package, run_id, source, commit, branch, test_id, suite, test_name, variant, retry, {STEP_COLUMNS}
             FROM steps WHERE {chosen} AND {has_status} AND {step_matches}"
        );
        return window.top(session, &sql, &format!("{NEWEST_FIRST}, step_index")).await;
    }
    let attempts = format!("({} AND {has_status})", conditions.attempts());
    if text.is_empty() {
        return window.top(session, &format!("SELECT {ATTEMPT_COLUMNS} FROM {attempts}"), NEWEST_FIRST).await;
    }
    let sql = format!(
        "SELECT {ATTEMPT_COLUMNS} FROM (
             SELECT attempt.*
             FROM (SELECT DISTINCT {key} FROM steps WHERE {of_steps} AND {step_matches}) step
             RIGHT JOIN (SELECT {ATTEMPT_COLUMNS}, {attempt_matches} AS is_hit FROM {attempts}) attempt ON {same}
             WHERE attempt.is_hit OR step.test_id IS NOT NULL)",
        key = ATTEMPT_KEY.join(", "),
        of_steps = all([&conditions.run]),
        attempt_matches = contains(&ATTEMPT_TEXT, text),
        same = same_attempt("step", "attempt"),
    );
    evidence::nest(session, window.top(session, &sql, NEWEST_FIRST).await?, "steps", &step_matches).await
}
