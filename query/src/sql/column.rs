//! One column of one row group, in as few bytes as can be worked on directly. So more of them fit the cache.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, Float64Array, Int64Array, StringViewArray, new_null_array};
use arrow::compute::{FilterPredicate, cast, concat};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;

use super::codes::Codes;

#[derive(Clone)]
pub(super) enum Column {
    Plain(ArrayRef),
    /// For each row, its place among the entries. A null is an entry too.
    Coded(Codes, Entries),
    /// Where each row has a whole number of at most so many bits, which is its code.
    Floats(Codes, u32),
    /// Where half the bytes lose nothing.
    Singles(Float32Array),
}

#[derive(Clone, Debug)]
pub(super) struct Entries {
    pub(super) values: ArrayRef,
    /// Other row groups have this very array, so what is worked out from it is worth keeping.
    pub(super) is_shared: bool,
}

impl Entries {
    pub(super) fn own(values: ArrayRef) -> Self {
        Self { values, is_shared: false }
    }

    /// The integers from 0, at least up to this one.
    fn up_to(greatest: u8) -> Self {
        static BY_BITS: LazyLock<[ArrayRef; 9]> =
            LazyLock::new(|| std::array::from_fn(|bits| Arc::new(Int64Array::from_iter_values(0..1 << bits)) as _));
        Self { values: BY_BITS[greatest.bit_width() as usize].clone(), is_shared: true }
    }

    /// It tells them from all others that are still held.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.values).addr()
    }

    pub(super) fn bytes(&self) -> usize {
        if self.is_shared { 0 } else { self.values.get_array_memory_size() }
    }
}

impl Column {
    /// From the lake's reader, whose row groups have fewer rows than there are codes.
    pub(super) fn of(mut column: ArrayRef) -> Result<Self, ArrowError> {
        if let DataType::Dictionary(..) = column.data_type() {
            return Self::of_dictionary(&column);
        }
        Ok(Self::of_numbers(&column).unwrap_or_else(|| {
            column.shrink_to_fit();
            Self::Plain(column)
        }))
    }

    /// With codes, if it has small whole numbers, as the result of `floor` or of a division mostly has.
    pub(super) fn preferring_codes(self) -> Self {
        let Self::Plain(values) = &self else { return self };
        Self::of_numbers(values).filter(|small| small.coded().is_some()).unwrap_or(self)
    }

    fn of_numbers(column: &ArrayRef) -> Option<Self> {
        match column.data_type() {
            DataType::Float64 => Self::of_floats(column.as_primitive::<Float64Type>()),
            DataType::Int64 if column.null_count() == 0 => {
                let numbers = column.as_primitive::<Int64Type>().values();
                let greatest = u8::try_from(numbers.iter().fold(0, |bits, number| bits | number)).ok()?;
                let codes = Codes::of(numbers.iter().map(|number| *number as u16), greatest.into());
                Some(Self::Coded(codes, Entries::up_to(greatest)))
            }
            _ => None,
        }
    }

    fn of_floats(column: &Float64Array) -> Option<Self> {
        fn come_back<T: Copy + Into<f64>>(numbers: &[f64], short: &[T]) -> bool {
            let pairs = numbers.iter().zip(short);
            pairs.fold(true, |are_same, (number, short)| are_same & (number.to_bits() == (*short).into().to_bits()))
        }
        // The addition leaves a whole number in the last bits, with vector instructions where `as` has none.
        let codes = Vec::from_iter(column.values().iter().map(|number| (number + 2_f64.powi(52)).to_bits() as u16));
        if column.null_count() == 0 && come_back(column.values(), &codes) {
            let greatest: u16 = codes.iter().fold(0, |bits, code| bits | code);
            return Some(Self::Floats(Codes::of(codes.into_iter(), greatest), greatest.bit_width()));
        }
        let singles: Float32Array = column.unary(|number| number as f32);
        come_back(column.values(), singles.values()).then_some(Self::Singles(singles))
    }

    fn of_dictionary(column: &ArrayRef) -> Result<Self, ArrowError> {
        let (keys, texts) = (column.as_dictionary::<Int32Type>().keys(), column.as_any_dictionary().values());
        let null = u16::try_from(texts.len()).map_err(|_| ArrowError::DictionaryKeyOverflowError)?;
        let entries = cast(texts, &DataType::Utf8View)?;
        let Some(nulls) = keys.nulls().filter(|nulls| nulls.null_count() > 0) else {
            let codes = Codes::of(keys.values().iter().map(|code| *code as u16), null.saturating_sub(1));
            return Ok(Self::Coded(codes, Entries::own(entries)));
        };
        let mut codes = vec![null; keys.len()];
        nulls.valid_indices().for_each(|row| codes[row] = keys.values()[row] as u16);
        let entries = concat(&[&entries, &new_null_array(entries.data_type(), 1)])?;
        Ok(Self::Coded(Codes::of(codes.into_iter(), null), Entries::own(entries)))
    }

    pub(super) fn repeated(text: &str, rows: usize) -> Self {
        Self::Coded(Codes::Same(0, rows), Entries::own(Arc::new(StringViewArray::from_iter_values([text]))))
    }

    /// Its codes and what they stand for, if it has any.
    pub(super) fn coded(&self) -> Option<(&Codes, &Entries)> {
        static BY_BITS: LazyLock<[Entries; 17]> = LazyLock::new(|| {
            let all = Float64Array::from_iter_values((0..=u16::MAX).map(f64::from));
            std::array::from_fn(|bits| Entries { values: Arc::new(all.slice(0, 1 << bits)), is_shared: true })
        });
        match self {
            Self::Coded(codes, entries) => Some((codes, entries)),
            Self::Floats(codes, bits) => Some((codes, &BY_BITS[*bits as usize])),
            _ => None,
        }
    }

    /// As SQL sees it.
    pub(super) fn values(&self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Plain(values) => values.clone(),
            Self::Coded(codes, entries) => codes.take(&entries.values)?,
            Self::Floats(codes, _) => Arc::new(Float64Array::from(codes.map(f64::from))),
            Self::Singles(singles) => Arc::new(singles.unary::<_, Float64Type>(f64::from)),
        })
    }

    pub(super) fn filter(&self, chosen: &FilterPredicate) -> Result<Self, ArrowError> {
        Ok(match self {
            Self::Plain(values) => Self::Plain(chosen.filter(values)?),
            Self::Coded(codes, entries) => Self::Coded(codes.filter(chosen)?, entries.clone()),
            Self::Floats(codes, bits) => Self::Floats(codes.filter(chosen)?, *bits),
            Self::Singles(singles) => Self::Singles(chosen.filter(singles)?.as_primitive().clone()),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Plain(values) => values.get_array_memory_size(),
            Self::Coded(codes, entries) => codes.bytes() + entries.bytes(),
            Self::Floats(codes, _) => codes.bytes(),
            Self::Singles(singles) => singles.get_array_memory_size(),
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
        let floats = [0.0, -0.0, 0.5, 1.0, -1.0, 255.0, 256.0, 65_535.0, 65_536.0, 0.1, 1e300, f64::NAN, f64::INFINITY];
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
