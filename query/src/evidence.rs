//! The steps, captures and verdicts of attempts that are already chosen.

use std::cmp::Reverse;
use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use axum::body::Bytes;
use serde::Serialize;
use serde_json::value::to_raw_value;
use testlake_lake::Kind;
use testlake_proto::{FAILED, Filter, Page, Problem, ProblemKind, TextTest};

use crate::cells::Row;
use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Queries, Session, internal};
use crate::keys::KeyHash;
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

/// For the rows of these attempts or runs, and perhaps of others that mix their columns' texts.
pub(crate) fn tests_for(rows: &[Item], columns: &[&'static str]) -> Vec<(&'static str, TextTest)> {
    columns.iter().map(|column| (*column, TextTest::among(rows.iter().map(|row| page::text(row, column))))).collect()
}

/// Steps or captures, by attempt.
pub(crate) struct Evidence {
    kind: Kind,
    /// Without the attempts' keys.
    batches: Vec<RecordBatch>,
    /// Its attempt's key, its step, its batch and its row there; sorted.
    places: Vec<(KeyHash, i64, u32, u32)>,
    /// A row can pass two sieves.
    may_repeat: bool,
}

impl Evidence {
    /// The rows that pass one of the sieves, with all columns or with some.
    pub(crate) async fn read(
        session: &Session,
        kind: Kind,
        sieves: Vec<Sieve>,
        columns: Option<&[&'static str]>,
    ) -> Result<Self, Problem> {
        let columns =
            [&ATTEMPT_KEY, columns.unwrap_or(if kind == Kind::Step { &STEP_COLUMNS } else { &CAPTURE_COLUMNS })]
                .concat();
        let mut evidence = Self { kind, batches: Vec::new(), places: Vec::new(), may_repeat: sieves.len() > 1 };
        let own = Vec::from_iter(ATTEMPT_KEY.len()..columns.len());
        for sieve in sieves {
            for rows in session.select(kind, sieve, &columns).await? {
                let (steps, batch) = (rows["step_index"].as_primitive::<Int64Type>(), evidence.batches.len() as u32);
                let places = KeyHash::of_rows(&rows).into_iter().zip(steps).zip(0..);
                evidence.places.extend(places.map(|((key, step), row)| (key, step.unwrap_or(i64::MAX), batch, row)));
                evidence.batches.push(rows.project(&own).map_err(internal)?);
            }
        }
        evidence.places.sort_unstable();
        Ok(evidence)
    }

    /// In order.
    pub(crate) fn of(&self, attempt: KeyHash) -> Vec<Row<'_>> {
        let own = self.places[self.places.partition_point(|place| place.0 < attempt)..].iter();
        let mut rows = Vec::from_iter(
            own.take_while(|place| place.0 == attempt)
                .map(|(_, step, batch, row)| (*step, Row::new(&self.batches[*batch as usize], *row as usize))),
        );
        if self.kind == Kind::Capture {
            rows.sort_by_key(|(step, row)| {
                (*step, row.text("capture_kind"), Reverse(row.text("phase")), row.text("name"))
            });
        }
        rows.dedup_by(|(_, one), (_, next)| self.may_repeat && one.values().eq(next.values()));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

/// An attempt with its evidence.
#[derive(Serialize)]
pub(crate) struct Whole<'a, Attempt> {
    #[serde(flatten)]
    pub(crate) attempt: Attempt,
    pub(crate) steps: Vec<Row<'a>>,
    pub(crate) captures: Vec<Row<'a>>,
}

/// The page, of these attempts with their steps and captures: those that pass a sieve of their kind.
pub(crate) async fn nest(
    session: &Session,
    page: Page,
    attempts: &[Item],
    sieves: &[(Kind, Sieve)],
) -> Result<Page, Problem> {
    let tests = tests_for(attempts, &["run_id", "test_id", "project", "package"]);
    let (steps, captures) = read_both(session, &tests, if attempts.is_empty() { &[] } else { sieves }).await?;
    nested(page, attempts, &steps, &captures)
}

/// The steps and the captures that meet the tests, and pass a sieve of their kind.
pub(crate) async fn read_both(
    session: &Session,
    tests: &[(&'static str, TextTest)],
    sieves: &[(Kind, Sieve)],
) -> Result<(Evidence, Evidence), Problem> {
    let narrowed = |(_, sieve): &(Kind, Sieve)| Sieve { tests: [tests, &sieve.tests].concat(), ..sieve.clone() };
    let of_kind = |kind: Kind| {
        Evidence::read(session, kind, sieves.iter().filter(|(own, _)| *own == kind).map(narrowed).collect(), None)
    };
    futures::try_join!(of_kind(Kind::Step), of_kind(Kind::Capture))
}

pub(crate) fn nested(page: Page, attempts: &[Item], steps: &Evidence, captures: &Evidence) -> Result<Page, Problem> {
    let whole = |attempt| {
        let place = std::array::from_fn(|column| page::text(attempt, ATTEMPT_KEY[column]));
        let key = KeyHash::of(place, attempt["retry"].as_u64().unwrap_or_default() as u32);
        Whole { attempt, steps: steps.of(key), captures: captures.of(key) }
    };
    widened(page, &Vec::from_iter(attempts.iter().map(whole)), &["steps", "captures"])
}

pub(crate) fn everything() -> Vec<(Kind, Sieve)> {
    vec![(Kind::Step, Sieve::default()), (Kind::Capture, Sieve::default())]
}

/// With these items, which have more columns.
pub(crate) fn widened(mut page: Page, items: &[impl Serialize], columns: &[&str]) -> Result<Page, Problem> {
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
            let row = Row::new(&rows, 0);
            let content = session.queries.lake.read_capture(row.text("project"), &digest).await?.ok_or_else(missing)?;
            Ok((row.text("media_type").to_owned(), content))
        })
        .await
    }
}
