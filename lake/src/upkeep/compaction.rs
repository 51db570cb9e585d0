//! Merging the small files of one kind and day.
//!
//! A file is merged only with enough smaller ones, so a row is rewritten a few times however small the commits are.
//! Once its day is over, each file holds one project.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use futures::StreamExt;

use super::{Effort, Tidied};
use crate::change::Change;
use crate::clock::{DAY_MS, MINUTE_MS, millis};
use crate::files::{Draft, Fetched};
use crate::{DataFile, Lake, LakeError, Snapshot, keys};

/// Of decoded rows. A file of half this is merged no further.
const MAX_BYTES: u64 = 512 << 20;
/// Rewriting this much costs less than choosing.
const TINY_BYTES: u64 = 4 << 20;
const MAX_INPUTS: usize = 1000;
/// While a day is being written to, fewer files than this wait for more.
const MIN_BUSY_INPUTS: usize = 8;
const QUIET_AFTER_MS: i64 = MINUTE_MS;
/// Of rows that wait for their project's turn to be encoded.
const MAX_WAITING_BYTES: usize = 32 << 20;
const CONCURRENT_READS: usize = 8;

type Files = Vec<Arc<DataFile>>;

struct Merge {
    inputs: Files,
    splits_projects: bool,
}

/// Rows that do not compress fill a file too, since it is held in memory.
fn weight(file: &DataFile) -> u64 {
    file.tags.as_ref().map_or(0, |tags| tags.decoded_bytes).max(16 * file.size_bytes)
}

fn plan(snapshot: &Snapshot, now_ms: i64, effort: Effort) -> Vec<Merge> {
    let mut groups: BTreeMap<_, Files> = BTreeMap::new();
    for (file, tags) in snapshot.files().filter_map(|file| Some((file, file.tags.as_ref()?))) {
        let is_over = effort == Effort::Thorough || i64::from(file.day_number()) < now_ms / DAY_MS;
        let splits_projects = is_over && tags.projects.len() > 1;
        let project = tags.projects.first().filter(|_| is_over && !splits_projects);
        if splits_projects || weight(file) < MAX_BYTES / 2 {
            groups
                .entry((std::cmp::Reverse(file.day), file.kind, splits_projects, project))
                .or_default()
                .push(file.clone());
        }
    }
    let merge = |((_, _, splits_projects, _), mut inputs): (_, Files)| {
        let is_quiet = inputs.iter().all(|file| (now_ms - file.add.modification_time).abs() > QUIET_AFTER_MS);
        let (fewest, ratio) = match effort {
            Effort::Due(_) if !is_quiet => (MIN_BUSY_INPUTS, 1),
            _ if splits_projects => (1, u64::MAX),
            Effort::Due(_) => (2, 8),
            Effort::Thorough => (2, u64::MAX),
        };
        inputs.sort_by_key(|file| weight(file));
        let (mut total, mut count) = (0_u64, 0);
        for (smaller, weight) in inputs.iter().map(|file| weight(file)).enumerate().take(MAX_INPUTS) {
            if smaller > 0 && total + weight > MAX_BYTES && count >= fewest.min(2) {
                break;
            } else if smaller == 0 || weight <= total.saturating_mul(ratio).max(TINY_BYTES) {
                count = smaller + 1;
            }
            total += weight;
        }
        inputs.truncate(count);
        inputs.sort_by_key(|file| file.version);
        let is_large = inputs.iter().map(|file| weight(file)).sum::<u64>() >= MAX_BYTES / 2;
        (count >= fewest || (count >= 2 && is_large)).then_some(Merge { inputs, splits_projects })
    };
    groups.into_iter().filter_map(merge).collect()
}

impl Lake {
    pub(super) async fn compact(&self, effort: Effort, tidied: &mut Tidied) -> Result<(), LakeError> {
        let (started, mut outcome) = (self.store.now_ms(), Ok(()));
        let has_time = || !matches!(effort, Effort::Due(budget) if self.store.now_ms() - started > millis(budget));
        // Beside a busy writer there is always more to merge.
        let commits = self.snapshot().await?.commits;
        while outcome.is_ok() && has_time() {
            let mut merges = plan(&*self.snapshot().await?, self.store.now_ms(), effort);
            merges.retain(|merge| {
                merge.inputs.iter().filter(|file| file.version < commits).count() > usize::from(!merge.splits_projects)
            });
            if merges.is_empty() {
                break;
            }
            for merge in merges.iter().take_while(|_| has_time()) {
                match self.unless_replaced(self.merge(merge, tidied).await).await {
                    Err(error @ LakeError::Unavailable { .. }) => return Err(error),
                    // One damaged file must not leave all other days unkept.
                    merged => outcome = outcome.and(merged.map(drop)),
                }
            }
        }
        outcome
    }

    async fn merge(&self, Merge { inputs, splits_projects }: &Merge, tidied: &mut Tidied) -> Result<(), LakeError> {
        let snapshot = self.snapshot().await?;
        if !inputs.iter().all(|file| snapshot.holds(&file.path)) {
            return Ok(());
        }
        let (mut outputs, mut waiting_bytes) = (BTreeMap::<String, (Draft, Vec<RecordBatch>)>::new(), 0);
        let reads: Vec<_> = inputs.iter().map(|file| Fetched::from(&self.store, file)).collect();
        let mut reads = futures::stream::iter(reads).buffered(CONCURRENT_READS);
        let mut whole = Draft::after(inputs)?;
        while let Some(fetched) = reads.next().await {
            for rows in fetched?.all()? {
                if !splits_projects {
                    whole.add(&rows?)?;
                    continue;
                }
                for (project, rows) in by_project(&inputs[0], &rows?)? {
                    if !outputs.contains_key(&project) {
                        outputs.insert(project.clone(), (Draft::after(inputs)?, Vec::new()));
                    }
                    waiting_bytes += rows.get_array_memory_size();
                    outputs.entry(project).and_modify(|(_, waiting)| waiting.push(rows));
                }
                if waiting_bytes > MAX_WAITING_BYTES {
                    outputs.values_mut().try_for_each(encode)?;
                    waiting_bytes = 0;
                }
            }
        }
        outputs.values_mut().try_for_each(encode)?;
        let mut change = Change { removes: inputs.clone(), only_moves_rows: true, ..Change::default() };
        change.write(self, outputs.into_values().map(|(draft, _)| draft).chain([whole])).await?;
        if change.land(self, snapshot.sweeps()).await? {
            tidied.merged += inputs.len();
            tidied.written += change.adds.len();
        }
        Ok(())
    }
}

/// One project at a time, since a file's open row group takes megabytes.
fn encode((draft, waiting): &mut (Draft, Vec<RecordBatch>)) -> Result<(), LakeError> {
    waiting.drain(..).try_for_each(|rows| draft.add(&rows))?;
    draft.end_row_group()
}

fn by_project(file: &DataFile, rows: &RecordBatch) -> Result<Vec<(String, RecordBatch)>, LakeError> {
    let mut numbers: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for stretch in keys::stretches(file.kind, rows) {
        let project = rows["project"].as_string::<i32>().value(stretch.rows.start);
        numbers.entry(project).or_default().extend(stretch.rows.map(|row| row as u32));
    }
    let take = |numbers| take_record_batch(rows, &UInt32Array::from(numbers)).map_err(LakeError::encoding);
    numbers.into_iter().map(|(project, numbers)| Ok((project.to_owned(), take(numbers)?))).collect()
}
