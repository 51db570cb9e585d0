//! Purging whole runs.

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};

use super::{Edit, Extent};
use crate::captures::Address;
use crate::files::Fetched;
use crate::keys::{self, run_tag};
use crate::seals::PURGED;
use crate::{DataFile, Kind, Lake, LakeError};

pub(super) struct RunPurge(Extent);

impl RunPurge {
    pub(super) async fn prepare(lake: &Lake, extent: Extent) -> Result<Self, LakeError> {
        let purge = Self(extent);
        let places = loop {
            if let Some(places) = lake.unless_replaced(purge.places(lake).await).await? {
                break places;
            }
        };
        if places.len() > 1 {
            return Err(LakeError::Location(format!(
                "that run id is in {}; add --project and --package",
                Vec::from_iter(places).join(", ")
            )));
        }
        Ok(purge)
    }

    /// The projects and packages that have the run id.
    async fn places(&self, lake: &Lake) -> Result<BTreeSet<String>, LakeError> {
        let (snapshot, mut places) = (lake.snapshot().await?, BTreeSet::new());
        for file in
            snapshot.files().filter(|file| self.0.run_id.is_some() && file.kind == Kind::Run && self.may_touch(file))
        {
            for rows in Fetched::from(&lake.store, file).await?.columns(&["project", "package", "run_id"])? {
                let rows = rows?;
                let [projects, packages] = ["project", "package"].map(|column| rows[column].as_string::<i32>());
                let chosen = self.0.chooses(&rows).into_iter().enumerate().filter(|(_, is_chosen)| *is_chosen);
                places.extend(chosen.map(|(row, _)| format!("{}/{}", projects.value(row), packages.value(row))));
            }
        }
        Ok(places)
    }

    pub(super) fn may_touch(&self, file: &DataFile) -> bool {
        file.kind != Kind::Reject && self.0.run_id.as_ref().is_none_or(|id| file.may_hold(run_tag(id)))
    }

    pub(super) fn edit(&self, kind: Kind, rows: &RecordBatch, edit: &mut Edit) -> Result<RecordBatch, LakeError> {
        let doomed = self.0.chooses(rows);
        for stretch in keys::stretches(kind, rows).into_iter().filter(|stretch| doomed[stretch.rows.start]) {
            edit.seals.add(stretch.run_scope, stretch.run_key, PURGED);
            // A report that named no run can come again under another id.
            stretch.home.into_iter().for_each(|(report, _)| edit.seals.add(stretch.scope, report, PURGED));
            edit.runs.insert(stretch.run_key);
            edit.rows += stretch.rows.len();
        }
        edit.change.without(kind, rows, &doomed)
    }

    /// Of a whole project, also those that no row ever named.
    pub(super) async fn stray_captures(&self, lake: &Lake) -> Result<BTreeSet<Address>, LakeError> {
        match &self.0 {
            Extent { project: Some(project), package: None, run_id: None } => lake.stored_captures(Some(project)).await,
            _ => Ok(BTreeSet::new()),
        }
    }
}
