//! The list of runs, each with the counts of its attempts.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Int32Type, Int64Type};
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use testlake_lake::Kind;
use testlake_proto::{FAILED, Filter, PASSED, Page, Problem, ProblemKind, Runs, SKIPPED, TextTest, given};

use crate::cells::Row;
use crate::conditions::{ATTEMPT_KEY, literal};
use crate::engine::{Session, internal, problem};
use crate::keys::place_hashes;
use crate::page::{Item, Window, text};
use crate::scan::{Rows, Sieve, coded, decoded, each_group, entries};
use crate::{evidence, search};

pub(crate) const PLACE: [&str; 3] = ["project", "package", "run_id"];
const STATUSES: [&str; 3] = [PASSED, FAILED, SKIPPED];
const COLUMNS: [&str; 17] = [
    "project",
    "package",
    "run_id",
    "commit",
    "branch",
    "started_at",
    "finished_at",
    "attempts",
    PASSED,
    FAILED,
    SKIPPED,
    "failed_tests",
    "incomplete",
    "errors",
    "shards",
    "environment",
    "build_url",
];

type Place = [String; 3];

#[derive(Default)]
struct Tally {
    /// By [`STATUSES`].
    counts: [u64; 3],
    /// For each test that failed or was tried again: its last try, and whether that failed.
    last_tries: HashMap<u64, (i64, bool)>,
}

impl Tally {
    fn note(&mut self, test: u64, tried: (i64, bool)) {
        self.last_tries.entry(test).and_modify(|last| *last = tried.max(*last)).or_insert(tried);
    }
}

/// Each stretch of neighbouring rows of one run.
fn by_run(rows: &RecordBatch) -> Vec<(Place, std::ops::Range<usize>)> {
    let (columns, mut start) = (PLACE.map(|column| rows[column].as_dictionary::<Int32Type>().keys().values()), 0);
    let is_last = |row: &usize| row + 1 == rows.num_rows() || columns.iter().any(|codes| codes[*row] != codes[row + 1]);
    let place =
        |row: usize| std::array::from_fn(|at| entries(&rows[PLACE[at]]).value(columns[at][row] as usize).to_owned());
    (0..rows.num_rows())
        .filter(is_last)
        .map(|row| (place(row), std::mem::replace(&mut start, row + 1)..row + 1))
        .collect()
}

impl Session {
    /// The view `runs`, newest first; or at least this run of it.
    async fn run_rows(&self, run_id: Option<&str>) -> Result<RecordBatch, Problem> {
        let read = async |condition: String| {
            let sql =
                format!("SELECT * FROM runs WHERE {condition} ORDER BY started_at DESC, run_id DESC, project, package");
            let rows = self.stream(&sql).await?;
            let (schema, batches) = (rows.schema(), rows.try_collect::<Vec<_>>().await.map_err(problem)?);
            coded(&concat_batches(&schema, &batches).map_err(internal)?)
        };
        match run_id.filter(|_| !self.runs.initialized()) {
            Some(run_id) => read(format!("run_id = {}", literal(run_id))).await,
            None => self.runs.get_or_try_init(|| read("true".into())).await.cloned(),
        }
    }

    /// Gives `work` these columns of the attempts that pass, a row group at a time.
    async fn each_of_attempts<T: Send + 'static>(
        &self,
        sieve: Sieve,
        columns: Vec<&'static str>,
        work: fn(&RecordBatch) -> Vec<T>,
    ) -> Result<Vec<T>, Problem> {
        let (groups, interrupted) = (self.groups(Kind::Attempt, &sieve).await?, self.interrupted(&sieve).await?);
        let asked = Arc::new((sieve, columns));
        let read =
            move |rows: Rows| Ok::<_, Problem>(asked.0.select(&rows, &asked.1)?.as_ref().map(work).unwrap_or_default());
        let mut all: Vec<T> = interrupted
            .into_iter()
            .map(|rows| read(Rows::Computed(rows)))
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
            .collect();
        all.extend(each_group(groups, move |fetched| read(Rows::Stored(fetched))).try_concat().await?);
        Ok(all)
    }
}

fn tallies(rows: &RecordBatch) -> Vec<(Place, Tally)> {
    let of_entry =
        entries(&rows["status"]).iter().map(|status| STATUSES.iter().position(|known| status == Some(known)));
    let (statuses, tests) = (decoded(&rows["status"], &Vec::from_iter(of_entry)), place_hashes(rows));
    let retries = rows["retry"].as_primitive::<Int64Type>().values();
    let tally = |(place, rows): (Place, std::ops::Range<usize>)| {
        let mut tally = Tally::default();
        for (row, status) in rows.filter_map(|row| Some((row, statuses[row]?))) {
            tally.counts[status] += 1;
            if STATUSES[status] == FAILED || (retries[row] > 0 && STATUSES[status] == PASSED) {
                tally.note(tests[row], (retries[row], STATUSES[status] == FAILED));
            }
        }
        (place, tally)
    };
    by_run(rows).into_iter().map(tally).collect()
}

/// A run is in a window of time by its own start, and brings all its attempts. Filters on tests, steps and the status
/// choose the runs that have such an attempt, and all but the status also limit what is counted. With the total.
async fn choose(
    session: &Session,
    asked: &Runs,
    filter: &Filter,
    window: Window,
) -> Result<(Vec<Item>, usize), Problem> {
    let (of_attempts, status) = (Sieve::of(filter)?, filter.known_status()?);
    let rows = session.run_rows(given(&filter.run_id)).await?;
    let mut chosen =
        Sieve { window: of_attempts.window, ..Sieve::of_runs(filter) }.choose(&Rows::Computed(rows.clone()))?;
    if asked.incomplete {
        let incomplete = rows["incomplete"].as_boolean();
        chosen = &chosen & &incomplete.iter().map(|incomplete| incomplete == Some(true)).collect();
    }
    let mut sieve = Sieve { window: [None; 2], required: search::with_steps(session, filter).await?, ..of_attempts };
    let place = |row: usize| PLACE.map(|column| Row::new(&rows, row).text(column));
    let mut chosen: Vec<usize> = chosen.set_indices().collect();
    let narrowed = |sieve: &Sieve, chosen: &[usize]| {
        let listed = |at: usize| (PLACE[at], TextTest::among(chosen.iter().map(|row| place(*row)[at])));
        let tests = [2, 1].into_iter().filter(|_| chosen.len() < rows.num_rows() || chosen.len() == 1).map(listed);
        Sieve { tests: tests.chain(sieve.tests.iter().cloned()).collect(), ..sieve.clone() }
    };
    if status.is_some() || !filter.of_tests().is_empty() || !sieve.required.is_empty() {
        let having = narrowed(&sieve, &chosen).with("status", status);
        let having = session.each_of_attempts(having, PLACE.into(), by_run).await?;
        let having: HashSet<[&str; 3]> = having.iter().map(|(place, _)| place.each_ref().map(String::as_str)).collect();
        chosen.retain(|row| having.contains(&place(*row)));
    }
    let total = chosen.len();
    let chosen: Vec<usize> = chosen.into_iter().take(window.end()).skip(window.skip).collect();
    sieve = narrowed(&sieve, &chosen);

    let mut counted = HashMap::<Place, Tally>::default();
    for (place, more) in session.each_of_attempts(sieve, [&ATTEMPT_KEY[..], &["status"]].concat(), tallies).await? {
        let tally = counted.entry(place).or_default();
        tally.counts.iter_mut().zip(more.counts).for_each(|(count, more)| *count += more);
        more.last_tries.into_iter().for_each(|(test, tried)| tally.note(test, tried));
    }
    let item = |mut run: Item| {
        let Tally { counts, last_tries } =
            counted.remove(&PLACE.map(|column| text(&run, column).to_owned())).unwrap_or_default();
        run.extend(STATUSES.into_iter().zip(counts).map(|(status, count)| (status.into(), count.into())));
        run.insert("attempts".into(), counts.iter().sum::<u64>().into());
        run.insert("failed_tests".into(), last_tries.values().filter(|(_, has_failed)| *has_failed).count().into());
        COLUMNS.into_iter().map(|column| (column.into(), run.swap_remove(column).unwrap_or_default())).collect()
    };
    Ok((chosen.into_iter().map(|row| Row::new(&rows, row).item()).map(item).collect(), total))
}

pub(crate) async fn list(session: &Session, asked: &Runs, filter: &Filter, window: Window) -> Result<Page, Problem> {
    let (runs, total) = choose(session, asked, filter, window).await?;
    evidence::widened(window.page_of(total, &COLUMNS), &runs, &[])
}

pub(crate) async fn all(session: &Session, filter: &Filter) -> Result<Vec<Item>, Problem> {
    Ok(choose(session, &Runs::default(), filter, Window::ALL).await?.0)
}

/// The one of `found`, which all have this id.
pub(crate) fn only(run_id: &str, mut found: Vec<Item>) -> Result<Item, Problem> {
    if found.len() > 1 {
        return Err(ambiguous(run_id, &found));
    }
    found.pop().ok_or_else(|| ProblemKind::NotFound.because(format!("there is no run {run_id:?}")))
}

pub(crate) fn ambiguous(run_id: &str, runs: &[Item]) -> Problem {
    let places = Vec::from_iter(runs.iter().map(|run| format!("{}/{}", text(run, "project"), text(run, "package"))));
    ProblemKind::Ambiguous.because(format!("the run {run_id:?} is in {}; add project and package", places.join(", ")))
}
