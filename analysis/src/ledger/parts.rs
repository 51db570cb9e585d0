//! Adding attempts to a ledger and taking them out, a file's worth at a time.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Ledger;
use crate::{Annotations, Attempt, Cataloguer, FailedStep, Id, Origin, Text};

/// What is added together, and taken out together.
#[derive(Default)]
pub struct Part {
    pub attempts: Vec<Attempt>,
    pub failed_steps: Vec<FailedStep>,
    /// As JSON.
    pub environments: Vec<(Id<Origin>, Text)>,
}

/// A part whose attempts are in the one list of all.
pub(super) struct Held {
    attempts: usize,
    pub(super) failed_steps: Box<[FailedStep]>,
    pub(super) environments: Vec<(Id<Origin>, Text)>,
}

/// Run, package and project.
pub(super) type RunKey = [Text; 3];

/// What has happened since the ledger was last arranged.
#[derive(Default)]
pub(super) struct Changes {
    /// So many attempts are where they were.
    pub(super) settled: usize,
    /// For each run whose rows came, went or moved: the hashes of those that came, less those that went. After a
    /// compaction that is 0, and the run's verdicts stand.
    pub(super) runs: HashMap<RunKey, u64>,
    /// A subject got its first attempt or lost its last, or the aliases may have changed.
    pub(super) of_cases: bool,
}

impl Changes {
    /// `change` is 1 for rows that come, and -1 for those that go.
    fn note(&mut self, run: RunKey, rows: impl Iterator<Item = impl Hash>, change: isize) {
        let hashes = rows.map(|row| FixedState::default().hash_one(row).wrapping_mul(change as u64));
        let sum = self.runs.entry(run).or_default();
        *sum = hashes.fold(*sum, u64::wrapping_add);
    }

    fn note_steps(&mut self, steps: &[FailedStep], change: isize) {
        for steps in steps.chunk_by(|one, next| one.run_key() == next.run_key()) {
            self.note(steps[0].run_key(), steps.iter(), change);
        }
    }
}

impl Origin {
    pub(super) fn run_key(&self) -> RunKey {
        [self.run_id, self.package, self.project]
    }
}

impl FailedStep {
    pub(super) fn run_key(&self) -> RunKey {
        let [project, package, run_id, ..] = self.attempt.place;
        [run_id, package, project]
    }
}

/// After any of these, the ledger must be [arranged](Ledger::arrange) before it is asked.
impl Ledger {
    pub fn cataloguer(&mut self) -> &mut Cataloguer {
        &mut self.catalogue
    }

    pub fn reserve(&mut self, attempts: usize) {
        if self.attempts.capacity() - self.attempts.len() < attempts {
            // Growing copies the list, so the room that is never used is asked for early.
            self.attempts.reserve_exact(attempts + (self.attempts.len() + attempts) / 2);
        }
    }

    pub fn annotate(&mut self, annotations: Vec<Annotations>) {
        self.annotations = annotations;
        self.changes().of_cases = true;
    }

    pub fn add(&mut self, Part { attempts, failed_steps, environments }: Part) {
        // A copy, since a list that is shrunk in place keeps up to half of its memory.
        let failed_steps = Box::from(failed_steps.as_slice());
        self.changes().note_steps(&failed_steps, 1);
        self.parts.push(Held { attempts: attempts.len(), failed_steps, environments });
        self.attempts.extend(&attempts);
        self.recount(self.attempts.len() - attempts.len()..self.attempts.len(), 1);
    }

    /// `stays` has an answer for each part, in the order that they were added.
    pub fn retain(&mut self, stays: &[bool]) {
        let (mut read, mut kept) = (0, 0);
        for (part, stays) in std::mem::take(&mut self.parts).into_iter().zip(stays) {
            let attempts = read..read + part.attempts;
            read = attempts.end;
            if *stays {
                if kept < attempts.start {
                    self.attempts.copy_within(attempts, kept);
                }
                kept += part.attempts;
                self.parts.push(part);
            } else {
                let changes = self.changes();
                changes.note_steps(&part.failed_steps, -1);
                changes.settled = changes.settled.min(if attempts.is_empty() { usize::MAX } else { kept });
                self.recount(attempts, -1);
            }
        }
        self.attempts.truncate(kept);
    }

    fn changes(&mut self) -> &mut Changes {
        self.changes.get_or_insert_with(|| Changes { settled: self.attempts.len(), ..Changes::default() })
    }

    fn recount(&mut self, attempts: Range<usize>, change: isize) {
        let mut changes = std::mem::take(self.changes());
        for attempts in self.attempts[attempts.clone()].chunk_by(|one, next| one.origin == next.origin) {
            let whole = |attempt @ &Attempt { started_at, origin, subject, outcome, .. }: &Attempt| {
                (started_at, self.catalogue.duration_ms(attempt).map(f64::to_bits), origin, subject, outcome)
            };
            changes.note(self.catalogue[attempts[0].origin].run_key(), attempts.iter().map(whole), change);
        }
        self.attempts_of_subject.resize(self.catalogue.subjects.len(), 0);
        for attempt in &self.attempts[attempts] {
            let count = &mut self.attempts_of_subject[attempt.subject.index()];
            let before = std::mem::replace(count, count.saturating_add_signed(change));
            changes.of_cases |= before == 0 || *count == 0;
        }
        self.changes = Some(changes);
    }
}
