//! The fragments that a live run has published, kept so that a secret learned later can be taken out of them.

use std::collections::VecDeque;
use std::time::Instant;

use prost::Message;
use testlake_proto::{Attempt, Run, test_id};

use crate::capture::Content;
use crate::learned::Learned;
use crate::{pixels, views};

/// The oldest fragments are let go first.
const MAX_BYTES: usize = 32 << 20;
/// A run whose every test has new tokens spends at most one part in this many on looking back.
const REST_PER_SEARCH: u32 = 10;
const FREE_SEARCH_MS: u128 = 20;

#[derive(Default)]
pub(crate) struct Published {
    fragments: VecDeque<Fragment>,
    bytes: usize,
    /// Learned since the fragments were last searched.
    unsought: Learned,
    rests_until: Option<Instant>,
}

struct Fragment {
    attempt: Attempt,
    /// The attempt that it is a part of.
    owner: (String, String, u32),
    text: String,
    is_suspect: bool,
}

fn owner(run: &Run, attempt: &Attempt) -> (String, String, u32) {
    (format!("{} {}", test_id(run, attempt), run.source), attempt.variant.clone(), attempt.retry)
}

impl Fragment {
    fn bytes(&self) -> usize {
        self.attempt.encoded_len() + self.text.len()
    }

    fn has_parts_of(&self, other: &Attempt) -> bool {
        let own = &self.attempt;
        own.steps.iter().map(|step| step.index).eq(other.steps.iter().map(|step| step.index))
            && own
                .captures
                .iter()
                .map(|capture| (capture.step, &capture.name))
                .eq(other.captures.iter().map(|capture| (capture.step, &capture.name)))
    }
}

impl Published {
    pub(crate) fn is_empty(&self) -> bool {
        self.fragments.is_empty()
    }

    pub(crate) fn add(&mut self, run: &Run, attempt: &Attempt) {
        let owner = owner(run, attempt);
        if attempt.revision > 0 {
            // An earlier form must not come back as a later revision.
            self.fragments.retain(|fragment| fragment.owner != owner || !fragment.has_parts_of(attempt));
            self.bytes = self.fragments.iter().map(Fragment::bytes).sum();
        }
        let (mut bare, mut text) = (attempt.clone(), String::new());
        for capture in &mut bare.captures {
            if let Content::Text(content) = Content::of(&std::mem::take(&mut capture.data)) {
                text.extend([&*content, "\n"]);
            }
        }
        text.push_str(&serde_json::to_string(&bare).unwrap_or_default());
        let fragment = Fragment { attempt: attempt.clone(), owner, text, is_suspect: false };
        // One huge clip must not push out all the rest.
        if fragment.bytes() <= MAX_BYTES / 2 {
            self.bytes += fragment.bytes();
            self.fragments.push_back(fragment);
        }
        while let Some(oldest) = self.fragments.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= oldest.bytes();
        }
    }

    pub(crate) fn learn(&mut self, taught: &Learned) {
        if !self.is_empty() {
            self.unsought.extend(taught);
        }
    }

    /// The screen of this attempt is now known to have shown more than was thought.
    pub(crate) fn suspect_images_of(&mut self, run: &Run, attempt: &Attempt) {
        let owner = owner(run, attempt);
        for fragment in self.fragments.iter_mut().filter(|fragment| fragment.owner == owner) {
            fragment.is_suspect |= fragment.attempt.captures.iter().any(|capture| !capture.data.is_empty());
        }
    }

    /// Takes out the fragments that must be redacted again, each with whether its screen is suspect; and the values.
    pub(crate) fn take_affected(&mut self, is_last_chance: bool) -> (Vec<(Attempt, bool)>, Learned) {
        let started = Instant::now();
        let is_due = is_last_chance || self.rests_until.is_none_or(|time| time <= started);
        let sought = if is_due { std::mem::take(&mut self.unsought) } else { Learned::default() };
        let values: Vec<&str> = sought.values().collect();
        let is_affected = |fragment: &Fragment| {
            fragment.is_suspect
                || (!values.is_empty()
                    && (views::holds(&fragment.text, &sought)
                        || pixels::shows_any(&fragment.attempt.captures, &values)))
        };
        let positions: Vec<usize> = (0..self.fragments.len()).filter(|at| is_affected(&self.fragments[*at])).collect();
        let affected: Vec<Fragment> = positions.into_iter().rev().filter_map(|at| self.fragments.remove(at)).collect();
        self.bytes -= affected.iter().map(Fragment::bytes).sum::<usize>();
        if !values.is_empty() && started.elapsed().as_millis() > FREE_SEARCH_MS {
            self.rests_until = Some(Instant::now() + started.elapsed() * REST_PER_SEARCH);
        }
        (affected.into_iter().rev().map(|fragment| (fragment.attempt, fragment.is_suspect)).collect(), sought)
    }
}
