//! A value that stands apart from its sensitive name: in a table's column, an SQL row, the next line, or a call log.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::value::{quoted, until};
use super::{after, before, line_before};
use crate::names::{is_no_secret, is_wordy, looks_secret};
use crate::span::{Kind, Span, pattern};

static NEXT_LINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^["']?,?\r?\n[ \t]*(?:- )?["']?(?:value|definition)["']?: +"#));
static ELEMENT_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"resolved to <(?:input|textarea)[^>\n]* value="([^"\n]+)"|unexpected value "([^"\n]+)""#)
});
static VALUES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^[^()\n]*\)\s*VALUES\s*\("));

/// Returns how far it has read, so that no rows are read twice.
pub(super) fn find(text: &str, name: &Range<usize>, kind: Kind, spans: &mut Vec<Span>) -> usize {
    let (head, tail) = (line_before(text, name.start), after(text, name.end, 400));
    let mut push = |value: Range<usize>| {
        let found = text[value.clone()].trim_matches([' ', '\t', '\r', '"', '\'']);
        let start = value.start + text[value.clone()].find(found).unwrap_or_default();
        spans.extend((!is_no_secret(found)).then(|| Span::new(start..start + found.len(), kind)));
    };
    let is_labelled = ["name: ", "term: ", "key: ", "name\": "].iter().any(|label| head.contains(label));
    if let Some(joiner) = is_labelled.then(|| NEXT_LINE.find(tail)).flatten() {
        let start = name.end + joiner.end();
        push(quoted(text, start).unwrap_or_else(|| until(text, start, |letter| letter == '\n')));
    } else if head.contains("waiting for ") {
        let log = after(text, name.end, 1200).split("waiting for ").next().unwrap_or_default();
        let values = ELEMENT_VALUE.captures_iter(log).filter_map(|found| found.iter().skip(1).flatten().next());
        let is_state = |value: &str| is_wordy(value) && !before(text, name.start, 400).contains("alue");
        values
            .filter(|value| !is_state(value.as_str()))
            .for_each(|value| push(name.end + value.start()..name.end + value.end()));
    } else if let Some((columns, rest)) = head
        .rsplit_once('(')
        .filter(|(lead, _)| lead.to_ascii_lowercase().contains("insert "))
        .map(|(_, columns)| columns)
        .zip(VALUES.find(tail))
    {
        let (mut start, wanted) = (name.end + rest.end() - 1, columns.matches(',').count());
        while let Some((cells, end)) = sql_row(text, start) {
            cells
                .get(wanted)
                .filter(|cell| text[(*cell).clone()].contains('\''))
                .cloned()
                .into_iter()
                .for_each(&mut push);
            match after(text, end, 16).split_once('(').filter(|(gap, _)| gap.trim() == ",") {
                Some((gap, _)) => start = end + gap.len(),
                None => break,
            }
        }
    } else {
        return column(text, name, head, &mut push);
    }
    name.end
}

/// The cells of the row in brackets that opens at `open`, and its end.
fn sql_row(text: &str, open: usize) -> Option<(Vec<Range<usize>>, usize)> {
    let (mut cells, mut start, mut depth, mut is_quoted) = (Vec::new(), open + 1, 0, false);
    for (at, byte) in (open + 1..).zip(after(text, open + 1, 8192).bytes()) {
        match byte {
            b'\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b',' | b')' if depth == 0 => {
                cells.push(std::mem::replace(&mut start, at + 1)..at);
                if byte == b')' {
                    return Some((cells, start));
                }
            }
            _ => {}
        }
    }
    None
}

/// The cells under a heading of a table or of CSV; or beside it, where the table lists one field a row.
fn column(text: &str, name: &Range<usize>, head: &str, push: &mut impl FnMut(Range<usize>)) -> usize {
    let tail = after(text, name.end, 400);
    let Some(rest) =
        tail.split_once('\n').map(|(rest, _)| rest).or((name.end + tail.len() == text.len()).then_some(tail))
    else {
        return name.end;
    };
    let beside = [
        head.trim_end_matches([' ', '"']).chars().next_back(),
        rest.trim_start_matches([' ', '"', '\r']).chars().next(),
    ];
    let (Some(separator @ ('|' | ',' | ';' | '\t' | '│')), true) = (
        beside[0].or(beside[1]).unwrap_or(' ').into(),
        beside[0].zip(beside[1]).is_none_or(|(left, right)| left == right),
    ) else {
        return name.end;
    };
    let is_drawn = matches!(separator, '|' | '│');
    let (position, cells) =
        (head.matches(separator).count(), head.matches(separator).count() + rest.matches(separator).count());
    let next_cell = rest.split(separator).nth(1).unwrap_or_default();
    if is_drawn && position == 1 && cells == 3 && looks_secret(next_cell.trim()) {
        let start = name.end + rest.find(separator).unwrap_or_default() + separator.len_utf8();
        push(start..start + next_cell.len());
        return name.end;
    } else if !head
        .split(separator)
        .chain(rest.split(separator))
        .all(|heading| heading.len() < 64 && !heading.contains(['=', '(', ')', '{', ':']))
    {
        return name.end;
    }
    let mut start = text.ceil_char_boundary(name.end + rest.len() + 1);
    for line in text[start..].split_inclusive('\n') {
        let is_rule = !line.contains(char::is_alphanumeric) && line.contains(['-', '─', '=']);
        if !is_rule {
            if line.matches(separator).count() != cells {
                break;
            }
            let offset: usize =
                line.split(separator).take(position).map(|cell| cell.len() + separator.len_utf8()).sum();
            let cell = line[offset..].split([separator, '\n']).next().unwrap_or_default();
            if is_drawn || !is_wordy(cell.trim()) {
                push(start + offset..start + offset + cell.len());
            }
        }
        start += line.len();
    }
    start
}
