//! Purging whole runs.

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};

use super::{Edit, Extent};
use crate::captures::Address;
use crate::change::addresses;
use crate::keys::{Keys, run_tag};
use crate::seals::PURGED;
use crate::{DataFile, Kind, Lake, LakeError, files};

pub(super) struct RunPurge(Extent);

impl RunPurge {
    /// Deletes the captures that only these runs have. It comes first because only their rows can name them.
    pub(super) async fn prepare(lake: &Lake, extent: Extent, is_rehearsal: bool) -> Result<Self, LakeError> {
        let (purge, snapshot) = (Self(extent), lake.snapshot().await?);
        let (mut places, mut doomed, mut needed) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for file in snapshot
            .files()
            .filter(|file| file.kind == Kind::Capture || (file.kind == Kind::Run && purge.may_touch(file)))
        {
            for rows in files::read(&lake.store, file, Some(vec!["project", "package", "run_id", "digest"])).await? {
                let chosen = purge.0.chooses(&rows);
                if file.kind == Kind::Capture {
                    addresses(&rows).zip(chosen).for_each(|(address, is_chosen)| {
                        if is_chosen { &mut doomed } else { &mut needed }.extend(address)
                    });
                } else {
                    let [projects, packages] = ["project", "package"].map(|column| rows[column].as_string::<i32>());
                    places.extend(
                        (0..rows.num_rows())
                            .filter(|row| chosen[*row])
                            .map(|row| format!("{}/{}", projects.value(row), packages.value(row))),
                    );
                }
            }
        }
        if purge.0.run_id.is_some() && places.len() > 1 {
            return Err(LakeError::Location(format!(
                "that run id is in {}; add --project and --package",
                Vec::from_iter(places).join(", ")
            )));
        }
        for address in doomed.difference(&needed).filter(|_| !is_rehearsal) {
            lake.store.delete(&address.0).await?;
        }
        Ok(purge)
    }

    pub(super) fn may_touch(&self, file: &DataFile) -> bool {
        file.kind != Kind::Reject && self.0.run_id.as_ref().is_none_or(|id| file.may_hold(run_tag(id)))
    }

    pub(super) fn edit(&self, kind: Kind, rows: &RecordBatch, edit: &mut Edit) -> Result<RecordBatch, LakeError> {
        let doomed = self.0.chooses(rows);
        for stretch in Keys::of(kind, rows).stretches.into_iter().filter(|stretch| doomed[stretch.rows.start]) {
            edit.seals.add(stretch.run_scope, stretch.run_key, PURGED);
            // A report that named no run can come again under another id.
            stretch.home.into_iter().for_each(|(report, _)| edit.seals.add(stretch.scope, report, PURGED));
            edit.runs.insert(stretch.run_key);
            edit.rows += stretch.rows.len();
        }
        edit.change.without(kind, rows, &doomed)
    }

    /// Of a whole project, also those that no row ever named.
    pub(super) async fn stray_captures(&self, lake: &Lake) -> Result<Vec<Address>, LakeError> {
        match &self.0 {
            Extent { project: Some(project), package: None, run_id: None } => lake.stored_captures(Some(project)).await,
            _ => Ok(Vec::new()),
        }
    }
}
