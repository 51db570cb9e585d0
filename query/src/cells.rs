//! Rows that stay in their Arrow columns until one is needed as JSON, which takes twenty times the memory.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use serde::{Serialize, Serializer};
use serde_json::Value;
use testlake_proto::Timestamp;

use crate::page::Item;

/// Of the lake's own types.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    batch: &'a RecordBatch,
    number: usize,
}

pub(crate) fn rows(batches: &[RecordBatch]) -> impl Iterator<Item = Row<'_>> {
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |number| Row { batch, number }))
}

pub(crate) fn items(batches: &[RecordBatch]) -> Vec<Item> {
    rows(batches).map(|row| row.item()).collect()
}

fn text(column: &ArrayRef, row: usize) -> &str {
    match column.data_type() {
        _ if column.is_null(row) => "",
        DataType::Dictionary(..) => {
            let column = column.as_dictionary::<Int32Type>();
            text(column.values(), column.keys().value(row) as usize)
        }
        DataType::Utf8View => column.as_string_view().value(row),
        _ => column.as_string::<i32>().value(row),
    }
}

/// A column, and a row of it.
struct Cell<'a>(&'a ArrayRef, usize);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Self(column, row) = *self;
        match column.data_type() {
            _ if column.is_null(row) => json.serialize_none(),
            DataType::Int64 => json.serialize_i64(column.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => json.serialize_f64(column.as_primitive::<Float64Type>().value(row)),
            DataType::Boolean => json.serialize_bool(column.as_boolean().value(row)),
            DataType::Timestamp(..) => {
                Timestamp::from_micros(column.as_primitive::<TimestampMicrosecondType>().value(row)).serialize(json)
            }
            DataType::List(_) => {
                let list = column.as_list::<i32>().value(row);
                json.collect_seq((0..list.len()).map(|row| Cell(&list, row)))
            }
            _ => json.serialize_str(text(column, row)),
        }
    }
}

impl Cell<'_> {
    fn value(&self) -> Value {
        serde_json::to_value(self).expect("a cell is plain data")
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_map(self.cells())
    }
}

impl<'a> Row<'a> {
    pub(crate) fn new(batch: &'a RecordBatch, number: usize) -> Self {
        Self { batch, number }
    }

    /// Empty for a null.
    pub(crate) fn text(self, column: &str) -> &'a str {
        text(&self.batch[column], self.number)
    }

    pub(crate) fn value(self, column: &str) -> Value {
        Cell(&self.batch[column], self.number).value()
    }

    fn cells(self) -> impl Iterator<Item = (&'a str, Cell<'a>)> {
        let columns = self.batch.schema_ref().fields().iter().zip(self.batch.columns());
        columns.map(move |(field, column)| (field.name().as_str(), Cell(column, self.number)))
    }

    /// Without the nulls.
    pub(crate) fn values(self) -> impl Iterator<Item = (&'a str, Value)> {
        self.cells().filter(|(_, Cell(column, row))| column.is_valid(*row)).map(|(name, cell)| (name, cell.value()))
    }

    pub(crate) fn item(self) -> Item {
        self.cells().map(|(name, cell)| (name.into(), cell.value())).collect()
    }
}
