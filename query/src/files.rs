//! One kind's Parquet files as a table, less those that a filter on the run or the time rules out.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use chrono::{DateTime, NaiveDate};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::object_store::ObjectStoreUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use testlake_lake::{DataFile, Kind, Snapshot, run_tag};

pub(crate) const STORE_URL: &str = "lake://evidence";

#[derive(Debug)]
pub(crate) struct Files {
    schema: SchemaRef,
    files: Vec<Arc<DataFile>>,
}

impl Files {
    /// `kinds` have the same columns.
    pub(crate) fn new(snapshot: &Snapshot, kinds: &[Kind]) -> Self {
        let as_view = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Arc::new(Field::new(field.name(), DataType::Utf8View, true)),
            _ => field.clone(),
        };
        let schema = Arc::new(Schema::new(kinds[0].schema().fields().iter().map(as_view).collect::<Vec<_>>()));
        Self { schema, files: snapshot.files().filter(|file| kinds.contains(&file.kind)).cloned().collect() }
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = self.files.iter().filter(|file| filters.iter().all(|filter| may_match(filter, file)));
        let files: Vec<_> = wanted.map(|file| PartitionedFile::new(file.path.to_string(), file.size_bytes)).collect();
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.schema, projection)?)));
        }
        let mut source = ParquetSource::new(self.schema());
        if let Some(filter) = conjunction(filters.iter().cloned()) {
            source = source.with_predicate(session.create_physical_expr(filter, &self.schema().try_into()?)?);
        }
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::parse(STORE_URL)?, Arc::new(source))
            .with_file_groups(FileGroup::new(files).split_files(session.config().target_partitions()))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        ParquetFormat::new().create_physical_plan(session, scan.build()).await
    }
}

/// True wherever it cannot tell.
fn may_match(filter: &Expr, file: &DataFile) -> bool {
    let is = |column: &Expr, name: &str| column.try_as_col().is_some_and(|column| column.name == name);
    let may_hold =
        |run: &Expr| run.as_literal().and_then(|run| run.try_as_str()?).is_none_or(|run| file.may_hold(run_tag(run)));
    match filter {
        Expr::InList(list) if !list.negated && is(&list.expr, "run_id") => list.list.iter().any(may_hold),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => may_match(left, file) && may_match(right, file),
            Operator::Or => may_match(left, file) || may_match(right, file),
            Operator::Eq if is(left, "run_id") => may_hold(right),
            Operator::Gt | Operator::GtEq if is(left, "started_at") => day_of(right).is_none_or(|day| file.day >= day),
            Operator::Lt | Operator::LtEq if is(left, "started_at") => day_of(right).is_none_or(|day| file.day <= day),
            _ => true,
        },
        _ => true,
    }
}

fn day_of(time: &Expr) -> Option<NaiveDate> {
    let ScalarValue::TimestampMicrosecond(micros, _) = time.as_literal()? else { return None };
    Some(DateTime::from_timestamp_micros((*micros)?)?.date_naive())
}
