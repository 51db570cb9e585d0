//! The keys of stored rows, for the runs that are being written to. Those of other runs are read back on demand.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt};

use crate::files::Fetched;
use crate::keys::{self, Key, Keys, Scope, Stretch};
use crate::seals::Seals;
use crate::{Kind, LakeError, Snapshot, Store};

/// About 50 MiB. The runs of the latest commit are kept even beyond it.
const MAX_KEYS: usize = 1_500_000;
/// What an entry costs, counted in keys.
const SCOPE_OVERHEAD: usize = 4;
const CONCURRENT_READS: usize = 4;

#[derive(Default)]
pub(crate) struct Seen {
    scopes: HashMap<Scope, Known>,
}

#[derive(Default)]
struct Known {
    keys: HashSet<Key>,
    /// The run of each report in this scope that named none.
    homes: HashMap<Key, String>,
    seals: HashMap<Key, u64>,
    /// The keys are those of this many commits.
    commits: u64,
}

impl Seen {
    pub(crate) fn keys(&self, scope: Scope) -> Option<&HashSet<Key>> {
        self.scopes.get(&scope).map(|known| &known.keys)
    }

    pub(crate) fn has_seals(&self, scope: Scope) -> bool {
        self.scopes.get(&scope).is_some_and(|known| !known.seals.is_empty())
    }

    /// The highest revision that is kept out of a position.
    pub(crate) fn seal(&self, scope: Scope, position: Key) -> Option<u64> {
        self.scopes.get(&scope)?.seals.get(&position).copied()
    }

    pub(crate) fn forget(&mut self, scopes: &BTreeSet<Scope>) {
        self.scopes.retain(|scope, _| !scopes.contains(scope));
    }

    /// The run that a report which named none was first stored in.
    pub(crate) fn home(&self, scope: Scope, report: Key) -> Option<&String> {
        self.scopes.get(&scope)?.homes.get(&report)
    }

    pub(crate) fn note_home(&mut self, stretch: &Stretch) {
        if let Some((report, run_id)) = &stretch.home {
            self.scopes.entry(stretch.scope).or_default().homes.entry(*report).or_insert_with(|| run_id.clone());
        }
    }

    /// Brings the keys of `scopes` up to `snapshot`.
    pub(crate) async fn catch_up(
        &mut self,
        store: &Store,
        snapshot: &Snapshot,
        scopes: &BTreeSet<Scope>,
    ) -> Result<(), LakeError> {
        let mut behind: Vec<(u32, u64)> = Vec::new();
        for scope in scopes {
            behind.push((keys::tag(*scope), self.scopes.entry(*scope).or_default().commits));
        }
        behind.retain(|(_, commits)| *commits < snapshot.commits);
        let mut unread = Vec::new();
        for file in snapshot.files().filter(|file| file.kind != Kind::Reject) {
            if behind.iter().any(|(tag, commits)| file.version >= *commits && file.may_hold(*tag)) {
                unread.push(async move { Ok::<_, LakeError>((file.kind, Fetched::from(store, file).await?)) });
            }
        }
        let mut reads = futures::stream::iter(unread).buffered(CONCURRENT_READS);
        while let Some((kind, fetched)) = reads.try_next().await? {
            if kind == Kind::Seal {
                fetched.all()?.try_for_each(|rows| rows.map(|rows| self.add_seals(Seals::read(&rows), scopes)))?;
                continue;
            }
            for rows in fetched.columns_in(&keys::columns(kind), scopes)? {
                self.add_stored(kind, &Keys::of(kind, &rows?), scopes);
            }
        }
        self.advance(scopes, snapshot.commits, HashMap::default());
        Ok(())
    }

    fn add_seals(&mut self, seals: Seals, scopes: &BTreeSet<Scope>) {
        for ((scope, position), revision) in seals.0.into_iter().filter(|((scope, _), _)| scopes.contains(scope)) {
            let sealed = self.scopes.entry(scope).or_default().seals.entry(position).or_default();
            *sealed = revision.max(*sealed);
        }
    }

    fn add_stored(&mut self, kind: Kind, keys: &Keys, scopes: &BTreeSet<Scope>) {
        for stretch in &keys.stretches {
            if kind == Kind::Run && scopes.contains(&stretch.run_scope) {
                self.scopes.entry(stretch.run_scope).or_default().keys.insert(stretch.run_key);
            }
            if scopes.contains(&stretch.scope) {
                self.note_home(stretch);
                let known = &mut self.scopes.entry(stretch.scope).or_default().keys;
                known.extend(&keys.rows[stretch.rows.clone()]);
                known.extend(keys.identities.get(stretch.rows.clone()).unwrap_or_default());
            }
        }
    }

    /// Records that `added` is all that `scopes` gained up to this many commits.
    pub(crate) fn advance(&mut self, scopes: &BTreeSet<Scope>, commits: u64, mut added: HashMap<Scope, HashSet<Key>>) {
        for scope in scopes {
            let known = self.scopes.entry(*scope).or_default();
            known.commits = commits;
            match added.remove(scope) {
                Some(keys) if known.keys.is_empty() => known.keys = keys,
                keys => known.keys.extend(keys.into_iter().flatten()),
            }
        }
    }

    /// Forgets the runs that have been silent longest.
    pub(crate) fn trim(&mut self, in_use: &BTreeSet<Scope>) {
        let size = |known: &Known| known.keys.len() + known.seals.len() + SCOPE_OVERHEAD;
        let mut total: usize = self.scopes.values().map(size).sum();
        if total <= MAX_KEYS {
            return;
        }
        let mut idle: Vec<(u64, Scope)> = self.scopes.iter().map(|(scope, known)| (known.commits, *scope)).collect();
        idle.retain(|(_, scope)| !in_use.contains(scope));
        idle.sort_unstable();
        for (_, scope) in idle {
            if total <= MAX_KEYS * 3 / 4 {
                break;
            }
            total -= self.scopes.remove(&scope).as_ref().map_or(0, size);
        }
    }
}
