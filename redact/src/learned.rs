//! Values known to be secret, and the search for their copies.

use std::cell::OnceCell;
use std::hash::BuildHasher;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use foldhash::HashSet;
use foldhash::quality::RandomState;

use crate::names::{is_no_secret, is_wordy};
use crate::span::{Kind, PLACEHOLDER_START, Rule, Span};

/// Shorter values turn up everywhere by chance, so they are masked only where they were found.
const MIN_VALUE_BYTES: usize = 4;
/// A piece this long gives a secret away, where output splits it or cuts it short.
const PIECE_BYTES: usize = 8;
/// Only the start of a longer value is hunted, which bounds the automaton.
const MAX_VALUE_BYTES: usize = 4096;
/// Past this, a value is hunted in its own attempt alone. Only one-use tokens come in such numbers.
const MAX_RUN_VALUES: usize = 4096;

#[derive(Default)]
pub(crate) struct Learned {
    values: HashSet<String>,
    /// Each spelling of each value.
    spellings: Vec<(String, Kind)>,
    finder: OnceCell<Finder>,
}

/// What a whole run has taught. Groups merge as they match in size, so a new value does not rebuild every search.
#[derive(Default)]
pub(crate) struct RunSecrets {
    groups: Vec<Learned>,
    /// Differs whenever the values do.
    pub(crate) stamp: u64,
}

impl RunSecrets {
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(crate) fn contains(&self, value: &str) -> bool {
        self.groups.iter().any(|group| group.values.contains(value))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().flat_map(Learned::values)
    }

    pub(crate) fn absorb(&mut self, mut learned: Learned) {
        if learned.is_empty() || self.groups.iter().map(Learned::len).sum::<usize>() >= MAX_RUN_VALUES {
            return;
        }
        while let Some(group) = self.groups.pop_if(|group| group.len() <= learned.len()) {
            learned.values.extend(group.values);
            learned.spellings.extend(group.spellings);
            learned.finder.take();
        }
        self.groups.push(learned);
        self.stamp = RandomState::default().hash_one(self.stamp);
    }

    pub(crate) fn find(&self, text: &str, spans: &mut Vec<Span>) {
        for group in &self.groups {
            group.find(text, spans);
        }
    }
}

struct Finder {
    pieces: AhoCorasick,
    /// For each piece: its spelling, and its offset in it.
    origins: Vec<(usize, usize)>,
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

    pub(crate) fn extend(&mut self, other: &Self) {
        if !other.is_empty() {
            self.values.extend(other.values.iter().cloned());
            self.spellings.extend_from_slice(&other.spellings);
            self.finder.take();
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
        self.finder.take();
    }

    pub(crate) fn find(&self, text: &str, spans: &mut Vec<Span>) {
        if self.spellings.is_empty() {
            return;
        }
        let finder = self.finder.get_or_init(|| self.build_finder());
        let bytes = text.as_bytes();
        let mut covered = 0;
        for piece in finder.pieces.find_overlapping_iter(text) {
            if piece.end() <= covered {
                continue;
            }
            let (spelling, offset) = finder.origins[piece.pattern()];
            let (spelling, kind) = &self.spellings[spelling];
            let (head, tail) = spelling.as_bytes().split_at(offset);
            let back = head.iter().rev().zip(bytes[..piece.start()].iter().rev()).take_while(|(a, b)| a == b).count();
            let forth = tail.iter().zip(&bytes[piece.start()..]).take_while(|(a, b)| a == b).count();
            let range = text.floor_char_boundary(piece.start() - back)..text.ceil_char_boundary(piece.start() + forth);
            if gives_away(spelling, &text[..range.start], &text[range.clone()], &text[range.end..]) {
                covered = range.end;
                spans.push(Span::new(range, *kind).by(Rule::Copy));
            }
        }
    }

    fn build_finder(&self) -> Finder {
        let (mut pieces, mut origins) = (Vec::new(), Vec::new());
        for (number, (spelling, _)) in self.spellings.iter().enumerate() {
            // Any run of PIECE_BYTES holds one of these shorter, sparser pieces, and is then grown to its full length.
            const SEED_BYTES: usize = 6;
            let seeds = spelling.as_bytes().windows(SEED_BYTES.min(spelling.len())).enumerate();
            for (offset, seed) in seeds.step_by(PIECE_BYTES - SEED_BYTES + 1) {
                pieces.push(seed);
                origins.push((number, offset));
            }
        }
        Finder { pieces: AhoCorasick::new(pieces).expect("the pieces are far below the automaton's limits"), origins }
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
