//! Purging what a project's people have said.

use serde_json::Value;
use testlake_redact::Eraser;

use super::{Editor, Extent};
use crate::tags::project_tag;
use crate::{Lake, LakeError};

fn erase(value: &mut Value, eraser: &mut Eraser) {
    match value {
        Value::String(text) => *text = eraser.text(text).unwrap_or_else(|| std::mem::take(text)),
        Value::Array(values) => values.iter_mut().for_each(|value| erase(value, eraser)),
        // Times would no longer be times.
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| !name.ends_with("_at")).for_each(|(_, value)| erase(value, eraser))
        }
        _ => {}
    }
}

impl Lake {
    /// Returns how many documents change.
    pub(super) async fn purge_documents(
        &self,
        editor: &mut Editor,
        extent: &Extent,
        is_rehearsal: bool,
    ) -> Result<usize, LakeError> {
        let mut documents = self.snapshot().await?.documents();
        documents.retain(|document| {
            extent.project.as_ref().is_none_or(|project| project_tag(project) == document.project_tag)
        });
        let mut changed = 0;
        for document in documents.into_iter().filter(|_| extent.package.is_none() && extent.run_id.is_none()) {
            let mut has_changed = false;
            let edit = |content: Option<&[u8]>| {
                let mut edited = None;
                if let (Editor::Value(purge), Some(content)) = (&mut *editor, content) {
                    let mut value: Value =
                        serde_json::from_slice(content).map_err(|cause| LakeError::damaged(document.path(), cause))?;
                    erase(&mut value, &mut purge.eraser);
                    edited = Some(value.to_string().into_bytes());
                }
                has_changed = edited.as_deref() != content;
                Ok::<_, LakeError>(if is_rehearsal { content.map(Vec::from) } else { edited })
            };
            self.edit_tagged_document(document.project_tag.clone(), edit).await?;
            changed += usize::from(has_changed);
        }
        Ok(changed)
    }
}
