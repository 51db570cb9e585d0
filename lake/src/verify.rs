//! Checking every file, capture and derived structure against the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::Serialize;
use testlake_proto::content_digest;

use crate::captures::{Address, CONCURRENT_REQUESTS, addresses};
use crate::change::Change;
use crate::files::{Contents, Fetched};
use crate::log::{self, Listing};
use crate::rewrite::Rewrite;
use crate::{DataFile, Kind, Lake, LakeError, Snapshot, checkpoint};

#[derive(Clone, Copy, Debug, Default)]
pub struct Mending {
    /// Make again what is derived.
    pub rebuilds: bool,
    /// Give up the files of rows that cannot be read, and the content that is not what its digest says.
    pub drops_damaged: bool,
}

#[derive(Debug, Serialize)]
pub struct Damage {
    pub path: String,
    pub fault: String,
    pub derived: bool,
    pub mended: bool,
}

#[derive(Debug, Default)]
pub struct Verified {
    pub files: usize,
    pub rows: usize,
    pub captures: usize,
    pub damage: Vec<Damage>,
}

impl Verified {
    fn note(&mut self, path: &Path, fault: impl ToString, derived: bool, mended: bool) {
        self.damage.push(Damage { path: path.to_string(), fault: fault.to_string(), derived, mended });
    }
}

const MISSING: &str = "it is missing";

impl Lake {
    /// Files that no commit names are no damage.
    pub async fn verify(&self, mending: Mending) -> Result<Verified, LakeError> {
        let mut verified = Verified::default();
        self.verify_checkpoints(mending, &mut verified).await?;
        if !verified.damage.is_empty() {
            // This view may have come from a false checkpoint.
            return Self::open(self.store.clone()).await?.verify_contents(mending, verified).await;
        }
        self.verify_contents(mending, verified).await
    }

    async fn verify_contents(&self, mending: Mending, mut verified: Verified) -> Result<Verified, LakeError> {
        if let Err(error @ LakeError::TooNew(_)) = self.rules().await {
            verified.note(&"rules".into(), error, false, false);
        }
        for document in self.snapshot().await?.documents() {
            match self.unless_replaced(self.read_document(&document).await).await {
                Err(LakeError::Missing(path)) => verified.note(&path, MISSING, false, false),
                Ok(Some(content)) if serde_json::from_slice::<serde_json::Value>(&content).is_err() => {
                    verified.note(&document.path(), "it is no JSON", false, false)
                }
                outcome => drop(outcome?),
            }
        }
        let (mut examined, mut captures) = (BTreeSet::new(), BTreeSet::new());
        let mut has_missed = true;
        while std::mem::take(&mut has_missed) {
            for file in self.snapshot().await?.files().filter(|file| examined.insert(file.path.clone())) {
                has_missed |= !self.verify_file(file, mending, &mut captures, &mut verified).await?;
            }
        }
        verified.captures = captures.len();
        let checks: Vec<_> = captures.iter().map(|address| self.capture_fault(address)).collect();
        let faults: Vec<_> = futures::stream::iter(checks).buffered(CONCURRENT_REQUESTS / 4).try_collect().await?;
        let faults: Vec<_> =
            captures.iter().zip(faults).filter_map(|(address, fault)| Some((address, fault?))).collect();
        // Retention may have taken some since their rows were read.
        let mut unused = faults.iter().map(|(address, _)| (*address).clone()).collect();
        self.strike_used(&mut unused, 0).await.ok();
        for (address, fault) in
            faults.into_iter().filter(|(address, fault)| *fault != MISSING || !unused.contains(address))
        {
            if mending.drops_damaged {
                self.store.delete(&address.0).await?;
            }
            verified.note(&address.0, fault, false, false);
        }
        Ok(verified)
    }

    async fn capture_fault(&self, address: &Address) -> Result<Option<&'static str>, LakeError> {
        let Some(content) = self.content(address).await? else { return Ok(Some(MISSING)) };
        Ok((address.0.filename() != Some(&content_digest(&content))).then_some("its content has another digest"))
    }

    /// `false` when the file has been replaced meanwhile.
    async fn verify_file(
        &self,
        file: &Arc<DataFile>,
        mending: Mending,
        captures: &mut BTreeSet<Address>,
        verified: &mut Verified,
    ) -> Result<bool, LakeError> {
        let (sweeps, mut contents, mut change) =
            (self.known_snapshot().await.sweeps(), Contents::default(), Change::default());
        let read = Fetched::from(&self.store, file).await.and_then(|fetched| {
            fetched.all()?.try_for_each(|rows| {
                let rows = rows?;
                contents.add(file.kind, &rows);
                captures.extend((file.kind == Kind::Capture).then(|| addresses(&rows)).into_iter().flatten().flatten());
                Ok(())
            })
        });
        let fault = match self.unless_replaced(read).await {
            Ok(None) => return Ok(false),
            Ok(Some(())) => None,
            Err(LakeError::Missing(_)) => Some(MISSING.to_owned()),
            Err(LakeError::Damaged { cause, .. }) => Some(cause),
            Err(error) => return Err(error),
        };
        verified.files += 1;
        verified.rows += contents.rows;
        if let Some(fault) = fault {
            change.removes.push(file.clone());
            verified.note(&file.path, fault, false, mending.drops_damaged && change.land(self, sweeps).await?);
        } else if file.tags.as_ref().is_none_or(|tags| {
            (&tags.runs, &tags.projects, tags.failures)
                != (&contents.tags.runs, &contents.tags.projects, contents.tags.failures)
        }) {
            if mending.rebuilds {
                let mut rewrite = Rewrite::of(self, file).await?;
                while let Some(rows) = rewrite.next_batch()? {
                    rewrite.replace(rows)?;
                }
                rewrite.finish(self, &mut change).await?;
            }
            let is_mended = mending.rebuilds && change.land(self, sweeps).await?;
            verified.note(&file.path, "the log lists other runs, projects or failures than it holds", true, is_mended);
        }
        Ok(true)
    }

    /// The latest checkpoint must be what the one before it and the commits between them give.
    async fn verify_checkpoints(&self, mending: Mending, verified: &mut Verified) -> Result<(), LakeError> {
        let pointer = checkpoint::pointer(&self.store).await?;
        let checkpoints = Listing::from(&self.store, 0).await?.checkpoints;
        let Some((latest, earlier)) = checkpoints.split_last() else { return Ok(()) };
        let mut replayed = Some(checkpoint::newest_sound(&self.store, earlier).await?.unwrap_or_default());
        while let Some(snapshot) = replayed.as_mut().filter(|snapshot| snapshot.commits <= *latest) {
            let (version, path) = (snapshot.commits, log::commit_path(snapshot.commits));
            match self.store.read(&path).await?.map(|commit| log::decode(&path, &commit)) {
                Some(Ok(actions)) => snapshot.apply(version, actions)?,
                // The checkpoint stands in for it.
                _ => replayed = None,
            }
        }
        let stored = checkpoint::newest_sound(&self.store, &[*latest]).await?;
        let state = |snapshot: &Snapshot| log::encode(&snapshot.actions()[2..]).ok();
        let (path, fault) = match (&stored, &replayed) {
            (None, _) => (checkpoint::path(*latest), "it cannot be read"),
            (Some(stored), Some(replayed)) if state(stored) != state(replayed) => {
                (checkpoint::path(*latest), "it differs from the commits before it")
            }
            // A crash can leave it absent or behind, which harms no reader.
            _ if pointer > Some(*latest) => (checkpoint::pointer_path(), "it names a checkpoint that is missing"),
            _ => return Ok(()),
        };
        let sound = replayed.or(stored).filter(|_| mending.rebuilds);
        if let Some(snapshot) = &sound {
            checkpoint::write(&self.store, snapshot).await?;
        }
        verified.note(&path, fault, true, sound.is_some());
        Ok(())
    }
}
