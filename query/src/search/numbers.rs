//! The numbers and ids in one row group's texts, with a filter of their four-letter pieces.

use testlake_proto::Needle;

/// So that about one piece in five is wrongly taken to be there.
const BITS_PER_PIECE: usize = 4;

#[derive(Default)]
pub(super) struct Numbers {
    /// With a space around each.
    letters: Box<[u8]>,
    pieces: Box<[u64]>,
}

/// For each piece: its word in a filter of so many, and its bit there.
fn places(text: &[u8], words: usize) -> impl Iterator<Item = (usize, u64)> {
    text.array_windows::<4>().map(move |piece| {
        let hash = u64::from(u32::from_le_bytes(*piece)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((((hash >> 32) * words as u64) >> 32) as usize, 1 << (hash >> 26 & 63))
    })
}

impl Numbers {
    /// It copies them: a list that is shrunk in place keeps up to half of its memory.
    pub(super) fn new(letters: &[u8]) -> Self {
        let mut pieces = vec![0; (letters.len() * BITS_PER_PIECE).div_ceil(64)];
        places(letters, pieces.len()).for_each(|(word, bit)| pieces[word] |= bit);
        Self { letters: letters.into(), pieces: pieces.into() }
    }

    pub(super) fn hold(&self, needle: &Needle) -> bool {
        let is_set = |(word, bit): (usize, u64)| self.pieces.get(word).is_some_and(|word| word & bit != 0);
        places(needle.folded(), self.pieces.len()).all(is_set) && needle.is_in_folded(&self.letters)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.letters) + size_of_val(&*self.pieces)
    }
}
