//! An expression that asks only for a time's hour, weekday or the like is worked out once for each hour of the day.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::physical_expr::expressions::{self, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::codes::Codes;
use super::column::Column;

const UNITS: [&str; 9] = ["hour", "day", "dow", "isodow", "doy", "week", "month", "quarter", "year"];
const HOUR_MICROS: i64 = 3_600_000_000;

/// The lake's times are in UTC, where each of these units begins on the hour.
pub(super) fn is_hourly(expression: &Arc<dyn PhysicalExpr>) -> bool {
    if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>()
        && let ("date_part" | "date_trunc", [unit, time]) = (call.name(), call.args())
        && let Some(unit) = unit.downcast_ref::<Literal>().and_then(|unit| unit.value().try_as_str()?)
        && time.is::<expressions::Column>()
    {
        return UNITS.contains(&unit.to_lowercase().as_str());
    }
    !expression.is::<expressions::Column>() && expression.children().into_iter().all(is_hourly)
}

/// Each row's hour, and when each hour starts. `None` unless the rows have times of one day.
pub(super) fn by_hour(column: &Column) -> Option<(Codes, ArrayRef)> {
    let Column::Plain(column) = column else { return None };
    let times = column.as_primitive_opt::<TimestampMicrosecondType>().filter(|times| times.null_count() == 0)?.values();
    let midnight = times.first()? - times[0].rem_euclid(24 * HOUR_MICROS);
    let hour = |time: &i64| (time.wrapping_sub(midnight) as u64 / HOUR_MICROS as u64).min(24) as u8;
    let hours = Vec::from_iter(times.iter().map(hour));
    let starts = TimestampMicrosecondArray::from_iter_values((0..24).map(|hour| midnight + hour * HOUR_MICROS));
    (!hours.contains(&24))
        .then(|| (Codes::Narrow(hours.into()), Arc::new(starts.with_data_type(column.data_type().clone())) as _))
}
