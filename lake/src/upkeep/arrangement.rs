//! The order of rows in a merged file.
//!
//! A row group holds one package, so its dictionaries are small and a run's rows are read from little. Failed steps
//! have row groups of their own, since verdicts read them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use testlake_proto::{FAILED, Timestamp};

use crate::files::{Draft, Fetched};
use crate::texts::Texts;
use crate::{DataFile, Kind, LakeError, keys};

/// Of rows that wait for their turn to be encoded. Today's get less, since a busy processor shares the memory.
const MAX_WAITING_BYTES: usize = 64 << 20;
const MAX_WAITING_BYTES_TODAY: usize = 16 << 20;
/// A smaller package shares its row group with the next.
const MIN_GROUP_ROWS: usize = 2048;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shelf {
    /// The project, or nothing where all go to one file.
    file: String,
    is_failed: bool,
    place: [String; 2],
}

pub(super) struct Arrangement<'a> {
    inputs: &'a [Arc<DataFile>],
    splits_projects: bool,
    waiting: BTreeMap<Shelf, Vec<RecordBatch>>,
    waiting_bytes: usize,
    drafts: BTreeMap<String, Draft>,
    /// The rows did not all fit, so each project's are set aside, to be arranged alone at the end.
    sets_aside: bool,
}

pub(super) fn have_several_projects(files: &[Arc<DataFile>]) -> bool {
    BTreeSet::from_iter(files.iter().flat_map(|file| &file.tags).flat_map(|tags| &tags.projects)).len() > 1
}

impl<'a> Arrangement<'a> {
    pub(super) fn new(inputs: &'a [Arc<DataFile>], splits_projects: bool) -> Self {
        Self {
            inputs,
            splits_projects,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            drafts: BTreeMap::new(),
            sets_aside: false,
        }
    }

    pub(super) fn add_file(&mut self, file: Fetched) -> Result<(), LakeError> {
        file.coded().by_group()?.try_for_each(|rows| self.add(rows?.0))
    }

    fn add(&mut self, rows: RecordBatch) -> Result<(), LakeError> {
        let (kind, mut numbers) = (self.inputs[0].kind, BTreeMap::<_, Vec<u32>>::new());
        let statuses = (kind == Kind::Step).then(|| Texts::of(&rows["status"]));
        for stretch in keys::stretches(kind, &rows) {
            let place = ["project", "package"].map(|column| Texts::of(&rows[column]).at(stretch.rows.start));
            let (failed, others): (Vec<u32>, Vec<u32>) = stretch
                .rows
                .map(|row| row as u32)
                .partition(|row| statuses.is_some_and(|statuses| statuses.at(*row as usize) == FAILED));
            for (is_failed, mut more) in
                [(true, failed), (false, others)].into_iter().filter(|(_, more)| !more.is_empty())
            {
                numbers.entry((is_failed, place)).or_default().append(&mut more);
            }
        }
        if numbers.is_empty() {
            numbers.insert((false, [""; 2]), (0..rows.num_rows() as u32).collect());
        }
        for ((is_failed, place), numbers) in numbers {
            let rows = if numbers.len() == rows.num_rows() {
                Ok(rows.clone())
            } else {
                take_record_batch(&rows, &UInt32Array::from(numbers))
            };
            let (rows, file) = (rows.map_err(LakeError::encoding)?, if self.splits_projects { place[0] } else { "" });
            self.waiting
                .entry(Shelf { file: file.into(), is_failed, place: place.map(String::from) })
                .or_default()
                .push(rows);
        }
        // Its parts share its dictionaries.
        self.waiting_bytes += rows.get_array_memory_size();
        let is_today = self.inputs[0].times().contains(&Timestamp::now().micros());
        if self.waiting_bytes > if is_today { MAX_WAITING_BYTES_TODAY } else { MAX_WAITING_BYTES } {
            self.sets_aside = self.splits_projects && have_several_projects(self.inputs);
            self.encode()
        } else {
            Ok(())
        }
    }

    pub(super) fn finish(mut self) -> Result<Vec<Draft>, LakeError> {
        self.encode()?;
        if !self.sets_aside {
            return Ok(self.drafts.into_values().collect());
        }
        let mut drafts = Vec::new();
        for aside in self.drafts.into_values() {
            let mut alone = Self::new(self.inputs, false);
            alone.add_file(aside.into_file()?)?;
            drafts.extend(alone.finish()?);
        }
        Ok(drafts)
    }

    fn new_draft(&self) -> Result<Draft, LakeError> {
        if self.sets_aside {
            Draft::new(self.inputs[0].kind, self.inputs[0].day_number())
        } else {
            Draft::after(self.inputs)
        }
    }

    /// One file at a time, since an open row group takes megabytes.
    fn encode(&mut self) -> Result<(), LakeError> {
        let (mut shelves, mut rows_in_group) = (std::mem::take(&mut self.waiting).into_iter().peekable(), 0);
        while let Some((shelf, batches)) = shelves.next() {
            let mut draft = self.drafts.remove(&shelf.file).map_or_else(|| self.new_draft(), Ok)?;
            rows_in_group += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
            batches.into_iter().try_for_each(|rows| draft.add(&rows))?;
            let may_share =
                shelves.peek().is_some_and(|(next, _)| (&next.file, next.is_failed) == (&shelf.file, shelf.is_failed));
            if !may_share || rows_in_group >= MIN_GROUP_ROWS {
                draft.end_row_group()?;
                rows_in_group = 0;
            }
            self.drafts.insert(shelf.file, draft);
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}
