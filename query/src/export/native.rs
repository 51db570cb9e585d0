//! The lake's rows as `native` batches again, with their captures inline.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;
use testlake_lake::Kind;
use testlake_proto::{Attempt, Batch, Capture, Problem, Run, Step, Timestamp, test_id};

use super::{ATTEMPTS_PER_PIECE, Out, content};
use crate::cells::{self, Row};
use crate::conditions::condition;
use crate::engine::{Session, internal, problem};
use crate::evidence::Evidence;
use crate::page::{Item, text};
use crate::scan::{Rows, Sieve, coded};

const CAPTURE_BYTES_PER_LINE: usize = 4 << 20;
/// A column, and its field in a batch.
const RENAMED: [(&str, &str); 4] =
    [("run_id", "id"), ("test_name", "name"), ("parent_index", "parent"), ("capture_kind", "kind")];

/// What each batch told of these runs, in order.
pub(super) async fn heard(session: &Session, of_runs: &Sieve) -> Result<Vec<Item>, Problem> {
    let mut heard = Vec::new();
    for kind in [Kind::Run, Kind::RunUpdate] {
        heard.extend(cells::items(&session.select(kind, of_runs.clone(), &kind.column_names()).await?));
    }
    heard.sort_by_cached_key(|row| {
        (row["batch"].as_u64().unwrap_or(u64::MAX), Timestamp::parse(text(row, "finished_at")))
    });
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
    heard: &[&Item],
    attempts: &[Row<'_>],
    [steps, captures]: [&Evidence; 2],
    lines: &Out,
) -> Result<(), Problem> {
    let mut sources: BTreeMap<&str, Vec<Run>> = BTreeMap::new();
    for row in heard {
        sources.entry(text(row, "source")).or_default().push(message(row)?);
    }
    for (source, heard) in sources {
        let Some((first, later)) = heard.split_first() else { continue };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let attempts = &attempts[attempts.partition_point(|row| row.text("source") < source)..];
        for row in attempts.iter().take_while(|row| row.text("source") == source) {
            if batch.len() == ATTEMPTS_PER_PIECE || bytes > CAPTURE_BYTES_PER_LINE {
                send(lines, first, std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            let item = row.item();
            let (steps, captures) = (steps.of(&item), captures.of(&item));
            let mut attempt = attempt(item, steps)?;
            if test_id(first, &attempt) != row.text("test_id") {
                attempt.test.get_or_insert_default().key = row.text("test_id").into();
            }
            for stored in captures {
                let capture = capture(session, row.text("project"), stored).await?;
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
fn message<T: DeserializeOwned>(row: &Item) -> Result<T, Problem> {
    let field = |(column, value): (&String, &Value)| {
        let name = RENAMED.iter().find(|(own, _)| own == column).map_or(column.as_str(), |(_, field)| field).to_owned();
        match (column.as_str(), value) {
            ("environment" | "parameters" | "attributes", Value::String(json)) => {
                (name, serde_json::from_str(json).unwrap_or_default())
            }
            _ => (name, value.clone()),
        }
    };
    T::deserialize(MapDeserializer::<_, serde_json::Error>::new(
        row.iter().filter(|(_, value)| !value.is_null()).map(field),
    ))
    .map_err(internal)
}

fn attempt(mut row: Item, steps: Vec<Item>) -> Result<Attempt, Problem> {
    row["run_id"] = row["declared_id"].clone();
    let result = if row["status"].is_null() { None } else { Some(message(&row)?) };
    let step =
        |step: &Item| Ok(Step { index: step["step_index"].as_u64().map(|index| index as u32), ..message(step)? });
    Ok(Attempt {
        test: Some(message(&row)?),
        result,
        steps: steps.iter().map(step).collect::<Result<_, Problem>>()?,
        ..message(&row)?
    })
}

async fn capture(session: &Session, project: &str, mut row: Item) -> Result<Capture, Problem> {
    row.insert("step".into(), row["step_index"].clone());
    let mut capture: Capture = message(&row)?;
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
