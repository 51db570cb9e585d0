//! The lake at one version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::NaiveDate;
use object_store::path::Path;

use crate::clock::DAY_MS;
use crate::log::{self, Action, Add, Txn};
use crate::tags::Tags;
use crate::{Kind, LakeError, documents};

/// The Delta application whose version counts the sweeps of files that no commit names.
pub(crate) const SWEEPS: &str = "testlake/sweeps";

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// How many commits it includes, which is also the number of the next.
    pub(crate) commits: u64,
    table: [Action; 2],
    /// By kind.
    files: [BTreeMap<Path, Arc<DataFile>>; Kind::ALL.len()],
    pub(crate) offsets: BTreeMap<String, i64>,
    /// For a reader of some projects: the files that hold others too.
    pub(crate) shared: BTreeSet<Path>,
}

/// How far a Kafka partition has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The next to read.
    pub offset: i64,
    /// Tells the message before it from one with the same offset in a topic that was made anew. 0 if there was none.
    pub mark: i64,
}

pub(crate) fn mark_id(partition: &str) -> String {
    format!("{partition}/mark")
}

#[derive(Debug)]
pub struct DataFile {
    pub kind: Kind,
    pub day: NaiveDate,
    /// From the lake's root.
    pub path: Path,
    pub size_bytes: u64,
    /// The lake has held its rows since this commit or an earlier one.
    pub(crate) version: u64,
    /// `None` for a file that another engine wrote.
    pub(crate) tags: Option<Tags>,
    pub(crate) add: Add,
}

impl DataFile {
    fn new(add: Add, version: u64) -> Result<Self, LakeError> {
        let partition = |column| add.partition_values.get(column).map_or("", String::as_str);
        let (Some(kind), Ok(day)) = (Kind::from_name(partition("kind")), partition("day").parse()) else {
            return Err(LakeError::damaged(&add.path, "its kind or day is unknown"));
        };
        let tags = add.tags.as_ref().and_then(Tags::from_texts);
        let version = tags.as_ref().and_then(|tags| tags.inherited_from).unwrap_or(version);
        let path = table_path(&add.path)?;
        Ok(Self { kind, day, path, size_bytes: add.size, version, tags, add })
    }

    /// Its entry in the log, less the tags: enough for another process to read it.
    pub fn entry(&self) -> Result<String, LakeError> {
        serde_json::to_string(&Add { tags: None, ..self.add.clone() }).map_err(LakeError::encoding)
    }

    pub fn from_entry(entry: &str) -> Result<Self, LakeError> {
        Self::new(serde_json::from_str(entry).map_err(LakeError::encoding)?, 0)
    }

    /// From 1970.
    pub(crate) fn day_number(&self) -> i32 {
        (self.day - chrono::DateTime::UNIX_EPOCH.date_naive()).num_days() as i32
    }

    /// Of its day, in microseconds.
    pub fn times(&self) -> std::ops::Range<i64> {
        let start = |day: i32| i64::from(day) * DAY_MS * 1000;
        start(self.day_number())..start(self.day_number() + 1)
    }

    /// 0 where the log does not say.
    pub fn rows(&self) -> usize {
        let stats: Option<serde_json::Value> =
            self.add.stats.as_ref().and_then(|stats| serde_json::from_str(stats).ok());
        stats.and_then(|stats| stats["numRecords"].as_u64()).unwrap_or_default() as usize
    }

    pub fn may_hold_failures(&self) -> bool {
        self.tags.as_ref().is_none_or(|tags| tags.failures > 0)
    }

    /// `false` proves that no row has this [`run_tag`](crate::run_tag).
    pub fn may_hold(&self, tag: u32) -> bool {
        self.tags.as_ref().is_none_or(|tags| tags.runs.contains(&tag))
    }
}

fn table_path(in_log: &str) -> Result<Path, LakeError> {
    Path::from_url_path(format!("{}/{in_log}", log::TABLE_FOLDER)).map_err(|cause| LakeError::damaged(in_log, cause))
}

impl Snapshot {
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.iter().flat_map(BTreeMap::values)
    }

    pub fn files_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files[kind as usize].values()
    }

    fn add(&mut self, file: Arc<DataFile>) {
        self.files[file.kind as usize].insert(file.path.clone(), file);
    }

    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// `None` for a Kafka partition that is new to the lake.
    pub fn position(&self, partition: &str) -> Option<Position> {
        Some(Position {
            offset: *self.offsets.get(partition)?,
            mark: self.offsets.get(&mark_id(partition)).copied().unwrap_or_default(),
        })
    }

    pub fn holds(&self, file: &Path) -> bool {
        self.files.iter().any(|files| files.contains_key(file))
            || (file.as_ref().starts_with(documents::FOLDER)
                && self.documents().iter().any(|document| document.path() == *file))
    }

    /// For reading alone.
    pub(crate) fn part(&self, keeps_file: impl Fn(&DataFile) -> bool, keeps_app: impl Fn(&str) -> bool) -> Self {
        let offsets = self.offsets.iter().filter(|(app_id, _)| keeps_app(app_id));
        let offsets = offsets.map(|(app_id, version)| (app_id.clone(), *version)).collect();
        let mut part = Self { commits: self.commits, offsets, ..Self::default() };
        self.files().filter(|file| keeps_file(file)).for_each(|file| part.add(file.clone()));
        part
    }

    pub(crate) fn created_ms(&self) -> i64 {
        self.table[1].meta_data.as_ref().and_then(|table| table["createdTime"].as_i64()).unwrap_or_default()
    }

    pub(crate) fn sweeps(&self) -> i64 {
        self.offsets.get(SWEEPS).copied().unwrap_or_default()
    }

    /// Applies all of a commit or a checkpoint, or nothing.
    pub(crate) fn apply(&mut self, version: u64, mut actions: Vec<Action>) -> Result<(), LakeError> {
        actions.iter().try_for_each(Action::check_supported)?;
        let added = actions.iter_mut().filter_map(|action| action.add.take()).map(|add| DataFile::new(add, version));
        let added: Vec<DataFile> = added.collect::<Result<_, _>>()?;
        for action in actions {
            if let Some(remove) = &action.remove {
                let path = table_path(&remove.path).unwrap_or_default();
                self.files.iter_mut().for_each(|files| drop(files.remove(&path)));
            } else if let Some(txn) = action.txn {
                self.offsets.insert(txn.app_id, txn.version);
            } else if action.protocol.is_some() {
                self.table[0] = action;
            } else if action.meta_data.is_some() {
                self.table[1] = action;
            }
        }
        added.into_iter().for_each(|file| self.add(file.into()));
        self.commits = version + 1;
        Ok(())
    }

    /// Takes over the entries that `earlier` has too, since readers know a file by its entry.
    pub(crate) fn continuing(mut self, earlier: &Self) -> Self {
        for (path, file) in self.files.iter_mut().flatten() {
            *file = earlier.files[file.kind as usize]
                .get(path)
                .filter(|known| known.add.tags == file.add.tags)
                .unwrap_or(file)
                .clone();
        }
        self
    }

    /// The actions that give this snapshot from nothing.
    pub(crate) fn actions(&self) -> Vec<Action> {
        let txns = self.offsets.iter().map(|(app_id, version)| Txn { app_id: app_id.clone(), version: *version });
        let txns = txns.map(|txn| Action { txn: Some(txn), ..Action::default() });
        let adds = self.files().map(|file| Action { add: Some(file.add.clone()), ..Action::default() });
        self.table.iter().cloned().chain(txns).chain(adds).collect()
    }
}
