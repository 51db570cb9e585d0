//! The lake's rows as `native` batches again, with their captures inline.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;
use testlake_lake::Kind;
use testlake_proto::{Attempt, Batch, Capture, Problem, Run, Timestamp, test_id};

use super::{ATTEMPTS_PER_PIECE, Out, Whole, content};
use crate::cells::Row;
use crate::conditions::condition;
use crate::engine::{Session, internal, problem};
use crate::scan::{Rows, Sieve, coded};

const CAPTURE_BYTES_PER_LINE: usize = 4 << 20;

/// What each batch told of these runs.
pub(super) async fn heard(session: &Session, of_runs: &Sieve) -> Result<Vec<RecordBatch>, Problem> {
    let mut heard = Vec::new();
    for kind in [Kind::Run, Kind::RunUpdate] {
        heard.extend(session.select(kind, of_runs.clone(), &kind.column_names()).await?);
    }
    Ok(heard)
}

pub(super) async fn open_attempts(
    session: &Session,
    of_runs: &Sieve,
    sieve: &Sieve,
) -> Result<Vec<RecordBatch>, Problem> {
    let mut attempts = Vec::new();
    if !session.files(Kind::OpenAttempt, of_runs).is_empty() {
        let mut unresolved =
            session.stream(&format!("SELECT * FROM stored.unresolved_attempts WHERE {}", condition(of_runs))).await?;
        while let Some(rows) = unresolved.try_next().await.map_err(problem)? {
            attempts.extend(sieve.select(&Rows::Computed(coded(&rows)?), &Kind::Attempt.column_names())?);
        }
    }
    Ok(attempts)
}

/// One run, whose attempts are in the order of their sources.
pub(super) async fn write(
    session: &Session,
    mut heard: Vec<Row<'_>>,
    attempts: &[Whole<'_>],
    lines: &Out,
) -> Result<(), Problem> {
    heard.sort_by_cached_key(|row| {
        (row.value("batch").as_u64().unwrap_or(u64::MAX), row.value("finished_at").as_str().map(Timestamp::parse))
    });
    let mut sources: BTreeMap<&str, Vec<Run>> = BTreeMap::new();
    for row in heard {
        sources.entry(row.text("source")).or_default().push(message(row, &[("run_id", "id")])?);
    }
    for (source, heard) in sources {
        let Some((first, later)) = heard.split_first() else { continue };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let attempts = &attempts[attempts.partition_point(|whole| whole.attempt.text("source") < source)..];
        for whole in attempts.iter().take_while(|whole| whole.attempt.text("source") == source) {
            if batch.len() == ATTEMPTS_PER_PIECE || bytes > CAPTURE_BYTES_PER_LINE {
                send(lines, first, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            let (row, mut attempt) = (whole.attempt, attempt(whole)?);
            if test_id(first, &attempt) != row.text("test_id") {
                attempt.test.get_or_insert_default().key = row.text("test_id").into();
            }
            for stored in &whole.captures {
                let capture = capture(session, row.text("project"), *stored).await?;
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

/// A message takes the columns that it has fields for. `renamed` has each column whose field has another name.
fn message<T: DeserializeOwned>(row: Row<'_>, renamed: &[(&str, &'static str)]) -> Result<T, Problem> {
    let fields = row.values().map(|(column, value)| {
        let name = renamed.iter().find(|(own, _)| *own == column).map_or(column, |(_, field)| field);
        match (column, value) {
            ("environment" | "parameters" | "attributes", Value::String(json)) => {
                (name, serde_json::from_str(&json).unwrap_or_default())
            }
            (_, value) => (name, value),
        }
    });
    T::deserialize(MapDeserializer::<_, serde_json::Error>::new(fields)).map_err(internal)
}

fn attempt(&Whole { attempt: row, ref steps, .. }: &Whole<'_>) -> Result<Attempt, Problem> {
    let step = |step: &Row<'_>| message(*step, &[("step_index", "index"), ("parent_index", "parent")]);
    Ok(Attempt {
        test: Some(message(row, &[("declared_id", "id"), ("test_name", "name")])?),
        result: (!row.text("status").is_empty()).then(|| message(row, &[])).transpose()?,
        steps: steps.iter().map(step).collect::<Result<_, _>>()?,
        ..message(row, &[])?
    })
}

async fn capture(session: &Session, project: &str, row: Row<'_>) -> Result<Capture, Problem> {
    let mut capture: Capture = message(row, &[("step_index", "step"), ("capture_kind", "kind")])?;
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
