//! Deleting the files that no commit names: those that were replaced, and those of a writer that crashed.
//!
//! A sweep lists them, and raises a counter in the log so that no writer can still commit one. It then leaves a note of
//! them, and a later sweep deletes them when the note is older than the grace.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{FOLDER, Tidied};
use crate::captures::{self, Address};
use crate::change::Change;
use crate::clock::{DAY_MS, MINUTE_MS};
use crate::log::{self, Txn};
use crate::snapshot::SWEEPS;
use crate::store::modified_ms;
use crate::{Lake, LakeError, Snapshot};

/// A younger temporary file is still being written.
const STAGED_FOR_MS: i64 = MINUTE_MS;
/// A message that refers to a capture's content can wait in Kafka this long, by its default retention.
const STRAY_AFTER_MS: i64 = 7 * DAY_MS;

/// What is to be deleted, unless it is in use.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Note {
    files: Vec<String>,
    captures: Vec<String>,
}

impl Note {
    pub(crate) fn of_captures(released: &BTreeSet<Address>) -> Self {
        Self { captures: released.iter().map(|address| address.0.to_string()).collect(), ..Self::default() }
    }

    pub(crate) async fn write(&self, lake: &Lake) -> Result<(), LakeError> {
        let path = Path::from_iter([FOLDER, &format!("{}.json", Uuid::now_v7())]);
        lake.store.overwrite(&path, serde_json::to_vec(self).map_err(LakeError::encoding)?.into()).await
    }

    fn files(&self) -> impl Iterator<Item = Path> {
        inside(log::TABLE_FOLDER, &self.files).filter(|path| !path.prefix_matches(&log::folder()))
    }

    fn captures(&self) -> impl Iterator<Item = Address> {
        inside(captures::FOLDER, &self.captures).map(Address)
    }
}

fn inside(folder: &str, paths: &[String]) -> impl Iterator<Item = Path> {
    let folder = Path::from(folder);
    paths.iter().filter_map(|path| Path::parse(path).ok()).filter(move |path| path.prefix_matches(&folder))
}

pub(super) fn is_staged(path: &Path) -> bool {
    path.filename().is_some_and(|name| name.starts_with(".tmp"))
}

/// What was there before the table is no leftover of its writers. It may be all that remains of a lake whose log was lost.
fn is_of(snapshot: &Snapshot, object: &ObjectMeta) -> bool {
    modified_ms(object) > snapshot.created_ms() - STAGED_FOR_MS
}

impl Lake {
    pub(super) async fn sweep(&self, grace_ms: i64, tidied: &mut Tidied) -> Result<(), LakeError> {
        let (notes, now_ms) = (self.notes().await?, self.store.now_ms());
        let noted: BTreeSet<Path> = notes.iter().flat_map(|(_, note)| note.files()).collect();
        let (due, waiting): (Vec<_>, Vec<_>) =
            notes.iter().partition(|(object, _)| grace_ms == 0 || now_ms - modified_ms(object) >= grace_ms);
        tidied.waiting += waiting.iter().map(|(_, note)| note.files.len()).sum::<usize>();

        // First what needs no write, which frees a full disk.
        let snapshot = self.snapshot().await?;
        let doomed: Vec<Path> =
            due.iter().flat_map(|(_, note)| note.files()).filter(|path| !snapshot.holds(path)).collect();
        tidied.deleted += doomed.len();
        self.store.delete_all(doomed).await?;

        let released: BTreeSet<Address> = due.iter().flat_map(|(_, note)| note.captures()).collect();
        if !released.is_empty() {
            // A note is written before the commit that releases its captures, which must not land from here on.
            self.announce_sweep().await?;
            let written_by = due.iter().map(|(object, _)| modified_ms(object)).max().unwrap_or_default();
            self.release_captures(released, written_by).await?;
        }
        self.store.delete_all(due.iter().map(|(object, _)| object.location.clone()).collect()).await?;

        let is_new = |object: &ObjectMeta| is_of(&snapshot, object) && !noted.contains(&object.location);
        let unused = self.unused_files(&log::TABLE_FOLDER.into(), is_new).await?;
        if grace_ms == 0 {
            tidied.deleted += unused.len();
            self.store.delete_all(unused).await?;
        } else if !unused.is_empty() {
            tidied.waiting += unused.len();
            Note { files: unused.iter().map(Path::to_string).collect(), ..Note::default() }.write(self).await?;
        }
        Ok(())
    }

    /// Without grace, for files that can hold a secret. A query that misses one starts again.
    pub(crate) async fn sweep_at_once(&self, folder: &Path) -> Result<(), LakeError> {
        self.store.delete_all(self.unused_files(folder, |_| true).await?).await
    }

    /// The captures that notes release, so that a purge can finish what an interrupted one began.
    pub(crate) async fn noted_captures(&self) -> Result<BTreeSet<Address>, LakeError> {
        Ok(self.notes().await?.iter().flat_map(|(_, note)| note.captures()).collect())
    }

    async fn notes(&self) -> Result<Vec<(ObjectMeta, Note)>, LakeError> {
        let mut notes = Vec::new();
        for object in self
            .store
            .list(&FOLDER.into())
            .await?
            .into_iter()
            .filter(|object| object.location.extension() == Some("json"))
        {
            // The next sweep finds the files of a damaged one again.
            let content = self.store.read(&object.location).await?;
            notes.extend(content.map(|content| (object, serde_json::from_slice(&content).unwrap_or_default())));
        }
        Ok(notes)
    }

    /// Those of the `chosen` in `folder` that no commit names, and that none ever will.
    async fn unused_files(&self, folder: &Path, chosen: impl Fn(&ObjectMeta) -> bool) -> Result<Vec<Path>, LakeError> {
        let (listed, now_ms) = (self.store.list(folder).await?, self.store.now_ms());
        let is_finished = |object: &ObjectMeta| {
            matches!(object.location.extension(), Some("parquet" | "json"))
                || (is_staged(&object.location) && now_ms - modified_ms(object) > STAGED_FOR_MS)
        };
        let (snapshot, log) = (self.snapshot().await?, log::folder());
        let mut unused: Vec<Path> = listed
            .into_iter()
            .filter(|object| is_finished(object) && chosen(object))
            .map(|object| object.location)
            .collect();
        unused.retain(|path| !path.prefix_matches(&log) && !snapshot.holds(path));
        if !unused.is_empty() {
            let snapshot = self.announce_sweep().await?;
            unused.retain(|path| !snapshot.holds(path));
        }
        Ok(unused)
    }

    /// From here on, no writer commits a file that it wrote before, or trusts a capture that it found before.
    pub(crate) async fn announce_sweep(&self) -> Result<Arc<Snapshot>, LakeError> {
        loop {
            let (snapshot, vacancy) = self.head().await?;
            let sweep = Txn { app_id: SWEEPS.into(), version: snapshot.sweeps() + 1 };
            if Change::default().commit(self, vacancy, vec![sweep]).await? {
                return self.snapshot().await;
            }
        }
    }

    /// The content of captures whose rows were never committed.
    pub(super) async fn release_strays(&self) -> Result<(), LakeError> {
        self.settle_abandoned(&BTreeSet::new()).await?;
        let (snapshot, written_by) = (self.snapshot().await?, self.store.now_ms() - STRAY_AFTER_MS);
        let mut old = self.store.list(&captures::FOLDER.into()).await?;
        old.retain(|object| modified_ms(object) <= written_by && is_of(&snapshot, object));
        self.release_captures(old.into_iter().map(|object| Address(object.location)).collect(), written_by).await
    }
}
