//! Attempts by the hashes of their keys, which tie steps and captures to them without comparing texts.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use testlake_lake::RowGroup;
use testlake_proto::Problem;

use crate::conditions::ATTEMPT_KEY;
use crate::scan::{Rows, Sieve, decoded, each_group, entries};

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

    /// Those of the rows that pass.
    pub(crate) async fn add_passing(&mut self, groups: Vec<RowGroup>, sieve: &Sieve) -> Result<(), Problem> {
        let sieve = Arc::new(sieve.clone());
        let hashes = move |fetched| {
            let (rows, mut hashes) = (Rows::Stored(fetched), Vec::new());
            let chosen = sieve.choose(&rows)?;
            if chosen.count_set_bits() > 0 {
                let all = KeyHash::of_rows(&rows.read(&ATTEMPT_KEY, None)?);
                hashes.extend(chosen.set_indices().map(|row| all[row]));
                hashes.dedup();
            }
            Ok(hashes)
        };
        let add = |hashes: Vec<KeyHash>| {
            self.add(&hashes);
            std::future::ready(Ok(()))
        };
        each_group(groups, hashes).try_for_each(add).await
    }

    pub(crate) fn add(&mut self, keys: &[KeyHash]) {
        for keys in keys.chunk_by(|one, next| one.source == next.source) {
            self.0.entry(keys[0].source).or_default().extend(keys.iter().map(|key| key.test));
        }
    }
}
