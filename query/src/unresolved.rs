//! The open rows whose attempt has no result.
//!
//! A live reporter leaves an open row for most attempts, and nearly all soon get their result. So a version of the lake
//! starts from what an earlier one found, and reads only the files that are new.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use testlake_lake::{DataFile, FetchedGroup, Kind, OpenFile, Snapshot};
use testlake_proto::{Problem, TextTest};

use crate::conditions::ATTEMPT_KEY;
use crate::engine::Session;
use crate::keys::{KeyHash, Keys};
use crate::scan::{Rows, Sieve, coded, converted, each_group, entries};

/// A question can be of a version that another has passed.
const KEPT_VERSIONS: usize = 4;

#[derive(Default)]
pub(crate) struct Unresolved {
    snapshot: Arc<Snapshot>,
    /// With the file that they are of.
    rows: Vec<(Arc<DataFile>, RecordBatch)>,
}

/// By their versions.
#[derive(Default)]
pub(crate) struct Findings(Mutex<BTreeMap<u64, Arc<Unresolved>>>);

impl Unresolved {
    pub(crate) fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.rows.iter().map(|(_, rows)| rows)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// `keys` are those of the rows.
    fn add(&mut self, file: &Arc<DataFile>, rows: &Rows, keys: &RecordBatch, results: &Keys) -> Result<(), Problem> {
        let is_open = BooleanBuffer::from_iter(KeyHash::of_rows(keys).into_iter().map(|key| !results.contains(key)));
        if is_open.count_set_bits() > 0 {
            let open = rows.read(&file.kind.column_names(), Some(&is_open))?;
            // With dictionaries of these rows alone.
            self.rows.push((file.clone(), coded(&converted(&open, &file.kind.schema())?)?));
        }
        Ok(())
    }
}

fn has_lost_results(then: &Snapshot, now: &Snapshot) -> bool {
    let mut gained = BTreeMap::<_, isize>::new();
    for (snapshot, sign) in [(now, 1), (then, -1)] {
        snapshot
            .files_of(Kind::Attempt)
            .for_each(|file| *gained.entry(file.day).or_default() += sign * file.rows() as isize);
    }
    gained.values().any(|rows| *rows < 0)
}

impl Findings {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Unresolved>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nothing earlier stands once a day has lost results, as by retention. A revision also replaces the open rows.
    fn before(&self, snapshot: &Snapshot) -> Arc<Unresolved> {
        let latest = self.lock().range(..=snapshot.commits()).next_back().map(|(_, found)| found.clone());
        latest.filter(|found| !has_lost_results(&found.snapshot, snapshot)).unwrap_or_default()
    }

    fn keep(&self, found: &Arc<Unresolved>) {
        let mut kept = self.lock();
        kept.insert(found.snapshot.commits(), found.clone());
        if kept.len() > KEPT_VERSIONS {
            kept.pop_first();
        }
    }
}

impl Session {
    pub(crate) async fn unresolved(&self) -> Result<&Arc<Unresolved>, Problem> {
        self.0.unresolved.get_or_try_init(|| self.find_unresolved()).await
    }

    async fn find_unresolved(&self) -> Result<Arc<Unresolved>, Problem> {
        if !self.has_open_attempts {
            return Ok(Arc::default());
        }
        let earlier = self.queries.findings.before(&self.snapshot);
        let mut found = Unresolved { snapshot: self.snapshot.clone(), rows: Vec::new() };
        let results = self.results(Vec::from_iter(earlier.batches()), &earlier.snapshot).await?;
        for (file, rows) in earlier.rows.iter().filter(|(file, _)| self.snapshot.holds(&file.path)) {
            if KeyHash::of_rows(rows).into_iter().any(|key| results.contains(key)) {
                found.add(file, &Rows::Computed(rows.clone()), rows, &results)?;
            } else {
                found.rows.push((file.clone(), rows.clone()));
            }
        }
        let new = self.snapshot.files_of(Kind::OpenAttempt).filter(|file| !earlier.snapshot.holds(&file.path));
        // A day at a time, which bounds the memory. Files are in the order of their days.
        for files in Vec::from_iter(new.cloned()).chunk_by(|one, next| one.day == next.day) {
            let groups = self.open(files.to_vec()).await?.iter().flat_map(OpenFile::groups).collect();
            let with_keys = |fetched: FetchedGroup| Ok((fetched.read(&ATTEMPT_KEY, None)?, fetched));
            let open: Vec<_> = each_group(groups, with_keys).try_collect().await?;
            let results = self.results(open.iter().map(|(keys, _)| keys).collect(), &Snapshot::default()).await?;
            for (keys, fetched) in open {
                found.add(&fetched.group().file.file.clone(), &Rows::Stored(fetched), &keys, &results)?;
            }
        }
        let found = Arc::new(found);
        self.queries.findings.keep(&found);
        Ok(found)
    }

    /// The attempts of these rows' runs that have a result, in a file that is not `known`.
    async fn results(&self, open: Vec<&RecordBatch>, known: &Snapshot) -> Result<Keys, Problem> {
        let runs = TextTest::among(open.into_iter().flat_map(|rows| entries(&rows["run_id"])).flatten());
        let (sieve, mut results) = (Sieve { tests: vec![("run_id", runs)], ..Sieve::default() }, Keys::default());
        let files = self.snapshot.files_of(Kind::Attempt).filter(|file| !known.holds(&file.path));
        let opened = self.open(sieve.may_take_of(&self.snapshot, files)).await?;
        let groups = opened.iter().flat_map(OpenFile::groups).filter(|group| sieve.may_take(group)).collect();
        results.add_passing(groups, &sieve).await?;
        Ok(results)
    }
}
