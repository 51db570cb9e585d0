//! E-mail addresses, and cards and IBANs that pass their checksums.

use std::sync::LazyLock;

use regex::Regex;

use super::{after, before, in_windows};
use crate::names::is_one_of;
use crate::span::{Kind, Span, pattern};
use crate::triggers::{Hits, windows};

static DOMAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[\p{L}0-9-]+\.)+(\p{L}{2,})"));
static CARD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)\b(?:[2-6]\d{13,18}|[2-6]\d{3}[ -]\d{4}[ -]\d{4}[ -]\d{4}|3\d{3}[ -]\d{6}[ -]\d{4,5})\b")
});
static IBAN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)\b[A-Z]{2}\d{2}(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)\b"));

pub(super) fn find(text: &str, hits: &Hits, spans: &mut Vec<Span>) {
    spans.extend(hits.ats.iter().filter_map(|at| email(text, *at)));
    let runs = hits.runs.iter().filter(|run| may_hold_a_number(&text.as_bytes()[(*run).clone()]));
    let mut places: Vec<usize> = runs.map(|run| run.start).chain(hits.groups.iter().copied()).collect();
    places.sort_unstable();
    in_windows(text, windows(text, places.into_iter(), 0), spans, find_numbers);
}

/// Whether it has a long stretch of digits, capitals and dashes. Lowercase hex seldom does.
fn may_hold_a_number(run: &[u8]) -> bool {
    const LENGTH: usize = 14;
    let mut start = 0;
    while let Some(stretch) = run.get(start..start + LENGTH) {
        match stretch.iter().rposition(|byte| !matches!(byte, b'0'..=b'9' | b'A'..=b'Z' | b'-')) {
            Some(other) => start += other + 1,
            None => return true,
        }
    }
    false
}

fn find_numbers(text: &str, spans: &mut Vec<Span>) {
    for number in CARD.find_iter(text) {
        let is_fraction_or_id = text[..number.start()].ends_with(['.', '-']) || text[number.end()..].starts_with('-');
        if !is_fraction_or_id && is_card(number.as_str()) {
            spans.push(Span::new(number.range(), Kind::Card));
        }
    }
    for account in IBAN.find_iter(text) {
        // A short word in capitals after the last group is no part of it.
        let shorter = account.as_str().rsplit_once(' ').map(|(shorter, _)| shorter);
        if let Some(iban) = [Some(account.as_str()), shorter].into_iter().flatten().find(|iban| is_iban(iban)) {
            spans.push(Span::new(account.start()..account.start() + iban.len(), Kind::Iban));
        }
    }
}

fn email(text: &str, at: usize) -> Option<Span> {
    const FILE_TYPES: &str = "png jpg jpeg gif svg webp avif js mjs ts tsx css json html xml txt log snap webm zip tgz \
        service feature py java kt rb";
    let head = before(text, at, 256);
    let lead = head.trim_end_matches(|letter: char| letter.is_alphanumeric() || "._+-".contains(letter));
    let local = &head[lead.len()..];
    let domain = DOMAIN.captures(after(text, at + 1, 256))?;
    let is_userinfo = head.rsplit_once("://").is_some_and(|(_, authority)| !authority.contains(['/', ' ', '?', '\n']));
    let is_userinfo = is_userinfo || lead.rsplit(' ').next().is_some_and(|word| word.contains("jdbc:"));
    if local.is_empty() || local == "git" || is_userinfo || is_one_of(&domain[1], FILE_TYPES) {
        return None;
    }
    // In `\nada@…` and `%20ada@…` the escape is no part of the address; the decoded view finds the rest.
    let is_after_escape = lead.ends_with('\\') && local.starts_with(['n', 'r', 't', 'u', 'x']);
    (!is_after_escape).then(|| Span::new(at - local.len()..at + 1 + domain[0].len(), Kind::Email))
}

fn is_card(number: &str) -> bool {
    let digits: Vec<u32> = number.chars().filter_map(|digit| digit.to_digit(10)).collect();
    let prefix = digits[..4].iter().fold(0, |prefix, digit| prefix * 10 + digit);
    let is_issued = match digits.len() {
        14 => matches!(prefix, 3000..=3059 | 3600..=3699 | 3800..=3899),
        15 => matches!(prefix, 3400..=3499 | 3700..=3799),
        16 => matches!(prefix, 2221..=2720 | 3528..=3589 | 4000..=5599 | 6011 | 6200..=6299 | 6440..=6599),
        _ => false,
    };
    let doubled = digits.iter().rev().enumerate().map(|(position, digit)| digit << (position % 2));
    is_issued && doubled.map(|value| value / 10 + value % 10).sum::<u32>() % 10 == 0
}

fn is_iban(account: &str) -> bool {
    let rotated = account[4..].chars().chain(account[..4].chars());
    let values: Vec<u32> = rotated.filter_map(|letter| letter.to_digit(36)).collect();
    values.len() >= 15
        && values.iter().fold(0, |rest, value| (rest * if *value > 9 { 100 } else { 10 } + value) % 97) == 1
}
