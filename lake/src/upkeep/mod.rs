//! What keeps a lake small and quick: retention, compaction, cleaning the log, and sweeping unused files.
//!
//! Any number of processes may do it at once, beside writers and queries, and any may stop at any point.

mod arrangement;
mod compaction;
mod retention;
mod sweep;

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::path::Path;

use crate::clock::{DAY_MS, MINUTE_MS, millis};
use crate::log::{self, Listing};
use crate::store::modified_ms;
use crate::{Lake, LakeError, checkpoint};
pub use retention::Retention;
pub(crate) use sweep::Note;

pub(crate) const FOLDER: &str = "upkeep";

#[derive(Clone, Debug)]
pub struct Upkeep {
    /// How long a replaced file stays, for the queries that are reading it.
    pub grace: Duration,
    /// By project.
    pub retention: BTreeMap<String, Retention>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// What is due. No further compaction starts after this long.
    Due(Duration),
    /// All that can be done.
    Thorough,
}

/// Counts of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tidied {
    pub expired: usize,
    pub merged: usize,
    pub written: usize,
    pub deleted: usize,
    /// To be deleted when their grace is over.
    pub waiting: usize,
}

impl Lake {
    /// A part that fails does not stop those after it: on a full disk, only the last ones can help.
    pub async fn keep_up(&self, upkeep: &Upkeep, effort: Effort) -> Result<Tidied, LakeError> {
        let mut tidied = Tidied::default();
        if self.snapshot().await?.commits == 0 {
            return Ok(tidied);
        }
        let expired = self.expire(&upkeep.retention, &mut tidied).await;
        let compacted = self.compact(effort, &mut tidied).await;
        let swept = self.sweep_if_due(millis(upkeep.grace), effort, &mut tidied).await;
        let cleaned = self.clean_log(effort).await;
        expired.and(compacted).and(swept).and(cleaned).map(|()| tidied)
    }

    async fn sweep_if_due(&self, grace_ms: i64, effort: Effort, tidied: &mut Tidied) -> Result<(), LakeError> {
        if self.take_turn("sweep", (grace_ms / 4).min(60 * MINUTE_MS), effort).await? {
            self.sweep(grace_ms, tidied).await?;
        }
        if self.take_turn("strays", DAY_MS, effort).await? {
            self.release_strays().await?;
        }
        Ok(())
    }

    /// Whether no process has begun this chore within `period_ms`.
    async fn take_turn(&self, chore: &str, period_ms: i64, effort: Effort) -> Result<bool, LakeError> {
        let last = self.store.head(&turn_path(chore)).await?;
        let is_due = last.is_none_or(|last| (self.store.now_ms() - modified_ms(&last)).abs() >= period_ms);
        if is_due || effort == Effort::Thorough {
            self.store.overwrite(&turn_path(chore), Default::default()).await.ok();
        }
        Ok(is_due || effort == Effort::Thorough)
    }

    /// Two old checkpoints stay, with all after them, so that a damaged one can be made again.
    async fn clean_log(&self, effort: Effort) -> Result<(), LakeError> {
        if !self.take_turn("log", MINUTE_MS, effort).await? {
            return Ok(());
        }
        let (snapshot, listing) = (self.snapshot().await?, Listing::from(&self.store, 0).await?);
        if effort == Effort::Thorough && listing.checkpoints.last() < Some(&(snapshot.commits - 1)) {
            checkpoint::write(&self.store, &snapshot).await?;
        }
        // By the store's clock, which dated the checkpoints.
        let now = self.store.head(&turn_path("log")).await?.as_ref().map_or(0, modified_ms);
        let old: Vec<_> = listing.objects.iter().filter(|object| now - modified_ms(object) > log::KEPT_MS).collect();
        let mut checkpoints: Vec<u64> = old.iter().filter_map(|object| checkpoint::version(&object.location)).collect();
        checkpoints.sort_unstable();
        let [.., first_kept, _] = checkpoints[..] else { return Ok(()) };
        let is_useless =
            |path: &Path| log::version(path).map_or(sweep::is_staged(path), |version| version < first_kept);
        let mut useless: Vec<Path> = old.iter().map(|object| object.location.clone()).filter(is_useless).collect();
        useless.sort();
        if !useless.is_empty() && checkpoint::newest_sound(&self.store, &[first_kept]).await?.is_some() {
            self.store.delete_all(useless).await?;
        }
        Ok(())
    }
}

fn turn_path(chore: &str) -> Path {
    Path::from_iter([FOLDER, &format!("last-{chore}")])
}
