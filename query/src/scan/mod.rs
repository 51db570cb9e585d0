//! Choosing rows from row groups without a query plan, for the questions that must take a millisecond.

mod rows;
mod sieve;

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use foldhash::{HashMap, HashSet};
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use testlake_lake::{DataFile, FetchedGroup, Kind, OpenFile, RowGroup, Snapshot};
use testlake_proto::{Problem, Timestamp};
use tokio_util::task::AbortOnDropHandle;

use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Session, internal, problem};
pub(crate) use rows::{Rows, coded, converted, decoded, entries};
pub(crate) use sieve::Sieve;

/// Enough to hide a store's delay, and to keep the cores busy.
const CONCURRENT_TASKS: usize = 16;
const GROUPS_PER_REQUEST: usize = 16;
/// With more row groups, each core has its own.
const MAX_SHARED_GROUPS: usize = 3;
/// Fewer are decoded sooner than another core wakes.
const MIN_SHARED_BYTES: usize = 128 << 10;

/// The footers of the files that have been read.
#[derive(Default)]
pub(crate) struct Footers(Mutex<HashMap<usize, Arc<OpenFile>>>);

/// A footer keeps its file's entry alive, so no other can have that address.
pub(crate) fn identity(file: &Arc<DataFile>) -> usize {
    Arc::as_ptr(file).addr()
}

impl Footers {
    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<usize, Arc<OpenFile>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn keep_only(&self, snapshot: &Snapshot) {
        let live: HashSet<usize> = snapshot.files().map(identity).collect();
        self.lock().retain(|file, _| live.contains(file));
    }
}

/// It starts at once, on any core. Dropping the future stops the work.
pub(crate) fn apart<T: Send + 'static>(
    work: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> impl Future<Output = Result<T, Problem>> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async { task.await.map_err(internal)? }
}

/// On all cores, in order. Dropping the stream stops the work.
pub(crate) fn in_parallel<T: Send + 'static>(
    works: Vec<impl Future<Output = Result<T, Problem>> + Send + 'static>,
    at_once: usize,
) -> impl Stream<Item = Result<T, Problem>> {
    let is_alone = works.len() == 1;
    let run = move |work| async move { if is_alone { work.await } else { apart(work).await } };
    stream::iter(works).map(run).buffered(at_once)
}

/// What one request to the store fetches.
pub(crate) fn stretches(groups: &[RowGroup]) -> impl Iterator<Item = &[RowGroup]> {
    let neighbours = groups.chunk_by(|one, next| Arc::ptr_eq(&one.file, &next.file) && one.number + 1 == next.number);
    neighbours.flat_map(|groups| groups.chunks(GROUPS_PER_REQUEST))
}

/// Gives `work` each of the row groups, which must be in the order of their files.
pub(crate) fn each_group<T: Send + 'static>(
    groups: Vec<RowGroup>,
    work: impl Fn(FetchedGroup) -> Result<T, Problem> + Clone + Send + 'static,
) -> impl Stream<Item = Result<T, Problem>> {
    let requests = stretches(&groups).map(|groups| {
        let (groups, work) = (groups.to_vec(), work.clone());
        async move { Ok(stream::iter(RowGroup::fetch_all(&groups).await?.into_iter().map(work).collect::<Vec<_>>())) }
    });
    in_parallel(requests.collect(), CONCURRENT_TASKS).try_flatten()
}

/// As [`Sieve::select`], with half of a large row group's work on another core.
async fn select_on_two_cores(
    group: RowGroup,
    sieve: &Sieve,
    columns: &[&'static str],
) -> Result<Option<RecordBatch>, Problem> {
    let sizes = Vec::from_iter(columns.iter().map(|column| group.unpacked_bytes(column)));
    let rows = Rows::Stored(group.fetch().await?);
    let larger_part = |middle: &usize| sizes[..*middle].iter().sum::<usize>().max(sizes[*middle..].iter().sum());
    let is_large = sizes.iter().sum::<usize>() >= MIN_SHARED_BYTES;
    let Some(middle) = (1..columns.len()).filter(|_| is_large).min_by_key(larger_part) else {
        return sieve.select(&rows, columns);
    };
    let chosen = sieve.choose(&rows)?;
    if chosen.count_set_bits() == 0 {
        return Ok(None);
    }
    let other = (rows.clone(), columns[middle..].to_vec(), chosen.clone());
    let last = apart(async move { other.0.read(&other.1, Some(&other.2)) });
    let halves = [rows.read(&columns[..middle], Some(&chosen))?, last.await?];
    let fields = Vec::from_iter(halves.iter().flat_map(|half| half.schema_ref().fields()).cloned());
    let columns = halves.iter().flat_map(RecordBatch::columns).cloned().collect();
    RecordBatch::try_new(Schema::new(fields).into(), columns).map(Some).map_err(internal)
}

impl Session {
    pub(crate) async fn open(&self, files: Vec<Arc<DataFile>>) -> Result<Vec<Arc<OpenFile>>, Problem> {
        let footers = &self.queries.footers;
        let known: Vec<Option<Arc<OpenFile>>> = {
            let footers = footers.lock();
            files.iter().map(|file| footers.get(&identity(file)).cloned()).collect()
        };
        let unknown = files.into_iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(file, _)| {
            let shared = self.queries.clone();
            async move { Ok(shared.lake.open_file(file, &shared.projects).await?) }
        });
        let mut opened: Vec<_> = in_parallel(unknown.collect(), 2 * CONCURRENT_TASKS).try_collect().await?;
        footers.lock().extend(opened.iter().map(|opened| (identity(&opened.file), opened.clone())));
        opened.extend(known.into_iter().flatten());
        Ok(opened)
    }

    /// The files of this kind that the log does not rule out.
    pub(crate) fn files(&self, kind: Kind, sieve: &Sieve) -> Vec<Arc<DataFile>> {
        sieve.may_take_of(&self.snapshot, self.snapshot.files_of(kind))
    }

    /// The row groups of this kind that the log and the footers do not rule out.
    pub(crate) async fn groups(&self, kind: Kind, sieve: &Sieve) -> Result<Vec<RowGroup>, Problem> {
        Ok(self
            .open(self.files(kind, sieve))
            .await?
            .iter()
            .flat_map(OpenFile::groups)
            .filter(|group| sieve.may_take(group))
            .collect())
    }

    /// These columns of each row that passes.
    pub(crate) async fn select(
        &self,
        kind: Kind,
        sieve: Sieve,
        columns: &[&'static str],
    ) -> Result<Vec<RecordBatch>, Problem> {
        let (groups, asked) = (self.groups(kind, &sieve).await?, Arc::new((sieve, columns.to_vec())));
        if groups.len() <= MAX_SHARED_GROUPS {
            let reads = groups.into_iter().map(|group| select_on_two_cores(group, &asked.0, &asked.1));
            return Ok(try_join_all(reads).await?.into_iter().flatten().collect());
        }
        let read = move |fetched| asked.0.select(&Rows::Stored(fetched), &asked.1);
        each_group(groups, read).try_filter_map(|rows| std::future::ready(Ok(rows))).try_collect().await
    }

    /// As [`Session::select`], with the interrupted attempts too.
    pub(crate) async fn attempts(&self, sieve: &Sieve, columns: &[&'static str]) -> Result<Vec<RecordBatch>, Problem> {
        let mut batches = self.select(Kind::Attempt, sieve.clone(), columns).await?;
        for rows in self.interrupted(sieve).await? {
            batches.extend(sieve.select(&Rows::Computed(rows), columns)?);
        }
        Ok(batches)
    }

    /// The attempts that have no result and never will, as rows of attempts.
    pub(crate) async fn interrupted(&self, sieve: &Sieve) -> Result<Vec<RecordBatch>, Problem> {
        let of_runs = Sieve {
            tests: sieve.tests.iter().filter(|(column, _)| *column == "run_id").cloned().collect(),
            ..Sieve::default()
        };
        if self.files(Kind::OpenAttempt, &of_runs).is_empty() || self.unresolved().await?.is_empty() {
            return Ok(Vec::new());
        }
        let (mut known, minute) = (self.interrupted.lock().await, self.minute());
        if known.0 != minute {
            // In order, so that the ledger can tell when they are the same as before.
            let sql = format!("SELECT * FROM stored.interrupted_attempts ORDER BY {}", ATTEMPT_KEY.join(", "));
            let rows: Vec<_> = self.stream(&sql).await?.try_collect().await.map_err(problem)?;
            *known = (minute, rows.iter().map(coded).collect::<Result<_, _>>()?);
        }
        Ok(known.1.clone())
    }

    /// Time alone can interrupt an open attempt.
    pub(crate) fn minute(&self) -> i64 {
        if self.has_open_attempts { Timestamp::now().seconds / 60 } else { 0 }
    }
}
