//! Which of the words that OCR read are secret. It misreads a few letters of most secrets, so matching is fuzzy.

use std::ops::Range;

use testlake_proto::Region;

use super::ocr::{Page, Word};
use crate::names::{is_wordy, looks_secret};
use crate::project::Project;
use crate::rules;
use crate::triggers::Hits;

const MARGIN: u32 = 3;
/// A long value is sought in pieces of this many letters, as a page wraps it or cuts it short.
const PIECE: usize = 20;
const MAX_PIECES: usize = 32;
/// A shorter value is alike too many words, so it must be read exactly.
const MIN_FUZZY: usize = 8;

/// The boxes of the secret words, and the other words.
pub(super) fn divide(page: &Page, secrets: &[&str], project: &Project) -> (Vec<Region>, Vec<Vec<Word>>) {
    let (mut boxes, mut rest) = (Vec::new(), Vec::new());
    for line in page.iter() {
        let mut is_secret: Vec<bool> = line.iter().map(|word| is_random(&word.text)).collect();
        known_values(line, secrets)
            .into_iter()
            .chain(by_rule(line, project))
            .for_each(|words| is_secret[words].fill(true));
        // OCR splits a secret where it sees a gap.
        let pairs = (1..line.len()).map(|at| (at - 1, at));
        for (from, to) in pairs.clone().chain(pairs.rev().map(|(left, right)| (right, left))) {
            let (left, right) = (&line[from.min(to)].place, &line[from.max(to)].place);
            let touches = right.x.saturating_sub(left.x + left.width) <= left.height.max(right.height);
            is_secret[to] |=
                is_secret[from] && touches && !is_wordy(&line[to].text) && (to > from || looks_secret(&line[to].text));
        }
        let marked: Vec<_> = line.iter().zip(is_secret).collect();
        boxes.extend(marked.iter().filter(|(_, is_secret)| *is_secret).map(|(word, _)| around(word.place)));
        // What is painted parts its line, or the next word would be taken for a label's value.
        rest.extend(
            marked
                .split(|(_, is_secret)| *is_secret)
                .map(|part| part.iter().map(|(word, _)| (*word).clone()).collect()),
        );
    }
    (boxes, rest)
}

fn around(Region { x, y, width, height }: Region) -> Region {
    let reach = MARGIN + height / 4;
    Region {
        x: x.saturating_sub(reach),
        y: y.saturating_sub(MARGIN),
        width: width + 2 * reach,
        height: height + 2 * MARGIN,
    }
}

/// A token that is misread too badly for its vendor's rule. A UUID or a commit's hash has one letter case.
fn is_random(word: &str) -> bool {
    word.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|run| {
        let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
        run.len() >= PIECE && count(u8::is_ascii_uppercase) * 4 >= run.len() && count(u8::is_ascii_digit) >= 2
    })
}

fn by_rule(line: &[Word], project: &Project) -> Vec<Range<usize>> {
    let (mut text, mut starts, mut spans) = (String::new(), Vec::new(), Vec::new());
    for word in line {
        starts.push(text.len());
        text.extend([&word.text, " "]);
    }
    rules::find(text.trim_end(), &Hits::of(text.trim_end()), project, &mut spans);
    spans.into_iter().filter(|span| !span.range.is_empty()).map(|span| words_at(&starts, &span.range)).collect()
}

fn words_at(starts: &[usize], letters: &Range<usize>) -> Range<usize> {
    starts.partition_point(|start| *start <= letters.start).saturating_sub(1)
        ..starts.partition_point(|start| *start < letters.end)
}

/// The positions of the words that spell one of `secrets`.
pub(super) fn known_values(line: &[Word], secrets: &[&str]) -> Vec<Range<usize>> {
    let (mut letters, mut starts) = (Vec::new(), Vec::new());
    for word in line {
        starts.push(letters.len());
        letters.extend(shapes(&word.text));
    }
    let mut found = Vec::new();
    for secret in secrets {
        let wanted: Vec<char> = shapes(secret).collect();
        if wanted.len() < MIN_FUZZY {
            let is_it = |word: &Word| !wanted.is_empty() && shapes(&word.text).eq(wanted.iter().copied());
            found.extend((0..line.len()).filter(|at| is_it(&line[*at])).map(|at| at..at + 1));
            continue;
        }
        let last = wanted.len().saturating_sub(PIECE);
        for start in (0..last).step_by(PIECE / 2).take(MAX_PIECES).chain([last]) {
            let piece = &wanted[start..wanted.len().min(start + PIECE)];
            for place in near_copies(piece, &letters) {
                let words = words_at(&starts, &place);
                // "Password" is most of "Password123", and a label.
                let is_prose = place.len() < piece.len()
                    && !is_wordy(secret)
                    && line[words.clone()].iter().all(|word| is_wordy(&word.text));
                found.extend((!is_prose || place.len() >= 12).then_some(words));
            }
        }
    }
    found
}

/// Letters and digits, with those that look alike made one.
fn shapes(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).map(|letter| match letter {
        '0' => 'o',
        '1' | 'i' => 'l',
        '5' => 's',
        other => other,
    })
}

/// Where `text` has `piece` with at most three edits in ten letters, by Sellers' algorithm.
fn near_copies(piece: &[char], text: &[char]) -> Vec<Range<usize>> {
    // For each beginning of the piece: the fewest edits of a copy that ends here, and where that copy starts.
    let mut best: Vec<(usize, usize)> = (0..=piece.len()).map(|edits| (edits, 0)).collect();
    let mut copies: Vec<(usize, Range<usize>)> = Vec::new();
    for (at, letter) in text.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut best[0], (0, at + 1));
        for length in 1..=piece.len() {
            let options =
                [(diagonal, usize::from(piece[length - 1] != *letter)), (best[length], 1), (best[length - 1], 1)];
            let cheapest =
                options.map(|((edits, start), cost)| (edits + cost, start)).into_iter().min_by_key(|(edits, _)| *edits);
            diagonal = std::mem::replace(&mut best[length], cheapest.unwrap_or_default());
        }
        let (edits, start) = best[piece.len()];
        match copies.last_mut() {
            _ if edits * 10 > piece.len() * 3 => {}
            Some(last) if start < last.1.end => {
                *last = if edits < last.0 { (edits, start..at + 1) } else { last.clone() }
            }
            _ => copies.push((edits, start..at + 1)),
        }
    }
    copies.into_iter().map(|(_, place)| place).collect()
}
