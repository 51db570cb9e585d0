//! Masks the texts of one attempt: by rule and by learned value, on the text and on its decoded views.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::exposure::Exposure;
use crate::json;
use crate::json_tree::{self, Node};
use crate::learned::Learned;
use crate::names::is_wordy;
use crate::project::Project;
use crate::rules::{self, credential_spans};
use crate::span::{Kind, Rule, Span, placeholder, placeholders, settle};
use crate::triggers::windows;
use crate::views::{self, Layers};

/// A mask changes what stands beside a value, so rules run again until they find nothing.
const MAX_ROUNDS: usize = 8;
/// A pass can teach a value that an earlier field also holds, and so on; real chains are two long.
pub(crate) const MAX_PASSES: usize = 4;
const LARGE_TEXT_BYTES: usize = 256 << 10;
const CLEAN_SLOTS: usize = 1 << 14;

/// Hashes of texts in which the rules found nothing. Labels, locators and names repeat endlessly.
pub(crate) struct CleanTexts {
    hasher: RandomState,
    slots: Vec<u64>,
}

impl Default for CleanTexts {
    fn default() -> Self {
        Self { hasher: RandomState::default(), slots: vec![0; CLEAN_SLOTS] }
    }
}

impl CleanTexts {
    fn holds(&self, hash: u64) -> bool {
        self.slots[hash as usize % CLEAN_SLOTS] == hash
    }

    fn add(&mut self, hash: u64) {
        self.slots[hash as usize % CLEAN_SLOTS] = hash;
    }
}

/// The number that each masked value goes by in its attempt, and the rule that first found it.
pub(crate) type Numbers = HashMap<String, (usize, Rule)>;

pub(crate) struct Masker<'a> {
    clean: &'a mut CleanTexts,
    run: &'a Learned,
    pub(crate) project: &'a Project,
    /// What this attempt has taught beyond that.
    pub(crate) learned: Learned,
    pub(crate) numbers: Numbers,
    pub(crate) first_number: usize,
    pub(crate) exposure: Exposure,
    /// Whether other fragments of the attempt can hold images.
    pub(crate) is_live: bool,
    /// How many copies of learned values were met.
    pub(crate) copies_found: usize,
    /// What was masked or removed since this was last cleared.
    pub(crate) record: BTreeSet<String>,
    /// Off for names, where a password such as "admin" would rename every test that mentions one.
    pub(crate) masks_learned_words: bool,
}

impl<'a> Masker<'a> {
    pub(crate) fn new(clean: &'a mut CleanTexts, run: &'a Learned, project: &'a Project) -> Self {
        let (learned, numbers, record, exposure) = Default::default();
        Self {
            clean,
            run,
            project,
            first_number: 1,
            exposure,
            is_live: false,
            copies_found: 0,
            learned,
            numbers,
            record,
            masks_learned_words: true,
        }
    }

    pub(crate) fn learn(&mut self, value: &str, kind: Kind) {
        if !self.run.contains(value.trim()) {
            self.learned.learn(value, kind);
        }
    }

    /// Masks any text, which stays valid if it is JSON.
    #[inline]
    pub(crate) fn text(&mut self, text: &mut String) {
        if !text.is_empty()
            && let Some(masked) = self.masked(text, 0)
        {
            *text = masked;
        }
    }

    /// `None` when there is nothing to mask.
    pub(crate) fn masked(&mut self, text: &str, depth: usize) -> Option<String> {
        if text.len() < 4 {
            return None;
        }
        let hash = self.clean.hasher.hash_one(text) ^ self.project.stamp;
        if self.clean.holds(self.with_values(hash)) {
            return None;
        } else if let Some(document) = Node::parse(text).filter(|_| depth < json_tree::MAX_DEPTH) {
            return json::mask(self, text, &document, false, depth);
        }
        let spans = self.spans(text, hash);
        if spans.is_empty() {
            return None;
        }
        let mut masked = self.replace(text, &spans);
        for round in 1..MAX_ROUNDS {
            let mut spans = Vec::new();
            // Only a line that changed can show more. If one does, it may have taught a value, and all are read again.
            let changed = if round > 1 {
                Vec::from_iter(Some(0..masked.len()))
            } else {
                windows(&masked, placeholders(&masked).map(|(place, _)| place.start), 0)
            };
            rules::in_windows(&masked, changed, &mut spans, |part, spans| {
                spans.extend(self.spans(part, self.clean.hasher.hash_one(part) ^ self.project.stamp))
            });
            if spans.is_empty() {
                if self.masks_learned_words {
                    self.clean.add(self.with_values(self.clean.hasher.hash_one(masked.as_str()) ^ self.project.stamp));
                }
                break;
            }
            masked = self.replace(&masked, &spans);
        }
        Some(masked)
    }

    pub(crate) fn has_copies(&self, text: &str) -> bool {
        if self.clean.holds(self.with_values(self.clean.hasher.hash_one(text) ^ self.project.stamp)) {
            return false;
        }
        // An escape or a colour code leaves a piece of a long plain value as it is, so a large text need not be decoded.
        let is_plain =
            |value: &str| value.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|part| part.len() >= 16);
        if text.len() < LARGE_TEXT_BYTES || !self.learned.values().all(is_plain) {
            return views::holds(text, &self.learned);
        }
        let mut copies = Vec::new();
        self.learned.find(text, &mut copies);
        !copies.is_empty()
    }

    /// The mark of a text that holds none of the values known now, and nothing by rule.
    fn with_values(&self, hash: u64) -> u64 {
        hash ^ self.run.stamp.wrapping_add(self.learned.stamp)
    }

    /// Masks a value whose name says that it is a secret.
    pub(crate) fn masked_secret(&mut self, value: &str, kind: Kind) -> Option<String> {
        let mut spans = credential_spans(value, kind);
        let rule = match kind {
            Kind::Custom => Rule::Field,
            Kind::Input => Rule::Typed,
            _ => Rule::Name,
        };
        spans.iter_mut().for_each(|span| span.rule = rule);
        self.project.except(value, &mut spans);
        let spans = settle(value, spans);
        self.note(value, &spans);
        let masked = (!spans.is_empty()).then(|| self.replace(value, &spans));
        self.masked(masked.as_deref().unwrap_or(value), json_tree::MAX_DEPTH).or(masked)
    }

    /// Masks parameters, an environment or attributes: values by their names, and the names too.
    pub(crate) fn map(&mut self, map: &mut BTreeMap<String, String>) {
        if map.is_empty() {
            return;
        }
        for (mut name, mut value) in std::mem::take(map) {
            match self.project.secret_entry(&name, &value) {
                Some(kind) => value = self.masked_secret(&value, kind).unwrap_or(value),
                None => self.text(&mut value),
            }
            self.text(&mut name);
            map.insert(name, value);
        }
    }

    pub(crate) fn replace(&mut self, text: &str, spans: &[Span]) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut copied = 0;
        for Span { range, kind, rule } in spans {
            let next = self.numbers.len() + self.first_number;
            let (number, _) = *self.numbers.entry(text[range.clone()].to_owned()).or_insert((next, *rule));
            masked.push_str(&text[copied..range.start]);
            masked.push_str(&placeholder(*kind, number));
            copied = range.end;
            if !self.record.contains(kind.name()) {
                self.record.insert(kind.name().to_owned());
            }
        }
        masked + &text[copied..]
    }

    fn spans(&mut self, text: &str, hash: u64) -> Vec<Span> {
        let (layers, mut spans) = (Layers::of(text), Vec::new());
        if !self.clean.holds(hash) {
            spans = layers.spans(&mut |view, hits, spans| {
                rules::find(view, hits, self.project, spans);
                *spans = settle(view, std::mem::take(spans));
                self.note(view, spans);
            });
            if spans.is_empty() {
                self.clean.add(hash);
            }
        }
        if !self.learned.is_empty() || !self.run.is_empty() {
            let copies = layers.spans(&mut |view, _, spans| {
                self.run.find(view, spans);
                self.learned.find(view, spans);
                spans.retain(|span| span.kind != Kind::Custom || !self.project.is_built_in());
                spans.retain(|span| self.masks_learned_words || !is_wordy(&view[span.range.clone()]));
            });
            if copies.is_empty() && spans.is_empty() && self.masks_learned_words {
                self.clean.add(self.with_values(hash));
            }
            self.copies_found += copies.len();
            spans.extend(copies);
        }
        settle(text, spans)
    }

    /// Learns what a rule has found.
    fn note(&mut self, text: &str, spans: &[Span]) {
        for span in spans.iter().filter(|span| span.kind.is_learned() && !matches!(span.rule, Rule::Pattern(_))) {
            let value = &text[span.range.clone()];
            // A rule can be wrong about a plain word or a short cookie, and its copies would take much evidence along.
            if value.len() >= 16 || (!is_wordy(value) && (value.len() >= 8 || span.kind == Kind::Password)) {
                self.learn(value, span.kind);
            }
        }
    }
}
