//! XML elements, HTML inputs and multipart fields whose name is sensitive.

use std::sync::LazyLock;

use regex::Regex;

use super::value::until;
use crate::names::{is_no_secret, is_one_of, secret_name};
use crate::span::{Kind, Span, pattern};

static OPENING_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"<[A-Za-z][-.:_A-Za-z0-9]*(?:[ \t\r\n][^<>]*)?/?>"));
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([-_A-Za-z]+)=(?:"([^"]*)"|'([^']*)'|([^ "'>\\]+))"#));
static FORM_PART: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"form-data; name="([^"\r\n]*)"[^\r\n]*(?:\r?\n[A-Za-z-]+:[^\r\n]*)*\r?\n\r?\n"#));

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    let mut push = |range: std::ops::Range<usize>, kind: Kind| {
        if !is_no_secret(text[range.clone()].trim()) {
            spans.push(Span::new(range, kind));
        }
    };
    for tag in OPENING_TAG.find_iter(text) {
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
            push(start..text[start..].find("]]>").map_or(text.len(), |length| start + length), kind);
        } else if rest.strip_prefix("</").is_some_and(|closing| closing.starts_with(name)) {
            push(content, kind);
        }
    }
    if text.contains("form-data;") {
        for part in FORM_PART.captures_iter(text) {
            if let Some(kind) = secret_name(&part[1]) {
                push(until(text, part.get_match().end(), |letter| "\r\n".contains(letter)), kind);
            }
        }
    }
}
