//! The projects' redaction rules, kept as numbered versions under `<lake>/rules`.

use std::sync::Arc;

use object_store::path::Path;
use testlake_redact::Rulebook;

use crate::{Lake, LakeError};

const FOLDER: &str = "rules";

/// How many versions there are, and the latest.
pub(crate) type KnownRules = (u64, Arc<Rulebook>);

fn path(version: u64) -> Path {
    Path::from_iter([FOLDER, &format!("{version:010}.json")])
}

impl Lake {
    /// Includes every change that had landed when this was called.
    pub async fn rules(&self) -> Result<Arc<Rulebook>, LakeError> {
        Ok(self.latest_rules().await?.1)
    }

    /// Stores a new version if these projects' rules differ from the lake's, and returns its number. Other projects keep
    /// theirs.
    pub async fn adopt_rules(&self, stated: &Rulebook) -> Result<Option<u64>, LakeError> {
        loop {
            let (versions, known) = self.latest_rules().await?;
            let written = known.written_with(stated);
            if written == *known.written() {
                return Ok(None);
            }
            let content = serde_json::to_vec_pretty(&written).map_err(LakeError::encoding)?;
            if self.store.create(&path(versions + 1), content.into()).await? {
                return Ok(Some(versions + 1));
            }
        }
    }

    async fn latest_rules(&self) -> Result<KnownRules, LakeError> {
        let (mut known, mut newest) = (self.rules.lock().await.clone(), None);
        while let Some(content) = self.store.read(&path(known.0 + 1)).await? {
            (known.0, newest) = (known.0 + 1, Some(content));
        }
        if let Some(content) = newest {
            known.1 = Rulebook::from_json(&content)
                .map_err(|cause| LakeError::TooNew(format!("a rule that this one refuses: {cause}")))?
                .into();
            self.rules.lock().await.clone_from(&known);
        }
        Ok(known)
    }
}
