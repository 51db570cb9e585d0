//! An expression over a row group's columns. One that reads a single text column is worked out once for each distinct text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, NullArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub(super) expression: Arc<dyn PhysicalExpr>,
    /// Those that it reads.
    pub(super) columns: Vec<usize>,
    /// Any other column is of the type null, and costs nothing.
    schema: SchemaRef,
    is_volatile: bool,
}

/// As SQL sees it.
pub(super) fn uncoded(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(if column.as_any_dictionary_opt().is_some() { cast(column, &DataType::Utf8View)? } else { column.clone() })
}

/// For each row, its place in the dictionary. A null comes after all entries.
pub(super) fn codes(column: &ArrayRef) -> Int32Array {
    let column = column.as_dictionary::<Int32Type>();
    if column.null_count() == 0 {
        return column.keys().clone();
    }
    Int32Array::from_iter_values(column.keys().iter().map(|code| code.unwrap_or(column.values().len() as i32)))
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
        columns: &[Option<ArrayRef>],
        rows: usize,
        chosen: Option<&BooleanArray>,
    ) -> Result<ArrayRef> {
        let column = |place: usize| columns[place].as_ref().expect("it was loaded");
        if let [only] = self.columns[..]
            && let Some(coded) =
                column(only).as_any_dictionary_opt().filter(|coded| !self.is_volatile && coded.values().len() < rows)
            && let Ok(of_entries) = self.of_entries(coded.values(), coded.null_count() > 0)
        {
            let codes = codes(column(only));
            let Some(flags) = of_entries.as_boolean_opt().filter(|flags| flags.null_count() == 0) else {
                return Ok(take(&of_entries, &codes, None)?);
            };
            let (codes, is_true) = (&codes.values()[..], Vec::from_iter(flags.values()));
            let passes = match flags.true_count() {
                0 => BooleanBuffer::new_unset(rows),
                all if all == flags.len() => BooleanBuffer::new_set(rows),
                1 => {
                    let only = is_true.iter().position(|is_true| *is_true).unwrap_or_default() as i32;
                    packed(&Vec::from_iter(codes.iter().map(|code| u8::from(*code == only))))
                }
                _ => packed(&Vec::from_iter(codes.iter().map(|code| u8::from(is_true[*code as usize])))),
            };
            return Ok(Arc::new(BooleanArray::from(passes)));
        }
        let batch = self.batch(rows, |place| uncoded(column(place)))?;
        match (self.expression.evaluate(&batch), chosen) {
            (Err(_), Some(chosen)) => self.expression.evaluate_selection(&batch, chosen),
            (values, _) => values,
        }?
        .into_array(rows)
    }

    fn of_entries(&self, entries: &ArrayRef, with_null: bool) -> Result<ArrayRef> {
        let entries =
            if with_null { concat(&[entries, &new_null_array(entries.data_type(), 1)])? } else { entries.clone() };
        let batch = self.batch(entries.len(), |_| Ok(cast(&entries, &DataType::Utf8View)?))?;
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
