//! Seals keep out the rows that were purged or revised, whenever they are sent again.
//!
//! A seal is the hash of a row's position, or of a whole run. It holds nothing of what was masked.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;

use crate::clock::DAY_MS;
use crate::files::Draft;
use crate::keys::{Key, Scope};
use crate::texts::Texts;
use crate::{Kind, LakeError};

/// No revision passes this seal.
pub(crate) const PURGED: u64 = i64::MAX as u64;

/// For each position, the highest revision that is kept out.
#[derive(Default)]
pub(crate) struct Seals(pub(crate) BTreeMap<(Scope, Key), u64>);

impl Seals {
    pub(crate) fn add(&mut self, scope: Scope, position: Key, revision: u64) {
        let sealed = self.0.entry((scope, position)).or_default();
        *sealed = revision.max(*sealed);
    }

    pub(crate) fn get(&self, scope: Scope, position: Key) -> Option<u64> {
        self.0.get(&(scope, position)).copied()
    }

    pub(crate) fn read(rows: &RecordBatch) -> Self {
        let mut seals = Self::default();
        for (row, revision) in rows["revision"].as_primitive::<Int64Type>().iter().enumerate() {
            let (scope, position) = Texts::of(&rows["seal"]).at(row).split_once('/').unwrap_or_default();
            if let (Ok(scope), Ok(position)) = (Scope::from_str_radix(scope, 16), Key::from_str_radix(position, 16)) {
                seals.add(scope, position, revision.unwrap_or_default().unsigned_abs());
            }
        }
        seals
    }

    /// Their file, if there are any.
    pub(crate) fn draft(&self, now_ms: i64) -> Result<Option<Draft>, LakeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let seals =
            StringArray::from_iter_values(self.0.keys().map(|(scope, position)| format!("{scope:x}/{position:x}")));
        let revisions = Int64Array::from_iter_values(self.0.values().map(|revision| *revision as i64));
        let rows = RecordBatch::try_new(Kind::Seal.schema(), vec![Arc::new(seals) as ArrayRef, Arc::new(revisions)]);
        let mut draft = Draft::new(Kind::Seal, (now_ms / DAY_MS) as i32)?;
        draft.add(&rows.map_err(LakeError::encoding)?)?;
        Ok(Some(draft))
    }
}
