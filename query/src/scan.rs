//! Choosing rows from row groups without a query plan, for the questions that must take a millisecond.
//!
//! A text column is a dictionary, so each distinct text is tested once.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int32Type, SchemaRef, TimestampMicrosecondType};
use foldhash::{HashMap, HashSet};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use testlake_lake::{DataFile, FetchedGroup, Kind, OpenFile, RowGroup, Snapshot, run_tag};
use testlake_proto::{Filter, Needle, Problem, TextTest, Timestamp};
use tokio_util::task::AbortOnDropHandle;

use crate::conditions::ATTEMPT_KEY;
use crate::engine::{Session, internal, problem};
use crate::keys::{KeyHash, Keys};

/// Enough to hide a store's delay, and to keep the cores busy.
const CONCURRENT_TASKS: usize = 16;
const GROUPS_PER_REQUEST: usize = 16;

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

/// What a row must meet.
#[derive(Clone, Default)]
pub(crate) struct Sieve {
    pub(crate) window: [Option<i64>; 2],
    pub(crate) tests: Vec<(&'static str, TextTest)>,
    /// One of these columns holds it, unless the row's attempt is one of `found_elsewhere`.
    pub(crate) text: Option<(Needle, &'static [&'static str])>,
    pub(crate) found_elsewhere: Arc<Keys>,
    /// The row's attempt is in each of these.
    pub(crate) required: Vec<Arc<Keys>>,
}

/// Rows to choose from.
#[derive(Clone)]
pub(crate) enum Rows {
    Stored(FetchedGroup),
    Computed(RecordBatch),
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Stored(fetched) => fetched.group().rows(),
            Self::Computed(rows) => rows.num_rows(),
        }
    }

    /// In the order of `columns`.
    pub(crate) fn read(&self, columns: &[&str], chosen: Option<&BooleanBuffer>) -> Result<RecordBatch, Problem> {
        let rows = match self {
            Self::Stored(fetched) => return Ok(fetched.read(columns, chosen)?),
            Self::Computed(rows) => rows,
        };
        let places: Result<Vec<usize>, _> = columns.iter().map(|column| rows.schema_ref().index_of(column)).collect();
        let rows = places.and_then(|places| rows.project(&places)).map_err(internal)?;
        chosen.map_or(Ok(rows.clone()), |chosen| filter_record_batch(&rows, &chosen.clone().into())).map_err(internal)
    }
}

/// With each text column as a dictionary, as a row group's are.
pub(crate) fn coded(rows: &RecordBatch) -> Result<RecordBatch, Problem> {
    let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let column =
        |column: &ArrayRef| if column.data_type().is_string() { cast(column, &coded) } else { Ok(column.clone()) };
    let columns: Vec<ArrayRef> = rows.columns().iter().map(column).collect::<Result<_, _>>().map_err(internal)?;
    RecordBatch::try_from_iter(rows.schema_ref().fields().iter().map(|field| field.name()).zip(columns))
        .map_err(internal)
}

/// With the types of another schema of the same columns.
pub(crate) fn converted(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, Problem> {
    let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>().map_err(internal)?).map_err(internal)
}

/// For each row, what its dictionary's entry has.
pub(crate) fn decoded<T: Copy + Default>(column: &ArrayRef, of_entry: &[T]) -> Vec<T> {
    let codes = column.as_dictionary::<Int32Type>().keys();
    if of_entry.is_empty() || (of_entry.len() == 1 && codes.null_count() == 0) {
        return vec![of_entry.first().copied().unwrap_or_default(); codes.len()];
    }
    // The code of a null can be any number.
    let mut values: Vec<T> =
        codes.values().iter().map(|code| of_entry.get(*code as usize).copied().unwrap_or_default()).collect();
    codes.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default()));
    values
}

pub(crate) fn entries(column: &ArrayRef) -> &arrow::array::StringArray {
    column.as_dictionary::<Int32Type>().values().as_string()
}

fn rows_with(column: &ArrayRef, is_hit: &[bool]) -> BooleanBuffer {
    let codes = column.as_dictionary::<Int32Type>().keys();
    if !is_hit.contains(&true) {
        return BooleanBuffer::new_unset(codes.len());
    }
    let values = codes.values();
    let hits = match is_hit.iter().zip(0..).filter(|(is_hit, _)| **is_hit).take(2).collect::<Vec<_>>()[..] {
        // A comparison has vector instructions, and a look-up has none.
        [(_, only)] => BooleanArray::from_unary(codes, |code| code == only).into_parts().0,
        _ => BooleanBuffer::collect_bool(codes.len(), |row| is_hit.get(values[row] as usize) == Some(&true)),
    };
    codes.nulls().map_or(hits.clone(), |nulls| &hits & nulls.inner())
}

fn holding(column: &ArrayRef, needle: &Needle) -> BooleanBuffer {
    let texts = entries(column);
    let mut is_hit = vec![false; texts.len()];
    if texts.is_ascii() {
        needle.find_all(
            &texts.value_data().to_ascii_lowercase(),
            texts.value_offsets(),
            |bound| bound as usize,
            |entry| is_hit[entry] = true,
        );
    } else {
        is_hit.iter_mut().zip(texts).for_each(|(is_hit, text)| *is_hit = needle.is_in(text.unwrap_or_default()));
    }
    rows_with(column, &is_hit)
}

fn passing(column: &ArrayRef, test: &TextTest) -> BooleanBuffer {
    let Some(lists) = column.as_list_opt::<i32>() else {
        return rows_with(
            column,
            &Vec::from_iter(entries(column).iter().map(|text| test.takes(text.unwrap_or_default()))),
        );
    };
    let (texts, bounds) = (lists.values().as_string::<i32>(), lists.value_offsets());
    BooleanBuffer::collect_bool(lists.len(), |row| {
        (bounds[row]..bounds[row + 1]).any(|text| test.takes(texts.value(text as usize)))
    })
}

impl Sieve {
    /// For the steps and captures of attempts, which can start outside the window and can have come before a tag did.
    pub(crate) fn of_runs(filter: &Filter) -> Self {
        Self { tests: filter.of_runs(), ..Self::default() }
    }

    /// The filters on runs, tests and time.
    pub(crate) fn of(filter: &Filter) -> Result<Self, Problem> {
        let tests = [filter.of_runs(), filter.of_tests()].concat();
        Ok(Self { window: filter.window()?.map(|time| time.map(Timestamp::micros)), tests, ..Self::default() })
    }

    pub(crate) fn with(mut self, column: &'static str, text: Option<&str>) -> Self {
        self.tests.extend(text.map(|text| (column, TextTest::Is(text.into()))));
        self
    }

    fn exact(&self, wanted: &str) -> Option<&str> {
        self.tests.iter().find_map(|(column, test)| test.exact().filter(|_| *column == wanted))
    }

    fn takes_times(&self, times: std::ops::Range<i64>) -> Option<bool> {
        let (since, until) = (self.window[0].unwrap_or(i64::MIN), self.window[1].unwrap_or(i64::MAX));
        if times.end <= since || times.start >= until {
            Some(false)
        } else {
            (times.start >= since && times.end <= until).then_some(true)
        }
    }

    fn takes_by_footer(group: &RowGroup, (column, test): &(&str, TextTest)) -> Option<bool> {
        match test {
            TextTest::Is(text) => group.has(column, text),
            TextTest::OneOf(texts) => group.has_one_of(column, texts),
            _ => None,
        }
    }

    /// Those of a snapshot's files that the log does not rule out.
    pub(crate) fn may_take_of<'a>(
        &self,
        snapshot: &Snapshot,
        files: impl Iterator<Item = &'a Arc<DataFile>>,
    ) -> Vec<Arc<DataFile>> {
        let listed = self.tests.iter().filter(|(column, _)| *column == "run_id").find_map(|(_, test)| test.listed());
        let runs = listed.map(|runs| Vec::from_iter(runs.into_iter().map(run_tag)));
        let wants_failures = self.exact("status") == Some(testlake_proto::FAILED);
        let mut files = snapshot.files_with(files, self.exact("project"), runs.as_deref(), wants_failures);
        files.retain(|file| self.takes_times(file.times()) != Some(false));
        files
    }

    pub(crate) fn may_take(&self, group: &RowGroup) -> bool {
        self.takes_times(group.times()) != Some(false)
            && self.tests.iter().all(|test| Self::takes_by_footer(group, test) != Some(false))
    }

    /// Whether the footer shows that each row is in the window, and meets the tests of all but these columns.
    pub(crate) fn takes_all_but(&self, group: &RowGroup, columns: &[&str]) -> bool {
        self.takes_times(group.times()) == Some(true)
            && self
                .tests
                .iter()
                .all(|test| columns.contains(&test.0) || Self::takes_by_footer(group, test) == Some(true))
    }

    /// `None` when no row passes.
    pub(crate) fn select(&self, rows: &Rows, columns: &[&str]) -> Result<Option<RecordBatch>, Problem> {
        let chosen = self.choose(rows)?;
        (chosen.count_set_bits() > 0).then(|| rows.read(columns, Some(&chosen))).transpose()
    }

    /// It reads no further columns once no row is left.
    pub(crate) fn choose(&self, rows: &Rows) -> Result<BooleanBuffer, Problem> {
        let (mut chosen, group) = (
            BooleanBuffer::new_set(rows.len()),
            if let Rows::Stored(fetched) = rows { Some(fetched.group()) } else { None },
        );
        let column = |name: &str| rows.read(&[name], None).map(|rows| rows.column(0).clone());
        for test in
            self.tests.iter().filter(|test| group.and_then(|group| Self::takes_by_footer(group, test)) != Some(true))
        {
            chosen = &chosen & &passing(&column(test.0)?, &test.1);
            if chosen.count_set_bits() == 0 {
                return Ok(chosen);
            }
        }
        if self.window != [None; 2] && group.and_then(|group| self.takes_times(group.times())) != Some(true) {
            let times = column("started_at")?;
            let times = times.as_primitive::<TimestampMicrosecondType>().values();
            chosen = &chosen
                & &BooleanBuffer::collect_bool(rows.len(), |row| {
                    self.takes_times(times[row]..times[row] + 1) == Some(true)
                });
        }
        let needs_keys = !self.required.is_empty() || !self.found_elsewhere.is_empty();
        let hashes = if needs_keys { KeyHash::of_rows(&rows.read(&ATTEMPT_KEY, None)?) } else { Vec::new() };
        let among =
            |keys: &Keys| BooleanBuffer::collect_bool(rows.len(), |row| !keys.is_empty() && keys.contains(hashes[row]));
        chosen = self.required.iter().fold(chosen, |chosen, keys| &chosen & &among(keys));
        if let Some((needle, columns)) = &self.text {
            let texts = rows.read(columns, None)?;
            chosen = &chosen
                & &texts
                    .columns()
                    .iter()
                    .fold(among(&self.found_elsewhere), |hits, column| &hits | &holding(column, needle));
        }
        Ok(chosen)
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
