//! The lake at one version.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::NaiveDate;
use object_store::path::Path;

use crate::log::{self, Action, Add, Txn};
use crate::{Kind, LakeError};

/// The tag of a file that lists the [`run_tag`](crate::run_tag)s of its rows: sorted, little-endian, in base64.
pub(crate) const RUNS_TAG: &str = "testlake.runs";

/// The Delta application whose version counts the sweeps of files that no commit names.
pub(crate) const SWEEPS: &str = "testlake/sweeps";

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// How many commits it includes, which is also the number of the next.
    pub(crate) commits: u64,
    table: [Action; 2],
    files: BTreeMap<Path, Arc<DataFile>>,
    offsets: BTreeMap<String, i64>,
}

#[derive(Debug)]
pub struct DataFile {
    pub kind: Kind,
    pub day: NaiveDate,
    /// From the lake's root.
    pub path: Path,
    pub size_bytes: u64,
    /// It was added by this commit or an earlier one.
    pub(crate) version: u64,
    /// `None` for a file that another engine wrote.
    runs: Option<Vec<u32>>,
    pub(crate) add: Add,
}

impl DataFile {
    fn new(add: Add, version: u64) -> Result<Self, LakeError> {
        let partition = |column| add.partition_values.get(column).map_or("", String::as_str);
        let (Some(kind), Ok(day)) = (Kind::from_name(partition("kind")), partition("day").parse()) else {
            return Err(LakeError::damaged(&add.path, "its kind or day is unknown"));
        };
        let tag = add.tags.as_ref().and_then(|tags| STANDARD.decode(tags.get(RUNS_TAG)?).ok());
        let runs = tag.map(|bytes| bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect());
        let path = table_path(&add.path)?;
        Ok(Self { kind, day, path, size_bytes: add.size, version, runs, add })
    }

    /// From 1970.
    pub(crate) fn day_number(&self) -> i32 {
        (self.day - chrono::DateTime::UNIX_EPOCH.date_naive()).num_days() as i32
    }

    /// `false` proves that no row has this [`run_tag`](crate::run_tag).
    pub fn may_hold(&self, tag: u32) -> bool {
        self.runs.as_ref().is_none_or(|runs| runs.binary_search(&tag).is_ok())
    }
}

fn table_path(in_log: &str) -> Result<Path, LakeError> {
    Path::from_url_path(format!("{}/{in_log}", log::TABLE_FOLDER)).map_err(|cause| LakeError::damaged(in_log, cause))
}

pub(crate) fn runs_tag_text(sorted_tags: impl Iterator<Item = u32>) -> String {
    STANDARD.encode(sorted_tags.flat_map(u32::to_le_bytes).collect::<Vec<u8>>())
}

impl Snapshot {
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.values()
    }

    /// The next offset to read from a Kafka partition, unless it is new to the lake.
    pub fn offset(&self, partition: &str) -> Option<i64> {
        self.offsets.get(partition).copied()
    }

    pub fn holds(&self, file: &Path) -> bool {
        self.files.contains_key(file)
    }

    pub(crate) fn sweeps(&self) -> i64 {
        self.offset(SWEEPS).unwrap_or_default()
    }

    /// Applies all of a commit or a checkpoint, or nothing.
    pub(crate) fn apply(&mut self, version: u64, mut actions: Vec<Action>) -> Result<(), LakeError> {
        actions.iter().try_for_each(Action::check_supported)?;
        let added = actions.iter_mut().filter_map(|action| action.add.take()).map(|add| DataFile::new(add, version));
        let added: Vec<DataFile> = added.collect::<Result<_, _>>()?;
        for action in actions {
            if let Some(remove) = &action.remove {
                self.files.remove(&table_path(&remove.path).unwrap_or_default());
            } else if let Some(txn) = action.txn {
                self.offsets.insert(txn.app_id, txn.version);
            } else if action.protocol.is_some() {
                self.table[0] = action;
            } else if action.meta_data.is_some() {
                self.table[1] = action;
            }
        }
        self.files.extend(added.into_iter().map(|file| (file.path.clone(), Arc::new(file))));
        self.commits = version + 1;
        Ok(())
    }

    /// The actions that give this snapshot from nothing.
    pub(crate) fn actions(&self) -> Vec<Action> {
        let txns = self.offsets.iter().map(|(app_id, version)| Txn { app_id: app_id.clone(), version: *version });
        let txns = txns.map(|txn| Action { txn: Some(txn), ..Action::default() });
        let adds = self.files().map(|file| Action { add: Some(file.add.clone()), ..Action::default() });
        self.table.iter().cloned().chain(txns).chain(adds).collect()
    }
}
