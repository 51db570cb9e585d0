//! One column of one row group, in as few bytes as can be worked on directly. So more of them fit the cache.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray, UInt8Array, UInt16Array, UInt32Array,
    new_null_array,
};
use arrow::compute::{FilterPredicate, cast, concat, take};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;

#[derive(Clone)]
pub(super) enum Column {
    Plain(ArrayRef),
    /// For each row, its place in a dictionary. A null is an entry too.
    Text(Codes, ArrayRef),
    /// Where each row has a small whole number.
    Integers(Codes),
    Floats(Codes),
}

/// A small number for each row.
#[derive(Clone)]
pub(super) enum Codes {
    /// So many.
    Zeros(usize),
    Narrow(UInt8Array),
    Wide(UInt16Array),
}

impl Codes {
    fn of(codes: impl ExactSizeIterator<Item = u16>, greatest: u16) -> Self {
        match greatest {
            0 => Self::Zeros(codes.len()),
            1..256 => Self::Narrow(Vec::from_iter(codes.map(|code| code as u8)).into()),
            _ => Self::Wide(Vec::from_iter(codes).into()),
        }
    }

    /// `None` unless each number comes back whole from its code.
    fn of_numbers<T: Copy>(numbers: &[T], code: impl Fn(T) -> u16, is: impl Fn(T, u16) -> bool) -> Option<Self> {
        let codes = Vec::from_iter(numbers.iter().map(|number| code(*number)));
        let is_whole = numbers.iter().zip(&codes).fold(true, |is_whole, (number, code)| is_whole & is(*number, *code));
        is_whole.then(|| Self::of(codes.iter().copied(), codes.iter().fold(0, |bits, code| bits | code)))
    }

    pub(super) fn at(&self, row: usize) -> u16 {
        match self {
            Self::Zeros(_) => 0,
            Self::Narrow(codes) => codes.value(row).into(),
            Self::Wide(codes) => codes.value(row),
        }
    }

    pub(super) fn map<T: Clone>(&self, of_code: impl Fn(u16) -> T) -> Vec<T> {
        match self {
            Self::Zeros(rows) => vec![of_code(0); *rows],
            Self::Narrow(codes) => codes.values().iter().map(|code| of_code((*code).into())).collect(),
            Self::Wide(codes) => codes.values().iter().map(|code| of_code(*code)).collect(),
        }
    }

    /// For each row, what its entry has.
    pub(super) fn take(&self, of_entries: &dyn Array) -> Result<ArrayRef, ArrowError> {
        take(of_entries, &UInt32Array::from(self.map(u32::from)), None)
    }

    fn filter(&self, chosen: &FilterPredicate) -> Result<Self, ArrowError> {
        Ok(match self {
            Self::Zeros(_) => Self::Zeros(chosen.count()),
            Self::Narrow(codes) => Self::Narrow(chosen.filter(codes)?.as_primitive().clone()),
            Self::Wide(codes) => Self::Wide(chosen.filter(codes)?.as_primitive().clone()),
        })
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Zeros(_) => 0,
            Self::Narrow(codes) => codes.get_array_memory_size(),
            Self::Wide(codes) => codes.get_array_memory_size(),
        }
    }
}

impl Column {
    /// From the lake's reader, whose row groups have fewer rows than there are codes.
    pub(super) fn of(mut column: ArrayRef) -> Result<Self, ArrowError> {
        let small = match column.data_type() {
            DataType::Dictionary(..) => return Self::of_dictionary(&column),
            _ if column.null_count() > 0 => None,
            DataType::Int64 => {
                let numbers = column.as_primitive::<Int64Type>().values();
                Codes::of_numbers(numbers, |number| number as u16, |number, code| number == i64::from(code))
                    .map(Self::Integers)
            }
            DataType::Float64 => {
                // The addition leaves a whole number in the last bits, with vector instructions where `as` has none.
                let code = |number: f64| (number + 2_f64.powi(52)).to_bits() as u16;
                let is = |number: f64, code| number.to_bits() == f64::from(code).to_bits();
                Codes::of_numbers(column.as_primitive::<Float64Type>().values(), code, is).map(Self::Floats)
            }
            _ => None,
        };
        Ok(small.unwrap_or_else(|| {
            column.shrink_to_fit();
            Self::Plain(column)
        }))
    }

    fn of_dictionary(column: &ArrayRef) -> Result<Self, ArrowError> {
        let (keys, texts) = (column.as_dictionary::<Int32Type>().keys(), column.as_any_dictionary().values());
        let null = u16::try_from(texts.len()).map_err(|_| ArrowError::DictionaryKeyOverflowError)?;
        let entries = cast(texts, &DataType::Utf8View)?;
        let Some(nulls) = keys.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(Self::Text(
                Codes::of(keys.values().iter().map(|code| *code as u16), null.saturating_sub(1)),
                entries,
            ));
        };
        let mut codes = vec![null; keys.len()];
        nulls.valid_indices().for_each(|row| codes[row] = keys.values()[row] as u16);
        Ok(Self::Text(
            Codes::of(codes.into_iter(), null),
            concat(&[&entries, &new_null_array(entries.data_type(), 1)])?,
        ))
    }

    pub(super) fn repeated(text: &str, rows: usize) -> Self {
        Self::Text(Codes::Zeros(rows), Arc::new(StringViewArray::from_iter_values([text])))
    }

    /// As SQL sees it.
    pub(super) fn values(&self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Plain(values) => values.clone(),
            Self::Text(codes, entries) => codes.take(entries)?,
            Self::Integers(codes) => Arc::new(Int64Array::from(codes.map(i64::from))),
            Self::Floats(codes) => Arc::new(Float64Array::from(codes.map(f64::from))),
        })
    }

    pub(super) fn filter(&self, chosen: &FilterPredicate) -> Result<Self, ArrowError> {
        Ok(match self {
            Self::Plain(values) => Self::Plain(chosen.filter(values)?),
            Self::Text(codes, entries) => Self::Text(codes.filter(chosen)?, entries.clone()),
            Self::Integers(codes) => Self::Integers(codes.filter(chosen)?),
            Self::Floats(codes) => Self::Floats(codes.filter(chosen)?),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Plain(values) => values.get_array_memory_size(),
            Self::Text(codes, entries) => codes.bytes() + entries.get_array_memory_size(),
            Self::Integers(codes) | Self::Floats(codes) => codes.bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, StringArray};

    use super::*;

    fn comes_back(column: ArrayRef, expected: ArrayRef) {
        let values = Column::of(column).expect("it is small").values().expect("its codes are in range");
        assert_eq!(values.to_data(), expected.to_data());
    }

    #[test]
    fn numbers_come_back_bit_for_bit() {
        let floats = [0.0, -0.0, 0.5, 1.0, -1.0, 255.0, 256.0, 65_535.0, 65_536.0, 1e300, f64::NAN, f64::INFINITY];
        for numbers in floats.map(Some).into_iter().chain([None]).flat_map(|odd| [[odd; 2], [Some(3.0), odd]]) {
            let column: ArrayRef = Arc::new(Float64Array::from_iter(numbers));
            comes_back(column.clone(), column);
            let column: ArrayRef = Arc::new(Int64Array::from_iter(numbers.map(|number| number.map(|n| n as i64))));
            comes_back(column.clone(), column);
        }
    }

    #[test]
    fn texts_and_nulls_come_back_at_each_width_of_code() {
        for (distinct, nulls) in [0, 1, 2, 255, 256, 257].into_iter().flat_map(|count| [(count, 0), (count, 2)]) {
            let texts = (0..distinct).map(|number| Some(format!("text {number}")));
            let texts = StringArray::from_iter(texts.chain(vec![None; nulls]));
            let expected = cast(&texts, &DataType::Utf8View).expect("it is text");
            comes_back(Arc::new(DictionaryArray::<Int32Type>::from_iter(&texts)), expected);
        }
    }
}
