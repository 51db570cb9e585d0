//! The steps and captures of attempts that are already chosen.

use std::collections::{BTreeSet, HashMap};

use axum::body::Bytes;
use serde_json::Value;
use serde_json::value::to_raw_value;
use testlake_analysis::Analysis;
use testlake_proto::{Blame, FAILED, Filter, Page, Problem, ProblemKind};

use crate::conditions::{ATTEMPT_KEY, Conditions, all, literal, one_of};
use crate::engine::{Queries, Session, internal};
use crate::page::{self, Item, Window, cell_text};

pub(crate) const STEP_COLUMNS: &str = "step_index, parent_index, type, label, locator, input_type, value, url, status, reason, \
    started_at, duration_ms, error, attributes";
const CAPTURE_COLUMNS: &str =
    "step_index, capture_kind, phase, name, media_type, size_bytes, digest, withheld, redactions, covered";
const VERDICT_COLUMNS: [&str; 3] = ["verdict", "verdict_reason", "signature"];
/// A longer list costs more to plan than it saves.
const MAX_LISTED: usize = 1000;

pub(crate) type Key = [String; 7];

pub(crate) fn key(row: &Item) -> Key {
    ATTEMPT_KEY.map(|column| row.get(column).map(cell_text).unwrap_or_default())
}

/// The rows of `steps` or `captures` that meet `condition`, in order, for these attempts and perhaps others.
pub(crate) async fn of(
    session: &Session,
    attempts: &[Item],
    view: &str,
    condition: &str,
) -> Result<HashMap<Key, Vec<Item>>, Problem> {
    let mut grouped: HashMap<Key, Vec<Item>> = HashMap::new();
    if attempts.is_empty() {
        return Ok(grouped);
    }
    let listed = |column: &str| {
        let values: BTreeSet<&str> = attempts.iter().map(|attempt| page::text(attempt, column)).collect();
        (values.len() <= MAX_LISTED).then(|| one_of(column, values.into_iter()))
    };
    let (columns, order) = if view == "steps" {
        (STEP_COLUMNS, "step_index")
    } else {
        (CAPTURE_COLUMNS, "step_index, capture_kind, phase DESC, name")
    };
    let chosen = all([&["run_id", "test_id"].into_iter().filter_map(listed).collect()]);
    let sql = format!(
        "SELECT {columns}, {} FROM {view} WHERE {chosen} AND {condition} ORDER BY {order}",
        ATTEMPT_KEY.join(", ")
    );
    for mut row in session.items(&sql).await? {
        let rows = grouped.entry(key(&row)).or_default();
        row.retain(|column, _| !ATTEMPT_KEY.contains(&column.as_str()));
        rows.push(row);
    }
    Ok(grouped)
}

/// Gives each attempt of the page its rows of `view`, under that name.
pub(crate) async fn nest(session: &Session, mut page: Page, view: &str, condition: &str) -> Result<Page, Problem> {
    let attempts = page::parsed(&page)?;
    let rows = of(session, &attempts, view, condition).await?;
    let with_rows = |mut attempt: Item| {
        attempt.insert(view.into(), rows.get(&key(&attempt)).into_iter().flatten().cloned().map(Value::from).collect());
        to_raw_value(&attempt).map_err(internal)
    };
    page.items = attempts.into_iter().map(with_rows).collect::<Result<_, _>>()?;
    page.columns.push(view.into());
    Ok(page)
}

/// Gives each attempt of one run its verdict, which is null unless it failed.
pub(crate) async fn add_verdicts(session: &Session, mut page: Page, filter: &Filter) -> Result<Page, Problem> {
    let (attempts, mut judged) = (page::parsed(&page)?, HashMap::new());
    if attempts.iter().any(|attempt| attempt["status"] == FAILED) {
        let verdicts = session.analysis(&Analysis::Verdicts(Blame::default()), filter, Window::ALL).await?;
        judged.extend(page::parsed(&verdicts)?.into_iter().map(|failure| (key(&failure), failure)));
    }
    let with_verdict = |mut attempt: Item| {
        let failure = judged.get(&key(&attempt)).filter(|_| attempt["status"] == FAILED);
        attempt.extend(
            VERDICT_COLUMNS
                .map(|column| (column.into(), failure.map_or(Value::Null, |failure| failure[column].clone()))),
        );
        to_raw_value(&attempt).map_err(internal)
    };
    page.items = attempts.into_iter().map(with_verdict).collect::<Result<_, _>>()?;
    page.columns.extend(VERDICT_COLUMNS.map(String::from));
    Ok(page)
}

impl Queries {
    /// Its media type and its content.
    pub(crate) async fn capture(&self, digest: String, filter: &Filter) -> Result<(String, Bytes), Problem> {
        let place = all([&Conditions::of(filter)?.run]);
        self.answer(move |session| async move {
            let missing = || ProblemKind::NotFound.because("there is no capture with this digest");
            let sql = format!(
                "SELECT project, media_type FROM captures WHERE digest = {} AND {place} LIMIT 1",
                literal(&digest)
            );
            let row = session.items(&sql).await?.pop().ok_or_else(missing)?;
            let content =
                session.queries.lake.read_capture(page::text(&row, "project"), &digest).await?.ok_or_else(missing)?;
            Ok((page::text(&row, "media_type").to_owned(), content))
        })
        .await
    }
}
