//! Decoded views of a text, whose positions map back to it.

use std::ops::Range;

use base64::Engine;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use std::borrow::Cow;

use crate::learned::Learned;
use crate::span::{Span, settle};
use crate::triggers::{Hits, windows};

/// How many layers of escapes, percent-encoding and base64 are seen through.
const MAX_DEPTH: usize = 3;
const MIN_BASE64: usize = 16;

/// A text and all that it decodes to.
pub(crate) struct Layers<'a> {
    text: Cow<'a, str>,
    hits: Hits,
    /// With the edits that lead back to `text`.
    unescaped: Option<Box<(Layers<'static>, Edits)>>,
    /// With the run of base64 that each is.
    decoded: Vec<(Range<usize>, Layers<'static>)>,
}

impl<'a> Layers<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        Self::at_depth(text.into(), 0)
    }

    fn at_depth(text: Cow<'a, str>, depth: usize) -> Self {
        let mut layers = Self { hits: Hits::of(&text), text, unescaped: None, decoded: Vec::new() };
        if depth < MAX_DEPTH {
            let deeper = |text: String| Layers::at_depth(text.into(), depth + 1);
            layers.unescaped = View::of(&layers.text).map(|view| Box::new((deeper(view.text), view.edits)));
            let decode = |run: &Range<usize>| {
                let start = run.end - layers.text[run.clone()].trim_start_matches(['-', '_']).len();
                let end = run.end + layers.text[run.end..].bytes().take(2).take_while(|byte| *byte == b'=').count();
                (run.end - start >= MIN_BASE64)
                    .then(|| base64_text(&layers.text[start..end]))?
                    .map(|text| (start..end, deeper(text)))
            };
            layers.decoded = layers.hits.runs.iter().filter_map(decode).collect();
        }
        layers
    }

    /// Runs `find` on each, and gives the spans as positions in the text.
    pub(crate) fn spans(&self, find: &mut impl FnMut(&str, &Hits, &mut Vec<Span>)) -> Vec<Span> {
        let mut spans = Vec::new();
        find(&self.text, &self.hits, &mut spans);
        if let Some((view, edits)) = self.unescaped.as_deref() {
            spans.extend(
                view.spans(find).into_iter().map(|span| Span { range: source_range(edits, &span.range), ..span }),
            );
        }
        for (run, decoded) in &self.decoded {
            spans.extend(
                settle(&decoded.text, decoded.spans(find)).first().map(|span| Span { range: run.clone(), ..*span }),
            );
        }
        spans
    }
}

pub(crate) fn holds(text: &str, values: &Learned) -> bool {
    !Layers::of(text).spans(&mut |view, _, spans| values.find(view, spans)).is_empty()
}

/// Each replacement: its range in the view, and in the source.
type Edits = Vec<(Range<usize>, Range<usize>)>;

/// The lines that have colour codes, backslash escapes, percent-encoding or character references, with one layer undone.
struct View {
    text: String,
    edits: Edits,
}

impl View {
    /// `None` when there is nothing to undo.
    fn of(source: &str) -> Option<Self> {
        let (bytes, mut codes) = (source.as_bytes(), Vec::<(Range<usize>, Option<char>)>::new());
        let mut escapes = memchr::memchr3_iter(0x1b, b'\\', b'%', bytes).peekable();
        let mut references = memchr::memchr_iter(b'&', bytes).peekable();
        loop {
            let next_escape = escapes.peek().copied().unwrap_or(usize::MAX);
            let Some(at) = references.next_if(|&at| at < next_escape).or_else(|| escapes.next()) else { break };
            let is_free = codes.last().is_none_or(|(code, _)| code.end <= at);
            codes.extend(
                is_free.then(|| undo(&source[at..])).flatten().map(|(length, letter)| (at..at + length, letter)),
            );
        }
        let (windows, mut copied) =
            (windows(source, codes.first().map(|_| codes.iter().map(|(code, _)| code.start))?, 0), 0);
        let (mut view, mut codes) = (Self { text: String::new(), edits: Vec::new() }, codes.into_iter().peekable());
        for window in windows {
            let skipped = (copied < window.start).then_some((copied..window.start, None));
            for (code, letter) in
                skipped.into_iter().chain(std::iter::from_fn(|| codes.next_if(|(code, _)| code.start < window.end)))
            {
                view.text.push_str(&source[copied..code.start]);
                let start = view.text.len();
                view.text.extend(letter);
                copied = code.end;
                view.edits.push((start..view.text.len(), code));
            }
            view.text.push_str(&source[copied..window.end]);
            copied = window.end;
        }
        Some(view)
    }
}

/// The range of the source that `range` of a view was decoded from.
fn source_range(edits: &Edits, range: &Range<usize>) -> Range<usize> {
    let shifted = |position: usize, edits_before: usize| match edits_before.checked_sub(1) {
        Some(last) => edits[last].1.end + position.saturating_sub(edits[last].0.end),
        None => position,
    };
    let before_start = edits.partition_point(|(edit, _)| edit.end <= range.start);
    let before_end = edits.partition_point(|(edit, _)| edit.start < range.end);
    shifted(range.start, before_start)..shifted(range.end, before_end)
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
    // Most runs are ids and paths, which their first bytes give away.
    let mut start = [0; 12];
    if let Some(letters) = run.get(..16).filter(|_| run.len() > 16)
        && STANDARD.decode_slice(letters, &mut start).or_else(|_| URL_SAFE.decode_slice(letters, &mut start)).is_ok()
    {
        let is_binary = str::from_utf8(&start).is_err_and(|error| error.error_len().is_some());
        if is_binary {
            return None;
        }
    }
    let engine = if memchr::memchr2(b'-', b'_', run.as_bytes()).is_some() { &URL_SAFE } else { &STANDARD };
    let text = String::from_utf8(engine.decode(run).ok()?).ok()?;
    text.chars().all(|letter| !letter.is_control() || letter.is_whitespace()).then_some(text)
}
