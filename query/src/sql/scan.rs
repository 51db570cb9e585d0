//! The operator that reads row groups for SQL, through the lake's own reader.
//!
//! Its input is a list of what to read. Ballista shares out such a list among its tasks, and would not know how to
//! share out a leaf of ours.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt64Array};
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use datafusion::prelude::SessionConfig;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use testlake_lake::{DataFile, Kind, Lake, OpenFile, RowGroup};
use testlake_proto::{Problem, Projects};

use super::cache::Stretch;
use super::column::Column;
use super::grouping::Grouping;
use super::reading::{Passed, Reading};
use super::term::Term;
use super::top::{Leaders, Top};
use super::{Columns, table};
use crate::engine::{Session, external, internal};
use crate::scan::stretches;

/// Requests to the store that one partition has under way.
const READ_AHEAD: usize = 4;

/// In a session's settings: other processes run its plans, so a list must describe each file and not only name it.
pub(super) struct ForCluster;

/// What a scan reads, in a form that another process can be given.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Subject {
    kind: String,
    projects: Projects,
    pub(super) projection: Vec<usize>,
    /// Before the filters.
    pub(super) rows: usize,
}

/// Where its rows come from, in this process.
pub(super) struct Source {
    /// A scheduler has none.
    pub(super) lake: Option<Lake>,
    /// As the list has them.
    pub(super) opened: HashMap<String, Arc<OpenFile>>,
    pub(super) columns: Columns,
}

#[derive(Clone)]
pub(super) struct Scan {
    pub(super) subject: Subject,
    pub(super) table: SchemaRef,
    pub(super) filters: Arc<[Term]>,
    source: Arc<Source>,
    /// With it, the scan gives partial aggregates in place of rows.
    pub(super) grouping: Option<Arc<Grouping>>,
    top: Option<Top>,
    list: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl Subject {
    pub(super) fn table(&self) -> Result<SchemaRef> {
        Kind::from_name(&self.kind).map(table::schema).ok_or_else(|| external(internal("the kind of rows is unknown")))
    }
}

fn properties(schema: SchemaRef, list: &Arc<dyn ExecutionPlan>) -> Arc<PlanProperties> {
    let partitions = Partitioning::UnknownPartitioning(list.properties().partitioning.partition_count());
    PlanProperties::new(EquivalenceProperties::new(schema), partitions, EmissionType::Incremental, Boundedness::Bounded)
        .into()
}

impl Scan {
    pub(super) fn plan(
        session: &Session,
        kind: Kind,
        groups: Vec<RowGroup>,
        projection: Vec<usize>,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &SessionConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut opened, mut tasks) = (HashMap::default(), Vec::new());
        let is_sent = config.get_extension::<ForCluster>().is_some();
        let mut stretches = Vec::from_iter(stretches(&groups));
        // A project's files have the same dictionaries, and the same groups.
        stretches.sort_by_cached_key(|stretch| (stretch[0].only_text("project"), stretch[0].file.file.day));
        for stretch in stretches {
            let file = &stretch[0].file.file;
            let entry =
                if is_sent { file.entry().map_err(|error| external(error.into()))? } else { file.path.to_string() };
            opened.insert(entry.clone(), stretch[0].file.clone());
            tasks.push((entry, stretch[0].number as u64, stretch.len() as u64));
        }
        let partitions = config.target_partitions().min(tasks.len()).max(1);
        let list = |partition: usize| {
            let own = || tasks.iter().skip(partition).step_by(partitions);
            RecordBatch::try_from_iter([
                ("file", Arc::new(StringArray::from_iter_values(own().map(|task| &task.0))) as ArrayRef),
                ("first_group", Arc::new(UInt64Array::from_iter_values(own().map(|task| task.1)))),
                ("groups", Arc::new(UInt64Array::from_iter_values(own().map(|task| task.2)))),
            ])
            .map(|list| vec![list])
        };
        let lists: Vec<Vec<RecordBatch>> = (0..partitions).map(list).collect::<Result<_, _>>()?;
        let list = MemorySourceConfig::try_new_exec(&lists, lists[0][0].schema(), None)?;
        let (shared, rows) = (&session.queries, groups.iter().map(RowGroup::rows).sum());
        let subject = Subject { kind: kind.name().into(), projects: shared.projects.clone(), projection, rows };
        Self::of(
            subject,
            filters,
            Source { lake: Some(shared.lake.clone()), opened, columns: shared.columns.clone() },
            list,
        )
    }

    pub(super) fn of(
        subject: Subject,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        source: Source,
        list: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = subject.table()?;
        let properties = properties(table.project(&subject.projection)?.into(), &list);
        let filters = filters.into_iter().map(|filter| Term::new(filter, &table)).collect();
        Ok(Arc::new(Self {
            subject,
            filters,
            source: source.into(),
            grouping: None,
            list,
            properties,
            top: None,
            table,
        }))
    }

    pub(super) fn grouped(&self, grouping: Grouping) -> Option<Arc<dyn ExecutionPlan>> {
        let properties = properties(grouping.schema.clone(), &self.list);
        self.grouping
            .is_none()
            .then(|| Arc::new(Self { grouping: Some(grouping.into()), properties, ..self.clone() }) as _)
    }

    pub(super) fn topped(&self, top: Top) -> Option<Arc<dyn ExecutionPlan>> {
        self.grouping.is_none().then(|| Arc::new(Self { top: Some(top), ..self.clone() }) as _)
    }

    pub(super) async fn open(&self, entry: &str, groups: Range<usize>) -> Result<Stretch, Problem> {
        let file = match (self.source.opened.get(entry), &self.source.lake) {
            (Some(file), _) => file.clone(),
            (None, Some(lake)) => lake.open_file(DataFile::from_entry(entry)?.into(), &self.subject.projects).await?,
            (None, None) => return Err(internal("this process has no lake")),
        };
        Ok(self.source.columns.stretch(groups.map(|number| RowGroup { file: file.clone(), number }).collect()))
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, out)
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filters = Vec::from_iter(self.filters.iter().map(|filter| filter.expression.to_string())).join(", ");
        let Subject { kind, rows, .. } = &self.subject;
        let (grouped, top) = (self.grouping.is_some(), self.top.is_some());
        write!(out, "LakeScan: kind={kind}, rows={rows}, filters=[{filters}], grouped={grouped}, top={top}")
    }
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &str {
        "LakeScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.list]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        // They are of the table, and not of its input.
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let list = children.swap_remove(0);
        Ok(Arc::new(Self { properties: properties(self.schema(), &list), list, ..Arc::unwrap_or_clone(self) }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], asked: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let num_rows = match (self.filters.len(), &self.grouping, self.top, asked.partition()) {
            (0, None, None, None) => Precision::Exact(self.subject.rows),
            // As DataFusion guesses, a filter keeps a fifth.
            (filters, ..) => Precision::Inexact(self.subject.rows / 5_usize.pow(filters.min(3) as u32) + 1),
        };
        Ok(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }.into())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reading = Arc::new(Reading { scan: self.clone(), leaders: self.top.map(Leaders::of) });
        // Then the newest come first.
        let (is_backwards, schema) = (self.top.is_some_and(|top| top.order.descending), self.schema());
        let reads = move |list: RecordBatch| {
            let number =
                |column: usize, row: usize| list.column(column).as_primitive::<UInt64Type>().value(row) as usize;
            let mut tasks =
                Vec::from_iter((0..list.num_rows()).map(|row| {
                    (list.column(0).as_string::<i32>().value(row).to_owned(), number(1, row), number(2, row))
                }));
            if is_backwards {
                tasks.reverse();
            }
            let reading = reading.clone();
            stream::iter(tasks).map(move |(entry, first, count)| Ok(reading.clone().stretch(entry, first, count)))
        };
        let passed = self.list.execute(partition, context)?.map_ok(reads).try_flatten().try_buffered(READ_AHEAD);
        let passed = passed.map_ok(|passed| stream::iter(passed).map(Ok)).try_flatten().boxed();
        let batch = move |passed: Result<Passed>| {
            let Passed { columns, rows } = passed?;
            let columns = columns.iter().flatten().map(Column::values).collect::<Result<_, _>>()?;
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        };
        let batches = match &self.grouping {
            Some(grouping) => grouping.clone().aggregate(passed)?,
            None => passed.map(batch).boxed(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
