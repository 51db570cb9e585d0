//! One kind's files as a table. Planning a scan leaves out the row groups that the log, the footers and the index
//! rule out.

use std::sync::{Arc, Weak};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use testlake_lake::Kind;

use super::pruning::{narrowed, texts};
use super::scan::Scan;
use crate::engine::{Session, Version, external, internal};
use crate::scan::Sieve;
use crate::search;

#[derive(Debug)]
pub(crate) struct Files {
    /// Weak, since the version owns its tables.
    pub(crate) version: Weak<Version>,
    /// They have the same columns.
    pub(crate) kinds: &'static [Kind],
}

pub(crate) fn schema(kind: Kind) -> SchemaRef {
    let as_view = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 => Arc::new(Field::new(field.name(), DataType::Utf8View, true)),
        _ => field.clone(),
    };
    Schema::new(Vec::from_iter(kind.schema().fields().iter().map(as_view))).into()
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        schema(self.kinds[0])
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let has_subquery = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..)
            ))
        };
        let support = |filter: &&Expr| {
            let is_plain = !filter.is_volatile() && !filter.exists(has_subquery)?;
            Ok(if is_plain { TableProviderFilterPushDown::Exact } else { TableProviderFilterPushDown::Unsupported })
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        state: &dyn datafusion::catalog::Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let session =
            self.version.upgrade().map(Session).ok_or_else(|| external(internal("the question has ended")))?;
        let (sieve, mut groups) = (filters.iter().fold(Sieve::default(), narrowed), Vec::new());
        for kind in self.kinds {
            let mut own = session.groups(*kind, &sieve).await.map_err(external)?;
            for texts in filters.iter().filter_map(texts) {
                search::keep_holding(&session, *kind, &mut own, &sieve, &texts);
            }
            groups.extend(own);
        }
        let schema = DFSchema::try_from(self.schema())?;
        let filters =
            filters.iter().map(|filter| state.create_physical_expr(filter.clone(), &schema)).collect::<Result<_>>()?;
        let projection = projection.map_or_else(|| (0..schema.fields().len()).collect(), Vec::from);
        Scan::plan(&session, self.kinds[0], groups, projection, filters, state.config())
    }
}
