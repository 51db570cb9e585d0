//! The runners' own wording for typed input: step labels, call logs, source snippets, accessibility snapshots.

use std::sync::LazyLock;

use regex::Regex;

use super::value::{quoted, until};
use super::{after, before, line_before};
use crate::names::{is_no_secret, secret_field};
use crate::span::{Kind, Span, pattern};
use crate::triggers::has_keyword;

static CALL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?-u)(?:fill|\.type|- type|[pP]ress_?[sS]equentially|[sS]end_?[kK]eys|insert_?[tT]ext|\.setValue)\((?:value=|text=)?["'`]"#,
    )
});
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:Fill|Type|Press sequentially|Insert) ""#));
/// `I enter "…" into the password field`, `Typing text '…' into text field 'pin'`.
static INTO_FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"["'] (?:in|into|as|for|to|on) "#));
static TEXTBOX: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)textbox "#));
static TEXTBOX_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?: \[[^\]\n]*\])*: "#));

/// Whether any of the wordings is around this position, which is far cheaper to tell than what it says.
pub(super) fn is_near(text: &str, position: usize) -> bool {
    let start = position - before(text, position, 24).len();
    let near = after(text, start, 40);
    [&CALL, &LABEL, &TEXTBOX].iter().any(|wording| wording.is_match(near))
        || (INTO_FIELD.is_match(near) && has_keyword(after(text, position, 56)))
}

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    if memchr::memchr3(b'"', b'\'', b'`', text.as_bytes()).is_none() {
        return;
    }
    let mut push = |value: std::ops::Range<usize>, kind: Kind| {
        if !is_no_secret(&text[value.clone()]) {
            spans.push(Span::new(value, kind));
        }
    };

    let mut position = 0;
    while let Some(mut value) = CALL.find_at(text, position).and_then(|call| quoted(text, call.end() - 1)) {
        // `page.fill('#password', '…')` names its field first.
        let gap = after(text, text.ceil_char_boundary(value.end + 1), 2);
        let skip = if gap == ", " { 3 } else { 2 };
        if let Some(second) = gap.starts_with(',').then(|| quoted(text, value.end + skip)).flatten() {
            value = second;
        }
        position = value.end;
        let line = line_before(text, value.start);
        // A call log names the locator on an earlier line.
        let log = before(text, value.start, 600).rsplit_once("waiting for ").filter(|_| line.contains("- "));
        let field = log.map_or(line, |(_, locator)| locator);
        push(value, secret_field(field).unwrap_or(Kind::Input));
    }

    for label in LABEL.find_iter(text) {
        if line_before(text, label.start()).ends_with(char::is_alphanumeric) {
            continue;
        }
        // Labels do not escape the value, so it ends at the last quote before the locator.
        let line = after(text, label.end(), 1024).lines().next().unwrap_or_default();
        let closers = ["\" getBy", "\" get_by", "\" locator(", "\" frameLocator("];
        let length =
            closers.iter().find_map(|closer| line.find(closer)).or_else(|| line.find('"')).unwrap_or(line.len());
        // `Type "Foo" is not assignable` is a compiler speaking.
        if !line[length..].starts_with("\" is ") && !line[length..].starts_with("\" has ") {
            push(label.end()..label.end() + length, secret_field(&line[length..]).unwrap_or(Kind::Input));
        }
    }

    for joiner in INTO_FIELD.find_iter(text) {
        let field = after(text, joiner.end(), 48).split(['\n', ',', '.']).next().unwrap_or_default();
        let field = field.split(" and ").next().unwrap_or_default();
        let head = line_before(text, joiner.start());
        let Some((verb, value)) = head.rsplit_once(&joiner.as_str()[..1]) else { continue };
        let is_typed =
            ["enter", "typ", "fill", "input", "use", "provide"].iter().any(|word| verb.to_lowercase().contains(word));
        if let Some(kind) = secret_field(field).filter(|_| is_typed && verb.ends_with(' ')) {
            push(joiner.start() - value.len()..joiner.start(), kind);
        }
    }

    for textbox in TEXTBOX.find_iter(text) {
        let line = after(text, textbox.end(), 512);
        let Some(name) = quoted(line, 0) else { continue };
        let joiner = line.get(name.end + 1..).and_then(|rest| TEXTBOX_VALUE.find(rest));
        if let (Some(kind), Some(joiner)) = (secret_field(&line[name.clone()]), joiner) {
            let start = textbox.end() + name.end + 1 + joiner.end();
            push(quoted(text, start).unwrap_or_else(|| until(text, start, |letter| "\r\n".contains(letter))), kind);
        }
    }
}
