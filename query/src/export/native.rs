//! The lake's rows as `native` batches again, with their captures inline.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use testlake_lake::Kind;
use testlake_proto::{Attempt, Batch, Capture, Problem, Run, Timestamp, test_id};

use super::{Out, content, run_of};
use crate::conditions::condition;
use crate::engine::{Session, internal, problem};
use crate::evidence;
use crate::page::{self, Item, text};
use crate::scan::{Rows, Sieve, coded};

const ATTEMPTS_PER_LINE: usize = 200;
const CAPTURE_BYTES_PER_LINE: usize = 4 << 20;
/// A column, and its field in a batch.
const RENAMED: [(&str, &str); 4] =
    [("run_id", "id"), ("test_name", "name"), ("parent_index", "parent"), ("capture_kind", "kind")];

pub(super) async fn write(
    session: &Session,
    runs: &[Item],
    mut attempts: Vec<Item>,
    sieve: &Sieve,
    is_whole: bool,
    lines: &Out,
) -> Result<(), Problem> {
    // A search chooses only the runs of its hits, and open attempts are no hits.
    let runs: Vec<&Item> =
        runs.iter().filter(|run| is_whole || attempts.iter().any(|attempt| run_of(attempt) == run_of(run))).collect();
    if runs.is_empty() {
        return Ok(());
    }
    let of_runs = Sieve {
        tests: sieve
            .tests
            .iter()
            .filter(|(column, _)| ["run_id", "project", "package"].contains(column))
            .cloned()
            .collect(),
        ..Sieve::default()
    };
    let place = |row: &Item| ["run_id", "project", "package", "source"].map(|column| text(row, column).to_owned());
    let is_listed = |row: &Item| runs.iter().any(|run| run_of(run) == run_of(row));

    let mut sources: BTreeMap<[String; 4], (Vec<Run>, Vec<Item>)> = BTreeMap::new();
    let mut heard = Vec::new();
    for kind in [Kind::Run, Kind::RunUpdate] {
        heard.extend(
            page::items(&session.select(kind, of_runs.clone(), &kind.column_names()).await?)?
                .into_iter()
                .filter(is_listed),
        );
    }
    heard.sort_by_cached_key(|row| {
        (row["batch"].as_u64().unwrap_or(u64::MAX), Timestamp::parse(text(row, "finished_at")))
    });
    for row in heard {
        sources.entry(place(&row)).or_default().0.push(message(row)?);
    }
    if is_whole && session.has_open_attempts {
        let sql = format!(
            "SELECT * FROM stored.unresolved_attempts WHERE {} ORDER BY started_at, test_id, variant, retry",
            condition(&of_runs)
        );
        for rows in session.stream(&sql).await?.try_collect::<Vec<_>>().await.map_err(problem)? {
            let rows = sieve.select(&Rows::Computed(coded(&rows)?), &Kind::Attempt.column_names())?;
            attempts.extend(page::items(rows.as_slice())?.into_iter().filter(is_listed));
        }
    }
    let mut steps = evidence::of(session, &attempts, Kind::Step, vec![Sieve::default()]).await?;
    let mut captures = evidence::of(session, &attempts, Kind::Capture, vec![Sieve::default()]).await?;
    for row in attempts {
        sources.entry(place(&row)).or_default().1.push(row);
    }

    for ([_, project, ..], (heard, attempts)) in sources {
        let Some((first, later)) = heard.split_first() else { continue };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for row in attempts {
            if batch.len() == ATTEMPTS_PER_LINE || bytes > CAPTURE_BYTES_PER_LINE {
                send(lines, first, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            let key = evidence::key(&row);
            let stored_id = text(&row, "test_id").to_owned();
            let mut attempt = attempt(row, steps.remove(&key).unwrap_or_default())?;
            if test_id(first, &attempt) != stored_id {
                attempt.test.get_or_insert_default().key = stored_id;
            }
            for row in captures.remove(&key).unwrap_or_default() {
                let capture = capture(session, &project, row).await?;
                bytes += capture.content().len();
                attempt.captures.push(capture);
            }
            batch.push(attempt);
        }
        send(lines, first, batch).await?;
        for run in later {
            send(lines, run, Vec::new()).await?;
        }
    }
    Ok(())
}

async fn send(lines: &Out, run: &Run, attempts: Vec<Attempt>) -> Result<(), Problem> {
    let mut line = serde_json::to_vec(&Batch { run: Some(run.clone()), attempts, version: 0 }).map_err(internal)?;
    line.push(b'\n');
    lines.send(line).await
}

/// A message takes the columns that it has fields for.
fn message<T: DeserializeOwned>(row: Item) -> Result<T, Problem> {
    let field = |(column, value): (String, Value)| match (column.as_str(), value) {
        ("environment" | "parameters" | "attributes", Value::String(json)) => {
            (column, serde_json::from_str(&json).unwrap_or_default())
        }
        (name, value) => {
            (RENAMED.iter().find(|(column, _)| *column == name).map_or(name, |(_, field)| field).to_owned(), value)
        }
    };
    serde_json::from_value(row.into_iter().filter(|(_, value)| !value.is_null()).map(field).collect()).map_err(internal)
}

fn attempt(mut row: Item, steps: Vec<Item>) -> Result<Attempt, Problem> {
    row.insert("run_id".into(), row["declared_id"].clone());
    let result = if row["status"].is_null() { None } else { Some(message(row.clone())?) };
    let steps = steps.into_iter().map(|mut step| {
        step.insert("index".into(), step["step_index"].clone());
        message(step)
    });
    Ok(Attempt { test: Some(message(row.clone())?), result, steps: steps.collect::<Result<_, _>>()?, ..message(row)? })
}

async fn capture(session: &Session, project: &str, mut row: Item) -> Result<Capture, Problem> {
    row.insert("step".into(), row["step_index"].clone());
    let mut capture: Capture = message(row)?;
    if !capture.digest.is_empty() {
        let digest = std::mem::take(&mut capture.digest);
        let content = content(session, project, &digest).await?;
        match str::from_utf8(&content) {
            Ok(text) => capture.text = text.into(),
            Err(_) => capture.data = content,
        }
        capture.size_bytes = None;
    }
    Ok(capture)
}
