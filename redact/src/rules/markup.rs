//! XML elements, HTML inputs and multipart fields whose name is sensitive.

use std::sync::LazyLock;

use regex::Regex;

use super::value::until;
use super::{after, before};
use crate::names::{is_no_secret, is_one_of, secret_name};
use crate::span::{Kind, Span, pattern};

static OPENING_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"<[A-Za-z][-.:_A-Za-z0-9]*(?:[ \t\r\n][^<>]*)?/?>"));
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([-_A-Za-z]+)=(?:"([^"]*)"|'([^']*)'|([^ "'>\\]+))"#));
static FORM_PART: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"form-data; name="([^"\r\n]*)"[^\r\n]*(?:\r?\n[A-Za-z-]+:[^\r\n]*)*\r?\n\r?\n"#));

/// Only a tag or a form's part that holds one of the `keywords` can matter.
pub(super) fn find(text: &str, keywords: &[usize], spans: &mut Vec<Span>) {
    let mut push = |range: std::ops::Range<usize>, kind: Kind| {
        if !is_no_secret(text[range.clone()].trim()) {
            spans.push(Span::new(range, kind));
        }
    };
    let (mut position, mut part_position) = (0, 0);
    for &keyword in keywords {
        let head = before(text, keyword, 1024);
        if let Some(part) = (keyword >= part_position)
            .then(|| memchr::memmem::rfind(before(text, keyword, 96).as_bytes(), b"form-data;"))
            .flatten()
        {
            let start = keyword - before(text, keyword, 96).len() + part;
            if let Some(part) = FORM_PART.captures(after(text, start, 1024)) {
                part_position = start + part.get_match().end();
                secret_name(&part[1])
                    .into_iter()
                    .for_each(|kind| push(until(text, part_position, |letter| "\r\n".contains(letter)), kind));
            }
        }
        let opening = memchr::memrchr2(b'<', b'>', head.as_bytes())
            .map(|at| keyword - head.len() + at)
            .filter(|at| *at >= position && text.as_bytes()[*at] == b'<');
        let Some(opening) = opening else { continue };
        position =
            memchr::memchr2(b'<', b'>', &text.as_bytes()[keyword..]).map_or(text.len(), |length| keyword + length);
        let Some(tag) = OPENING_TAG.find_at(&text[..text.len().min(position + 1)], opening) else { continue };
        let name = &text[until(text, tag.start() + 1, |letter| letter.is_whitespace() || "/>".contains(letter))];
        let mut kind = if name.len() > 2 { secret_name(name) } else { None };
        let mut values = Vec::new();
        if is_one_of(name, "input meta textarea property param parameter entry add field variable setting header") {
            for attribute in ATTRIBUTE.captures_iter(tag.as_str()) {
                let Some(value) = attribute.iter().skip(2).flatten().next() else { continue };
                if is_one_of(&attribute[1], "type name id key autocomplete placeholder aria-label data-testid") {
                    kind = kind.or_else(|| secret_name(value.as_str()));
                } else if is_one_of(&attribute[1], "value content") {
                    values.push(tag.start() + value.start()..tag.start() + value.end());
                }
            }
        }
        let Some(kind) = kind else { continue };
        values.into_iter().for_each(|value| push(value, kind));

        let content = until(text, tag.end(), |letter| letter == '<');
        let rest = &text[content.end..];
        if rest.starts_with("<![CDATA[") {
            let start = content.end + "<![CDATA[".len();
            position = text[start..].find("]]>").map_or(text.len(), |length| start + length);
            push(start..position, kind);
        } else if rest.strip_prefix("</").is_some_and(|closing| closing.starts_with(name)) {
            push(content, kind);
        }
    }
}
