//! Where a value ends, and which parts of a credential header are secret.

use std::ops::Range;

use crate::names::{is_no_secret, is_one_of};
use crate::span::{Kind, Span};

/// The inside of the quoted string that starts at `start`. An unclosed one runs to the end of its line.
pub(super) fn quoted(text: &str, start: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    // Python's b'…', and a string inside a string, whose quotes are escaped.
    let start = start + usize::from(matches!(bytes.get(start..start + 2), Some([b'b' | b'u' | b'r', b'\'' | b'"'])));
    let quote = *bytes.get(start).filter(|byte| b"\"'`".contains(byte))?;
    let mut end = start + 1;
    while let Some(&byte) = bytes.get(end).filter(|&&byte| byte != quote && byte != b'\n') {
        end += if byte == b'\\' && bytes.get(end + 1).is_some_and(u8::is_ascii) { 2 } else { 1 };
    }
    Some(start + 1..end)
}

/// From `start` to the first of `stops`.
pub(super) fn until(text: &str, start: usize, stops: impl Fn(char) -> bool) -> Range<usize> {
    start..text[start..].find(stops).map_or(text.len(), |length| start + length)
}

/// The secret parts of `value`, which a name of this `kind` announced: a scheme and cookies' names are evidence.
pub(crate) fn credential_spans(value: &str, kind: Kind) -> Vec<Span> {
    if kind == Kind::Cookie && value.trim_end_matches('=').contains('=') {
        return cookie_spans(value);
    }
    let start = match value.split_once(' ') {
        Some((scheme, _)) if is_one_of(scheme, "bearer basic digest token negotiate ntlm apikey oauth dpop") => {
            scheme.len() + 1
        }
        _ => 0,
    };
    if is_no_secret(&value[start..]) { Vec::new() } else { vec![Span::new(start..value.len(), kind)] }
}

fn cookie_spans(cookies: &str) -> Vec<Span> {
    const ATTRIBUTES: &str = "path domain expires max-age samesite priority version comment";
    let mut spans = Vec::new();
    let mut start = 0;
    for pair in cookies.split([';', '\n']) {
        if let Some((name, value)) = pair.split_once('=')
            && !is_one_of(name.trim(), ATTRIBUTES)
            && !is_no_secret(value)
        {
            spans.push(Span::new(start + name.len() + 1..start + pair.trim_end().len(), Kind::Cookie));
        }
        start += pair.len() + 1;
    }
    spans
}
