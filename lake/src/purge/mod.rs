//! Taking a run, a project or a leaked value out of the lake for good.
//!
//! Files are rewritten a few at a time, each commit with the seals that keep the old rows out. A purge that is
//! interrupted is finished by running it again.

mod documents;
mod runs;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::HashSet;
use object_store::path::Path;
use testlake_redact::Eraser;

use crate::captures::Address;
use crate::change::Change;
use crate::log;
use crate::rewrite::Rewrite;
use crate::seals::Seals;
use crate::{DataFile, Kind, Lake, LakeError, files};
use runs::RunPurge;
use value::ValuePurge;

const FILES_PER_COMMIT: usize = 64;

/// Which rows a purge looks at. An absent part chooses all.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    pub project: Option<String>,
    pub package: Option<String>,
    pub run_id: Option<String>,
}

pub enum Target {
    /// Every run in the extent.
    Runs,
    /// Images are read in the runs whose texts hold the value, or in all.
    Value { eraser: Box<Eraser>, reads_all_images: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    pub runs: usize,
    pub rows: usize,
    /// Captures whose content was deleted or rewritten.
    pub captures: usize,
    /// Images and clips that may show the value, and could not be read.
    pub unread_images: usize,
}

enum Editor {
    Runs(RunPurge),
    Value(Box<ValuePurge>),
}

/// The work on a few files, which lands in one commit.
#[derive(Default)]
struct Edit {
    change: Change,
    seals: Seals,
    rows: usize,
    runs: BTreeSet<u128>,
}

impl Lake {
    /// With `is_rehearsal` it only counts.
    pub async fn purge(&self, target: Target, extent: Extent, is_rehearsal: bool) -> Result<Purged, LakeError> {
        let mut editor = match target {
            Target::Runs => Editor::Runs(RunPurge::prepare(self, extent.clone()).await?),
            Target::Value { eraser, reads_all_images } => {
                Editor::Value(ValuePurge::new(*eraser, extent.clone(), reads_all_images, is_rehearsal).into())
            }
        };
        let (mut examined, mut released, mut runs, mut rows) =
            (HashSet::<Path>::default(), BTreeSet::new(), BTreeSet::new(), 0);
        loop {
            let snapshot = self.snapshot().await?;
            let mut waiting: Vec<_> = snapshot
                .files()
                .filter(|file| file.kind != Kind::Seal && !examined.contains(&file.path))
                .cloned()
                .collect();
            if waiting.is_empty() {
                break;
            }
            // Captures last, when it is known which runs hold the value.
            waiting.sort_by_key(|file| file.kind == Kind::Capture);
            for some in waiting.chunks(FILES_PER_COMMIT) {
                let sweeps = self.snapshot().await?.sweeps();
                let edit = self.edit(some, &mut editor, is_rehearsal).await;
                let Some(edit) = self.unless_replaced(edit).await? else { break };
                if !edit.change.land(self, sweeps).await? {
                    if let Editor::Value(value) = &mut editor {
                        value.forget_written();
                    }
                    break;
                }
                edit.change.delete_removed(self).await?;
                examined.extend(
                    some.iter().map(|file| file.path.clone()).chain(edit.change.adds.iter().map(files::path_of)),
                );
                released.extend(edit.change.released);
                runs.extend(edit.runs);
                rows += edit.rows;
            }
        }
        rows += self.purge_documents(&mut editor, &extent, is_rehearsal).await?;
        let mut purged = Purged { runs: runs.len(), rows, captures: released.len(), unread_images: 0 };
        match &mut editor {
            Editor::Value(value) => {
                purged.unread_images = value.unread_images();
                released.extend(value.stray_captures(self).await?);
            }
            Editor::Runs(runs) => released.extend(runs.stray_captures(self).await?),
        }
        if !is_rehearsal {
            self.sweep_purged(released).await?;
        }
        Ok(purged)
    }

    async fn edit(&self, some: &[Arc<DataFile>], editor: &mut Editor, is_rehearsal: bool) -> Result<Edit, LakeError> {
        let mut edit = Edit::default();
        for file in some {
            if matches!(editor, Editor::Runs(runs) if !runs.may_touch(file)) {
                continue;
            }
            let mut rewrite = Rewrite::of(self, file).await?;
            while let Some(rows) = rewrite.next_batch()? {
                let known_rows = edit.rows;
                let edited = match editor {
                    Editor::Runs(runs) => runs.edit(file.kind, &rows, &mut edit)?,
                    Editor::Value(value) => value.edit(self, file.kind, &rows, &mut edit).await?,
                };
                if edit.rows > known_rows && !is_rehearsal {
                    rewrite.replace(edited)?;
                }
            }
            rewrite.finish(self, &mut edit.change).await?;
        }
        if !is_rehearsal {
            edit.change.write(self, edit.seals.draft(self.store.now_ms())?).await?;
        }
        Ok(edit)
    }

    /// Deletes the files that no commit names, since a crashed writer's can hold anything, and the captures that no row
    /// needs any more.
    async fn sweep_purged(&self, mut released: BTreeSet<Address>) -> Result<(), LakeError> {
        self.sweep_at_once(&log::TABLE_FOLDER.into()).await?;
        self.sweep_at_once(&crate::documents::FOLDER.into()).await?;
        released.extend(self.noted_captures().await?);
        self.release_captures(released.clone(), i64::MAX).await?;
        self.settle_abandoned(&released).await
    }
}

impl Extent {
    fn chooses(&self, rows: &RecordBatch) -> Vec<bool> {
        use arrow::array::AsArray;
        let mut chosen = vec![true; rows.num_rows()];
        for (column, wanted) in [("project", &self.project), ("package", &self.package), ("run_id", &self.run_id)] {
            match (rows.column_by_name(column), wanted) {
                (_, None) => {}
                (None, Some(_)) => chosen.fill(false),
                (Some(cells), wanted) => chosen
                    .iter_mut()
                    .zip(cells.as_string::<i32>())
                    .for_each(|(is_chosen, cell)| *is_chosen &= cell == wanted.as_deref()),
            }
        }
        chosen
    }
}
