//! One pass over a text that tells the rules where to look.
//!
//! Two dozen regular expressions would each read the whole text, and a joint one reads it slowly. Here all the short
//! patterns advance together, one bit for each letter (the Shift-And algorithm).

use std::ops::Range;
use std::sync::LazyLock;

/// As short as a card's number gets.
const MIN_RUN: usize = 14;

/// A part of every name that `secret_name` accepts, or that is sensitive in a URL. In any letter case;
/// `[dg]` is either letter.
const KEYWORDS: &str = "pass pw ecr toke key auth cook cred sess si[dg] otp pin cv[vc] csc ssn jwt bear basi srf code umb saml \
    nnw rase nha tick";

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Keyword,
    Run,
    Groups,
    Typing,
    Program,
    At,
}

/// Positions inside what was found, in order.
#[derive(Default)]
pub(crate) struct Hits {
    pub(crate) keywords: Vec<usize>,
    /// Long stretches of the letters of tokens and base64.
    pub(crate) runs: Vec<Range<usize>>,
    /// Digits in groups, as in a card's number or an IBAN.
    pub(crate) groups: Vec<usize>,
    pub(crate) typing: Vec<usize>,
    pub(crate) programs: Vec<usize>,
    pub(crate) ats: Vec<usize>,
}

/// No pattern lies across the two words, so each advances in two instructions.
type Places = [u64; 2];

struct Automaton {
    /// For each byte, the places in the patterns that it fits.
    fits: [Places; 256],
    starts: Places,
    ends: Places,
    /// For each place, its pattern's.
    triggers: [Vec<Trigger>; 2],
    is_in_run: [bool; 256],
}

fn is_in_run(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_+/".contains(&byte)
}

static AUTOMATON: LazyLock<Automaton> = LazyLock::new(|| {
    let is_in_run = std::array::from_fn(|byte| is_in_run(byte as u8));
    let mut automaton =
        Automaton { fits: [[0; 2]; 256], starts: [0; 2], ends: [0; 2], triggers: Default::default(), is_in_run };
    automaton.add(Trigger::Run, MIN_RUN + 1, |place, byte| (place > 0) == self::is_in_run(byte));
    for word in KEYWORDS.split(' ') {
        let (start, last) = word.trim_end_matches(']').split_once('[').unwrap_or(word.split_at(word.len() - 1));
        let letters = |place: usize| start.get(place..=place).unwrap_or(last).as_bytes();
        automaton
            .add(Trigger::Keyword, start.len() + 1, |place, byte| letters(place).contains(&byte.to_ascii_lowercase()));
    }
    let (digit, code) = ("0123456789", "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    let patterns: [(Trigger, &[&str]); 6] = [
        (Trigger::Groups, &[digit, digit, " ", code, code, code, code]),
        // `fill("`, `fill(value=`, `Fill "`, `textbox "`, `" into`.
        (Trigger::Typing, &["leyst", "(", "\"'`vt"]),
        (Trigger::Typing, &["lpro", "leytx", " ", "\""]),
        (Trigger::Typing, &["\"'", " ", "iafto", "nso"]),
        // The flags by which a command takes a password.
        (Trigger::Program, &[" -", "-", "upa"]),
        (Trigger::At, &["@"]),
    ];
    for (trigger, classes) in patterns {
        automaton.add(trigger, classes.len(), |place, byte| classes[place].as_bytes().contains(&byte));
    }
    automaton
});

impl Automaton {
    fn add(&mut self, trigger: Trigger, length: usize, fits: impl Fn(usize, u8) -> bool) {
        let word = self.triggers.iter().position(|taken| taken.len() + length <= 64).expect("the patterns fit");
        let first = self.triggers[word].len();
        for (byte, places) in (0..=u8::MAX).zip(&mut self.fits) {
            places[word] |=
                (0..length).filter(|place| fits(*place, byte)).map(|place| 1 << (first + place)).sum::<u64>();
        }
        self.starts[word] |= 1 << first;
        self.ends[word] |= 1 << (first + length - 1);
        self.triggers[word].resize(first + length, trigger);
    }

    fn scan(&self, text: &[u8], mut found: impl FnMut(Trigger, usize)) {
        let ([low_starts, high_starts], [low_ends, high_ends]) = (self.starts, self.ends);
        let line_start = self.fits[usize::from(b'\n')];
        let (mut low, mut high) = (low_starts & line_start[0], high_starts & line_start[1]);
        let mut advance = |byte: u8, at: usize| {
            let [low_fits, high_fits] = self.fits[usize::from(byte)];
            (low, high) = ((2 * low + low_starts) & low_fits, (2 * high + high_starts) & high_fits);
            if low & low_ends != 0 {
                self.tell(0, low & low_ends, at, &mut found);
                // Or it would carry into the next pattern's start.
                low &= !low_ends;
            }
            if high & high_ends != 0 {
                self.tell(1, high & high_ends, at, &mut found);
                high &= !high_ends;
            }
        };
        let (blocks, rest) = text.as_chunks::<4>();
        for (block, bytes) in blocks.iter().enumerate() {
            (0..4).for_each(|offset| advance(bytes[offset], 4 * block + offset));
        }
        rest.iter().zip(4 * blocks.len()..).for_each(|(byte, at)| advance(*byte, at));
    }

    fn run_length(&self, text: &[u8]) -> usize {
        let is_in_run = |byte: &u8| self.is_in_run[usize::from(*byte)];
        let is_whole = |block: &&[u8; 8]| block.iter().fold(true, |is_whole, byte| is_whole & is_in_run(byte));
        let whole = 8 * text.as_chunks().0.iter().take_while(is_whole).count();
        whole + text[whole..].iter().take_while(|byte| is_in_run(byte)).count()
    }

    #[cold]
    #[inline(never)]
    fn tell(&self, word: usize, mut ended: u64, at: usize, found: &mut impl FnMut(Trigger, usize)) {
        while ended != 0 {
            found(self.triggers[word][ended.trailing_zeros() as usize], at);
            ended &= ended - 1;
        }
    }
}

impl Hits {
    pub(crate) fn of(text: &str) -> Self {
        let (automaton, bytes, mut hits) = (&*AUTOMATON, text.as_bytes(), Self::default());
        automaton.scan(bytes, |trigger, at| match trigger {
            Trigger::Keyword => hits.keywords.push(at),
            Trigger::Run => hits.runs.push(at + 1 - MIN_RUN..at + automaton.run_length(&bytes[at..])),
            Trigger::Groups => hits.groups.push(at),
            Trigger::Typing => hits.typing.push(at),
            Trigger::Program => hits.programs.push(at),
            Trigger::At => hits.ats.push(at),
        });
        hits
    }
}

pub(crate) fn has_keyword(name: &str) -> bool {
    let mut has = false;
    AUTOMATON.scan(name.as_bytes(), |trigger, _| has |= trigger == Trigger::Keyword);
    has
}

/// The lines around these places, with `lead` bytes before, joined where they meet. Together they are at most the text.
pub(crate) fn windows(text: &str, places: impl Iterator<Item = usize>, lead: usize) -> Vec<Range<usize>> {
    let (bytes, mut windows) = (text.as_bytes(), Vec::<Range<usize>>::new());
    for place in places {
        let known = windows.last().map_or(0, |last| last.end);
        if place < known {
            continue;
        }
        let from = place.saturating_sub(lead).max(known);
        let start = memchr::memrchr(b'\n', &bytes[known..from]).map_or(known, |at| known + at + 1);
        let end = memchr::memchr(b'\n', &bytes[place..]).map_or(text.len(), |at| place + at + 1);
        match windows.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => windows.push(start..end),
        }
    }
    windows
}
