//! The row groups that have one shape of row, with how many such rows each has.

/// Each pair is how far its row group is past the last, and a count. One that is too large takes several pairs.
#[derive(Default)]
pub(super) struct Postings {
    pairs: Vec<(u16, u16)>,
    last_group: u32,
}

impl Postings {
    /// In the order of the row groups.
    pub(super) fn push(&mut self, group: u32, mut count: u32) {
        while count > 0 {
            if self.pairs.len() == self.pairs.capacity() {
                // Doubling would waste half as much as they all take.
                self.pairs.reserve_exact(1 + self.pairs.len() / 4);
            }
            let step = (group - self.last_group).min(u16::MAX.into());
            self.last_group += step;
            let part = if self.last_group == group { count.min(u16::MAX.into()) } else { 0 };
            count -= part;
            self.pairs.push((step as u16, part as u16));
        }
    }

    /// A row group can come several times, each with a part of its count.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        let placed = self.pairs.iter().scan(0, |group, (step, count)| {
            *group += usize::from(*step);
            Some((*group, usize::from(*count)))
        });
        placed.filter(|(_, count)| *count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_gaps_and_large_counts_come_back() {
        let mut postings = Postings::default();
        for (group, count) in [(0, 1), (65_535, 2), (200_000, 70_000), (200_001, 3)] {
            postings.push(group, count);
        }
        let expected = [(0, 1), (65_535, 2), (200_000, 65_535), (200_000, 4465), (200_001, 3)];
        assert_eq!(Vec::from_iter(postings.iter()), expected);
    }
}
