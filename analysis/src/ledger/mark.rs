//! An attempt in its case's history, in eight bytes.

use super::Failure;
use crate::catalogue::Status;

const NUMBER_BITS: u32 = 30;
const SKIPPED: u32 = Status::Skipped as u32;
const PASSED: u32 = Status::Passed as u32;
/// A failed attempt that is not in the list of failures yet.
const UNLISTED: u32 = Status::Failed as u32;
const LISTED: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) run: u32,
    /// One of the four constants, and under it the number of the attempt, or of a listed failure.
    packed: u32,
}

impl Mark {
    pub(super) fn new(run: u32, attempt: usize, status: Status) -> Self {
        assert!(attempt < 1 << NUMBER_BITS, "the analyses hold at most 2^{NUMBER_BITS} attempts");
        Self { run, packed: (status as u32) << NUMBER_BITS | attempt as u32 }
    }

    pub(super) fn list_as(&mut self, failure: u32) {
        self.packed = LISTED << NUMBER_BITS | failure;
    }

    fn kind(self) -> u32 {
        self.packed >> NUMBER_BITS
    }

    fn number(self) -> usize {
        (self.packed % (1 << NUMBER_BITS)) as usize
    }

    pub(super) fn attempt(self, failures: &[Failure]) -> usize {
        self.failure().map_or(self.number(), |failure| failures[failure].attempt as usize)
    }

    pub(crate) fn failure(self) -> Option<usize> {
        (self.kind() == LISTED).then(|| self.number())
    }

    pub(super) fn is_unlisted_failure(self) -> bool {
        self.kind() == UNLISTED
    }

    pub(crate) fn is_pass(self) -> bool {
        self.kind() == PASSED
    }

    pub(crate) fn is_skip(self) -> bool {
        self.kind() == SKIPPED
    }
}
