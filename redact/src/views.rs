//! Decoded views of a text, whose positions map back to it.

use std::ops::Range;

use base64::Engine;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use regex::Regex;
use std::sync::LazyLock;

use crate::learned::Learned;
use crate::span::{Span, pattern, settle};

/// How many layers of escapes, percent-encoding and base64 are seen through.
const MAX_DEPTH: usize = 3;
static BASE64_RUN: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Za-z0-9+/][-_A-Za-z0-9+/]{15,}={0,2}"));

/// Runs `find` on `text` and on what it decodes to, and gives the spans as positions in `text`.
pub(crate) fn through_views(text: &str, depth: usize, find: &mut impl FnMut(&str, &mut Vec<Span>)) -> Vec<Span> {
    let mut spans = Vec::new();
    find(text, &mut spans);
    if depth == MAX_DEPTH {
        return spans;
    }
    if let Some(view) = View::of(text) {
        let decoded = through_views(&view.text, depth + 1, find);
        spans.extend(decoded.into_iter().map(|span| Span { range: view.source_range(&span.range), ..span }));
    }
    for run in BASE64_RUN.find_iter(text) {
        let Some(decoded) = base64_text(run.as_str()) else { continue };
        if let Some(span) = settle(&decoded, through_views(&decoded, depth + 1, find)).first() {
            spans.push(Span { range: run.range(), ..*span });
        }
    }
    spans
}

pub(crate) fn holds(text: &str, values: &Learned) -> bool {
    !through_views(text, 0, &mut |view, spans| values.find(view, spans)).is_empty()
}

/// A text with one layer of colour codes, backslash escapes, percent-encoding and character references undone.
pub(crate) struct View {
    pub(crate) text: String,
    /// Each replacement: its range in the view, and in the source.
    edits: Vec<(Range<usize>, Range<usize>)>,
}

impl View {
    /// `None` when there is nothing to undo.
    pub(crate) fn of(source: &str) -> Option<Self> {
        let mut view = Self { text: String::new(), edits: Vec::new() };
        let mut copied = 0;
        let bytes = source.as_bytes();
        let mut escapes = memchr::memchr3_iter(0x1b, b'\\', b'%', bytes).peekable();
        let mut references = memchr::memchr_iter(b'&', bytes).peekable();
        loop {
            let next_escape = escapes.peek().copied().unwrap_or(usize::MAX);
            let Some(at) = references.next_if(|&at| at < next_escape).or_else(|| escapes.next()) else { break };
            let Some((length, letter)) = (at >= copied).then(|| undo(&source[at..])).flatten() else { continue };
            view.text.push_str(&source[copied..at]);
            let start = view.text.len();
            view.text.extend(letter);
            copied = at + length;
            view.edits.push((start..view.text.len(), at..copied));
        }
        (copied > 0).then(|| {
            view.text.push_str(&source[copied..]);
            view
        })
    }

    /// The range of the source that `range` of the view was decoded from.
    pub(crate) fn source_range(&self, range: &Range<usize>) -> Range<usize> {
        let shifted = |position: usize, edits_before: usize| match edits_before.checked_sub(1) {
            Some(last) => self.edits[last].1.end + position.saturating_sub(self.edits[last].0.end),
            None => position,
        };
        let before_start = self.edits.partition_point(|(edit, _)| edit.end <= range.start);
        let before_end = self.edits.partition_point(|(edit, _)| edit.start < range.end);
        shifted(range.start, before_start)..shifted(range.end, before_end)
    }
}

/// The length of the code that `text` starts with, and the character it stands for.
fn undo(text: &str) -> Option<(usize, Option<char>)> {
    let hex = |range: Range<usize>| {
        let digits = text.get(range).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        u32::from_str_radix(digits, 16).ok()
    };
    let (length, letter) = match text.as_bytes() {
        [0x1b, b'[', rest @ ..] => {
            let parameters = rest.iter().take(32).take_while(|byte| matches!(byte, b'0'..=b'?')).count();
            return rest.get(parameters).filter(|byte| byte.is_ascii_alphabetic()).map(|_| (parameters + 3, None));
        }
        [b'\\', b'u', ..] => (6, char::from_u32(hex(2..6)?)?),
        [b'\\', b'x', ..] => (4, char::from_u32(hex(2..4)?)?),
        [b'\\', b'n', ..] => (2, '\n'),
        [b'\\', b'r', ..] => (2, '\r'),
        [b'\\', b't', ..] => (2, '\t'),
        [b'\\', escaped @ (b'"' | b'\'' | b'\\' | b'/'), ..] => (2, char::from(*escaped)),
        [b'%', ..] => {
            let width = (hex(1..3)? as u8).leading_ones().max(1) as usize;
            let encoded = text.get(..3 * width)?;
            let decoded = percent_encoding::percent_decode_str(encoded).decode_utf8().ok()?;
            (encoded.len(), decoded.chars().next()?)
        }
        [b'&', rest @ ..] => {
            let end = 1 + rest.iter().take(9).position(|byte| *byte == b';')?;
            let letter = match &text[1..end] {
                "amp" => '&',
                "lt" => '<',
                "gt" => '>',
                "quot" => '"',
                "apos" => '\'',
                name if name.starts_with("#x") => char::from_u32(hex(3..end)?)?,
                name => char::from_u32(name.strip_prefix('#')?.parse().ok()?)?,
            };
            (end + 1, letter)
        }
        _ => return None,
    };
    Some((length, Some(letter)))
}

/// The text that a run of base64, in either alphabet, stands for.
pub(crate) fn base64_text(run: &str) -> Option<String> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    const STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, LENIENT);
    const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, LENIENT);
    let engine = if run.contains(['-', '_']) { &URL_SAFE } else { &STANDARD };
    let text = String::from_utf8(engine.decode(run).ok()?).ok()?;
    text.chars().all(|letter| !letter.is_control() || letter.is_whitespace()).then_some(text)
}
