//! What was found, where, and the placeholder that stands for it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Password,
    Token,
    Cookie,
    PrivateKey,
    Email,
    Card,
    Iban,
    /// Declared in `hide`, or a code such as a PIN.
    Secret,
    /// Typed into a field that is not known to be sensitive.
    Input,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Password => "password",
            Self::Token => "token",
            Self::Cookie => "cookie",
            Self::PrivateKey => "key",
            Self::Email => "email",
            Self::Card => "card",
            Self::Iban => "iban",
            Self::Secret => "secret",
            Self::Input => "input",
        }
    }

    /// Whether copies must be hunted. The other kinds are harmless elsewhere, or found again by their shape.
    pub(crate) fn is_learned(self) -> bool {
        matches!(self, Self::Password | Self::Token | Self::Cookie | Self::Secret)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) range: Range<usize>,
    pub(crate) kind: Kind,
}

impl Span {
    pub(crate) fn new(range: Range<usize>, kind: Kind) -> Self {
        Self { range, kind }
    }
}

pub(crate) const PLACEHOLDER_START: &str = "~REDACTED-";

/// Its characters need no escape in a URL, JSON or XML, so the structure around it stays valid.
pub(crate) fn placeholder(kind: Kind, number: usize) -> String {
    format!("{PLACEHOLDER_START}{}-{number}~", kind.name())
}

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("built-in patterns are valid")
}

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern("~REDACTED-(?:password|token|cookie|key|email|card|iban|secret|input)-[0-9]{1,7}~"));

/// Sorts and merges spans, and cuts out the placeholders that `text` already holds.
pub(crate) fn settle(text: &str, mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.range.is_empty());
    spans.sort_by_key(|span| (span.range.start, span.kind));
    spans.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    if spans.is_empty() {
        return spans;
    }
    let mut placeholders = PLACEHOLDER.find_iter(text).map(|found| found.range()).peekable();
    let mut settled = Vec::with_capacity(spans.len());
    for Span { mut range, kind } in spans {
        while let Some(held) = placeholders.peek().filter(|held| held.start < range.end) {
            if held.start > range.start {
                settled.push(Span::new(range.start..held.start, kind));
            }
            range.start = range.start.max(held.end);
            if held.end > range.end {
                break;
            }
            placeholders.next();
        }
        if !range.is_empty() {
            settled.push(Span::new(range, kind));
        }
    }
    settled
}
