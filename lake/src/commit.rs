//! The commit loop: catch up, check the offsets, drop duplicates, write files, and claim the next version.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use testlake_proto::Timestamp;

use crate::duplicates::{self, Fate, Keyed};
use crate::files::{self, Draft};
use crate::keys::{self, Keys, Scope};
use crate::log::{self, Action, Add, Txn};
use crate::rows::Group;
use crate::seen::Seen;
use crate::{Kind, Lake, LakeError, Metrics, Rows, checkpoint};

const CONCURRENT_WRITES: usize = 8;
/// How often a version is claimed while the store neither takes the commit nor shows another's.
const MAX_CLAIMS: usize = 3;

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
        // Before any row refers to them.
        self.lake.write_captures(blobs).await?;
        let mut groups = keyed.await.map_err(LakeError::encoding)?;

        let fates = self.commit_fresh_rows(&mut groups, advances).await?;
        for (Keyed { part, group, .. }, fates) in groups.iter().zip(fates) {
            let duplicates = fates.iter().filter(|fate| **fate == Fate::Duplicate).count() as u64;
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
        advances: &[Advance],
    ) -> Result<Vec<Vec<Fate>>, LakeError> {
        let (mut written_for, mut written) = (Vec::new(), Vec::new());
        loop {
            let stretches = groups.iter().flat_map(|keyed| &keyed.keys.stretches);
            let scopes: BTreeSet<Scope> = stretches.flat_map(|stretch| [stretch.scope, stretch.run_scope]).collect();
            let snapshot = self.lake.snapshot().await?;
            if let Some(moved) = advances.iter().find(|advance| snapshot.offset(&advance.partition) != advance.from) {
                self.discard(&written).await;
                return Err(LakeError::Fenced(moved.partition.clone()));
            }
            self.seen.catch_up(&self.lake.store, &snapshot, &scopes).await?;
            let version = snapshot.commits;
            drop(snapshot);
            if duplicates::send_home(&self.seen, groups).map_err(LakeError::encoding)? {
                written_for.clear();
                continue;
            }

            let mut added = HashMap::default();
            let fates: Vec<Vec<Fate>> =
                groups.iter().map(|keyed| duplicates::judge(&self.seen, keyed, &mut added)).collect();
            // Another writer's commit seldom changes which rows are fresh, so the files usually stand.
            if fates != written_for {
                self.discard(&written).await;
                written = self.write_files(groups, &fates).await?;
                written_for = fates;
            }
            if written.is_empty() && advances.is_empty() {
                self.seen.trim(&scopes);
                return Ok(written_for);
            }

            let actions = actions(version, &written, advances);
            if self.claim(version, log::encode(&actions)?.into()).await? {
                self.seen.advance(&scopes, version + 1, added);
                groups.iter().flat_map(|keyed| &keyed.keys.stretches).for_each(|stretch| self.seen.note_home(stretch));
                self.seen.trim(&scopes);
                let snapshot = self.lake.learn(version, actions).await?;
                if version > 0
                    && version.is_multiple_of(checkpoint::COMMITS_BETWEEN)
                    && let Err(error) = checkpoint::write(&self.lake.store, &snapshot).await
                {
                    tracing::warn!(%error, "no checkpoint was written; the commit itself is stored");
                }
                return Ok(written_for);
            }
            // Rivals that retry in step would meet again.
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..5000))).await;
        }
    }

    async fn write_files(&self, groups: &[Keyed], fates: &[Vec<Fate>]) -> Result<Vec<Add>, LakeError> {
        let mut drafts: BTreeMap<(Kind, i32), Draft> = BTreeMap::new();
        for (Keyed { group, keys, .. }, fates) in groups.iter().zip(fates) {
            for wanted in [Fate::Stored, Fate::Further].into_iter().filter(|wanted| fates.contains(wanted)) {
                let (kind, rows) = duplicates::rows_with_fate(group, fates, wanted).map_err(LakeError::encoding)?;
                let draft = drafts.entry((kind, group.day)).or_default();
                draft.batches.push(rows);
                let stretches = keys.stretches.iter().filter(|stretch| fates[stretch.rows.clone()].contains(&wanted));
                draft.tags.extend(stretches.flat_map(|stretch| [stretch.scope, stretch.run_scope]).map(keys::tag));
            }
        }
        let writes: Vec<_> =
            drafts.into_iter().map(|((kind, day), draft)| files::write(&self.lake.store, kind, day, draft)).collect();
        futures::stream::iter(writes).buffered(CONCURRENT_WRITES).try_collect().await
    }

    /// Whether `commit` became this version. After an error that is unknown, so its files must stay.
    async fn claim(&self, version: u64, commit: Bytes) -> Result<bool, LakeError> {
        let (store, path) = (&self.lake.store, log::commit_path(version));
        for _ in 0..MAX_CLAIMS {
            let created = store.create(&path, commit.clone()).await;
            if matches!(created, Ok(true)) {
                return Ok(true);
            }
            // A retried request can be refused because of its own first try, and a refusal can mean nothing landed.
            if let Some(winner) = store.read(&path).await? {
                return Ok(winner == commit);
            }
            created?;
        }
        Err(store.unavailable(&std::io::Error::other(format!("it refuses to create {path}, which does not exist"))))
    }

    async fn discard(&self, unused: &[Add]) {
        for add in unused {
            self.lake.store.discard(&files::path_of(add)).await;
        }
    }
}

fn actions(version: u64, files: &[Add], advances: &[Advance]) -> Vec<Action> {
    let mut actions = vec![Action::commit_info()];
    if version == 0 {
        actions.extend(Action::new_table());
    }
    let txns = advances.iter().map(|advance| Txn { app_id: advance.partition.clone(), version: advance.to });
    actions.extend(txns.map(|txn| Action { txn: Some(txn), ..Action::default() }));
    actions.extend(files.iter().map(|add| Action { add: Some(add.clone()), ..Action::default() }));
    actions
}
