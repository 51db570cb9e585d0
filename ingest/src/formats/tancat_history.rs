//! TanCat's `run_results.sqlite`: the verdicts of past runs, and the run that each sidecar belongs to.

use std::fs;
use std::path::Path;

use foldhash::HashMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use testlake_proto::{Attempt, Batch, Outcome, Run, Timestamp};

use super::sdods::is_plain_file;
use super::tancat::{milliseconds, named, status};
use super::{ReportError, outcome, private_folder};
use crate::import::file_name;

/// A run is saved a little after it ends, and its duration leaves out collecting the tests.
const SLACK_MS: f64 = 120_000.0;

/// One batch for each past run, oldest first.
pub(crate) fn tancat_history(path: &Path) -> Result<Vec<Batch>, ReportError> {
    // Opening a database in WAL mode writes beside it, so a copy is opened.
    let folder = private_folder()?;
    fs::copy(path, folder.path().join("history"))?;
    let log = path.with_file_name(format!("{}-wal", file_name(path)));
    if is_plain_file(&log) {
        fs::copy(log, folder.path().join("history-wal"))?;
    }
    let batches = Connection::open(folder.path().join("history")).and_then(|database| past_runs(&database));
    batches.map_err(|_| "it is damaged, or lacks TanCat's tables runs and test_results".into())
}

fn past_runs(database: &Connection) -> rusqlite::Result<Vec<Batch>> {
    // A view can run for ever.
    database.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    let mut query = database.prepare(
        "SELECT run_id, test_package, runs.duration, name, status, test_results.duration, error_message, file_path
         FROM runs JOIN test_results USING (run_id) ORDER BY run_id, test_results.rowid",
    )?;
    let (mut rows, mut batches) = (query.query([])?, Vec::<Batch>::new());
    let mut occurrences: HashMap<String, u32> = HashMap::default();
    while let Some(row) = rows.next()? {
        let (id, name) = (text(row, 0), text(row, 3));
        if batches.last().and_then(|batch| batch.run.as_ref()).is_none_or(|run| run.id != id) {
            let (package, finished_at) = (text(row, 1).replace('\\', "/"), Timestamp::parse(&id));
            let package =
                package.rsplit('/').find(|part| !part.is_empty() && !part.ends_with(".py")).unwrap_or_default().into();
            let started_at = finished_at.map(|end| end.plus_ms(-duration_ms(row, 2).unwrap_or_default()));
            batches.push(Batch {
                run: Some(Run { id, package, started_at, finished_at, ..Run::default() }),
                ..Batch::default()
            });
            occurrences.clear();
        }
        let function =
            name[..name.find('[').unwrap_or(name.len())].rfind("::").map_or(name.as_str(), |at| &name[at + 2..]);
        let (mut attempt, earlier) = (named(function), occurrences.entry(function.into()).or_default());
        let test = attempt.test.get_or_insert_default();
        (test.file, test.occurrence) = (text(row, 7), std::mem::replace(earlier, *earlier + 1));
        crate::labels::fill(&mut test.name, "(unnamed)");
        attempt.result = Some(Outcome { error: text(row, 6), ..outcome(status(&text(row, 4)), duration_ms(row, 5)) });
        batches.last_mut().into_iter().for_each(|batch| batch.attempts.push(attempt.clone()));
    }
    Ok(batches)
}

fn text(row: &Row<'_>, column: usize) -> String {
    match row.get_ref(column) {
        Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}

fn duration_ms(row: &Row<'_>, column: usize) -> Option<f64> {
    row.get(column).ok().map(milliseconds)
}

/// The latest result of each test, by package, name and variant.
#[derive(Default)]
pub(crate) struct TancatHistory(HashMap<[String; 3], (Run, Outcome)>);

impl TancatHistory {
    /// One that cannot be read is reported when its own turn comes.
    pub(crate) fn read<'a>(paths: impl Iterator<Item = &'a Path>) -> Self {
        let mut latest = HashMap::default();
        for Batch { run, attempts, .. } in paths.flat_map(tancat_history).flatten() {
            let run = run.unwrap_or_default();
            latest.extend(
                attempts
                    .into_iter()
                    .map(|attempt| (key(&run, &attempt), (run.clone(), attempt.result.unwrap_or_default()))),
            );
        }
        Self(latest)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If the sidecar is of the test's latest saved run, gives it that run and that row's result, so that the two count
    /// once.
    pub(super) fn join(&self, attempt: &mut Attempt, run: &mut Run) {
        let Some((saved, result)) = self.0.get(&key(run, attempt)) else { return };
        let is_during = |time: Timestamp| {
            saved.finished_at.is_some_and(|end| time <= end)
                && saved.started_at.is_some_and(|start| start.ms_since(time) <= SLACK_MS)
        };
        if attempt.result.as_ref().is_some_and(|own| own.status == result.status)
            && attempt.started_at.is_none_or(is_during)
        {
            (*run, attempt.result) = (saved.clone(), Some(result.clone()));
        }
    }
}

fn key(run: &Run, attempt: &Attempt) -> [String; 3] {
    [
        run.package.clone(),
        attempt.test.as_ref().map(|test| test.name.clone()).unwrap_or_default(),
        attempt.variant.clone(),
    ]
}
