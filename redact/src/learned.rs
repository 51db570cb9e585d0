//! Values known to be secret, and the search for their copies.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};

use crate::names::{is_no_secret, is_wordy};
use crate::span::{Kind, PLACEHOLDER_START, Rule, Span};

/// Shorter values turn up everywhere by chance, so they are masked only where they were found.
const MIN_VALUE_BYTES: usize = 4;
/// A piece this long gives a secret away, where output splits it or cuts it short.
const PIECE_BYTES: usize = 8;
/// Only the start of a longer value is hunted, which bounds the index.
const MAX_VALUE_BYTES: usize = 4096;
/// Past this, a value is hunted in its own attempt alone. Only one-use tokens come in such numbers.
const MAX_RUN_VALUES: usize = 4096;

/// Any piece holds one of these shorter seeds at every third position, so the search can stride.
const SEED_BYTES: usize = 6;
const STRIDE: usize = PIECE_BYTES - SEED_BYTES + 1;
/// Past this offset a spelling has fewer seeds, and only a piece of 17 bytes is sure to be found.
const DENSE_BYTES: usize = 64;
/// Thousands of tokens can begin alike. Each is then found by a seed of its own.
const MAX_ALIKE: usize = 16;

#[derive(Default)]
pub(crate) struct Learned {
    values: HashSet<String>,
    /// Each spelling of each value.
    spellings: Vec<(String, Kind)>,
    /// Differs whenever the values do.
    pub(crate) stamp: u64,
    /// It catches up at the next search.
    index: RefCell<Index>,
}

#[derive(Default)]
struct Index {
    spellings: usize,
    long: Seeds<SEED_BYTES>,
    /// Of the spellings that are shorter than a piece.
    short: Seeds<MIN_VALUE_BYTES>,
}

#[derive(Default)]
struct Seeds<const BYTES: usize> {
    /// A bit for each seed's hash, which spares most lookups.
    sieve: Vec<u64>,
    /// The latest origin of each seed.
    latest: HashMap<u64, u32>,
    /// A spelling, the seed's offset in it, and the previous origin of that seed.
    origins: Vec<(u32, u32, Option<u32>)>,
}

impl<const BYTES: usize> Seeds<BYTES> {
    fn seed(bytes: &[u8]) -> u64 {
        match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * BYTES)),
            None => bytes[..BYTES].iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        }
    }

    /// A word of a sieve of this many, which is a power of two, and a bit of it.
    fn place(seed: u64, words: usize) -> (usize, u64) {
        let hash = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 36) as usize & (words - 1), 1 << (hash >> 58))
    }

    fn add(&mut self, bytes: &[u8], spelling: usize, offset: usize) {
        let seed = Self::seed(&bytes[offset..]);
        let previous = self.latest.insert(seed, self.origins.len() as u32);
        self.origins.push((spelling as u32, offset as u32, previous));
        let is_crowded = self.sieve.len() < self.latest.len();
        if is_crowded {
            self.sieve = vec![0; (2 * self.latest.len()).next_power_of_two().max(256)];
        }
        for seed in self.latest.keys().copied().take(if is_crowded { usize::MAX } else { 0 }).chain([seed]) {
            let (word, bit) = Self::place(seed, self.sieve.len());
            self.sieve[word] |= bit;
        }
    }

    /// `found` is given a position, a spelling and the offset in it, and returns how far the text is dealt with.
    fn search(&self, text: &[u8], stride: usize, mut found: impl FnMut(usize, usize, usize) -> usize) {
        let (sieve, mut at, mut covered) = (self.sieve.as_slice(), 0, 0);
        while !sieve.is_empty() && at + BYTES <= text.len() {
            let seed = Self::seed(&text[at..]);
            let (word, bit) = Self::place(seed, sieve.len());
            if sieve[word] & bit != 0 && at + BYTES > covered {
                let origins =
                    std::iter::successors(self.latest.get(&seed).copied(), |origin| self.origins[*origin as usize].2);
                for (spelling, offset, _) in origins.take(MAX_ALIKE).map(|origin| self.origins[origin as usize]) {
                    covered = covered.max(found(at, spelling as usize, offset as usize));
                }
            }
            at += stride;
        }
    }
}

impl Learned {
    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str)
    }

    pub(crate) fn contains(&self, value: &str) -> bool {
        self.values.contains(value)
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.iter().cloned());
        self.spellings.extend_from_slice(&other.spellings);
        self.stamp = self.stamp.wrapping_add(other.stamp);
    }

    /// For what a whole run remembers.
    pub(crate) fn extend_within_limit(&mut self, other: &Self) {
        if self.len() < MAX_RUN_VALUES {
            self.extend(other);
        }
    }

    pub(crate) fn learn(&mut self, value: &str, kind: Kind) {
        let value = value.trim();
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let is_useless = value.len() < MIN_VALUE_BYTES || value.contains(PLACEHOLDER_START) || is_no_secret(value);
        if is_useless || !self.values.insert(value.to_owned()) {
            return;
        }
        // Escapes and percent-encoding need no spellings: the search runs on decoded views too.
        let mut spellings = vec![value.to_owned(), value.replace(' ', "+")];
        if value.len() >= 6 {
            spellings.push(value.bytes().map(|byte| format!("{byte:02x}")).collect());
            for offset in 0..3 {
                let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
                // The characters at either end also depend on the bytes around the value.
                let own = (offset * 4).div_ceil(3)..shifted.len() * 4 / 3;
                spellings
                    .extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|code| code.encode(&shifted)[own.clone()].into()));
            }
        }
        spellings.dedup();
        self.spellings.extend(spellings.into_iter().map(|spelling| (spelling, kind)));
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        self.stamp = self.stamp.wrapping_add(HASHER.hash_one((value, kind)));
    }

    pub(crate) fn find(&self, text: &str, spans: &mut Vec<Span>) {
        if self.spellings.is_empty() {
            return;
        }
        let (mut index, bytes) = (self.index.borrow_mut(), text.as_bytes());
        for (number, (spelling, _)) in self.spellings.iter().enumerate().skip(index.spellings) {
            if spelling.len() < PIECE_BYTES {
                index.short.add(spelling.as_bytes(), number, 0);
            } else {
                let offsets =
                    (0..=spelling.len() - SEED_BYTES).filter(|offset| *offset < DENSE_BYTES || offset % 4 == 0);
                offsets.for_each(|offset| index.long.add(spelling.as_bytes(), number, offset));
            }
        }
        index.spellings = self.spellings.len();
        let mut grow = |at: usize, spelling: usize, offset: usize| {
            let (spelling, kind) = &self.spellings[spelling];
            let (head, tail) = spelling.as_bytes().split_at(offset);
            let back = head.iter().rev().zip(bytes[..at].iter().rev()).take_while(|(a, b)| a == b).count();
            let forth = tail.iter().zip(&bytes[at..]).take_while(|(a, b)| a == b).count();
            let range = text.floor_char_boundary(at - back)..text.ceil_char_boundary(at + forth);
            if !gives_away(spelling, &text[..range.start], &text[range.clone()], &text[range.end..]) {
                return 0;
            }
            spans.push(Span::new(range.clone(), *kind).by(Rule::Copy));
            range.end
        };
        index.long.search(bytes, STRIDE, &mut grow);
        index.short.search(bytes, 1, &mut grow);
    }
}

/// Whether `found`, a whole or a part of `secret`, is a copy of it and no chance likeness.
fn gives_away(secret: &str, before: &str, found: &str, after: &str) -> bool {
    if found.len() >= secret.len() {
        let stands_alone = !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
        return stands_alone || (found.len() >= PIECE_BYTES && !is_wordy(found)) || found.len() >= 2 * PIECE_BYTES;
    }
    let is_cut = after.starts_with("...") || after.starts_with('…') || before.ends_with("...") || before.ends_with('…');
    // "Password" is a part of "Password123!", and of half the locators on a login page.
    let is_telling = !is_wordy(found) || is_cut || found.len() >= 2 * PIECE_BYTES;
    found.len() >= PIECE_BYTES && is_telling && !secret.contains("://")
}
