//! Steps, and the rule that all typed input is masked in its own step.

use testlake_proto::Step;

use crate::masker::Masker;
use crate::names::{is_one_of, secret_field};
use crate::project::Project;
use crate::span::{Kind, Rule, Span, settle};

/// The value of any other type of step counts as typed, so that a runner's own word for typing is safe.
const NOT_TYPING: &str = "navigate goto visit open reload request api click dblclick tap hover check uncheck select \
    selectoption upload scroll wait assert assertion expect press keydown keyup";

/// The kind of input that a step's value is, if it must be masked whole.
pub(crate) fn typed_kind(step: &Step, project: &Project) -> Option<Kind> {
    if step.value.is_empty() {
        return None;
    }
    let description = || format!("{} {} {}", step.input_type, step.locator, step.label.replace(&step.value, " "));
    if !is_one_of(&step.r#type, NOT_TYPING) {
        let description = description();
        let kind = secret_field(&description).or_else(|| project.is_field(&description).then_some(Kind::Custom));
        return kind.or((!project.keeps_plain_input).then_some(Kind::Input));
    }
    let is_one_key = is_one_of(&step.r#type, "press keydown keyup") && step.value.chars().count() == 1;
    let is_expected_input = is_one_of(&step.r#type, "assert assertion expect") && step.input_type == "password";
    (is_one_key || is_expected_input).then(|| secret_field(&description()))?
}

/// Whether the step put a secret where a screenshot would show it.
pub(crate) fn shows_secret(step: &Step, project: &Project) -> bool {
    match typed_kind(step, project) {
        None | Some(Kind::Input) => false,
        // Where the type is unknown, a field that is called a password is taken to be one.
        Some(kind) if step.input_type.is_empty() => kind != Kind::Password,
        Some(_) => !step.input_type.eq_ignore_ascii_case("password"),
    }
}

pub(crate) fn mask(masker: &mut Masker<'_>, step: &mut Step) {
    let typed = typed_kind(step, masker.project);
    // No `..`: a new field does not compile until it is given a rule here.
    let Step {
        r#type,
        label,
        locator,
        input_type,
        value,
        url,
        error,
        reason,
        attributes,
        // Numbers, and a word that validation has checked.
        index: _,
        parent: _,
        started_at: _,
        duration_ms: _,
        status: _,
    } = step;
    if let Some(kind) = typed {
        // A token is a secret in whatever field it was typed, and its copies elsewhere are then hunted.
        masker.masked(value, 0);
        let typed = value.clone();
        for text in [&mut *label, &mut *error].into_iter().chain(attributes.values_mut()) {
            mask_copies(masker, text, &typed, kind);
        }
        mask_copies(masker, value, &typed, kind);
    }
    for text in [r#type, label, locator, input_type, value, url, error, reason] {
        masker.text(text);
    }
    masker.map(attributes);
}

/// Masks `typed` wherever it stands alone in `text`: the "1" that was typed, not the one in "100ms".
fn mask_copies(masker: &mut Masker<'_>, text: &mut String, typed: &str, kind: Kind) {
    let stands_alone = |start: usize| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + typed.len()..].starts_with(char::is_alphanumeric)
    };
    let copies =
        text.match_indices(typed).map(|(start, _)| start).filter(|&start| typed.len() >= 8 || stands_alone(start));
    let spans = settle(text, copies.map(|start| Span::new(start..start + typed.len(), kind).by(Rule::Typed)).collect());
    if !spans.is_empty() {
        *text = masker.replace(text, &spans);
    }
}
