//! `ORDER BY` a number or a time with `LIMIT`, inside the scan. It drops each row that enough earlier ones beat on that
//! first key, and so reads the other columns of few row groups. The sort stays DataFusion's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, concat, filter, sort_limit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::datum::apply_cmp;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::scan::Scan;
use super::term::truths;

/// With more, sorting them after each row group costs more than it saves.
const MAX_ROWS: usize = 2000;

#[derive(Clone, Copy)]
pub(super) struct Top {
    /// Among the scan's own.
    pub(super) column: usize,
    pub(super) order: SortOptions,
    rows: usize,
}

/// The best keys among the rows that one partition has given.
pub(super) struct Leaders {
    pub(super) top: Top,
    keys: Mutex<Option<ArrayRef>>,
}

/// The sort's input, with a scan that knows of it.
pub(super) fn below(sort: &SortExec) -> Option<Arc<dyn ExecutionPlan>> {
    let (first, input) = (sort.expr().first(), sort.input());
    let (column, rows) = (first.expr.downcast_ref::<Column>()?.index(), sort.fetch()?);
    let scan = |plan: &Arc<dyn ExecutionPlan>, column: usize| {
        let is_worth_it = (1..=MAX_ROWS).contains(&rows) && plan.schema().field(column).data_type().is_primitive();
        plan.downcast_ref::<Scan>().filter(|_| is_worth_it)?.topped(Top { column, order: first.options, rows })
    };
    let Some(projection) = input.downcast_ref::<ProjectionExec>() else { return scan(input, column) };
    let scan = scan(projection.input(), projection.expr()[column].expr.downcast_ref::<Column>()?.index())?;
    Some(Arc::new(ProjectionExec::try_new(projection.expr().to_vec(), scan).ok()?))
}

impl Leaders {
    pub(super) fn of(top: Top) -> Self {
        Self { top, keys: Mutex::default() }
    }

    fn keys(&self) -> MutexGuard<'_, Option<ArrayRef>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which of these are not beaten. The sort settles ties and nulls.
    pub(super) fn unbeaten(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let Some(best) = self.keys().clone().filter(|best| best.len() == self.top.rows) else {
            return Ok(BooleanBuffer::new_set(keys.len()));
        };
        let last = ColumnarValue::Scalar(ScalarValue::try_from_array(&best, best.len() - 1)?);
        let is_worse = if self.top.order.descending { Operator::Lt } else { Operator::Gt };
        Ok(!&truths(&apply_cmp(is_worse, &keys.clone().into(), &last)?.into_array(keys.len())?)?)
    }

    /// Those of the `chosen` rows that are not beaten. They must then be given.
    pub(super) fn admit(&self, keys: &ArrayRef, chosen: Option<&BooleanBuffer>) -> Result<BooleanBuffer> {
        let unbeaten = self.unbeaten(keys)?;
        let admitted = chosen.map_or_else(|| unbeaten.clone(), |chosen| chosen & &unbeaten);
        if admitted.count_set_bits() > 0 {
            let (new, mut best) = (filter(keys, &BooleanArray::from(admitted.clone()))?, self.keys());
            let all = best.as_ref().map_or_else(|| Ok(new.clone()), |best| concat(&[best, &new]))?;
            *best = Some(sort_limit(&all, Some(self.top.order), Some(self.top.rows))?);
        }
        Ok(admitted)
    }
}
