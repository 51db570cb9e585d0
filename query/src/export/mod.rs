//! Writing out all that a search chooses, a few runs at a time.

mod allure;
mod junit;
mod native;
mod rows;

use std::collections::BTreeSet;

use futures::{FutureExt, Stream, StreamExt, stream};
use testlake_lake::Kind;
use testlake_proto::{Export, ExportFormat, Filter, Problem, TextTest};
use tokio::sync::mpsc;

use crate::engine::{Queries, Session, internal};
use crate::page::{self, Item, text};
use crate::scan::Sieve;
use crate::{evidence, runs, search};

const ATTEMPTS_AT_ONCE: u64 = 2000;
const RUNS_AT_ONCE: usize = 500;

/// Takes the output, a piece at a time.
struct Out(mpsc::Sender<Vec<u8>>);

impl Out {
    async fn send(&self, piece: impl Into<Vec<u8>>) -> Result<(), Problem> {
        self.0.send(piece.into()).await.map_err(internal)
    }
}

impl Queries {
    /// An error, if there is one, comes last.
    pub fn export(
        &self,
        asked: Export,
        filter: Filter,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Problem>> + use<>, Problem> {
        Sieve::of(&filter).and(filter.known_status())?;
        let (out, mut written) = mpsc::channel(4);
        // What is out cannot be taken back, so its failure is an answer, and starts nothing again.
        let work = self.answer(move |session| async move { Ok(export(&session, &asked, &filter, &Out(out)).await) });
        let failure =
            stream::once(work.map(Result::flatten)).filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        Ok(stream::poll_fn(move |task| written.poll_recv(task)).map(Ok).chain(failure))
    }
}

async fn export(session: &Session, asked: &Export, filter: &Filter, out: &Out) -> Result<(), Problem> {
    // A run is in the window by its own start, and brings all its attempts.
    let (sieve, _) =
        search::attempt_sieve(session, &asked.query, &Filter { since: None, until: None, ..filter.clone() }).await?;
    let mut runs = runs::all(session, filter).await?;
    let [opening, closing]: [&[u8]; 2] = match asked.format {
        ExportFormat::Csv => [&rows::csv_header()?, b""],
        ExportFormat::Junit => [junit::OPENING.as_bytes(), junit::CLOSING.as_bytes()],
        ExportFormat::Allure => [b"", &allure::CLOSING],
        ExportFormat::Native | ExportFormat::Ndjson => [b"", b""],
    };
    out.send(opening).await?;
    while !runs.is_empty() {
        let (mut some, mut count) = (Vec::new(), 0);
        while let Some(run) = runs.pop_if(|_| count < ATTEMPTS_AT_ONCE && some.len() < RUNS_AT_ONCE) {
            count += run["attempts"].as_u64().unwrap_or_default();
            some.push(run);
        }
        let sieve = Sieve { tests: [of_runs(&some), sieve.tests.clone()].concat(), ..sieve.clone() };
        let attempts = attempts(session, &some, &sieve, asked.format).await?;
        match asked.format {
            ExportFormat::Native => {
                native::write(session, &some, attempts, &sieve, asked.query.is_empty(), out).await?
            }
            ExportFormat::Csv => out.send(rows::csv(&attempts)?).await?,
            ExportFormat::Ndjson => out.send(rows::ndjson(&attempts)?).await?,
            ExportFormat::Junit => out.send(junit::suites(&some, &attempts)).await?,
            ExportFormat::Allure => allure::write(session, &attempts, out).await?,
        }
    }
    out.send(closing).await
}

fn run_of(row: &Item) -> [&str; 3] {
    ["project", "package", "run_id"].map(|column| text(row, column))
}

/// It also takes a run that has one's id and another's package.
fn of_runs(runs: &[Item]) -> Vec<(&'static str, TextTest)> {
    let listed = |column| {
        (column, TextTest::OneOf(BTreeSet::from_iter(runs.iter().map(|run| text(run, column).to_owned())).into()))
    };
    ["run_id", "package"].map(listed).into()
}

/// In the order of their runs, with the tries of a test together.
async fn attempts(session: &Session, runs: &[Item], sieve: &Sieve, format: ExportFormat) -> Result<Vec<Item>, Problem> {
    let columns = Kind::Attempt.column_names();
    let batches = match format {
        // There an open attempt stays open, so that its late result can still replace it.
        ExportFormat::Native => session.select(Kind::Attempt, sieve.clone(), &columns).await?,
        _ => session.attempts(sieve, &columns).await?,
    };
    let (mut attempts, place) =
        (page::items(&batches)?, |attempt: &Item| runs.iter().position(|run| run_of(run) == run_of(attempt)));
    attempts.retain(|attempt| place(attempt).is_some());
    attempts.sort_by_cached_key(|attempt| {
        let names =
            ["source", "suite", "test_name", "test_id", "variant"].map(|column| text(attempt, column).to_owned());
        (place(attempt), names, attempt["retry"].as_u64(), attempt["conflict"] == true)
    });
    if !matches!(format, ExportFormat::Junit | ExportFormat::Native) {
        evidence::add_rows(session, &mut attempts, evidence::everything()).await?;
    }
    Ok(attempts)
}

fn items<'a>(attempt: &'a Item, list: &str) -> impl Iterator<Item = &'a Item> {
    attempt[list].as_array().into_iter().flatten().filter_map(serde_json::Value::as_object)
}

async fn content(session: &Session, project: &str, digest: &str) -> Result<axum::body::Bytes, Problem> {
    let content = session.queries.lake.read_capture(project, digest).await?;
    content.ok_or_else(|| internal(format!("the capture {digest} is missing from the lake")))
}
