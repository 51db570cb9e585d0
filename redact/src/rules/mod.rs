//! Rules that find secrets in one text by their wording or shape. Each takes time linear in the text.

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

type Find = fn(&str, &mut Vec<Span>);

const BUILT_IN: [(Find, Rule); 6] = [
    (assignment::find, Rule::Name),
    (typing::find, Rule::Typed),
    (markup::find, Rule::Name),
    (userinfo::find, Rule::Credentials),
    (personal::find, Rule::Personal),
    (vendor::find, Rule::Vendor),
];

/// `spans` must be empty.
pub(crate) fn find(text: &str, project: &Project, spans: &mut Vec<Span>) {
    for (find, rule) in BUILT_IN {
        let known = spans.len();
        find(text, spans);
        spans[known..].iter_mut().for_each(|span| span.rule = rule);
    }
    project.except(text, spans);
    project.find(text, spans);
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
    before(text, position, 200).rsplit('\n').next().unwrap_or_default()
}

/// `range` and up to 200 bytes of its line on either side.
pub(crate) fn line_around(text: &str, range: &Range<usize>) -> Range<usize> {
    range.start - line_before(text, range.start).len()
        ..range.end + after(text, range.end, 200).split('\n').next().map_or(0, str::len)
}
