//! The content of captures, stored once per project under its SHA-256.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use testlake_proto::{content_digest, is_digest};
use testlake_redact::{Blob, Redacted};

use crate::change::addresses;
use crate::{Kind, Lake, LakeError, files};

const CONCURRENT_WRITES: usize = 32;

const FOLDER: &str = "captures";

/// Where a capture's content is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address(pub(crate) Path);

impl Address {
    pub(crate) fn of(project: &str, digest: &str) -> Self {
        Self::inside(folder(project), digest)
    }

    /// Of other content in the same project.
    pub(crate) fn beside(&self, digest: &str) -> Self {
        Self::inside(self.0.parts().take(2).collect(), digest)
    }

    fn inside(folder: Path, digest: &str) -> Self {
        Self(folder.join(digest.get(..2).unwrap_or_default()).join(digest))
    }
}

/// A project's name is free text, so its digest stands in the path.
fn folder(project: &str) -> Path {
    Path::from_iter([FOLDER, &content_digest(project.as_bytes())[..16]])
}

impl Lake {
    pub async fn read_capture(&self, project: &str, digest: &str) -> Result<Option<Bytes>, LakeError> {
        if is_digest(digest) { self.store.read(&Address::of(project, digest).0).await } else { Ok(None) }
    }

    pub async fn write_captures(&self, blobs: Vec<Blob>) -> Result<(), LakeError> {
        let distinct: BTreeMap<Path, Bytes> =
            blobs.iter().map(|blob| (Address::of(blob.project(), blob.digest()).0, blob.content().clone())).collect();
        let writes = futures::stream::iter(distinct).map(|(path, content)| async move {
            // The name fixes the content, so two writers cannot disagree.
            if self.store.exists(&path).await? { Ok(()) } else { self.store.overwrite(&path, content).await }
        });
        writes.buffer_unordered(CONCURRENT_WRITES).try_collect().await
    }

    /// Of one project, or of all.
    pub(crate) async fn stored_captures(&self, project: Option<&str>) -> Result<Vec<Address>, LakeError> {
        let objects = self.store.list(&project.map_or_else(|| FOLDER.into(), folder)).await?;
        Ok(objects.into_iter().map(|object| Address(object.location)).collect())
    }

    /// Deletes those of `released` that no row refers to.
    pub(crate) async fn release_captures(&self, released: BTreeSet<Address>) -> Result<(), LakeError> {
        let mut unused = BTreeSet::new();
        for address in released {
            unused.extend(self.store.exists(&address.0).await?.then_some(address));
        }
        let mut examined = BTreeSet::new();
        while !unused.is_empty() {
            let snapshot = self.snapshot().await?;
            let new: Vec<_> = snapshot
                .files()
                .filter(|file| file.kind == Kind::Capture && examined.insert(file.path.clone()))
                .collect();
            if new.is_empty() {
                break;
            }
            for file in new {
                match files::read(&self.store, file, Some(vec!["project", "digest"])).await {
                    // What replaced it is in the next snapshot.
                    Err(LakeError::Missing(path)) if !self.snapshot().await?.holds(&path) => {}
                    batches => batches?.iter().flat_map(addresses).flatten().for_each(|used| _ = unused.remove(&used)),
                }
            }
        }
        for address in unused {
            self.store.delete(&address.0).await?;
        }
        Ok(())
    }

    /// Marks as withheld each reference to content that the lake does not hold.
    pub async fn check_references(&self, batch: &mut Redacted) -> Result<(), LakeError> {
        let digests: BTreeSet<String> = batch.captures().map(|capture| capture.digest.clone()).collect();
        for digest in digests.iter().filter(|digest| !digest.is_empty()) {
            if !self.store.exists(&Address::of(&batch.run().project, digest).0).await? {
                batch.withhold(digest, "the batch refers to content that is not in the lake");
            }
        }
        Ok(())
    }
}
