//! What a reader of some projects sees of the lake. Every question reads through this, so no other code keeps projects apart.
//!
//! The log tells which files may hold a project, a footer which row groups, and the column `project` which rows.
//! What the log or a footer says of shared rows is hidden too: a plan, or whether a query fails, would give it away.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use testlake_proto::Projects;

use crate::tags::project_tag;
use crate::{DataFile, Kind, LakeError, RowGroup, Snapshot, documents};

impl Snapshot {
    /// With only the files that may hold these projects, and only their documents.
    pub fn within(self: Arc<Self>, projects: &Projects) -> Arc<Self> {
        let Projects::Only(names) = projects else { return self };
        let tags: Vec<String> = names.iter().map(|name| project_tag(name)).collect();
        let may_hold = |file: &DataFile| {
            names_projects(file.kind)
                && file.tags.as_ref().is_none_or(|own| tags.iter().any(|tag| own.projects.contains(tag)))
        };
        let is_own_document = |app_id: &str| {
            app_id.strip_prefix(documents::APP_PREFIX).is_some_and(|tag| tags.iter().any(|own| own == tag))
        };
        let foreign =
            |file: &DataFile| file.tags.as_ref().is_some_and(|own| own.projects.iter().any(|tag| !tags.contains(tag)));
        let mut part = self.part(may_hold, is_own_document);
        part.shared = part.files().filter(|file| foreign(file)).map(|file| file.path.clone()).collect();
        part.into()
    }

    /// Of these files, those that may hold rows of this project and one of these runs, and a failure if so asked.
    pub fn files_with<'a>(
        &self,
        files: impl Iterator<Item = &'a Arc<DataFile>>,
        project: Option<&str>,
        runs: Option<&[u32]>,
        failure: bool,
    ) -> Vec<Arc<DataFile>> {
        let project = project.map(project_tag);
        let may_hold = |file: &DataFile| {
            runs.is_none_or(|runs| runs.iter().any(|run| file.may_hold(*run)))
                && (!failure || file.may_hold_failures())
                && file
                    .tags
                    .as_ref()
                    .zip(project.as_ref())
                    .is_none_or(|(tags, project)| tags.projects.contains(project))
        };
        files.filter(|file| may_hold(file) || self.shared.contains(&file.path)).cloned().collect()
    }
}

fn names_projects(kind: Kind) -> bool {
    !matches!(kind, Kind::Reject | Kind::Seal)
}

pub(crate) enum Visible {
    All,
    Nothing,
    /// With the range of their times.
    Rows(BooleanBuffer, Range<i64>),
}

impl Visible {
    pub(crate) async fn of(group: &RowGroup, projects: &BTreeSet<String>) -> Result<Self, LakeError> {
        match group.has_one_of("project", projects) {
            _ if !names_projects(group.file.file.kind) => return Ok(Self::Nothing),
            Some(true) => return Ok(Self::All),
            Some(false) => return Ok(Self::Nothing),
            None => {}
        }
        let rows = group.fetch().await?.read(&["project", "started_at"], None)?;
        let column = rows.column(0).as_dictionary::<Int32Type>();
        let is_own: Vec<bool> = column
            .values()
            .as_string::<i32>()
            .iter()
            .map(|name| name.is_some_and(|name| projects.contains(name)))
            .collect();
        let own: BooleanBuffer = column.keys_iter().map(|entry| entry.is_some_and(|entry| is_own[entry])).collect();
        let times = rows.column(1).as_primitive::<TimestampMicrosecondType>().values();
        let times = || own.set_indices().map(|row| times[row]);
        let Some((first, last)) = times().min().zip(times().max()) else { return Ok(Self::Nothing) };
        Ok(Self::Rows(own, first..last.saturating_add(1)))
    }
}

/// A dictionary keeps the texts of rows that were left out, and an Arrow answer or an error could carry them.
pub(crate) fn without_unused_texts(rows: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let rebuilt = |column: &ArrayRef| match column.as_any_dictionary_opt() {
        Some(_) => cast(&cast(column, &DataType::Utf8)?, column.data_type()),
        None => Ok(column.clone()),
    };
    RecordBatch::try_new(rows.schema(), rows.columns().iter().map(rebuilt).collect::<Result<_, _>>()?)
}
