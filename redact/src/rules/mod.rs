//! Rules that find secrets in one text by their wording or shape. Each takes time linear in the text.

mod apart;
mod assignment;
mod markup;
mod personal;
mod typing;
mod userinfo;
mod value;
mod vendor;

pub(crate) use value::credential_spans;

pub(crate) use assignment::value_at;

use std::ops::Range;

use crate::project::Project;
use crate::span::{Rule, Span};
use crate::triggers::{Hits, windows};

/// A call log names its locator a few lines before the call.
const CALL_LOG_BYTES: usize = 600;

/// `spans` must be empty.
pub(crate) fn find(text: &str, hits: &Hits, project: &Project, spans: &mut Vec<Span>) {
    let mut by = |rule: Rule, find: &dyn Fn(&mut Vec<Span>)| {
        let known = spans.len();
        find(spans);
        spans[known..].iter_mut().for_each(|span| span.rule = rule);
    };
    by(Rule::Name, &|spans| assignment::find(text, &hits.keywords, spans));
    by(Rule::Typed, &|spans| {
        in_windows(
            text,
            windows(text, hits.typing.iter().copied().filter(|at| typing::is_near(text, *at)), CALL_LOG_BYTES),
            spans,
            typing::find,
        )
    });
    by(Rule::Name, &|spans| markup::find(text, &hits.keywords, spans));
    by(Rule::Credentials, &|spans| userinfo::find(text, hits, spans));
    by(Rule::Personal, &|spans| personal::find(text, hits, spans));
    by(Rule::Vendor, &|spans| vendor::find(text, hits, spans));
    project.except(text, spans);
    project.find(text, spans);
}

/// Runs `find` on parts of `text`, and gives its spans as places in the whole.
pub(crate) fn in_windows(
    text: &str,
    windows: Vec<Range<usize>>,
    spans: &mut Vec<Span>,
    mut find: impl FnMut(&str, &mut Vec<Span>),
) {
    for window in windows {
        let known = spans.len();
        find(&text[window.clone()], spans);
        spans[known..]
            .iter_mut()
            .for_each(|span| span.range = window.start + span.range.start..window.start + span.range.end);
    }
}

/// Up to `limit` bytes before `position`.
pub(crate) fn before(text: &str, position: usize, limit: usize) -> &str {
    &text[text.ceil_char_boundary(position.saturating_sub(limit))..position]
}

/// Up to `limit` bytes from `position`.
pub(crate) fn after(text: &str, position: usize, limit: usize) -> &str {
    &text[position..text.floor_char_boundary(position + limit)]
}

/// The start of the line that `position` is on, up to `position`; at most its last 200 bytes.
pub(crate) fn line_before(text: &str, position: usize) -> &str {
    let head = before(text, position, 200);
    &head[memchr::memrchr(b'\n', head.as_bytes()).map_or(0, |end| end + 1)..]
}

/// `range` and up to 200 bytes of its line on either side.
pub(crate) fn line_around(text: &str, range: &Range<usize>) -> Range<usize> {
    range.start - line_before(text, range.start).len()
        ..range.end + after(text, range.end, 200).split('\n').next().map_or(0, str::len)
}
