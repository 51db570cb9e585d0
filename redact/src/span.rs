//! What was found, where, and the placeholder that stands for it.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::Regex;

use crate::project::Project;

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
    /// By a project's own rule.
    Custom,
    /// Typed into a field that is not known to be sensitive.
    Input,
}

const NAMES: [(Kind, &str); 10] = [
    (Kind::Password, "password"),
    (Kind::Token, "token"),
    (Kind::Cookie, "cookie"),
    (Kind::PrivateKey, "key"),
    (Kind::Email, "email"),
    (Kind::Card, "card"),
    (Kind::Iban, "iban"),
    (Kind::Secret, "secret"),
    (Kind::Custom, "custom"),
    (Kind::Input, "input"),
];

/// Why a value was masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Name,
    Typed,
    Credentials,
    Personal,
    Vendor,
    Copy,
    Field,
    /// By its position among the project's.
    Pattern(usize),
}

impl Rule {
    pub(crate) fn describe(self, project: &Project) -> String {
        match self {
            Self::Name => "sensitive name",
            Self::Typed => "typed input",
            Self::Credentials => "credentials in a URL or command",
            Self::Personal => "personal data",
            Self::Vendor => "token or key by its shape",
            Self::Copy => "known secret",
            Self::Field => "the project's fields",
            Self::Pattern(position) => return format!("the project's pattern {}", project.pattern_name(position)),
        }
        .into()
    }
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Whether copies must be hunted. The other kinds are harmless elsewhere, or found again by their shape.
    pub(crate) fn is_learned(self) -> bool {
        matches!(self, Self::Password | Self::Token | Self::Cookie | Self::Secret | Self::Custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) range: Range<usize>,
    pub(crate) kind: Kind,
    pub(crate) rule: Rule,
}

impl Span {
    pub(crate) fn new(range: Range<usize>, kind: Kind) -> Self {
        Self { range, kind, rule: Rule::Name }
    }

    pub(crate) fn by(self, rule: Rule) -> Self {
        Self { rule, ..self }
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

pub(crate) fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, Kind)> {
    static START: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PLACEHOLDER_START));
    let mut end = 0;
    START.find_iter(text.as_bytes()).filter_map(move |start| {
        let inside = &text[start + PLACEHOLDER_START.len()..];
        let length = inside.bytes().take(20).position(|byte| byte == b'~').filter(|_| start >= end)?;
        let (name, number) = inside[..length].split_once('-')?;
        let (kind, _) = NAMES.iter().find(|(_, known)| *known == name)?;
        if !(1..=7).contains(&number.len()) || !number.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        end = start + PLACEHOLDER_START.len() + length + 1;
        Some((start..end, *kind))
    })
}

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
    let mut placeholders = placeholders(text).map(|(range, _)| range).peekable();
    let mut settled = Vec::with_capacity(spans.len());
    for Span { mut range, kind, rule } in spans {
        while let Some(held) = placeholders.peek().filter(|held| held.start < range.end) {
            if held.start > range.start {
                settled.push(Span { range: range.start..held.start, kind, rule });
            }
            range.start = range.start.max(held.end);
            if held.end > range.end {
                break;
            }
            placeholders.next();
        }
        if !range.is_empty() {
            settled.push(Span { range, kind, rule });
        }
    }
    settled
}
