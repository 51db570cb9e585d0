//! The content of captures, stored once per project under its SHA-256.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use testlake_proto::is_digest;
use testlake_redact::{Blob, Redacted};
use uuid::Uuid;

use crate::tags::project_tag;
use crate::{Lake, LakeError};

pub(crate) const CONCURRENT_REQUESTS: usize = 32;

pub(crate) const FOLDER: &str = "captures";
/// Where content waits while it is [released](crate::release).
pub(crate) const ASIDE: &str = "upkeep/aside";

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

    /// The time is in the name, because a copy in a local folder keeps the date of its original.
    pub(crate) fn aside(&self, now_ms: i64) -> Path {
        Path::from(ASIDE).join(format!("{now_ms}+{}+{}", Uuid::now_v7(), self.0.as_ref().replace('/', "+")))
    }

    /// With the time when it was moved.
    pub(crate) fn of_aside(aside: &Path) -> Option<(Self, i64)> {
        let mut parts = aside.filename()?.split('+');
        let moved_at = parts.next()?.parse().ok()?;
        Some((Self(parts.skip(1).collect()), moved_at))
    }
}

/// A project's name is free text, so its digest stands in the path.
fn folder(project: &str) -> Path {
    Path::from_iter([FOLDER, &project_tag(project)])
}

/// Where the content of each capture is, if it has any.
pub(crate) fn addresses(captures: &RecordBatch) -> impl Iterator<Item = Option<Address>> {
    let [projects, digests] = ["project", "digest"].map(|column| captures[column].as_string::<i32>());
    projects.iter().zip(digests).map(|(project, digest)| Some(Address::of(project?, digest?)))
}

pub(crate) fn by_address(blobs: &[Blob]) -> BTreeMap<Address, Bytes> {
    blobs.iter().map(|blob| (Address::of(blob.project(), blob.digest()), blob.content().clone())).collect()
}

impl Lake {
    pub async fn read_capture(&self, project: &str, digest: &str) -> Result<Option<Bytes>, LakeError> {
        if is_digest(digest) { self.content(&Address::of(project, digest)).await } else { Ok(None) }
    }

    pub(crate) async fn content(&self, address: &Address) -> Result<Option<Bytes>, LakeError> {
        if let Some(content) = self.store.read(&address.0).await? {
            return Ok(Some(content));
        }
        for object in self.store.list(&ASIDE.into()).await? {
            if Address::of_aside(&object.location).is_some_and(|(moved, _)| moved == *address)
                && let Some(content) = self.store.read(&object.location).await?
            {
                return Ok(Some(content));
            }
        }
        // It may have been moved back meanwhile.
        self.store.read(&address.0).await
    }

    /// For content whose rows come later. What is there is written again, since its new date keeps it from being swept.
    pub async fn write_captures(&self, blobs: Vec<Blob>) -> Result<(), LakeError> {
        let writes = futures::stream::iter(by_address(&blobs))
            .map(|(address, content)| async move { self.store.overwrite(&address.0, content).await });
        writes.buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// Writes those of `needed` that the lake lacks. The name fixes the content, so two writers cannot disagree.
    pub(crate) async fn ensure_captures(
        &self,
        needed: BTreeSet<Address>,
        contents: &BTreeMap<Address, Bytes>,
    ) -> Result<(), LakeError> {
        let writes = futures::stream::iter(needed).map(|address| async move {
            match (self.store.exists(&address.0).await?, contents.get(&address)) {
                (true, _) => Ok(()),
                (false, Some(content)) => self.store.overwrite(&address.0, content.clone()).await,
                (false, None) => Err(self.store.refusal("a capture that a batch refers to has just been deleted")),
            }
        });
        writes.buffered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// Of one project, or of all.
    pub(crate) async fn stored_captures(&self, project: Option<&str>) -> Result<BTreeSet<Address>, LakeError> {
        let folder = project.map_or_else(|| FOLDER.into(), folder);
        let (placed, aside) = (self.store.list(&folder).await?, self.store.list(&ASIDE.into()).await?);
        let moved = aside.iter().filter_map(|object| Some(Address::of_aside(&object.location)?.0));
        let moved = moved.filter(|address| address.0.prefix_matches(&folder));
        Ok(placed.into_iter().map(|object| Address(object.location)).chain(moved).collect())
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
