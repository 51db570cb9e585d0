//! The content of captures, stored once per project under its SHA-256.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use testlake_proto::{content_digest, is_digest};
use testlake_redact::{Blob, Redacted};

use crate::{Lake, LakeError};

const CONCURRENT_WRITES: usize = 32;

/// A project's name is free text, so its digest stands in the path.
fn path(project: &str, digest: &str) -> Path {
    Path::from_iter(["captures", &content_digest(project.as_bytes())[..16], &digest[..2], digest])
}

impl Lake {
    pub async fn read_capture(&self, project: &str, digest: &str) -> Result<Option<Bytes>, LakeError> {
        if is_digest(digest) { self.store.read(&path(project, digest)).await } else { Ok(None) }
    }

    pub async fn write_captures(&self, blobs: Vec<Blob>) -> Result<(), LakeError> {
        let distinct: BTreeMap<Path, Bytes> =
            blobs.iter().map(|blob| (path(blob.project(), blob.digest()), blob.content().clone())).collect();
        let writes = futures::stream::iter(distinct).map(|(path, content)| async move {
            // The name fixes the content, so two writers cannot disagree.
            if self.store.exists(&path).await? { Ok(()) } else { self.store.overwrite(&path, content).await }
        });
        writes.buffer_unordered(CONCURRENT_WRITES).try_collect().await
    }

    /// Marks as withheld each reference to content that the lake does not hold.
    pub async fn check_references(&self, batch: &mut Redacted) -> Result<(), LakeError> {
        let digests: BTreeSet<String> = batch.captures().map(|capture| capture.digest.clone()).collect();
        for digest in digests.iter().filter(|digest| !digest.is_empty()) {
            if !self.store.exists(&path(&batch.run().project, digest)).await? {
                batch.withhold(digest, "the batch refers to content that is not in the lake");
            }
        }
        Ok(())
    }
}
