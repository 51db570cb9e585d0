//! Finding a text in any letter case. Every search folds by this one rule.

use memchr::memmem::Finder;

#[derive(Clone, Debug)]
pub struct Needle(Finder<'static>);

/// Each letter is folded alone, so that a part of a text folds as it does in the whole.
pub fn fold_into(text: &str, folded: &mut String) {
    if text.is_ascii() {
        let start = folded.len();
        folded.push_str(text);
        folded[start..].make_ascii_lowercase();
    } else {
        folded.extend(text.chars().flat_map(char::to_lowercase).map(|letter| if letter == 'ς' { 'σ' } else { letter }));
    }
}

pub fn folded(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    fold_into(text, &mut folded);
    folded
}

impl Needle {
    pub fn new(text: &str) -> Self {
        Self::of_folded(folded(text).as_bytes())
    }

    pub fn of_folded(text: &[u8]) -> Self {
        Self(Finder::new(text).into_owned())
    }

    pub fn folded(&self) -> &[u8] {
        self.0.needle()
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.is_in_folded(folded(text).as_bytes())
    }

    pub fn is_in_folded(&self, text: &[u8]) -> bool {
        self.0.find(text).is_some()
    }

    /// Which of some folded texts hold it. They lie end to end in `letters`, and `bounds` are where each starts and the
    /// last one ends.
    pub fn find_all<Bound: Copy>(
        &self,
        letters: &[u8],
        bounds: &[Bound],
        position: impl Fn(Bound) -> usize,
        mut found: impl FnMut(usize),
    ) {
        let Some((mut from, end)) =
            bounds.first().zip(bounds.last()).map(|(first, last)| (position(*first), position(*last)))
        else {
            return;
        };
        while let Some(at) = self.0.find(&letters[from..end]).map(|at| from + at).filter(|at| *at < end) {
            let next = bounds.partition_point(|bound| position(*bound) <= at);
            let is_inside = at + self.folded().len() <= position(bounds[next]);
            if is_inside {
                found(next - 1);
            }
            // A later match in the same text would cross its end too.
            from = position(bounds[next]);
        }
    }
}
