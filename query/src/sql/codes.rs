//! A small number for each row of a row group.

use std::iter::repeat_n;

use arrow::array::{Array, ArrayRef, AsArray, UInt8Array, UInt16Array};
use arrow::compute::{FilterPredicate, take};
use arrow::error::ArrowError;

/// Shorter runs cost more time to write out than their memory is worth.
const MIN_RUN_ROWS: usize = 16;

#[derive(Clone)]
pub(super) enum Codes {
    /// One code, in so many rows.
    Same(u16, usize),
    Narrow(UInt8Array),
    Wide(UInt16Array),
}

/// Codes that seldom change from one row to the next, as each code and how often it comes.
pub(super) struct Runs(Box<[(u16, u16)]>);

impl Codes {
    pub(super) fn of(codes: impl ExactSizeIterator<Item = u16>, greatest: u16) -> Self {
        match greatest {
            0 => Self::Same(0, codes.len()),
            1..256 => Self::Narrow(Vec::from_iter(codes.map(|code| code as u8)).into()),
            _ => Self::Wide(Vec::from_iter(codes).into()),
        }
    }

    pub(super) fn at(&self, row: usize) -> u16 {
        match self {
            Self::Same(code, _) => *code,
            Self::Narrow(codes) => codes.value(row).into(),
            Self::Wide(codes) => codes.value(row),
        }
    }

    pub(super) fn map<T: Clone>(&self, of_code: impl Fn(u16) -> T) -> Vec<T> {
        match self {
            Self::Same(code, rows) => vec![of_code(*code); *rows],
            Self::Narrow(codes) => codes.values().iter().map(|code| of_code((*code).into())).collect(),
            Self::Wide(codes) => codes.values().iter().map(|code| of_code(*code)).collect(),
        }
    }

    /// With `new[code]` for each code.
    pub(super) fn renumbered(&self, new: &[u16]) -> Self {
        match self {
            Self::Same(code, rows) => Self::Same(new[usize::from(*code)], *rows),
            _ if new.iter().all(|code| *code < 256) => {
                Self::Narrow(self.map(|code| new[usize::from(code)] as u8).into())
            }
            _ => Self::Wide(self.map(|code| new[usize::from(code)]).into()),
        }
    }

    /// Makes each row's code the last digit of its number, in this base.
    pub(super) fn append_to(&self, numbers: &mut [u32], base: u32) {
        fn append(numbers: &mut [u32], base: u32, digits: impl Iterator<Item = impl Into<u32>>) {
            numbers.iter_mut().zip(digits).for_each(|(number, digit)| *number = *number * base + digit.into());
        }
        match self {
            Self::Same(code, rows) => append(numbers, base, (0..*rows).map(|_| *code)),
            Self::Narrow(codes) => append(numbers, base, codes.values().iter().copied()),
            Self::Wide(codes) => append(numbers, base, codes.values().iter().copied()),
        }
    }

    /// For each row, what its entry has.
    pub(super) fn take(&self, of_entries: &dyn Array) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Same(code, rows) => take(of_entries, &UInt16Array::from_value(*code, *rows), None),
            Self::Narrow(codes) => take(of_entries, codes, None),
            Self::Wide(codes) => take(of_entries, codes, None),
        }
    }

    pub(super) fn filter(&self, chosen: &FilterPredicate) -> Result<Self, ArrowError> {
        Ok(match self {
            Self::Same(code, _) => Self::Same(*code, chosen.count()),
            Self::Narrow(codes) => Self::Narrow(chosen.filter(codes)?.as_primitive().clone()),
            Self::Wide(codes) => Self::Wide(chosen.filter(codes)?.as_primitive().clone()),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Same(..) => 0,
            Self::Narrow(codes) => codes.get_array_memory_size(),
            Self::Wide(codes) => codes.get_array_memory_size(),
        }
    }
}

impl Runs {
    /// `None` where they are short.
    pub(super) fn of(codes: &Codes) -> Option<Self> {
        fn find<T: Copy + PartialEq + Into<u16>>(codes: &[T]) -> Option<Runs> {
            let changes = codes.iter().zip(codes.get(1..)?).filter(|(one, next)| one != next).count();
            let runs = codes.chunk_by(T::eq).flat_map(|run| run.chunks(u16::MAX.into()));
            ((changes + 1) * MIN_RUN_ROWS <= codes.len())
                .then(|| Runs(runs.map(|run| (run[0].into(), run.len() as u16)).collect()))
        }
        match codes {
            Codes::Same(..) => None,
            Codes::Narrow(codes) => find(codes.values()),
            Codes::Wide(codes) => find(codes.values()),
        }
    }

    pub(super) fn codes(&self) -> Codes {
        fn written_out<T: Clone>(runs: &[(u16, u16)], narrowed: impl Fn(u16) -> T) -> Vec<T> {
            let mut codes = Vec::with_capacity(runs.iter().map(|(_, rows)| usize::from(*rows)).sum());
            runs.iter().for_each(|(code, rows)| codes.extend(repeat_n(narrowed(*code), (*rows).into())));
            codes
        }
        match &*self.0 {
            [(code, rows)] => Codes::Same(*code, (*rows).into()),
            runs if runs.iter().all(|(code, _)| *code < 256) => {
                Codes::Narrow(written_out(runs, |code| code as u8).into())
            }
            runs => Codes::Wide(written_out(runs, |code| code).into()),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_come_back_at_each_width_of_code() {
        for runs in [&[(3, 40)][..], &[(0, 1), (255, 99), (0, 2)], &[(256, 30), (1, 70_000)]] {
            let numbers = Vec::from_iter(runs.iter().flat_map(|(code, rows)| repeat_n(*code, *rows)));
            let codes = Codes::of(numbers.iter().copied(), numbers.iter().fold(0, |bits, code| bits | code));
            assert_eq!(Runs::of(&codes).expect("they are long").codes().map(|code| code), numbers);
        }
    }
}
