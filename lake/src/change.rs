//! What one commit changes, and claiming its version.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::captures::{Address, addresses};
use crate::files::{self, Draft};
use crate::log::{self, Action, Add, Remove, Txn};
use crate::table::Vacancy;
use crate::upkeep::Note;
use crate::{DataFile, Kind, Lake, LakeError, checkpoint};

const CONCURRENT_WRITES: usize = 8;
/// How often a version is claimed while the store neither takes the commit nor shows another's.
const MAX_CLAIMS: usize = 3;

#[derive(Default)]
pub(crate) struct Change {
    /// Written, and not yet visible.
    pub(crate) adds: Vec<Add>,
    pub(crate) removes: Vec<Arc<DataFile>>,
    /// The content of the captures that are taken out.
    pub(crate) released: BTreeSet<Address>,
    /// Tells outside readers of the log that no row is new or gone.
    pub(crate) only_moves_rows: bool,
}

impl Change {
    pub(crate) fn is_empty(&self) -> bool {
        self.adds.is_empty() && self.removes.is_empty()
    }

    /// Those that have rows.
    pub(crate) async fn write(
        &mut self,
        lake: &Lake,
        drafts: impl IntoIterator<Item = Draft>,
    ) -> Result<(), LakeError> {
        let writes: Vec<_> =
            drafts.into_iter().filter(|draft| draft.contents.rows > 0).map(|draft| draft.write(&lake.store)).collect();
        self.adds.extend(futures::stream::iter(writes).buffered(CONCURRENT_WRITES).try_collect::<Vec<_>>().await?);
        Ok(())
    }

    /// The rows that are not `doomed`. The content of doomed captures is released.
    pub(crate) fn without(
        &mut self,
        kind: Kind,
        rows: &RecordBatch,
        doomed: &[bool],
    ) -> Result<RecordBatch, LakeError> {
        if kind == Kind::Capture {
            self.released
                .extend(addresses(rows).zip(doomed).filter_map(|(address, is_doomed)| address.filter(|_| *is_doomed)));
        }
        filter_record_batch(rows, &doomed.iter().map(|is_doomed| Some(!is_doomed)).collect::<BooleanArray>())
            .map_err(LakeError::encoding)
    }

    /// For a change that no commit names.
    pub(crate) async fn discard(&self, lake: &Lake) {
        for add in &self.adds {
            lake.store.discard(&files::path_of(add)).await;
        }
    }

    /// Commits a change of stored rows, which was begun after this many sweeps. It is discarded when another process has
    /// swept since, or has replaced one of its files.
    pub(crate) async fn land(&self, lake: &Lake, sweeps: i64) -> Result<bool, LakeError> {
        if !self.released.is_empty() && !self.is_empty() {
            Note::of_captures(&self.released).write(lake).await?;
        }
        let mut has_claimed = false;
        while !self.is_empty() {
            let (snapshot, vacancy) = if std::mem::replace(&mut has_claimed, true) {
                lake.head_after_claim().await
            } else {
                lake.head().await
            }?;
            if snapshot.sweeps() != sweeps || !self.removes.iter().all(|file| snapshot.holds(&file.path)) {
                self.discard(lake).await;
                return Ok(false);
            } else if self.commit(lake, vacancy, Vec::new()).await? {
                break;
            }
        }
        Ok(true)
    }

    /// Whether it took the vacancy. After an error that is unknown, so its files must stay.
    pub(crate) async fn commit(&self, lake: &Lake, vacancy: Vacancy, txns: Vec<Txn>) -> Result<bool, LakeError> {
        let (version, data_change, mut actions) = (vacancy.version, !self.only_moves_rows, vec![Action::commit_info()]);
        if version == 0 {
            let first_written = self.adds.iter().map(|add| add.modification_time).min();
            actions.extend(Action::new_table(first_written.unwrap_or(lake.store.now_ms())));
        }
        actions.extend(txns.into_iter().map(|txn| Action { txn: Some(txn), ..Action::default() }));
        actions.extend(
            self.removes
                .iter()
                .map(|file| Action { remove: Some(Remove::of(&file.add, data_change)), ..Action::default() }),
        );
        actions.extend(
            self.adds.iter().map(|add| Action { add: Some(Add { data_change, ..add.clone() }), ..Action::default() }),
        );
        let is_ours = claim(lake, version, log::encode(&actions)?.into()).await?;
        lake.confirm(vacancy).await?;
        if !is_ours {
            lake.store.clock.stagger().await;
            return Ok(false);
        }
        let snapshot = lake.learn(version, actions).await?;
        if version > 0
            && version.is_multiple_of(checkpoint::COMMITS_BETWEEN)
            && let Err(error) = checkpoint::write(&lake.store, &snapshot).await
        {
            tracing::warn!(%error, "no checkpoint was written; the commit itself is stored");
        }
        Ok(true)
    }

    /// At once, since they hold a secret. A query that misses one starts again.
    pub(crate) async fn delete_removed(&self, lake: &Lake) -> Result<(), LakeError> {
        lake.store.delete_all(self.removes.iter().map(|file| file.path.clone()).collect()).await
    }
}

impl Lake {
    /// `None` where the work missed a file that a later commit has replaced. It can start again on the new version.
    pub(crate) async fn unless_replaced<T>(&self, outcome: Result<T, LakeError>) -> Result<Option<T>, LakeError> {
        match outcome {
            Err(LakeError::Missing(path)) if !self.snapshot().await?.holds(&path) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

async fn claim(lake: &Lake, version: u64, commit: Bytes) -> Result<bool, LakeError> {
    let (store, path) = (&lake.store, log::commit_path(version));
    for _ in 0..MAX_CLAIMS {
        let created = store.create(&path, commit.clone()).await;
        if matches!(created, Ok(true)) {
            return Ok(true);
        }
        // A retried request can be refused because of its own first try, and a refusal can mean nothing landed.
        let (winner, head) = futures::join!(store.read(&path), lake.head_expecting(2));
        if let Some(winner) = winner? {
            return if winner == commit { Ok(true) } else { head.map(|_| false) };
        }
        created?;
    }
    Err(store.refusal(format!("it refuses to create {path}, which does not exist")))
}
