//! Rows that stay in their Arrow columns until one is needed as JSON, which takes twenty times the memory.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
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

fn value(column: &ArrayRef, row: usize) -> Value {
    match column.data_type() {
        _ if column.is_null(row) => Value::Null,
        DataType::Int64 => column.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(row).into(),
        DataType::Boolean => column.as_boolean().value(row).into(),
        DataType::Timestamp(..) => {
            Timestamp::from_micros(column.as_primitive::<TimestampMicrosecondType>().value(row)).to_string().into()
        }
        DataType::List(_) => {
            let list = column.as_list::<i32>().value(row);
            (0..list.len()).map(|row| value(&list, row)).collect()
        }
        _ => text(column, row).into(),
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
        value(&self.batch[column], self.number)
    }

    pub(crate) fn item(self) -> Item {
        self.item_from(0)
    }

    /// Without the columns before this one.
    pub(crate) fn item_from(self, first_column: usize) -> Item {
        let columns = self.batch.schema_ref().fields().iter().zip(self.batch.columns()).skip(first_column);
        columns.map(|(field, column)| (field.name().clone(), value(column, self.number))).collect()
    }
}
