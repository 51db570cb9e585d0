//! Editing a file a batch at a time. Nothing is encoded unless a batch changes.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::change::Change;
use crate::files::{Batches, Draft, Fetched};
use crate::{DataFile, Lake, LakeError};

pub(crate) struct Rewrite {
    file: Arc<DataFile>,
    fetched: Fetched,
    batches: Batches<(RecordBatch, bool)>,
    /// The batch that was given out last, or what replaces it, and whether it ends a row group.
    current: Option<(RecordBatch, bool)>,
    passed: usize,
    draft: Option<Draft>,
}

impl Rewrite {
    pub(crate) async fn of(lake: &Lake, file: &Arc<DataFile>) -> Result<Self, LakeError> {
        let fetched = Fetched::from(&lake.store, file).await?;
        Ok(Self { file: file.clone(), batches: fetched.by_group()?, fetched, current: None, passed: 0, draft: None })
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RecordBatch>, LakeError> {
        if let Some(batch) = self.current.take() {
            self.passed += 1;
            self.draft.iter_mut().try_for_each(|draft| copy(draft, &batch))?;
        }
        self.current = self.batches.next().transpose()?;
        Ok(self.current.as_ref().map(|(rows, _)| rows.clone()))
    }

    /// Puts `rows` in the place of the batch that was given out last.
    pub(crate) fn replace(&mut self, rows: RecordBatch) -> Result<(), LakeError> {
        if self.draft.is_none() {
            let mut draft = Draft::after(&[&self.file])?;
            self.fetched.by_group()?.take(self.passed).try_for_each(|batch| copy(&mut draft, &batch?))?;
            self.draft = Some(draft);
        }
        self.current = self.current.take().map(|(_, ends_group)| (rows, ends_group));
        Ok(())
    }

    /// Leaves the `doomed` rows out of that batch, and releases their captures.
    pub(crate) fn remove(&mut self, doomed: &[bool], change: &mut Change) -> Result<(), LakeError> {
        match &self.current {
            Some((rows, _)) if doomed.contains(&true) => self.replace(change.without(self.file.kind, rows, doomed)?),
            _ => Ok(()),
        }
    }

    /// After the last batch.
    pub(crate) async fn finish(self, lake: &Lake, change: &mut Change) -> Result<(), LakeError> {
        change.removes.extend(self.draft.is_some().then_some(self.file));
        change.write(lake, self.draft).await
    }
}

fn copy(draft: &mut Draft, (rows, ends_group): &(RecordBatch, bool)) -> Result<(), LakeError> {
    draft.add(rows)?;
    if *ends_group { draft.end_row_group() } else { Ok(()) }
}
