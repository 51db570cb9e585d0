//! Whether a secret may have been on screen. It is judged on masked text, so every redactor judges alike.

use serde_json::Value;
use testlake_proto::Attempt;

use crate::capture::Content;
use crate::names::is_one_of;
use crate::rules::{before, line_before};
use crate::span::{Kind, placeholders};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    #[default]
    None,
    /// In a field, or a typed password that the page repeats: what a reporter paints over.
    Typed,
    /// In the page's own text, which no reporter knows to be secret.
    PageText,
}

/// The roles that an accessibility snapshot gives to text on the page.
const TEXT_ROLES: &str = "text paragraph heading generic code cell row listitem link button alert status strong emphasis \
    definition term caption blockquote dialog tooltip note log";

fn of_kind(kind: Kind) -> Exposure {
    match kind {
        Kind::Input | Kind::Email => Exposure::None,
        Kind::Password => Exposure::Typed,
        _ => Exposure::PageText,
    }
}

fn worst(exposures: impl Iterator<Item = Exposure>) -> Exposure {
    exposures.max().unwrap_or_default()
}

fn of_shown(text: &str) -> Exposure {
    worst(placeholders(text).map(|(_, kind)| of_kind(kind)))
}

/// Archives tell theirs as they are rewritten.
pub(crate) fn of_attempt(attempt: &Attempt) -> Exposure {
    let attributes = attempt.steps.iter().flat_map(|step| &step.attributes);
    let in_steps = attributes.map(|(name, text)| if name == "matched_text" { of_shown(text) } else { of_text(text) });
    let errors = attempt.steps.iter().map(|step| &step.error).chain(attempt.result.iter().map(|result| &result.error));
    let documents = attempt.captures.iter().filter(|capture| !capture.kind.starts_with("api_"));
    let in_captures = documents.map(|capture| {
        if let Content::Text(text) = Content::of(capture.content()) { of_text(&text) } else { Exposure::None }
    });
    worst(in_steps.chain(errors.map(|error| of_text(error))).chain(in_captures))
}

/// For text that may quote a page: HTML, an accessibility snapshot, a failed assertion on an element, a trace.
pub(crate) fn of_text(text: &str) -> Exposure {
    let mut found = placeholders(text).filter(|(_, kind)| of_kind(*kind) != Exposure::None).peekable();
    if found.peek().is_none() {
        return Exposure::None;
    } else if text.contains("\"frame-snapshot\"") {
        let snapshots =
            text.lines().filter(|line| line.contains("\"frame-snapshot\"") && placeholders(line).next().is_some());
        return worst(
            snapshots
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .map(|event| of_node(&event["snapshot"]["html"])),
        );
    }
    let is_page = ["<html", "<body", "<HTML", "<BODY"].iter().any(|tag| text.contains(tag));
    let is_about_an_element = text.contains("Locator") || text.contains("locator");
    let is_shown = |at: usize| {
        let line = line_before(text, at).rsplit("\\n").next().unwrap_or_default().trim_start();
        let role = line.strip_prefix("- ").and_then(|rest| rest.split([' ', ':']).next());
        let is_received = is_about_an_element
            && ["Received", "Actual value", "unexpected value"].iter().any(|lead| line.contains(lead));
        role.is_some_and(|role| is_one_of(role, TEXT_ROLES))
            || is_received
            || (is_page && is_in_text_node(before(text, at, 512)))
    };
    worst(found.filter(|(range, _)| is_shown(range.start)).map(|(_, kind)| of_kind(kind)))
}

fn is_in_text_node(head: &str) -> bool {
    let tag = head
        .rsplit_once('<')
        .and_then(|(_, tag)| tag.split_once('>'))
        .map(|(tag, _)| tag.split(' ').next().unwrap_or_default());
    tag.is_some_and(|tag| !is_one_of(tag, "script style /html"))
}

/// A node of a Playwright snapshot: text, or `[tag, attributes, children…]`.
fn of_node(node: &Value) -> Exposure {
    match node.as_array().map(Vec::as_slice) {
        Some([Value::String(tag), ..]) if is_one_of(tag, "script style") => Exposure::None,
        Some([Value::String(_), rest @ ..]) => worst(rest.iter().map(of_node)),
        Some(_) => Exposure::None,
        None if is_one_of(node["type"].as_str().unwrap_or_default(), "password hidden") => Exposure::None,
        None => match node["__playwright_value_"].as_str() {
            Some(value) => of_shown(value).min(Exposure::Typed),
            None => of_shown(node.as_str().unwrap_or_default()),
        },
    }
}
