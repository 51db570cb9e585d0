//! A lake that this process has opened, and its view of the log.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::rules::KnownRules;
use crate::{LakeError, Snapshot, Store, checkpoint, log};

/// Clones share one view.
#[derive(Clone, Debug)]
pub struct Lake {
    pub(crate) store: Store,
    latest: Arc<Mutex<Arc<Snapshot>>>,
    pub(crate) rules: Arc<Mutex<KnownRules>>,
}

impl Lake {
    pub async fn open(store: Store) -> Result<Self, LakeError> {
        let latest = Arc::new(Mutex::new(Arc::new(checkpoint::read_latest(&store).await?)));
        let lake = Self { store, latest, rules: Arc::default() };
        lake.snapshot().await?;
        Ok(lake)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Includes every commit that had landed when this was called.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, LakeError> {
        loop {
            let known = self.latest.lock().await.clone();
            let (version, path) = (known.commits, log::commit_path(known.commits));
            let Some(commit) = self.store.read(&path).await? else { return Ok(known) };
            drop(known);
            self.learn(version, log::decode(&path, &commit)?).await?;
        }
    }

    /// Takes in a commit, unless another task already has.
    pub(crate) async fn learn(&self, version: u64, actions: Vec<log::Action>) -> Result<Arc<Snapshot>, LakeError> {
        let mut latest = self.latest.lock().await;
        if latest.commits == version {
            Arc::make_mut(&mut latest).apply(version, actions)?;
        }
        Ok(latest.clone())
    }
}
