//! The fields of an attempt. No pattern here has `..`: a new field does not compile until it is given a rule.

use testlake_proto::{Attempt, Outcome, Test};

use crate::capture::Content;
use crate::exposure::{self, Exposure};
use crate::masker::{MAX_PASSES, Masker};
use crate::project::BUILT_IN;
use crate::span::Kind;
use crate::{capture, step};

/// Masks all its texts and archives. Its names get only the built-in rules; see [`mask_names`].
pub(crate) fn mask(masker: &mut Masker<'_>, attempt: &mut Attempt) {
    if attempt.steps.iter().any(|step| step::shows_secret(step, masker.project)) {
        masker.exposure = masker.exposure.max(Exposure::Typed);
    }
    learn_declared(masker, attempt);
    for pass in 0..MAX_PASSES {
        let (known, exposure) = (masker.learned.len(), masker.exposure);
        let project = std::mem::replace(&mut masker.project, &BUILT_IN);
        mask_names(masker, attempt);
        masker.project = project;
        mask_evidence(masker, attempt, pass > 0);
        let has_images = || attempt.captures.iter().any(|capture| Content::may_show_a_screen(&capture.data));
        if has_images() || (masker.is_live && !masker.numbers.is_empty()) {
            masker.exposure = masker.exposure.max(exposure::of_attempt(attempt));
        }
        if masker.learned.len() == known && (masker.exposure == exposure || !has_images()) {
            break;
        }
    }
}

/// Learns the values that the attempt declares to be secret, and forgets `hide`.
fn learn_declared(masker: &mut Masker<'_>, attempt: &mut Attempt) {
    for value in std::mem::take(&mut attempt.hide) {
        masker.learn(&value, Kind::Secret);
    }
    for (name, value) in &attempt.parameters {
        if let Some(kind) = masker.project.secret_entry(name, value) {
            masker.learn(value, kind);
        }
    }
    for step in &attempt.steps {
        if let Some(kind) = step::typed_kind(step, masker.project).filter(|kind| kind.is_learned()) {
            masker.learn(&step.value, kind);
        }
    }
}

/// Masks what names the attempt.
pub(crate) fn mask_names(masker: &mut Masker<'_>, attempt: &mut Attempt) {
    // pytest and others copy parameters into the name. There a secret one is masked even if it is a plain word.
    let has_secret_parameter =
        attempt.parameters.iter().any(|(name, value)| masker.project.secret_entry(name, value).is_some());
    masker.masks_learned_words = false;
    if let Some(Test { id, suite, name, story, condition, tags, file, occurrence: _, key: _ }) = &mut attempt.test {
        if let Some(at) = name.find(['[', '(']).filter(|_| has_secret_parameter) {
            let mut arguments = name.split_off(at);
            masker.masks_learned_words = true;
            masker.text(&mut arguments);
            masker.masks_learned_words = false;
            name.push_str(&arguments);
        }
        for text in [id, suite, name, story, condition, file].into_iter().chain(tags) {
            masker.text(text);
        }
    }
    masker.text(&mut attempt.variant);
    masker.map(&mut attempt.parameters);
    masker.masks_learned_words = true;
}

/// Masks everything else.
fn mask_evidence(masker: &mut Masker<'_>, attempt: &mut Attempt, is_repeat: bool) {
    let Attempt {
        steps,
        captures,
        result,
        attributes,
        // The functions above see to these.
        hide: _,
        test: _,
        variant: _,
        parameters: _,
        // No text.
        retry: _,
        started_at: _,
        split: _,
        revision: _,
    } = attempt;
    masker.map(attributes);
    for step in steps {
        step::mask(masker, step);
    }
    // Validation has checked the status.
    if let Some(Outcome { reason, error, stack, stdout, stderr, status: _, duration_ms: _ }) = result {
        for text in [reason, error, stack, stdout, stderr] {
            masker.text(text);
        }
    }
    for capture in captures {
        capture::mask(masker, capture, is_repeat);
    }
}
