//! A text column, plain or as a dictionary. Parquet's encoder hashes each row of the one, and each entry of the other.

use arrow::array::{Array, AsArray, Int32Array, StringArray};
use arrow::datatypes::Int32Type;

#[derive(Clone, Copy)]
pub(crate) struct Texts<'a> {
    /// Two entries can be the same text.
    pub(crate) codes: Option<&'a Int32Array>,
    pub(crate) entries: &'a StringArray,
}

impl<'a> Texts<'a> {
    pub(crate) fn of(column: &'a dyn Array) -> Self {
        Self::if_text(column).expect("the column has text")
    }

    pub(crate) fn if_text(column: &'a dyn Array) -> Option<Self> {
        match column.as_dictionary_opt::<Int32Type>() {
            Some(coded) => Some(Self { codes: Some(coded.keys()), entries: coded.values().as_string_opt()? }),
            None => Some(Self { codes: None, entries: column.as_string_opt()? }),
        }
    }

    /// Empty for a null.
    pub(crate) fn at(self, row: usize) -> &'a str {
        match self.codes {
            Some(codes) if codes.is_valid(row) => self.entries.value(codes.value(row) as usize),
            None if self.entries.is_valid(row) => self.entries.value(row),
            _ => "",
        }
    }
}

/// What a column of any type takes without a dictionary.
pub(crate) fn decoded_bytes(column: &dyn Array) -> usize {
    let Some(Texts { codes: Some(codes), entries }) = Texts::if_text(column) else {
        return column.to_data().get_slice_memory_size().unwrap_or_default();
    };
    let length = |code: i32| entries.value_length(code as usize) as usize;
    let letters: usize = match codes.nulls() {
        Some(nulls) => nulls.valid_indices().map(|row| length(codes.value(row))).sum(),
        None => codes.values().iter().map(|code| length(*code)).sum(),
    };
    letters + size_of::<i32>() * codes.len()
}
