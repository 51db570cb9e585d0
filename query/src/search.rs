//! Substring search over attempts and steps.

use futures::{StreamExt, TryStreamExt, stream};
use testlake_proto::{Page, Problem, Scope, Search};

use crate::conditions::{ATTEMPT_KEY, Conditions, all, contains, one_of, same_attempt};
use crate::engine::Session;
use crate::evidence::{self, STEP_COLUMNS};
use crate::page::{self, Item, Window};
use crate::questions::{ATTEMPT_COLUMNS, NEWEST_FIRST};

const ATTEMPT_TEXT: [&str; 8] = ["test_name", "suite", "story", "condition", "error", "stack", "stdout", "stderr"];
const CONCURRENT_READS: usize = 16;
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
    let capture_matches = capture_matches(session, text, conditions).await?;
    let sql = format!(
        "SELECT {ATTEMPT_COLUMNS} FROM (
             SELECT attempt.*
             FROM (SELECT {key} FROM steps WHERE {of_steps} AND {step_matches}
                   UNION SELECT {key} FROM captures WHERE {of_steps} AND {capture_matches}) step
             RIGHT JOIN (SELECT {ATTEMPT_COLUMNS}, {attempt_matches} AS is_hit FROM {attempts}) attempt ON {same}
             WHERE attempt.is_hit OR step.test_id IS NOT NULL)",
        key = ATTEMPT_KEY.join(", "),
        of_steps = all([&conditions.run]),
        attempt_matches = contains(&ATTEMPT_TEXT, text),
        same = same_attempt("step", "attempt"),
    );
    let page = evidence::nest(session, window.top(session, &sql, NEWEST_FIRST).await?, "steps", &step_matches).await?;
    evidence::nest(session, page, "captures", &capture_matches).await
}

/// A condition on captures. The text of a small one is in its row, and the others are read from the store.
async fn capture_matches(session: &Session, text: &str, conditions: &Conditions) -> Result<String, Problem> {
    let in_row = contains(&["name", "text"], text);
    let large = format!(
        "SELECT DISTINCT project, digest FROM captures
         WHERE {} AND text IS NULL AND digest IS NOT NULL AND coalesce(capture_kind, '') NOT IN ('screenshot', 'video', 'trace')
           AND coalesce(media_type, '') !~* '^(video/|audio/|image/(png|jpe?g|gif|webp))|zip|pdf'",
        all([&conditions.run, &conditions.time, &conditions.test])
    );
    let (lake, folded) = (&session.queries.lake, &text.to_lowercase());
    let read = |row: Item| async move {
        let digest = page::text(&row, "digest");
        let content = lake.read_capture(page::text(&row, "project"), digest).await?.unwrap_or_default();
        let is_hit = str::from_utf8(&content).is_ok_and(|content| content.to_lowercase().contains(folded));
        Ok::<_, Problem>(is_hit.then(|| digest.to_owned()))
    };
    let hits: Vec<_> =
        stream::iter(session.items(&large).await?).map(read).buffer_unordered(CONCURRENT_READS).try_collect().await?;
    let digests = || hits.iter().flatten().map(String::as_str);
    Ok(if digests().next().is_some() { format!("({in_row} OR {})", one_of("digest", digests())) } else { in_row })
}
