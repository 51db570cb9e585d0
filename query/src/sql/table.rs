//! One kind's files as a table. Planning a scan leaves out the row groups that the log and the footers rule out.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use testlake_lake::Kind;
use testlake_proto::TextTest;

use super::scan::Scan;
use crate::engine::{Session, Version, external, internal};
use crate::scan::Sieve;

/// The text columns that a footer has the range of.
const PRUNED_BY: [&str; 5] = ["project", "package", "run_id", "test_id", "status"];

#[derive(Debug)]
pub(crate) struct Files {
    /// Weak, since the version owns its tables.
    pub(crate) version: Weak<Version>,
    /// They have the same columns.
    pub(crate) kinds: &'static [Kind],
}

pub(super) fn schema(kind: Kind) -> SchemaRef {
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
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let session =
            self.version.upgrade().map(Session).ok_or_else(|| external(internal("the question has ended")))?;
        let (sieve, mut groups) = (filters.iter().fold(Sieve::default(), narrowed), Vec::new());
        for kind in self.kinds {
            groups.extend(session.groups(*kind, &sieve).await.map_err(external)?);
        }
        let schema = DFSchema::try_from(self.schema())?;
        let filters =
            filters.iter().map(|filter| state.create_physical_expr(filter.clone(), &schema)).collect::<Result<_>>()?;
        let projection = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        Scan::plan(&session, self.kinds[0], groups, projection, filters, state.config().target_partitions())
    }
}

/// It takes at least the rows that the filter does.
fn narrowed(mut sieve: Sieve, filter: &Expr) -> Sieve {
    if let Some((column, texts)) = listed(filter) {
        sieve.tests.push((column, TextTest::among(texts)));
    } else if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter
        && left.try_as_col().is_some_and(|column| column.name == "started_at")
        && let Some(ScalarValue::TimestampMicrosecond(Some(time), _)) = right.as_literal()
    {
        match op {
            Operator::Gt | Operator::GtEq => sieve.window[0] = Some(*time),
            Operator::Lt | Operator::LtEq => sieve.window[1] = Some(time.saturating_add(1)),
            _ => {}
        }
    }
    sieve
}

/// For a filter that takes only some texts of one column.
fn listed(filter: &Expr) -> Option<(&'static str, BTreeSet<String>)> {
    let column =
        |column: &Expr| PRUNED_BY.into_iter().find(|name| column.try_as_col().is_some_and(|own| own.name == *name));
    let text = |text: &Expr| Some(text.as_literal()?.try_as_str()??.to_owned());
    match filter {
        Expr::InList(list) if !list.negated => {
            Some((column(&list.expr)?, list.list.iter().map(text).collect::<Option<_>>()?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((column(left)?, [text(right)?].into())),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((column, mut texts), (other, more)) = (listed(left)?, listed(right)?);
            texts.extend(more);
            (column == other).then_some((column, texts))
        }
        _ => None,
    }
}
