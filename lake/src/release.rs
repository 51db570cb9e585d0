//! Deleting the content of captures that no row needs.
//!
//! A writer may find that content present, and commit a row for it, at any moment. So it is first moved aside, then
//! writers are made to look again, and what one of them came to need meanwhile is moved back.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;

use crate::captures::{ASIDE, Address, CONCURRENT_REQUESTS, addresses};
use crate::clock::DAY_MS;
use crate::files::Fetched;
use crate::store::modified_ms;
use crate::{Kind, Lake, LakeError};

const ASIDE_AT_ONCE: usize = 2000;
/// Until then, the process that moved content aside may only be slow.
const ABANDONED_AFTER_MS: i64 = DAY_MS;

impl Lake {
    /// Content that was written again after `written_by` stays: a message that refers to it may be on its way.
    pub(crate) async fn release_captures(
        &self,
        mut unused: BTreeSet<Address>,
        written_by: i64,
    ) -> Result<(), LakeError> {
        let examined = self.strike_used(&mut unused, 0).await?;
        for some in Vec::from_iter(unused).chunks(ASIDE_AT_ONCE) {
            let moves: Vec<_> = some.iter().map(|address| self.move_aside(address, written_by)).collect();
            let moved: Vec<_> = futures::stream::iter(moves).buffered(CONCURRENT_REQUESTS).try_collect().await?;
            self.settle_aside(moved.into_iter().flatten().collect(), examined).await?;
        }
        Ok(())
    }

    async fn move_aside(&self, address: &Address, written_by: i64) -> Result<Option<(Address, Path)>, LakeError> {
        let started = self.store.now_ms();
        let aside = address.aside(started);
        let is_doomed = self.store.head(&address.0).await?.is_some_and(|object| modified_ms(&object) <= written_by);
        if !is_doomed || !self.store.copy(&address.0, &aside).await? {
            return Ok(None);
        } else if self.store.now_ms() - started < ABANDONED_AFTER_MS / 24 && self.store.exists(&aside).await? {
            self.store.delete(&address.0).await?;
        }
        Ok(Some((address.clone(), aside)))
    }

    /// Finishes what other processes moved aside, if it is abandoned or one of `urgent`.
    pub(crate) async fn settle_abandoned(&self, urgent: &BTreeSet<Address>) -> Result<(), LakeError> {
        let (mut abandoned, mut wanted) = (Vec::new(), urgent.clone());
        let aside = self.store.list(&ASIDE.into()).await?;
        if !aside.is_empty() {
            self.strike_used(&mut wanted, 0).await?;
        }
        for object in aside {
            let moved = Address::of_aside(&object.location).filter(|(address, moved_at)| {
                wanted.contains(address) || self.store.now_ms() - moved_at > ABANDONED_AFTER_MS
            });
            abandoned.extend(moved.map(|(address, _)| (address, object.location)));
        }
        self.settle_aside(abandoned, 0).await
    }

    /// None of them was needed by the first `examined` commits.
    async fn settle_aside(&self, moved: Vec<(Address, Path)>, examined: u64) -> Result<(), LakeError> {
        if moved.is_empty() {
            return Ok(());
        }
        self.announce_sweep().await?;
        let mut unused = moved.iter().map(|(address, _)| address.clone()).collect();
        self.strike_used(&mut unused, examined).await?;
        for (address, aside) in moved.iter().filter(|(address, _)| !unused.contains(address)) {
            self.store.copy(aside, &address.0).await?;
        }
        self.store.delete_all(moved.into_iter().map(|(_, aside)| aside).collect()).await
    }

    /// Takes out those that the rows of commit `from` and later refer to. Returns how many commits there were.
    pub(crate) async fn strike_used(&self, unused: &mut BTreeSet<Address>, from: u64) -> Result<u64, LakeError> {
        let mut examined = BTreeSet::new();
        'snapshots: loop {
            let snapshot = self.snapshot().await?;
            for file in snapshot.files().filter(|file| file.kind == Kind::Capture && file.version >= from) {
                if unused.is_empty() || !examined.insert(file.path.clone()) {
                    continue;
                }
                let Some(fetched) = self.unless_replaced(Fetched::from(&self.store, file).await).await? else {
                    continue 'snapshots;
                };
                for rows in fetched.columns(&["project", "digest"])? {
                    addresses(&rows?).flatten().for_each(|used| _ = unused.remove(&used));
                }
            }
            return Ok(snapshot.commits);
        }
    }
}
