//! Attempts by the hashes of their keys, which tie steps and captures to them without comparing texts.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

use crate::conditions::ATTEMPT_KEY;
use crate::scan::{decoded, entries};

/// Among the columns of [`ATTEMPT_KEY`].
const SOURCE: Range<usize> = 0..4;
const TEST: Range<usize> = 4..6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyHash {
    /// One source of one run.
    pub(crate) source: u64,
    /// One try of a test in a variant.
    pub(crate) test: u64,
}

/// By source: neighbouring rows are of one, so they are sought in a table that fits the processor's cache.
#[derive(Default)]
pub(crate) struct Keys(HashMap<u64, HashSet<u64>>);

/// That of several columns is the sum of these.
fn hash(column: usize, text: &str) -> u64 {
    FixedState::with_seed(column as u64 + 1).hash_one(text)
}

fn with_retry(test: u64, retry: u32) -> u64 {
    test.wrapping_add(FixedState::default().hash_one(retry))
}

fn hashes(rows: &RecordBatch, columns: Range<usize>) -> Vec<u64> {
    let (mut hashes, mut common) = (vec![0_u64; rows.num_rows()], 0_u64);
    for column in columns {
        let texts = &rows[ATTEMPT_KEY[column]];
        match &Vec::from_iter(entries(texts).iter().map(|text| hash(column, text.unwrap_or_default())))[..] {
            [only] if texts.null_count() == 0 => common = common.wrapping_add(*only),
            of_entry => {
                let parts = decoded(texts, of_entry);
                hashes.iter_mut().zip(parts).for_each(|(hash, part)| *hash = hash.wrapping_add(part));
            }
        }
    }
    hashes.iter_mut().for_each(|hash| *hash = hash.wrapping_add(common));
    hashes
}

/// The same for all tries of a test.
pub(crate) fn place_hashes(rows: &RecordBatch) -> Vec<u64> {
    hashes(rows, SOURCE.start..TEST.end)
}

impl KeyHash {
    pub(crate) fn of(place: [&str; 6], retry: u32) -> Self {
        let sum = |columns: Range<usize>| columns.map(|column| hash(column, place[column])).fold(0, u64::wrapping_add);
        Self { source: sum(SOURCE), test: with_retry(sum(TEST), retry) }
    }

    /// They must have the columns of [`ATTEMPT_KEY`].
    pub(crate) fn of_rows(rows: &RecordBatch) -> Vec<Self> {
        let retries = rows["retry"].as_primitive::<Int64Type>().values();
        let places = hashes(rows, SOURCE).into_iter().zip(hashes(rows, TEST));
        places
            .zip(retries)
            .map(|((source, test), retry)| Self { source, test: with_retry(test, *retry as u32) })
            .collect()
    }
}

impl Keys {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, key: KeyHash) -> bool {
        self.0.get(&key.source).is_some_and(|tests| tests.contains(&key.test))
    }

    pub(crate) fn add(&mut self, keys: &[KeyHash]) {
        for keys in keys.chunk_by(|one, next| one.source == next.source) {
            self.0.entry(keys[0].source).or_default().extend(keys.iter().map(|key| key.test));
        }
    }
}
