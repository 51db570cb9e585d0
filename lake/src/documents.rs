//! One JSON document for each project, for what its people say about its tests. The log names its present version.

use bytes::Bytes;
use object_store::path::Path;

use crate::change::Change;
use crate::log::Txn;
use crate::tags::project_tag;
use crate::{Lake, LakeError, Snapshot};

pub(crate) const FOLDER: &str = "annotations";
pub(crate) const APP_PREFIX: &str = "testlake/annotations/";
/// The version of a document that was deleted.
const NONE: i64 = 0;

/// A version of one project's document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub(crate) project_tag: String,
    version: i64,
}

impl Document {
    pub(crate) fn path(&self) -> Path {
        Path::from_iter([FOLDER, &self.project_tag, &format!("{:016x}.json", self.version)])
    }
}

impl Snapshot {
    pub fn documents(&self) -> Vec<Document> {
        let document = |(app_id, version): (&String, &i64)| {
            Some(Document { project_tag: app_id.strip_prefix(APP_PREFIX)?.into(), version: *version })
        };
        self.offsets.iter().filter_map(document).filter(|document| document.version != NONE).collect()
    }
}

impl Lake {
    /// Fails with [`LakeError::Missing`] once a later version has replaced it.
    pub async fn read_document(&self, document: &Document) -> Result<Bytes, LakeError> {
        self.store.read(&document.path()).await?.ok_or_else(|| LakeError::Missing(document.path()))
    }

    /// `edit` is given the present content, and again whenever another process changed that first. `None` is no document.
    pub async fn edit_document<E: From<LakeError>>(
        &self,
        project: &str,
        edit: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        self.edit_tagged_document(project_tag(project), edit).await
    }

    pub(crate) async fn edit_tagged_document<E: From<LakeError>>(
        &self,
        project_tag: String,
        mut edit: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        let present =
            |snapshot: &Snapshot| snapshot.documents().into_iter().find(|document| document.project_tag == project_tag);
        loop {
            let snapshot = self.snapshot().await?;
            let old = present(&snapshot);
            let content = match &old {
                None => None,
                Some(old) => match self.unless_replaced(self.read_document(old).await).await? {
                    None => continue,
                    content => content,
                },
            };
            let edited = edit(content.as_deref())?;
            if edited.as_deref() == content.as_deref() {
                return Ok(());
            }
            let new = Document {
                project_tag: project_tag.clone(),
                version: if edited.is_some() { fastrand::i64(1..) } else { NONE },
            };
            if let Some(edited) = edited {
                self.store.overwrite(&new.path(), edited.into()).await?;
            }
            loop {
                let (latest, vacancy) = self.head().await?;
                let txn = Txn { app_id: format!("{APP_PREFIX}{project_tag}"), version: new.version };
                if present(&latest) != old || latest.sweeps() != snapshot.sweeps() {
                    self.store.discard(&new.path()).await;
                    break;
                } else if Change::default().commit(self, vacancy, vec![txn]).await? {
                    return Ok(self.store.delete_all(old.iter().map(Document::path).collect()).await?);
                }
            }
        }
    }
}
