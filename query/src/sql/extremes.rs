//! What the least and the greatest value of a column, which a footer has, tell of an expression in all rows between.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator::{Gt, GtEq, Lt, LtEq};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use testlake_lake::RowGroup;

/// Two values that all rows lie between. `None` if a row may be null.
pub(super) fn extremes(group: &RowGroup, column: &str) -> Option<ArrayRef> {
    match column {
        "started_at" => {
            let times = Some(group.times()).filter(|times| times.start > i64::MIN)?;
            Some(Arc::new(TimestampMicrosecondArray::from(vec![times.start, times.end - 1]).with_timezone_utc()))
        }
        "duration_ms" => Some(Arc::new(Float64Array::from_iter_values(group.durations()?))),
        _ => None,
    }
}

/// Whether it reads one column, and only rises or only falls with it. Another time zone's clock can go back.
pub(super) fn is_monotonic(expression: &Arc<dyn PhysicalExpr>) -> bool {
    let keeps_order = if let Some(cast) = expression.downcast_ref::<CastExpr>() {
        match cast.cast_type() {
            DataType::Timestamp(_, zone) => zone.as_deref().is_none_or(|zone| ["+00:00", "UTC"].contains(&zone)),
            other => *other == DataType::Date32,
        }
    } else if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>() {
        ["date_trunc", "date_bin"].contains(&call.name()) && !call.args()[1].is::<Literal>()
    } else if let Some(comparison) = expression.downcast_ref::<BinaryExpr>() {
        matches!(comparison.op(), Gt | GtEq | Lt | LtEq)
    } else {
        return expression.is::<Column>();
    };
    let varying = Vec::from_iter(expression.children().into_iter().filter(|child| !child.is::<Literal>()));
    keeps_order && matches!(varying[..], [only] if is_monotonic(only))
}
