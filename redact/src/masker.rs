//! Masks the texts of one attempt: by rule and by learned value, on the text and on its decoded views.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::exposure::Exposure;
use crate::learned::{Learned, RunSecrets};
use crate::names::is_wordy;
use crate::project::Project;
use crate::rules::{self, credential_spans};
use crate::span::{Kind, Rule, Span, placeholder, settle};
use crate::views::through_views;

/// A mask changes what stands beside a value, so rules run again until they find nothing.
const MAX_ROUNDS: usize = 8;
/// A pass can teach a value that an earlier field also holds, and so on; real chains are two long.
pub(crate) const MAX_PASSES: usize = 4;
const CLEAN_SLOTS: usize = 1 << 17;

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
    run: &'a RunSecrets,
    pub(crate) project: &'a Project,
    /// What this attempt has taught beyond that.
    pub(crate) learned: Learned,
    pub(crate) numbers: Numbers,
    pub(crate) first_number: usize,
    pub(crate) exposure: Exposure,
    /// How many copies of learned values were met.
    pub(crate) copies_found: usize,
    /// What was masked or removed since this was last cleared.
    pub(crate) record: BTreeSet<String>,
    /// Off for names, where a password such as "admin" would rename every test that mentions one.
    pub(crate) masks_learned_words: bool,
    /// Values found by rule. They are learned between passes, so that the search is rebuilt once and not per value.
    found: Vec<(String, Kind)>,
}

impl<'a> Masker<'a> {
    pub(crate) fn new(clean: &'a mut CleanTexts, run: &'a RunSecrets, project: &'a Project) -> Self {
        let (learned, numbers, record, exposure) = Default::default();
        Self {
            clean,
            run,
            project,
            first_number: 1,
            exposure,
            copies_found: 0,
            learned,
            numbers,
            record,
            masks_learned_words: true,
            found: Vec::new(),
        }
    }

    pub(crate) fn learn(&mut self, value: &str, kind: Kind) {
        if !self.run.contains(value.trim()) {
            self.learned.learn(value, kind);
        }
    }

    /// Learns what the rules have found so far, and tells whether any of it is new.
    pub(crate) fn learn_found(&mut self) -> bool {
        let known = self.learned.len();
        for (value, kind) in std::mem::take(&mut self.found) {
            // A rule can be wrong about a plain word or a short cookie, and its copies would take much evidence along.
            if !is_wordy(&value) && (value.len() >= 8 || kind == Kind::Password) || value.len() >= 16 {
                self.learn(&value, kind);
            }
        }
        self.learned.len() > known
    }

    /// Masks any text, which stays valid if it is JSON.
    pub(crate) fn text(&mut self, text: &mut String) {
        if let Some(masked) = self.masked(text, 0) {
            *text = masked;
        }
    }

    /// `None` when there is nothing to mask.
    pub(crate) fn masked(&mut self, text: &str, depth: usize) -> Option<String> {
        if text.len() < 4 {
            return None;
        }
        if let Some(document) = crate::json::parse(text).filter(|_| depth < crate::json::MAX_DEPTH) {
            return crate::json::mask(self, document, depth);
        }
        let mut masked: Option<String> = None;
        for _ in 0..MAX_ROUNDS {
            let current = masked.as_deref().unwrap_or(text);
            let spans = self.spans(current);
            if spans.is_empty() {
                break;
            }
            masked = Some(self.replace(current, &spans));
        }
        masked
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
        self.masked(masked.as_deref().unwrap_or(value), crate::json::MAX_DEPTH).or(masked)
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

    fn spans(&mut self, text: &str) -> Vec<Span> {
        let hash = self.clean.hasher.hash_one(text) ^ self.project.stamp;
        let mut spans = Vec::new();
        if !self.clean.holds(hash) {
            spans = through_views(text, 0, &mut |view, spans| {
                let mut own = Vec::new();
                rules::find(view, self.project, &mut own);
                let own = settle(view, own);
                self.note(view, &own);
                spans.extend(own);
            });
            if spans.is_empty() {
                self.clean.add(hash);
            }
        }
        let hash_in_run = hash ^ self.run.stamp;
        if !self.learned.is_empty() || !(self.run.is_empty() || self.clean.holds(hash_in_run)) {
            let copies = through_views(text, 0, &mut |view, spans| {
                self.run.find(view, spans);
                self.learned.find(view, spans);
                spans.retain(|span| span.kind != Kind::Custom || !self.project.is_built_in());
                spans.retain(|span| self.masks_learned_words || !is_wordy(&view[span.range.clone()]));
            });
            if copies.is_empty() && self.masks_learned_words && !self.run.is_empty() {
                self.clean.add(hash_in_run);
            }
            self.copies_found += copies.len();
            spans.extend(copies);
        }
        settle(text, spans)
    }

    fn note(&mut self, text: &str, spans: &[Span]) {
        let learnable = spans.iter().filter(|span| span.kind.is_learned() && !matches!(span.rule, Rule::Pattern(_)));
        self.found.extend(learnable.map(|span| (text[span.range.clone()].to_owned(), span.kind)));
    }
}
