//! A lake that this process has opened, and its view of the log.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use futures::future::try_join_all;
use tokio::sync::Mutex;

use crate::clock::MINUTE_MS;
use crate::log::{self, Action, Listing};
use crate::rules::KnownRules;
use crate::{LakeError, Snapshot, Store, checkpoint};

/// Well below [`log::KEPT_MS`], the time that must pass after a checkpoint before the commits under it are deleted.
const LEASE_MS: i64 = MINUTE_MS;
const MAX_READ_AHEAD: u64 = 16;

/// Clones share one view.
#[derive(Clone, Debug)]
pub struct Lake {
    pub(crate) store: Store,
    view: Arc<Mutex<View>>,
    pub(crate) rules: Arc<Mutex<KnownRules>>,
    /// How long the last merged files waited for their commit.
    pub(crate) landing_ms: Arc<AtomicI64>,
}

#[derive(Clone, Debug, Default)]
struct View {
    snapshot: Arc<Snapshot>,
    /// When no checkpoint was ahead of the snapshot. For a while after that, an absent version is one not yet written.
    leased_at: Option<i64>,
    /// How many commits a listing has shown.
    listed_commits: u64,
    last_learned: u64,
}

/// The version that was free when a snapshot was taken.
#[derive(Clone, Copy)]
pub(crate) struct Vacancy {
    pub(crate) version: u64,
    leased_at: i64,
}

impl Lake {
    pub async fn open(store: Store) -> Result<Self, LakeError> {
        let lake = Self { store, view: Arc::default(), rules: Arc::default(), landing_ms: Arc::default() };
        lake.snapshot().await?;
        Ok(lake)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Includes every commit that had landed when this was called.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, LakeError> {
        Ok(self.head().await?.0)
    }

    /// The latest that this process has seen. It does not ask the store.
    pub async fn known_snapshot(&self) -> Arc<Snapshot> {
        self.view.lock().await.snapshot.clone()
    }

    pub(crate) async fn head(&self) -> Result<(Arc<Snapshot>, Vacancy), LakeError> {
        self.head_expecting(0).await
    }

    /// For a writer whose claim has just failed, which has read the log to learn that. Its next claim checks the vacancy.
    pub(crate) async fn head_after_claim(&self) -> Result<(Arc<Snapshot>, Vacancy), LakeError> {
        let View { snapshot, leased_at, .. } = self.view.lock().await.clone();
        match leased_at.filter(|_| self.is_leased(leased_at)) {
            Some(leased_at) => Ok((snapshot.clone(), Vacancy { version: snapshot.commits, leased_at })),
            None => self.head().await,
        }
    }

    /// Commits are read several at once, as many as were new the last time: busy writers outrun a reader of one at a time.
    pub(crate) async fn head_expecting(&self, new_commits: u64) -> Result<(Arc<Snapshot>, Vacancy), LakeError> {
        let mut learned = 0;
        loop {
            let View { snapshot, leased_at, listed_commits, last_learned } = self.view.lock().await.clone();
            let (first, asked_at) = (snapshot.commits, self.store.now_ms());
            drop(snapshot);
            if !self.is_leased(leased_at) {
                self.renew(first).await?;
                continue;
            }
            let ahead = (2 * learned).max(last_learned).max(new_commits).min(MAX_READ_AHEAD);
            let paths = Vec::from_iter((first..=first + ahead).map(log::commit_path));
            let commits = try_join_all(paths.iter().map(|path| self.store.read(path))).await?;
            for ((version, path), commit) in (first..).zip(paths).zip(commits).take_while(|_| self.is_leased(leased_at))
            {
                match commit {
                    Some(commit) => drop(self.learn(version, log::decode(&path, &commit)?).await?),
                    None if version < listed_commits => return Err(LakeError::damaged(path, "it is missing")),
                    None => {
                        let mut view = self.view.lock().await;
                        (view.leased_at, view.last_learned) = (Some(asked_at), learned);
                        return Ok((
                            view.snapshot.clone(),
                            Vacancy { version: view.snapshot.commits, leased_at: asked_at },
                        ));
                    }
                }
                learned += 1;
            }
        }
    }

    fn is_leased(&self, since: Option<i64>) -> bool {
        since.is_some_and(|since| (self.store.now_ms() - since).abs() < LEASE_MS)
    }

    /// Jumps to the latest checkpoint, since the commits before it may be gone.
    async fn renew(&self, commits: u64) -> Result<(), LakeError> {
        let asked_at = self.store.now_ms();
        let from = if commits > 0 { commits } else { checkpoint::pointer(&self.store).await?.unwrap_or_default() };
        let mut listing = Listing::from(&self.store, from).await?;
        let mut newer = checkpoint::newest_sound(&self.store, &listing.checkpoints).await?;
        if newer.is_none() && commits == 0 && from > 0 {
            listing = Listing::from(&self.store, 0).await?;
            newer = checkpoint::newest_sound(&self.store, &listing.checkpoints).await?;
        }
        let mut view = self.view.lock().await;
        if let Some(snapshot) = newer.filter(|newer| newer.commits > view.snapshot.commits) {
            view.snapshot = snapshot.continuing(&view.snapshot).into();
        }
        view.listed_commits = view.listed_commits.max(listing.commits);
        view.leased_at = Some(asked_at);
        Ok(())
    }

    /// Fails when what lies at the vacancy proves nothing: after a long pause, the log may have been cleaned past it.
    pub(crate) async fn confirm(&self, vacancy: Vacancy) -> Result<(), LakeError> {
        if self.is_leased(Some(vacancy.leased_at))
            || Listing::from(&self.store, vacancy.version + 1).await?.checkpoints.is_empty()
        {
            return Ok(());
        }
        Err(self.store.refusal("a commit took so long that its outcome is unknown"))
    }

    /// Takes in a commit, unless another task already has.
    pub(crate) async fn learn(&self, version: u64, actions: Vec<Action>) -> Result<Arc<Snapshot>, LakeError> {
        let snapshot = &mut self.view.lock().await.snapshot;
        if snapshot.commits == version {
            Arc::make_mut(snapshot).apply(version, actions)?;
        }
        Ok(snapshot.clone())
    }
}
