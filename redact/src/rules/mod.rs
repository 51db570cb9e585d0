//! Rules that find secrets in one text by their wording or shape. Each takes time linear in the text.

mod assignment;
mod markup;
mod personal;
mod typing;
mod userinfo;
mod value;
mod vendor;

pub(crate) use value::credential_spans;

use crate::span::Span;

pub(crate) fn find(text: &str, spans: &mut Vec<Span>) {
    assignment::find(text, spans);
    typing::find(text, spans);
    markup::find(text, spans);
    userinfo::find(text, spans);
    personal::find(text, spans);
    vendor::find(text, spans);
}

/// Up to `limit` bytes before `position`.
fn before(text: &str, position: usize, limit: usize) -> &str {
    &text[text.ceil_char_boundary(position.saturating_sub(limit))..position]
}

/// Up to `limit` bytes from `position`.
fn after(text: &str, position: usize, limit: usize) -> &str {
    &text[position..text.floor_char_boundary(position + limit)]
}

/// The start of the line that `position` is on, up to `position`; at most its last 200 bytes.
fn line_before(text: &str, position: usize) -> &str {
    before(text, position, 200).rsplit('\n').next().unwrap_or_default()
}
