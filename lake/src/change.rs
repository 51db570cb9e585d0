//! What one commit changes, and claiming its version.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::captures::Address;
use crate::files::{self, Draft};
use crate::keys::Keys;
use crate::log::{self, Action, Add, Remove, Txn};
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
}

impl Change {
    pub(crate) fn is_empty(&self) -> bool {
        self.adds.is_empty() && self.removes.is_empty()
    }

    pub(crate) async fn write(
        &mut self,
        lake: &Lake,
        drafts: impl IntoIterator<Item = Draft>,
    ) -> Result<(), LakeError> {
        let writes: Vec<_> = drafts.into_iter().map(|draft| files::write(&lake.store, draft)).collect();
        self.adds.extend(futures::stream::iter(writes).buffered(CONCURRENT_WRITES).try_collect::<Vec<_>>().await?);
        Ok(())
    }

    /// Puts `batches` in the place of `file`.
    pub(crate) async fn replace(
        &mut self,
        lake: &Lake,
        file: &Arc<DataFile>,
        mut batches: Vec<RecordBatch>,
    ) -> Result<(), LakeError> {
        batches.retain(|rows| rows.num_rows() > 0);
        let tags = batches.iter().flat_map(|rows| Keys::of(file.kind, rows).tags().collect::<Vec<_>>()).collect();
        self.removes.push(file.clone());
        self.write(
            lake,
            (!batches.is_empty()).then(|| Draft { kind: file.kind, day: file.day_number(), batches, tags }),
        )
        .await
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
    pub(crate) async fn discard(self, lake: &Lake) {
        for add in &self.adds {
            lake.store.discard(&files::path_of(add)).await;
        }
    }

    /// Whether it became this version. After an error that is unknown, so its files must stay.
    pub(crate) async fn commit(&self, lake: &Lake, version: u64, txns: Vec<Txn>) -> Result<bool, LakeError> {
        let mut actions = vec![Action::commit_info()];
        if version == 0 {
            actions.extend(Action::new_table());
        }
        actions.extend(txns.into_iter().map(|txn| Action { txn: Some(txn), ..Action::default() }));
        actions.extend(
            self.removes.iter().map(|file| Action { remove: Some(Remove::of(&file.add)), ..Action::default() }),
        );
        actions.extend(self.adds.iter().map(|add| Action { add: Some(add.clone()), ..Action::default() }));
        if !claim(lake, version, log::encode(&actions)?.into()).await? {
            // Rivals that retry in step would meet again.
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..5000))).await;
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
        for file in &self.removes {
            lake.store.delete(&file.path).await?;
        }
        Ok(())
    }
}

/// Where the content of each capture is, if it has any.
pub(crate) fn addresses(captures: &RecordBatch) -> impl Iterator<Item = Option<Address>> {
    let [projects, digests] = ["project", "digest"].map(|column| captures[column].as_string::<i32>());
    projects.iter().zip(digests).map(|(project, digest)| Some(Address::of(project?, digest?)))
}

async fn claim(lake: &Lake, version: u64, commit: Bytes) -> Result<bool, LakeError> {
    let (store, path) = (&lake.store, log::commit_path(version));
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
