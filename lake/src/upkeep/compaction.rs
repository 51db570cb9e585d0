//! Merging the small files of one kind and day.
//!
//! A file is merged only with enough smaller ones, so a row is rewritten a few times however small the commits are.
//! Once its day is over, each file holds one project.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::StreamExt;

use super::arrangement::{Arrangement, have_several_projects};
use super::{Effort, Tidied};
use crate::change::Change;
use crate::clock::{DAY_MS, MINUTE_MS, millis};
use crate::files::Fetched;
use crate::{DataFile, Lake, LakeError, Snapshot};

/// Of decoded rows. A file of half this is merged no further.
const MAX_BYTES: u64 = 512 << 20;
/// Rewriting this much costs less than choosing.
const TINY_BYTES: u64 = 4 << 20;
const MAX_INPUTS: usize = 1000;
/// While a day is being written to, fewer files than this wait for more.
const MIN_BUSY_INPUTS: usize = 8;
const QUIET_AFTER_MS: i64 = MINUTE_MS;
const CONCURRENT_READS: usize = 16;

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
        // A large commit is arranged even if it is alone.
        let is_unarranged = tags.inherited_from.is_none() && tags.decoded_bytes > TINY_BYTES;
        let splits_projects = is_over && (tags.projects.len() > 1 || is_unarranged);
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
        // Rows that go to several files would otherwise be stored a second time.
        let max_bytes = if splits_projects && have_several_projects(&inputs) { 2 * MAX_BYTES } else { MAX_BYTES };
        let (mut total, mut count) = (0_u64, 0);
        for (smaller, weight) in inputs.iter().map(|file| weight(file)).enumerate().take(MAX_INPUTS) {
            if smaller > 0 && total + weight > max_bytes && count >= fewest.min(2) {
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
            let mut merges = merges.iter().peekable();
            while merges.peek().is_some() && has_time() {
                let (begun, sweeps) = (self.store.now_ms(), self.snapshot().await?.sweeps());
                let mut change = Change { only_moves_rows: true, ..Change::default() };
                // Where writers crowd the log, several merges share a commit, or they would fall ever further behind.
                let is_worth_waiting = || self.store.now_ms() - begun < 4 * self.landing_ms.load(Ordering::Relaxed);
                while let Some(merge) = merges.next_if(|_| change.is_empty() || is_worth_waiting()) {
                    match self.unless_replaced(self.merge(merge, &mut change).await).await {
                        Err(error @ LakeError::Unavailable { .. }) => return Err(error),
                        // One damaged file must not leave all other days unkept.
                        merged => outcome = outcome.and(merged.map(drop)),
                    }
                }
                let merged_at = self.store.now_ms();
                if change.land(self, sweeps).await? {
                    tidied.merged += change.removes.len();
                    tidied.written += change.adds.len();
                }
                self.landing_ms.store(self.store.now_ms() - merged_at, Ordering::Relaxed);
            }
        }
        outcome
    }

    async fn merge(&self, Merge { inputs, splits_projects }: &Merge, change: &mut Change) -> Result<(), LakeError> {
        let snapshot = self.known_snapshot().await;
        if !inputs.iter().all(|file| snapshot.holds(&file.path)) {
            return Ok(());
        }
        let reads: Vec<_> = inputs.iter().map(|file| Fetched::from(&self.store, file)).collect();
        let (mut reads, mut arrangement) =
            (futures::stream::iter(reads).buffered(CONCURRENT_READS), Arrangement::new(inputs, *splits_projects));
        while let Some(fetched) = reads.next().await {
            arrangement.add_file(fetched?)?;
        }
        change.write(self, arrangement.finish()?).await?;
        change.removes.extend(inputs.iter().cloned());
        Ok(())
    }
}
