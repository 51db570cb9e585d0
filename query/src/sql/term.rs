//! An expression over a row group's columns. One that reads a single text column is worked out once for each distinct text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::column::Column;

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub(super) expression: Arc<dyn PhysicalExpr>,
    /// Those that it reads.
    pub(super) columns: Vec<usize>,
    /// Any other column is of the type null, and costs nothing.
    schema: SchemaRef,
    is_volatile: bool,
}

/// From bytes of 0 and 1. One multiplication gathers eight of them in its top byte.
fn packed(flags: &[u8]) -> BooleanBuffer {
    let (whole, rest) = flags.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let gather = |eight: &[u8; 8]| (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    BooleanBuffer::new(Vec::from_iter(whole.iter().chain([&last]).map(gather)).into(), 0, flags.len())
}

impl Term {
    pub(super) fn new(expression: Arc<dyn PhysicalExpr>, input: &Schema) -> Self {
        let columns = Vec::from_iter(collect_columns(&expression).iter().map(|column| column.index()));
        let field = |(place, field): (usize, &Arc<Field>)| {
            if columns.contains(&place) { field.clone() } else { Field::new(field.name(), DataType::Null, true).into() }
        };
        let schema = Schema::new(Vec::from_iter(input.fields().iter().enumerate().map(field))).into();
        Self { is_volatile: is_volatile(&expression), expression, columns, schema }
    }

    /// Only the `chosen` rows can make it fail, and the others' values mean nothing.
    pub(super) fn of(
        &self,
        columns: &[Option<Column>],
        rows: usize,
        chosen: Option<&BooleanArray>,
    ) -> Result<ArrayRef> {
        let column = |place: usize| columns[place].as_ref().expect("it was loaded");
        if let [only] = self.columns[..]
            && let Column::Text(codes, entries) = column(only)
            && (!self.is_volatile && entries.len() < rows)
            && let Ok(of_entries) = self.of_entries(entries)
        {
            let Some(flags) = of_entries.as_boolean_opt().filter(|flags| flags.null_count() == 0) else {
                return Ok(codes.take(&of_entries)?);
            };
            let is_true = Vec::from_iter(flags.values());
            let passes = match flags.true_count() {
                0 => BooleanBuffer::new_unset(rows),
                all if all == flags.len() => BooleanBuffer::new_set(rows),
                1 => {
                    let only = is_true.iter().position(|is_true| *is_true).unwrap_or_default() as u16;
                    packed(&codes.map(|code| u8::from(code == only)))
                }
                _ => packed(&codes.map(|code| u8::from(is_true[usize::from(code)]))),
            };
            return Ok(Arc::new(BooleanArray::from(passes)));
        }
        let batch = self.batch(rows, |place| Ok(column(place).values()?))?;
        match (self.expression.evaluate(&batch), chosen) {
            (Err(_), Some(chosen)) => self.expression.evaluate_selection(&batch, chosen),
            (values, _) => values,
        }?
        .into_array(rows)
    }

    fn of_entries(&self, entries: &ArrayRef) -> Result<ArrayRef> {
        let batch = self.batch(entries.len(), |_| Ok(entries.clone()))?;
        self.expression.evaluate(&batch)?.into_array(entries.len())
    }

    fn batch(&self, rows: usize, column: impl Fn(usize) -> Result<ArrayRef>) -> Result<RecordBatch> {
        let mut columns = vec![Arc::new(NullArray::new(rows)) as ArrayRef; self.schema.fields().len()];
        for place in &self.columns {
            columns[*place] = column(*place)?;
        }
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}
