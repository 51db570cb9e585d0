//! An expression over a row group's columns. One that reads a single coded column is worked out once for each entry.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use foldhash::HashMap;
use testlake_lake::RowGroup;

use super::codes::Codes;
use super::column::{Column, Entries};
use super::extremes::{extremes, is_monotonic};
use super::hours::{by_hour, is_hourly};

/// A scan goes project by project, so it works with few shared dictionaries at a time.
pub(super) const MAX_REMEMBERED: usize = 64;

#[derive(Debug)]
pub(super) struct Term {
    pub(super) expression: Arc<dyn PhysicalExpr>,
    /// Those that it reads.
    pub(super) columns: Vec<usize>,
    /// Any other column is of the type null, and costs nothing.
    schema: SchemaRef,
    is_volatile: bool,
    is_monotonic: bool,
    is_hourly: bool,
    calls_function: bool,
    /// Shared entries by their address, each with what it gave for them.
    remembered: Mutex<HashMap<usize, (Entries, Option<ArrayRef>)>>,
    /// A number, such as the 1 of `count(*)`, for as many rows as a row group can have.
    repeated: OnceLock<Option<ArrayRef>>,
}

/// From bytes of 0 and 1. One multiplication gathers eight of them in its top byte.
fn packed(flags: &[u8]) -> BooleanBuffer {
    let (whole, rest) = flags.as_chunks::<8>();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let gather = |eight: &[u8; 8]| (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    BooleanBuffer::new(Vec::from_iter(whole.iter().chain([&last]).map(gather)).into(), 0, flags.len())
}

/// A null is not true.
pub(super) fn truths(flags: &dyn Array) -> Result<BooleanBuffer> {
    let Some(flags) = flags.as_boolean_opt() else { return truths(&cast(flags, &DataType::Boolean)?) };
    Ok(flags.nulls().map_or_else(|| flags.values().clone(), |nulls| flags.values() & nulls.inner()))
}

fn rows_with(codes: &Codes, is_true: &BooleanBuffer, rows: usize) -> BooleanBuffer {
    let (trues, first) =
        (is_true.count_set_bits(), |flags: &BooleanBuffer| flags.set_indices().next().map(|code| code as u16));
    match codes {
        Codes::Same(code, _) if is_true.value((*code).into()) => BooleanBuffer::new_set(rows),
        Codes::Same(..) => BooleanBuffer::new_unset(rows),
        _ if trues == 0 => BooleanBuffer::new_unset(rows),
        _ if trues == is_true.len() => BooleanBuffer::new_set(rows),
        // A comparison has vector instructions, and a look-up has none.
        _ if trues == 1
            && let Some(only) = first(is_true) =>
        {
            packed(&codes.map(|code| u8::from(code == only)))
        }
        _ if trues + 1 == is_true.len()
            && let Some(only) = first(&!is_true) =>
        {
            packed(&codes.map(|code| u8::from(code != only)))
        }
        _ if is_true.len() > rows => packed(&codes.map(|code| u8::from(is_true.value(code.into())))),
        _ => {
            let is_true = Vec::from_iter(is_true);
            packed(&codes.map(|code| u8::from(is_true[usize::from(code)])))
        }
    }
}

fn has_only_operators(expression: &Arc<dyn PhysicalExpr>) -> bool {
    let is_operator = expression.is::<BinaryExpr>() || expression.is::<CastExpr>() || expression.is::<CaseExpr>();
    let children = expression.children();
    children.is_empty() || (is_operator && children.into_iter().all(has_only_operators))
}

impl Term {
    pub(super) fn new(expression: Arc<dyn PhysicalExpr>, input: &Schema) -> Self {
        let columns = Vec::from_iter(collect_columns(&expression).iter().map(|column| column.index()));
        let field = |(place, field): (usize, &Arc<Field>)| {
            if columns.contains(&place) { field.clone() } else { Field::new(field.name(), DataType::Null, true).into() }
        };
        Self {
            schema: Schema::new(Vec::from_iter(input.fields().iter().enumerate().map(field))).into(),
            is_volatile: is_volatile(&expression),
            is_monotonic: is_monotonic(&expression),
            is_hourly: is_hourly(&expression),
            calls_function: !has_only_operators(&expression),
            expression,
            columns,
            remembered: Mutex::default(),
            repeated: OnceLock::new(),
        }
    }

    /// What it gives for all rows, where the footer tells that: the same for the least value as for the greatest.
    pub(super) fn settled(&self, group: &RowGroup) -> Option<ArrayRef> {
        let only = self.columns.first().filter(|_| self.is_monotonic)?;
        let ends = self.of_values(&extremes(group, self.schema.field(*only).name())?).ok()?;
        Some(ends.slice(0, 1)).filter(|first| ends.logical_null_count() == 0 && *first == ends.slice(1, 1))
    }

    /// Only the `chosen` rows can make it fail, and the others' values mean nothing.
    pub(super) fn of(&self, columns: &[Option<Column>], rows: usize, chosen: Option<&BooleanBuffer>) -> Result<Column> {
        let column = |place: usize| columns[place].as_ref().expect("it was loaded");
        if let Some(plain) = self.expression.downcast_ref::<expressions::Column>() {
            return Ok(column(plain.index()).clone());
        } else if let Some(repeated) = self.repeated().filter(|repeated| rows <= repeated.len()) {
            return Ok(Column::Plain(repeated.slice(0, rows)));
        } else if let [only] = self.columns[..]
            && let Some(coded) = self.by_codes(column(only), rows)
        {
            return Ok(coded);
        }
        let batch = self.batch(rows, |place| Ok(column(place).values()?))?;
        let values = match (self.expression.evaluate(&batch), chosen) {
            (Err(_), Some(chosen)) => self.expression.evaluate_selection(&batch, &BooleanArray::from(chosen.clone())),
            (values, _) => values,
        };
        Ok(Column::Plain(values?.into_array(rows)?))
    }

    /// Those of the `chosen` rows, or of all, for which it is true.
    pub(super) fn holds(
        &self,
        columns: &[Option<Column>],
        rows: usize,
        chosen: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        let holds = match self.of(columns, rows, chosen)? {
            Column::Coded(codes, entries) => rows_with(&codes, &truths(&entries.values)?, rows),
            flags => truths(&flags.values()?)?,
        };
        Ok(chosen.map_or_else(|| holds.clone(), |chosen| chosen & &holds))
    }

    /// From its only column, if that saves work.
    fn by_codes(&self, column: &Column, rows: usize) -> Option<Column> {
        // A function such as `repeat` would fill the memory for the durations that no row has.
        if self.is_volatile || (self.calls_function && matches!(column, Column::Floats(..))) {
            return None;
        } else if self.is_hourly
            && let Some((codes, hours)) = by_hour(column)
        {
            return Some(Column::Coded(codes, self.of_entries(&Entries::own(hours))?));
        }
        let (codes, entries) =
            column.coded().filter(|(_, entries)| entries.is_shared || entries.values.len() < rows)?;
        Some(Column::Coded(codes.clone(), self.of_entries(entries)?))
    }

    fn repeated(&self) -> Option<&ArrayRef> {
        let repeat = || {
            let value = self.expression.downcast_ref::<expressions::Literal>()?.value();
            value.data_type().is_primitive().then(|| value.to_array_of_size(testlake_lake::MAX_GROUP_ROWS).ok())?
        };
        self.repeated.get_or_init(repeat).as_ref()
    }

    /// `None` if it fails, which can be for an entry that no chosen row has.
    fn of_entries(&self, entries: &Entries) -> Option<Entries> {
        if !entries.is_shared {
            return self.of_values(&entries.values).ok().map(Entries::own);
        }
        let mut remembered = self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if remembered.len() > MAX_REMEMBERED {
            remembered.clear();
        }
        let work = || (entries.clone(), self.of_values(&entries.values).ok());
        Some(Entries { values: remembered.entry(entries.address()).or_insert_with(work).1.clone()?, is_shared: true })
    }

    fn of_values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let batch = self.batch(values.len(), |_| Ok(values.clone()))?;
        self.expression.evaluate(&batch)?.into_array(values.len())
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
