//! The records of tokens, at `<lake>/access`. They are never deleted.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use crate::{Lake, LakeError};

const FOLDER: &str = "access";
/// Reading one object costs less than listing a folder.
const MARK: &str = "required";
const CONCURRENT_READS: usize = 16;

fn path(id: &str) -> Path {
    Path::from_iter([FOLDER, &format!("{id}.json")])
}

impl Lake {
    pub async fn has_had_tokens(&self) -> Result<bool, LakeError> {
        self.store.exists(&Path::from_iter([FOLDER, MARK])).await
    }

    pub async fn read_token(&self, id: &str) -> Result<Option<Bytes>, LakeError> {
        self.store.read(&path(id)).await
    }

    pub async fn token_ids(&self) -> Result<Vec<String>, LakeError> {
        let listed = self.store.list(&FOLDER.into()).await?;
        Ok(listed.iter().filter_map(|object| Some(object.location.filename()?.strip_suffix(".json")?.into())).collect())
    }

    pub async fn read_tokens(&self) -> Result<Vec<Bytes>, LakeError> {
        let ids = self.token_ids().await?;
        let reads = stream::iter(&ids).map(|id| self.read_token(id)).buffered(CONCURRENT_READS);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub async fn write_token(&self, id: &str, record: Vec<u8>) -> Result<(), LakeError> {
        self.store
            .overwrite(&Path::from_iter([FOLDER, MARK]), "Servers of this lake ask for a token.\n".into())
            .await?;
        self.store.overwrite(&path(id), record.into()).await
    }
}
