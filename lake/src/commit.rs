//! The commit loop: catch up, check the offsets, drop duplicates, write files, and claim the next version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use testlake_proto::Timestamp;
use testlake_redact::Blob;

use crate::captures::{addresses, by_address};
use crate::change::Change;
use crate::clock::blocking;
use crate::duplicates::{self, Fate, Keyed};
use crate::files::Draft;
use crate::keys::{self, Keys, Scope};
use crate::log::Txn;
use crate::rewrite::Rewrite;
use crate::rows::Group;
use crate::seals::Seals;
use crate::seen::Seen;
use crate::{DataFile, Kind, Lake, LakeError, Metrics, Position, Rows, Snapshot, snapshot};

/// The stretch of a Kafka partition that a commit's rows came from.
#[derive(Clone, Debug)]
pub struct Advance {
    /// Its Delta application id.
    pub partition: String,
    /// The lake's position when reading began. The commit is refused if that has changed.
    pub from: Option<Position>,
    pub to: Position,
}

impl Advance {
    fn txns(&self) -> [Txn; 2] {
        let (offset, mark) = (self.partition.clone(), snapshot::mark_id(&self.partition));
        [Txn { app_id: offset, version: self.to.offset }, Txn { app_id: mark, version: self.to.mark }]
    }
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
        let mut groups: Vec<Keyed> = blocking(|| groups.into_iter().map(with_keys).collect());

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
        let (mut written_for, mut change, mut has_claimed) = (None, Change::default(), false);
        loop {
            let stretches = groups.iter().flat_map(|keyed| &keyed.keys.stretches);
            let scopes: BTreeSet<Scope> = stretches.flat_map(|stretch| [stretch.scope, stretch.run_scope]).collect();
            let (snapshot, vacancy) = if std::mem::take(&mut has_claimed) {
                self.lake.head_after_claim().await
            } else {
                self.lake.head().await
            }?;
            let moved = advances.iter().find(|advance| snapshot.position(&advance.partition) != advance.from);
            #[cfg(test)]
            let moved = moved.filter(|_| !crate::simulation::IGNORES_OFFSETS.get());
            if let Some(moved) = moved {
                change.discard(&self.lake).await;
                return Err(LakeError::Fenced(moved.partition.clone()));
            }
            if self
                .lake
                .unless_replaced(self.seen.catch_up(&self.lake.store, &snapshot, &scopes).await)
                .await?
                .is_none()
            {
                continue;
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
                if self
                    .lake
                    .unless_replaced(self.remove_revised(&snapshot, &revisions, &mut change).await)
                    .await?
                    .is_none()
                {
                    continue;
                }
                self.write_fresh(groups, &fates, blobs, &mut change).await?;
                written_for = basis;
            }
            // While it is held, taking in a commit copies it.
            drop(snapshot);

            let txns: Vec<Txn> = advances.iter().flat_map(Advance::txns).collect();
            if !change.is_empty() || !txns.is_empty() {
                if !change.commit(&self.lake, vacancy, txns).await? {
                    has_claimed = true;
                    continue;
                }
                self.seen.advance(&scopes, version + 1, added);
                groups.iter().flat_map(|keyed| &keyed.keys.stretches).for_each(|stretch| self.seen.note_home(stretch));
            }
            self.seen.trim(&scopes);
            if is_revising {
                self.seen.forget(&scopes);
            }
            // The commit is stored whatever happens here.
            if let Err(error) = self.delete_replaced(change).await {
                tracing::warn!(%error, "a replaced file that holds a secret may remain; `testlake purge --value` deletes it");
            }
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
        let contents = by_address(blobs);
        let (mut drafts, mut needed) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (Keyed { group, .. }, fates) in groups.iter().zip(fates) {
            for wanted in [Fate::Stored, Fate::Further].into_iter().filter(|wanted| fates.contains(wanted)) {
                let (kind, rows) = duplicates::rows_with_fate(group, fates, wanted).map_err(LakeError::encoding)?;
                drafts.entry((kind, group.day)).or_default().push(rows);
            }
            if group.kind == Kind::Capture {
                for (address, fate) in addresses(&group.rows).zip(fates) {
                    match fate {
                        Fate::Stored | Fate::Further => needed.extend(address),
                        // A publisher may have put it in the lake again itself.
                        Fate::Sealed => change.released.extend(address),
                        // So a resend brings back content that was lost.
                        Fate::Duplicate => needed.extend(address.filter(|address| contents.contains_key(address))),
                    }
                }
            }
        }
        self.lake.ensure_captures(needed, &contents).await?;
        let draft = |((kind, day), batches): (_, Vec<_>)| {
            let mut draft = Draft::new(kind, day)?;
            batches.iter().try_for_each(|rows| draft.add(rows))?;
            draft.end_row_group().map(|()| draft)
        };
        let drafts: Vec<Draft> = drafts.into_iter().map(draft).collect::<Result<_, _>>()?;
        change.write(&self.lake, drafts).await
    }

    /// Rewrites the files that hold an earlier form of a revised row, and seals its position.
    async fn remove_revised(
        &self,
        snapshot: &Snapshot,
        revisions: &Seals,
        change: &mut Change,
    ) -> Result<(), LakeError> {
        let Some(seals) = revisions.draft(self.lake.store.now_ms())? else { return Ok(()) };
        let may_be_revised = |file: &&Arc<DataFile>| {
            matches!(file.kind, Kind::Attempt | Kind::OpenAttempt | Kind::Step | Kind::Capture)
                && revisions.0.keys().any(|(scope, _)| file.may_hold(keys::tag(*scope)))
        };
        for file in snapshot.files().filter(may_be_revised).collect::<Vec<_>>() {
            let mut rewrite = Rewrite::of(&self.lake, file).await?;
            while let Some(rows) = rewrite.next_batch()? {
                let Keys { stretches, rows: positions, .. } = Keys::positions(file.kind, &rows);
                let revised = stretches.iter().flat_map(|stretch| {
                    positions[stretch.rows.clone()]
                        .iter()
                        .map(|position| revisions.get(stretch.scope, *position).is_some())
                });
                rewrite.remove(&Vec::from_iter(revised), change)?;
            }
            rewrite.finish(&self.lake, change).await?;
        }
        change.write(&self.lake, [seals]).await
    }

    async fn delete_replaced(&self, change: Change) -> Result<(), LakeError> {
        change.delete_removed(&self.lake).await?;
        // The files that it was merged from are waiting out their grace.
        let merged =
            change.removes.iter().filter(|file| file.tags.as_ref().is_some_and(|tags| tags.inherited_from.is_some()));
        for folder in merged.filter_map(|file| file.path.parent()).collect::<BTreeSet<_>>() {
            self.lake.sweep_at_once(&folder).await?;
        }
        if change.released.is_empty() { Ok(()) } else { self.lake.release_captures(change.released, i64::MAX).await }
    }
}
