//! Writing out all that a search chooses, a few runs at a time.

mod allure;
mod junit;
mod native;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use foldhash::{HashMap, HashSet};
use futures::{FutureExt, Stream, StreamExt, stream};
use testlake_lake::Kind;
use testlake_proto::{Export, ExportFormat, Filter, Problem, ProblemKind, TextTest};
use tokio::sync::{SemaphorePermit, mpsc};

use crate::cells::{self, Row};
use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Queries, Session, internal};
use crate::evidence::Evidence;
use crate::keys::KeyHash;
use crate::page::{Item, text};
use crate::runs::PLACE;
use crate::scan::Sieve;
use crate::{evidence, runs, search};

/// Read together, unless one run has more.
const ATTEMPTS_AT_ONCE: u64 = 20_000;
/// Written together.
const ATTEMPTS_PER_PIECE: usize = 200;
/// So the tries of a test are neighbours.
const IN_A_RUN: [&str; 4] = ["suite", "test_name", "test_id", "variant"];
const RUNS_AT_ONCE: usize = 500;

type Whole<'a> = evidence::Whole<'a, Row<'a>>;

/// Takes the output, a piece at a time.
struct Out {
    pieces: mpsc::Sender<Vec<u8>>,
    patience: Duration,
}

impl Out {
    async fn send(&self, piece: impl Into<Vec<u8>>) -> Result<(), Problem> {
        let stalled = |_| ProblemKind::TooSlow.because("the export was not read");
        self.pieces.send_timeout(piece.into(), self.patience).await.map_err(stalled)
    }
}

impl Queries {
    /// An error, if there is one, comes last. It ends if a piece is not taken within `patience`, and holds `turn` until it ends.
    pub fn export(
        &self,
        asked: Export,
        filter: Filter,
        patience: Duration,
        turn: Option<SemaphorePermit<'static>>,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, Problem>> + use<>, Problem> {
        Sieve::of(&filter).and(filter.known_status())?;
        let ((pieces, mut written), turn) = (mpsc::channel(4), Arc::new(turn));
        // What is out cannot be taken back, so its failure is an answer, and starts nothing again.
        let work = self.answer(move |session| async move {
            let _turn = turn;
            Ok(export(&session, &asked, &filter, &Out { pieces, patience }).await)
        });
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
        export_runs(session, asked, &some, &sieve, out).await?;
    }
    out.send(closing).await
}

fn run_of(row: &Item) -> [&str; 3] {
    PLACE.map(|column| text(row, column))
}

fn by_run(batches: &[RecordBatch]) -> HashMap<[&str; 3], Vec<Row<'_>>> {
    let mut runs = HashMap::<_, Vec<_>>::default();
    cells::rows(batches).for_each(|row| runs.entry(PLACE.map(|column| row.text(column))).or_default().push(row));
    runs
}

async fn export_runs(
    session: &Session,
    asked: &Export,
    runs: &[Item],
    sieve: &Sieve,
    out: &Out,
) -> Result<(), Problem> {
    let of_runs = Sieve { tests: evidence::tests_for(runs, &["run_id", "package", "project"]), ..Sieve::default() };
    let sieve = Sieve { tests: [&of_runs.tests[..], &sieve.tests].concat(), ..sieve.clone() };
    let (format, columns, is_whole) = (asked.format, Kind::Attempt.column_names(), asked.query.is_empty());
    let attempts = match format {
        // There an open attempt stays open, so that its late result can still replace it.
        ExportFormat::Native if is_whole => [
            session.select(Kind::Attempt, sieve.clone(), &columns).await?,
            native::open_attempts(session, &of_runs, &sieve).await?,
        ]
        .concat(),
        ExportFormat::Native => session.select(Kind::Attempt, sieve, &columns).await?,
        _ => session.attempts(&sieve, &columns).await?,
    };
    let mut of_tests = of_runs.clone();
    let test_ids = HashSet::from_iter(cells::rows(&attempts).map(|row| row.text("test_id")));
    of_tests.tests.push(("test_id", TextTest::among(test_ids)));
    let read = |kind: Kind, is_needed: bool, columns| {
        Evidence::read(
            session,
            kind,
            Vec::from_iter((is_needed && !attempts.is_empty()).then(|| of_tests.clone())),
            columns,
        )
    };
    let (steps, captures) = futures::try_join!(
        read(
            Kind::Step,
            format != ExportFormat::Junit,
            (format == ExportFormat::Csv).then_some(&rows::STEP_COLUMNS[..])
        ),
        read(Kind::Capture, !matches!(format, ExportFormat::Junit | ExportFormat::Csv), None),
    )?;
    let heard = if format == ExportFormat::Native { native::heard(session, &of_runs).await? } else { Vec::new() };

    let (mut attempts, mut heard) = (by_run(&attempts), by_run(&heard));
    for run in runs {
        let mut own = attempts.remove(&run_of(run)).unwrap_or_default();
        own.sort_by_cached_key(|row| {
            let (source, is_open) = (row.text("source"), row.text("status").is_empty());
            (
                source,
                is_open,
                IN_A_RUN.map(|column| row.text(column)),
                row.value("retry").as_u64(),
                row.value("conflict") == true,
            )
        });
        let wholes = own.iter().map(|&attempt| {
            let place = std::array::from_fn(|column| attempt.text(ATTEMPT_KEY[column]));
            let key = KeyHash::of(place, attempt.value("retry").as_u64().unwrap_or_default() as u32);
            Whole { attempt, steps: steps.of(key), captures: captures.of(key) }
        });
        let wholes = Vec::from_iter(wholes);
        match format {
            // A search chooses only the runs of its hits.
            ExportFormat::Native if own.is_empty() && !is_whole => {}
            ExportFormat::Native => {
                native::write(session, heard.remove(&run_of(run)).unwrap_or_default(), &wholes, out).await?
            }
            ExportFormat::Junit => junit::write(run, &own, out).await?,
            ExportFormat::Allure => allure::write(session, &wholes, out).await?,
            ExportFormat::Csv | ExportFormat::Ndjson => {
                let write = if format == ExportFormat::Csv { rows::csv } else { rows::ndjson };
                for piece in wholes.chunks(ATTEMPTS_PER_PIECE) {
                    out.send(write(piece)?).await?;
                }
            }
        }
    }
    Ok(())
}

async fn content(session: &Session, project: &str, digest: &str) -> Result<axum::body::Bytes, Problem> {
    let content = session.queries.lake.read_capture(project, digest).await?;
    content.ok_or_else(|| internal(format!("the capture {digest} is missing from the lake")))
}
