//! Whether a run has failures that it is to blame for.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use testlake_analysis::Analysis;
use testlake_proto::{Blame, Filter, Problem, ProblemKind, given};

use crate::engine::{Queries, Session};
use crate::page::{self, Item, Window, cell_text, text};
use crate::runs;

const MAX_ROWS: usize = 50;
const MAX_CELL_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Blamed,
    Incomplete,
    Unknown,
    RunError,
    NoAttempts,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Gate {
    pub outcome: Outcome,
    pub reason: String,
    /// As `runs` lists them: one for each package.
    pub runs: Vec<Item>,
    /// As `verdicts` lists them: each test's last try, where that failed. The blamed come first.
    pub failures: Vec<Item>,
    /// Failed attempts that were tried again.
    pub retried: usize,
    pub markdown: String,
}

impl Queries {
    /// All packages of one project that have the run id are judged together.
    pub async fn gate(&self, run_id: String, filter: Filter) -> Result<Gate, Problem> {
        let Filter { project, package, until, .. } = filter;
        let filter = Filter { project, package, until, run_id: Some(run_id.clone()), ..Filter::default() };
        self.answer(move |session| async move { judge(&session, &run_id, &filter).await }).await
    }
}

async fn judge(session: &Session, run_id: &str, filter: &Filter) -> Result<Gate, Problem> {
    let runs = runs::all(session, filter).await?;
    if runs.iter().any(|run| run["project"] != runs[0]["project"]) {
        return Err(runs::ambiguous(run_id, &runs));
    }
    let count = |run: &Item, column: &str| run[column].as_u64().unwrap_or_default();
    let mut failures = Vec::new();
    if runs.iter().any(|run| count(run, "failed") > 0) {
        let judged = session.analysis(&Analysis::Verdicts(Blame::default()), filter, Window::ALL).await?;
        failures = page::parsed(&page::from_json(&judged)?)?;
    }
    let failed = failures.len();
    failures.retain(|failure| failure["is_final"] == true);
    failures.sort_by_key(|failure| (failure["blamed"] != true, failure["quarantined"] != true));
    let blamed = failures.iter().filter(|failure| failure["blamed"] == true).count();
    let errors: Vec<String> = runs.iter().filter_map(|run| run["errors"].as_array()).flatten().map(cell_text).collect();
    // A run cannot be seen as it was: `until` must leave all of it in.
    let is_cut = given(&filter.until).is_some() && {
        let whole = runs::all(session, &Filter { until: None, ..filter.clone() }).await?;
        whole.len() != runs.len() || whole.iter().map(|run| count(run, "failed")).sum::<u64>() != failed as u64
    };
    let (outcome, reason) = if is_cut {
        return Err(ProblemKind::BadInput.because("`until` is before the run's end"));
    } else if runs.is_empty() {
        (Outcome::Unknown, "no such run has arrived".to_owned())
    } else if runs.iter().any(|run| run["incomplete"] == true) {
        (Outcome::Incomplete, "the run is incomplete: a shard, a batch or its end is missing".into())
    } else if let Some(error) = errors.first() {
        (Outcome::RunError, format!("the run failed outside any test: {}", error.lines().next().unwrap_or_default()))
    } else if let Some(run) = runs.iter().find(|run| count(run, "passed") + count(run, "failed") == 0) {
        (Outcome::NoAttempts, format!("no test ran in {}", text(run, "package")))
    } else if blamed > 0 {
        (Outcome::Blamed, format!("{blamed} {} of its own", if blamed == 1 { "failure" } else { "failures" }))
    } else {
        (Outcome::Passed, if failures.is_empty() { "no test failed" } else { "no failure is this run's own" }.into())
    };
    let mut gate = Gate { outcome, reason, runs, retried: failed - failures.len(), failures, markdown: String::new() };
    gate.markdown = markdown(run_id, &gate);
    Ok(gate)
}

/// In a code span, where nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let words =
        text.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|word| !word.is_empty());
    let text: String = words.collect::<Vec<_>>().join(" ").chars().take(MAX_CELL_CHARS).collect();
    if text.is_empty() { text } else { format!("`{}`", text.replace('`', "'").replace('|', "¦")) }
}

fn markdown(run_id: &str, gate: &Gate) -> String {
    let total = |column: &str| gate.runs.iter().filter_map(|run| run[column].as_u64()).sum::<u64>();
    let heading = if gate.outcome == Outcome::Passed { "Passed" } else { "Failed" };
    let reason = if matches!(gate.outcome, Outcome::RunError | Outcome::NoAttempts) {
        code(&gate.reason)
    } else {
        gate.reason.clone()
    };
    let mut page = format!(
        "## {heading}: {reason}\n\nRun {}: {} passed, {} failed, {} skipped, {} retried.\n",
        code(run_id),
        total("passed"),
        gate.failures.len(),
        total("skipped"),
        gate.retried,
    );
    for (title, is_blamed, is_quarantined) in
        [("This run's own", true, false), ("In quarantine", false, true), ("Not this run's", false, false)]
    {
        let is_listed = |failure: &&Item| failure["blamed"] == is_blamed && failure["quarantined"] == is_quarantined;
        let failures: Vec<&Item> = gate.failures.iter().filter(is_listed).collect();
        if !failures.is_empty() {
            page += &format!(
                "\n### {title} ({})\n\n| Test | Verdict | Why | Error | Owners |\n| --- | --- | --- | --- | --- |\n",
                failures.len()
            );
        }
        for failure in failures.iter().take(MAX_ROWS) {
            let name = ["package", "test_name", "variant"]
                .map(|column| text(failure, column))
                .into_iter()
                .filter(|part| !part.is_empty());
            let owners = failure["owners"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let [name, why, error, owners] = [
                &name.collect::<Vec<_>>().join(" › "),
                text(failure, "verdict_reason"),
                text(failure, "error"),
                &owners.collect::<Vec<_>>().join(" "),
            ]
            .map(code);
            page += &format!("| {name} | {} | {why} | {error} | {owners} |\n", text(failure, "verdict"));
        }
        if failures.len() > MAX_ROWS {
            page += &format!("\n{} more; `testlake verdicts --run-id` lists all.\n", failures.len() - MAX_ROWS);
        }
    }
    page
}
