//! Rows from a row group or from memory. A text column is a dictionary in both.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use testlake_lake::FetchedGroup;
use testlake_proto::Problem;

use crate::engine::internal;

/// Rows to choose from.
#[derive(Clone)]
pub(crate) enum Rows {
    Stored(FetchedGroup),
    Computed(RecordBatch),
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Stored(fetched) => fetched.group().rows(),
            Self::Computed(rows) => rows.num_rows(),
        }
    }

    /// In the order of `columns`.
    pub(crate) fn read(&self, columns: &[&str], chosen: Option<&BooleanBuffer>) -> Result<RecordBatch, Problem> {
        let rows = match self {
            Self::Stored(fetched) => return Ok(fetched.read(columns, chosen)?),
            Self::Computed(rows) => rows,
        };
        let places: Result<Vec<usize>, _> = columns.iter().map(|column| rows.schema_ref().index_of(column)).collect();
        let rows = places.and_then(|places| rows.project(&places)).map_err(internal)?;
        chosen.map_or(Ok(rows.clone()), |chosen| filter_record_batch(&rows, &chosen.clone().into())).map_err(internal)
    }
}

/// With each text column as a dictionary, as a row group's are.
pub(crate) fn coded(rows: &RecordBatch) -> Result<RecordBatch, Problem> {
    let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let column =
        |column: &ArrayRef| if column.data_type().is_string() { cast(column, &coded) } else { Ok(column.clone()) };
    let columns: Vec<ArrayRef> = rows.columns().iter().map(column).collect::<Result<_, _>>().map_err(internal)?;
    RecordBatch::try_from_iter(rows.schema_ref().fields().iter().map(|field| field.name()).zip(columns))
        .map_err(internal)
}

/// With the types of another schema of the same columns.
pub(crate) fn converted(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, Problem> {
    let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>().map_err(internal)?).map_err(internal)
}

/// For each row, what its dictionary's entry has.
pub(crate) fn decoded<T: Copy + Default>(column: &ArrayRef, of_entry: &[T]) -> Vec<T> {
    let codes = column.as_dictionary::<Int32Type>().keys();
    if of_entry.is_empty() || (of_entry.len() == 1 && codes.null_count() == 0) {
        return vec![of_entry.first().copied().unwrap_or_default(); codes.len()];
    }
    // The code of a null can be any number.
    let mut values: Vec<T> =
        codes.values().iter().map(|code| of_entry.get(*code as usize).copied().unwrap_or_default()).collect();
    codes.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default()));
    values
}

pub(crate) fn entries(column: &ArrayRef) -> &arrow::array::StringArray {
    column.as_dictionary::<Int32Type>().values().as_string()
}
