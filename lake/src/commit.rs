//! The commit loop: catch up, check the offsets, drop duplicates, write files, and claim the next version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use testlake_proto::Timestamp;
use testlake_redact::Blob;

use crate::captures::Address;
use crate::change::{Change, addresses};
use crate::duplicates::{self, Fate, Keyed};
use crate::files::{self, Draft};
use crate::keys::{self, Keys, Scope};
use crate::log::Txn;
use crate::rows::Group;
use crate::seals::Seals;
use crate::seen::Seen;
use crate::{DataFile, Kind, Lake, LakeError, Metrics, Rows, Snapshot};

/// The stretch of a Kafka partition that a commit's rows came from.
#[derive(Clone, Debug)]
pub struct Advance {
    /// Its Delta application id.
    pub partition: String,
    /// The lake's offset when reading began. The commit is refused if that has changed.
    pub from: Option<i64>,
    pub to: i64,
}

/// What became of the events of one [`Rows`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub stored: u64,
    pub duplicates: u64,
}

pub struct Committer {
    lake: Lake,
    metrics: Metrics,
    seen: Seen,
}

impl Committer {
    pub fn new(lake: Lake, metrics: Metrics) -> Self {
        Self { lake, metrics, seen: Seen::default() }
    }

    /// Stores all of `parts` and `advances` in one commit. After an error, either all or none of it is stored.
    pub async fn commit(&mut self, parts: Vec<Rows>, advances: &[Advance]) -> Result<Vec<Tally>, LakeError> {
        let mut tallies = vec![Tally::default(); parts.len()];
        let (mut groups, mut blobs) = (Vec::new(), Vec::new());
        for (part, rows) in parts.into_iter().enumerate() {
            groups.extend(rows.groups.into_iter().map(|group| (part, group)));
            blobs.extend(rows.blobs);
        }
        let with_keys = |(part, group): (usize, Group)| Keyed { part, keys: Keys::of(group.kind, &group.rows), group };
        let keyed = tokio::task::spawn_blocking(move || groups.into_iter().map(with_keys).collect::<Vec<_>>());
        let mut groups = keyed.await.map_err(LakeError::encoding)?;

        let fates = self.commit_fresh_rows(&mut groups, &blobs, advances).await?;
        for (Keyed { part, group, .. }, fates) in groups.iter().zip(fates) {
            let duplicates = fates.iter().filter(|fate| !fate.is_stored()).count() as u64;
            let stored = fates.len() as u64 - duplicates;
            if group.kind == Kind::Reject {
                self.metrics.rejected.inc_by(stored);
            } else if matches!(group.kind, Kind::Attempt | Kind::Step | Kind::Capture) {
                tallies[*part].stored += stored;
                tallies[*part].duplicates += duplicates;
                self.metrics.committed.inc_by(stored);
                self.metrics.duplicate.inc_by(duplicates);
            }
        }
        self.metrics.last_commit.set(Timestamp::now().seconds);
        Ok(tallies)
    }

    async fn commit_fresh_rows(
        &mut self,
        groups: &mut [Keyed],
        blobs: &[Blob],
        advances: &[Advance],
    ) -> Result<Vec<Vec<Fate>>, LakeError> {
        let (mut written_for, mut change) = (None, Change::default());
        loop {
            let stretches = groups.iter().flat_map(|keyed| &keyed.keys.stretches);
            let scopes: BTreeSet<Scope> = stretches.flat_map(|stretch| [stretch.scope, stretch.run_scope]).collect();
            let snapshot = self.lake.snapshot().await?;
            if let Some(moved) = advances.iter().find(|advance| snapshot.offset(&advance.partition) != advance.from) {
                change.discard(&self.lake).await;
                return Err(LakeError::Fenced(moved.partition.clone()));
            }
            match self.seen.catch_up(&self.lake.store, &snapshot, &scopes).await {
                Err(LakeError::Missing(path)) if !self.lake.snapshot().await?.holds(&path) => continue,
                outcome => outcome?,
            }
            if duplicates::send_home(&self.seen, groups).map_err(LakeError::encoding)? {
                written_for = None;
                continue;
            }

            let (revisions, mut added) = (duplicates::revisions(&self.seen, groups), HashMap::default());
            let fates: Vec<Vec<Fate>> =
                groups.iter().map(|keyed| duplicates::judge(&self.seen, &revisions, keyed, &mut added)).collect();
            let (version, is_revising) = (snapshot.commits, !revisions.0.is_empty());
            // Another writer's commit seldom changes which rows are fresh, so the files usually stand.
            let basis = Some((fates.clone(), snapshot.sweeps()));
            if basis != written_for || is_revising {
                std::mem::take(&mut change).discard(&self.lake).await;
                written_for = None;
                match self.remove_revised(&snapshot, &revisions, &mut change).await {
                    Err(LakeError::Missing(path)) if !self.lake.snapshot().await?.holds(&path) => continue,
                    outcome => outcome?,
                }
                self.write_fresh(groups, &fates, blobs, &mut change).await?;
                written_for = basis;
            }
            // While it is held, taking in a commit copies it.
            drop(snapshot);

            let txns: Vec<Txn> =
                advances.iter().map(|advance| Txn { app_id: advance.partition.clone(), version: advance.to }).collect();
            if !change.is_empty() || !txns.is_empty() {
                if !change.commit(&self.lake, version, txns).await? {
                    continue;
                }
                self.seen.advance(&scopes, version + 1, added);
                groups.iter().flat_map(|keyed| &keyed.keys.stretches).for_each(|stretch| self.seen.note_home(stretch));
            }
            self.seen.trim(&scopes);
            if is_revising {
                self.seen.forget(&scopes);
            }
            self.delete_replaced(change).await;
            return Ok(fates);
        }
    }

    async fn write_fresh(
        &self,
        groups: &[Keyed],
        fates: &[Vec<Fate>],
        blobs: &[Blob],
        change: &mut Change,
    ) -> Result<(), LakeError> {
        let (mut drafts, mut needed) = (BTreeMap::new(), BTreeSet::new());
        for (Keyed { group, keys, .. }, fates) in groups.iter().zip(fates) {
            for wanted in [Fate::Stored, Fate::Further].into_iter().filter(|wanted| fates.contains(wanted)) {
                let ((kind, rows), day) =
                    (duplicates::rows_with_fate(group, fates, wanted).map_err(LakeError::encoding)?, group.day);
                let draft = drafts.entry((kind, day)).or_insert_with(|| Draft {
                    kind,
                    day,
                    batches: Vec::new(),
                    tags: BTreeSet::new(),
                });
                draft.batches.push(rows);
                let stretches = keys.stretches.iter().filter(|stretch| fates[stretch.rows.clone()].contains(&wanted));
                draft.tags.extend(stretches.flat_map(|stretch| [stretch.scope, stretch.run_scope]).map(keys::tag));
            }
            if group.kind == Kind::Capture {
                for (address, fate) in addresses(&group.rows).zip(fates) {
                    match fate {
                        Fate::Stored | Fate::Further => needed.extend(address),
                        // A publisher may have put it in the lake again itself.
                        Fate::Sealed => change.released.extend(address),
                        Fate::Duplicate => {}
                    }
                }
            }
        }
        let blobs = blobs.iter().filter(|blob| needed.contains(&Address::of(blob.project(), blob.digest())));
        self.lake.write_captures(blobs.cloned().collect()).await?;
        change.write(&self.lake, drafts.into_values()).await
    }

    /// Rewrites the files that hold an earlier form of a revised row, and seals its position.
    async fn remove_revised(
        &self,
        snapshot: &Snapshot,
        revisions: &Seals,
        change: &mut Change,
    ) -> Result<(), LakeError> {
        let Some(seals) = revisions.draft()? else { return Ok(()) };
        let may_be_revised = |file: &&Arc<DataFile>| {
            matches!(file.kind, Kind::Attempt | Kind::OpenAttempt | Kind::Step | Kind::Capture)
                && seals.tags.iter().any(|tag| file.may_hold(*tag))
        };
        for file in snapshot.files().filter(may_be_revised).collect::<Vec<_>>() {
            let (mut kept, mut has_changed) = (Vec::new(), false);
            for rows in files::read(&self.lake.store, file, None).await? {
                let Keys { stretches, rows: positions, .. } = Keys::positions(file.kind, &rows);
                let scoped = stretches.iter().flat_map(|stretch| {
                    positions[stretch.rows.clone()].iter().map(|position| (stretch.scope, *position))
                });
                let revised: Vec<bool> =
                    scoped.map(|(scope, position)| revisions.get(scope, position).is_some()).collect();
                has_changed |= revised.contains(&true);
                kept.push(change.without(file.kind, &rows, &revised)?);
            }
            if has_changed {
                change.replace(&self.lake, file, kept).await?;
            }
        }
        change.write(&self.lake, [seals]).await
    }

    /// The commit is stored whatever happens here.
    async fn delete_replaced(&self, change: Change) {
        let deleted = change.delete_removed(&self.lake).await;
        if let Err(error) = deleted.and(self.lake.release_captures(change.released).await) {
            tracing::warn!(%error, "a replaced file that holds a secret may remain; `testlake purge --value` deletes it");
        }
    }
}
