//! The steps, captures and verdicts of attempts that are already chosen.

use std::collections::{BTreeSet, HashMap};

use axum::body::Bytes;
use serde_json::Value;
use serde_json::value::to_raw_value;
use testlake_lake::Kind;
use testlake_proto::{FAILED, Filter, Page, Problem, ProblemKind, TextTest};

use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Queries, Session, internal};
use crate::page::{self, Item, cell_text};
use crate::scan::Sieve;

pub(crate) const STEP_COLUMNS: [&str; 14] = [
    "step_index",
    "parent_index",
    "type",
    "label",
    "locator",
    "input_type",
    "value",
    "url",
    "status",
    "reason",
    "started_at",
    "duration_ms",
    "error",
    "attributes",
];
pub(crate) const CAPTURE_COLUMNS: [&str; 10] = [
    "step_index",
    "capture_kind",
    "phase",
    "name",
    "media_type",
    "size_bytes",
    "digest",
    "withheld",
    "redactions",
    "covered",
];
const VERDICT_COLUMNS: [&str; 3] = ["verdict", "verdict_reason", "signature"];

pub(crate) type Key = [String; 7];

pub(crate) fn key(row: &Item) -> Key {
    ATTEMPT_KEY.map(|column| row.get(column).map(cell_text).unwrap_or_default())
}

/// The steps or captures that pass one of the sieves, in order, for these attempts and perhaps others.
pub(crate) async fn of(
    session: &Session,
    attempts: &[Item],
    kind: Kind,
    sieves: Vec<Sieve>,
) -> Result<HashMap<Key, Vec<Item>>, Problem> {
    let mut grouped: HashMap<Key, Vec<Item>> = HashMap::new();
    let listed = |column: &'static str| {
        let mut values: BTreeSet<String> =
            attempts.iter().map(|attempt| page::text(attempt, column).to_owned()).collect();
        (
            column,
            if values.len() == 1 {
                TextTest::Is(values.pop_first().unwrap_or_default())
            } else {
                TextTest::OneOf(values.into())
            },
        )
    };
    let columns = [&ATTEMPT_KEY[..], if kind == Kind::Step { &STEP_COLUMNS } else { &CAPTURE_COLUMNS }].concat();
    for mut sieve in sieves.into_iter().filter(|_| !attempts.is_empty()) {
        sieve.tests.splice(..0, ["run_id", "test_id", "project", "package"].map(listed));
        let earlier = std::mem::take(&mut grouped);
        for rows in session.select(kind, sieve, &columns).await? {
            for mut row in page::as_json::<Item>(&rows)? {
                let key = key(&row);
                row.retain(|column, _| !ATTEMPT_KEY.contains(&column.as_str()));
                if earlier.get(&key).is_none_or(|earlier| !earlier.contains(&row)) {
                    grouped.entry(key).or_default().push(row);
                }
            }
        }
        earlier.into_iter().for_each(|(key, rows)| grouped.entry(key).or_default().extend(rows));
    }
    for rows in grouped.values_mut() {
        rows.sort_by_cached_key(|row| {
            let [capture_kind, phase, name] =
                ["capture_kind", "phase", "name"].map(|column| page::text(row, column).to_owned());
            (row["step_index"].as_i64().unwrap_or(i64::MAX), capture_kind, std::cmp::Reverse(phase), name)
        });
    }
    Ok(grouped)
}

/// Gives each attempt its `steps` and `captures`: those that pass a sieve of their kind.
pub(crate) async fn add_rows(
    session: &Session,
    attempts: &mut [Item],
    sieves: Vec<(Kind, Sieve)>,
) -> Result<(), Problem> {
    let of_kind = |kind: Kind| {
        of(
            session,
            attempts,
            kind,
            sieves.iter().filter(|(own, _)| *own == kind).map(|(_, sieve)| sieve.clone()).collect(),
        )
    };
    let (steps, captures) = futures::try_join!(of_kind(Kind::Step), of_kind(Kind::Capture))?;
    for attempt in attempts {
        let key = key(attempt);
        for (name, rows) in [("steps", &steps), ("captures", &captures)] {
            attempt.insert(name.into(), rows.get(&key).into_iter().flatten().cloned().map(Value::from).collect());
        }
    }
    Ok(())
}

pub(crate) fn everything() -> Vec<(Kind, Sieve)> {
    vec![(Kind::Step, Sieve::default()), (Kind::Capture, Sieve::default())]
}

pub(crate) async fn nest(session: &Session, page: Page, sieves: Vec<(Kind, Sieve)>) -> Result<Page, Problem> {
    let mut attempts = page::parsed(&page)?;
    add_rows(session, &mut attempts, sieves).await?;
    widened(page, &attempts, &["steps", "captures"])
}

/// With these items, which have more columns.
pub(crate) fn widened(mut page: Page, items: &[Item], columns: &[&str]) -> Result<Page, Problem> {
    page.items = items.iter().map(|item| to_raw_value(item).map_err(internal)).collect::<Result<_, _>>()?;
    page.columns.extend(columns.iter().map(|column| (*column).into()));
    Ok(page)
}

/// Gives each attempt its verdict, which is null unless it failed. Returns the names of those columns.
pub(crate) async fn add_verdicts(
    session: &Session,
    attempts: &mut [Item],
    filter: &Filter,
) -> Result<&'static [&'static str], Problem> {
    let failed: Vec<Key> = attempts.iter().filter(|attempt| attempt["status"] == FAILED).map(key).collect();
    let mut judged = HashMap::new();
    if !failed.is_empty() {
        let past = Filter { until: filter.until.clone(), ..Filter::default() };
        let verdicts = session
            .analyse(&past, |choice| Ok(Vec::from_iter(failed.iter().map(|key| choice.verdict_on(key)))))
            .await?;
        judged.extend(failed.into_iter().zip(verdicts));
    }
    for attempt in attempts {
        let verdict = judged.get(&key(attempt)).and_then(Option::as_ref).filter(|_| attempt["status"] == FAILED);
        attempt.extend(
            (0..3).map(|column| (VERDICT_COLUMNS[column].into(), verdict.map(|texts| texts[column].clone()).into())),
        );
    }
    Ok(&VERDICT_COLUMNS)
}

impl Queries {
    /// Its media type and its content.
    pub(crate) async fn capture(&self, digest: String, filter: &Filter) -> Result<(String, Bytes), Problem> {
        let sieve = Sieve::of(filter)?.with("digest", Some(&digest));
        self.answer(move |session| async move {
            let missing = || ProblemKind::NotFound.because("there is no capture with this digest");
            let rows =
                session.select(Kind::Capture, sieve, &["project", "media_type"]).await?.pop().ok_or_else(missing)?;
            let row: Item = page::as_json(&rows.slice(0, 1))?.pop().ok_or_else(missing)?;
            let content =
                session.queries.lake.read_capture(page::text(&row, "project"), &digest).await?.ok_or_else(missing)?;
            Ok((page::text(&row, "media_type").to_owned(), content))
        })
        .await
    }
}
