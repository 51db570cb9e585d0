//! A sensitive name and its value: `key=value`, `"key": "value"`, headers, flags, URL parameters and prose.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::value::{credential_spans, quoted, until};
use super::{after, apart, before, line_before};
use crate::names::{is_no_secret, is_one_of, is_wordy, looks_secret, secret_name};
use crate::span::{Kind, PLACEHOLDER_START, Span, pattern};
use crate::views::base64_text;

/// What joins a name to its value. The groups tell the forms apart.
static JOINER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x-u)^ (?: ["'`]?\]? [\ \t]* (?: :\ ?(?:str|string|String)\ ?= | => | := | ={1,3} | : | \\[=:] ) [\ \t]*
           | (?<pair> ["'] \s* , \s* (?<named> ["']? [vV]alue ["']? \s* [:=] \s* )? )
           | (?<prose> ["']? (?: \ (?:field|input|box) )? [\ \t]+ (?: (?:is|was|of|with|as|to|set\ to) :? \ + )? )
           | (?<path> / ) )"#,
    )
});

/// What a validation message says after "password:", and a passphrase does not.
const MESSAGE_WORDS: &str = "is are was must should cannot can't may has does do not no too be the this that please field value at \
    least required invalid incorrect wrong empty missing expected unexpected failed error expired changed updated reset";

pub(super) fn find(text: &str, keywords: &[usize], spans: &mut Vec<Span>) {
    let (mut position, mut rows_read) = (0, [0; 4]);
    for &keyword in keywords {
        if keyword < position {
            continue;
        }
        let name = name_around(text, keyword);
        position = name.end;
        let Some((value, kind)) = url_parameter(text, &name).or_else(|| announced_value(text, &name)) else {
            // Several headings of one table each read its rows, but its rows are no headings.
            if let Some(read) = rows_read.iter_mut().find(|read| **read <= name.start)
                && let Some(kind) = kind_of(&text[name.clone()], line_before(text, name.start))
            {
                *read = apart::find(text, &name, kind, spans);
            }
            continue;
        };
        for value in std::iter::successors(Some(value), |value| further_value(text, value)) {
            position = position.max(value.end);
            let shifted =
                |span: Span| Span::new(value.start + span.range.start..value.start + span.range.end, span.kind);
            spans.extend(credential_spans(&text[value.clone()], kind).into_iter().map(shifted));
        }
    }
}

/// After a quoted value: the rest of a string that is wrapped over lines, or what it is compared with.
fn further_value(text: &str, value: &Range<usize>) -> Option<Range<usize>> {
    let quote = text[..value.start].chars().next_back().filter(|quote| "\"'".contains(*quote))?;
    let (gap, _) = after(text, value.end, 200).strip_prefix(quote)?.split_once(quote)?;
    let is_joined =
        matches!(gap.trim(), "!=" | "==" | "!==" | "===" | "+") || (gap.trim().is_empty() && gap.contains('\n'));
    let next = is_joined.then(|| quoted(text, value.end + 1 + gap.len()))??;
    // A quoted key on the next line is no part of it.
    (!after(text, text.ceil_char_boundary(next.end + 1), 4).trim_start_matches(' ').starts_with([':', '=']))
        .then_some(next)
}

/// The value that follows a name which is known to be sensitive, as in `name=value` or `<name>value</name>`.
pub(crate) fn value_at(text: &str, name: &Range<usize>) -> Option<Range<usize>> {
    if text[..name.start].ends_with('<') && text[name.end..].starts_with('>') {
        return Some(until(text, name.end + 1, |letter| letter == '<'));
    }
    let joiner = JOINER.captures(after(text, name.end, 64)).filter(|joiner| joiner[0].contains([':', '=']))?;
    let start = name.end + joiner[0].len();
    Some(quoted(text, start).unwrap_or_else(|| bare(text, start, line_before(text, name.start))))
}

fn name_around(text: &str, keyword: usize) -> Range<usize> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == '-';
    let head = before(text, keyword, 128);
    keyword - (head.len() - head.trim_end_matches(is_in_name).len())
        ..until(text, keyword, |letter| !is_in_name(letter)).end
}

fn ends_parameter(letter: char) -> bool {
    letter.is_whitespace() || "&\"'<>\\".contains(letter)
}

/// Names that are harmless with a short value (`code=DE`), and grant access with a long one.
fn url_parameter(text: &str, name: &Range<usize>) -> Option<(Range<usize>, Kind)> {
    let is_parameter = text[..name.start].ends_with(['?', '&', '#', ';']) && text[name.end..].starts_with('=');
    if !is_parameter || !is_one_of(&text[name.clone()], "code key sig signature session ticket") {
        return None;
    }
    let value = until(text, name.end + 1, |letter| ends_parameter(letter) || letter == '#');
    (value.len() >= 16 && !is_wordy(&text[value.clone()])).then_some((value, Kind::Token))
}

fn announced_value(text: &str, name_range: &Range<usize>) -> Option<(Range<usize>, Kind)> {
    let following = after(text, name_range.end, 64);
    if !following.starts_with(['"', '\'', '`', ']', ' ', '\t', '=', ':', '/', '\\']) {
        return None;
    }
    let name = &text[name_range.clone()];
    let head = line_before(text, name_range.start);
    if name.eq_ignore_ascii_case("basic") {
        let value = bare(text, name_range.end + 1, head);
        return base64_text(&text[value.clone()])?.contains(':').then_some((value, Kind::Token));
    }
    let kind = kind_of(name, head)?;
    let joiner = JOINER.captures(following)?;
    let start = name_range.end + joiner[0].len();
    let in_quotes = over_lines(text, start, head).or_else(|| quoted(text, start));
    let is_quoted = in_quotes.is_some();
    let is_flag = name.starts_with("--") || (name.starts_with('-') && name.len() > 5);

    let value = if joiner.name("path").is_some() {
        let segment = until(text, start, |letter| ends_parameter(letter) || "/?#.".contains(letter));
        (segment.len() >= 20 && looks_secret(&text[segment.clone()])).then_some(segment)?
    } else if joiner.name("pair").is_some() {
        in_quotes.filter(|value| joiner.name("named").is_some() || is_credential(&text[value.clone()]))?
    } else if joiner.name("prose").is_some() {
        // After a closing quote, a quote opens whatever comes next: `"Password" "Sign in"`.
        let follows_label = following.starts_with(['"', '\'']) && joiner[0].trim().len() == 1;
        let value = in_quotes.unwrap_or_else(|| bare(text, start, head));
        let found = &text[value.clone()];
        let is_code = kind == Kind::Secret && found.len() >= 3 && found.bytes().all(|byte| byte.is_ascii_digit());
        let is_named_outright = (is_flag && !found.starts_with('-')) || (is_quoted && kind == Kind::Password);
        let is_likely = looks_secret(found) && (kind == Kind::Password || is_quoted || found.len() >= 12);
        let is_code_or_path =
            !is_quoted && (found.contains('=') && !found.ends_with('=') || found.starts_with(['/', '[', '#']));
        let is_weak_name = is_one_of(name, "pass auth cookie cookies") || follows_label;
        (!is_weak_name && (is_named_outright || is_code || (is_likely && !is_code_or_path))).then_some(value)?
    } else if let Some(value) = in_quotes {
        value
    } else {
        assigned_bare_value(text, name, head, &joiner[0], start, kind)?
    };
    Some((value, kind))
}

fn kind_of(name: &str, head: &str) -> Option<Kind> {
    if head.ends_with('~') && name.starts_with(&PLACEHOLDER_START[1..]) {
        return None;
    }
    // "API key: …" and "Unexpected token: …" are names of two words.
    let word_before = head.strip_suffix(' ').and_then(|head| head.rsplit(' ').next()).unwrap_or_default();
    let word_before = word_before.rsplit(['"', '\'', '(']).next().unwrap_or_default();
    if is_one_of(name, "key code number token passe") && word_before.chars().all(char::is_alphabetic) {
        let is_question = is_one_of(word_before, "with use no has is");
        return secret_name(&if is_question { name.to_owned() } else { format!("{word_before} {name}") });
    }
    secret_name(name)
}

fn is_credential(value: &str) -> bool {
    looks_secret(value.rsplit(' ').next().unwrap_or_default())
}

/// A string in triple quotes, or a YAML block, which is the lines that are indented further than its name.
fn over_lines(text: &str, start: usize, head: &str) -> Option<Range<usize>> {
    let rest = after(text, start, 16 << 10);
    let inside = if let Some(quotes) = ["\"\"\"", "'''"].into_iter().find(|quotes| rest.starts_with(quotes)) {
        3..3 + rest[3..].find(quotes)?
    } else {
        let opening = ["|\n", ">\n", "|-\n", ">-\n", "|+\n", "|\r\n", ">\r\n", "|-\r\n", ">-\r\n"]
            .into_iter()
            .find(|opening| rest.starts_with(opening))?;
        let is_inside = |line: &&str| line.len() - line.trim_start_matches(' ').len() > head.len();
        opening.len()
            ..opening.len()
                + rest[opening.len()..].split_inclusive('\n').take_while(is_inside).map(str::len).sum::<usize>()
    };
    let first = inside.end - rest[inside.clone()].trim_start().len();
    Some(start + first..start + first + rest[inside].trim().len())
}

/// An unquoted value after `=` or `:`.
fn assigned_bare_value(
    text: &str,
    name: &str,
    head: &str,
    joiner: &str,
    start: usize,
    kind: Kind,
) -> Option<Range<usize>> {
    let rest = &text[start..];
    let is_path = name.ends_with("PWD") && (rest.starts_with('/') || rest.get(1..3) == Some(":\\"));
    // Go prints a map of lists as `map[name:[value]]`.
    if joiner == ":" && rest.starts_with('[') && before(text, start, 400).contains("map[") {
        return Some(until(text, start + 1, |letter| "]\n".contains(letter)));
    } else if let Some(quote @ ('\'' | '"')) =
        head.chars().next_back().filter(|_| joiner == "=" && !rest.starts_with('$'))
    {
        // A shell quotes a whole assignment whose value has spaces.
        let value = until(text, start, |letter| letter == quote || letter == '\n');
        if head.ends_with(&format!(" {quote}"))
            && text[value.end..].starts_with(quote)
            && !text[value.clone()].contains(['=', '&', ';'])
            && !name.contains(char::is_lowercase)
        {
            return Some(value);
        }
    }
    let is_structure = rest.starts_with(['{', '[', ':']) || rest.starts_with("//") || rest.starts_with("${{");
    // `TOKEN= NEXT=1` assigns nothing.
    let is_empty = joiner.starts_with("= ");
    if is_path || is_structure || is_empty {
        return None;
    }
    let lowercase = name.to_ascii_lowercase();
    let is_header = joiner.contains(':') && (lowercase.ends_with("authorization") || lowercase.ends_with("cookie"));
    let mut value = bare(text, start, head);
    if is_one_of(&text[value.clone()], "bearer basic token") && text[value.end..].starts_with(' ') {
        value.end = bare(text, value.end + 1, head).end;
    } else if is_header
        && (rest.starts_with("Digest ") || rest.starts_with("AWS4") || text[value.clone()].contains('='))
    {
        let opening_quote = head.chars().next_back().filter(|letter| "\"'".contains(*letter));
        return Some(until(text, start, |letter| "\r\n\\".contains(letter) || Some(letter) == opening_quote));
    }
    let found = &text[value.clone()];
    let line_rest = after(text, value.end, 80).lines().next().unwrap_or_default();
    let starts_entry = head.trim_end().is_empty() || head.trim_end().ends_with(['-', '{', ',']);
    let phrase = start..value.end + line_rest.split(" #").next().unwrap_or_default().trim_end().len();
    let is_message =
        text[phrase.clone()].split(' ').any(|word| is_one_of(word.trim_end_matches(['.', '!']), MESSAGE_WORDS))
            || line_rest.contains([':', '=', ',', '(', '{', '}', '<', '|']);
    if kind == Kind::Password
        && lowercase != "pass"
        && head.trim().is_empty()
        && joiner == ": "
        && line_rest.len() < 64
        && !is_message
        && !is_no_secret(found)
    {
        return Some(phrase);
    }
    let is_harmless = if joiner.ends_with('=') && !joiner.starts_with(' ') {
        lowercase == "pass" && found.len() < 4
    } else if lowercase == "pass" || joiner.contains('=') {
        // `--- PASS: TestLogin2`, and source code such as `token = fetch_token(user)`.
        name == "PASS" || !looks_secret(found)
    } else if joiner.starts_with('"') || (joiner == ":" && found.starts_with(|letter: char| letter.is_ascii_digit())) {
        // A JSON number or literal, which quotes could not stand in for; or the line in `auth:12`.
        true
    } else {
        is_wordy(found)
            && (line_rest.starts_with(' ') && !line_rest.starts_with(" }") || !(starts_entry || kind == Kind::Password))
    };
    (!is_harmless).then_some(value)
}

/// An unquoted value. What ends it depends on whether `head` shows a URL, a connection string or neither.
fn bare(text: &str, start: usize, head: &str) -> Range<usize> {
    let start = text.ceil_char_boundary(start);
    if head.ends_with(['?', '&', '#']) {
        let value = until(text, start, ends_parameter);
        return start..start + text[value].trim_end_matches([',', ')', ';']).len();
    }
    let word = until(text, start, |letter| letter.is_whitespace() || "\"'`<".contains(letter));
    let word = &text[word];
    // A separator ends the value only where another field follows; otherwise it is part of a password.
    let next_field = word.match_indices(['&', ';', ',', '\\']).find(|(at, separator)| {
        let rest = after(word, at + 1, 64);
        let name_length = rest.find(['=', ':']).unwrap_or(0);
        *separator == "\\" && (rest.is_empty() || rest.starts_with(['n', 'r', 'u']))
            || *separator == ";" && head.ends_with(';')
            || name_length > 0
                && rest[..name_length].chars().all(|letter| letter.is_alphanumeric() || "_-.%[]".contains(letter))
    });
    let word = next_field.map_or(word, |(at, _)| &word[..at]);
    let closers: &[char] =
        if word.starts_with("${") || word.starts_with("{{") { &[',', ';'] } else { &[',', ';', ')', '}', ']', '.'] };
    start..start + word.trim_end_matches(closers).len()
}
