//! All attempts, arranged for analysis: by run, and by test and variant in the order of the runs.

mod arrange;
mod mark;
mod parts;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use crate::catalogue::{Status, Symptom};
use crate::verdicts::Verdicts;
use crate::{Annotations, Attempt, AttemptKey, Catalogue, Cataloguer, Id, Origin, Subject, Text};
pub(crate) use mark::Mark;
pub use parts::Part;

pub(crate) const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) origin: Origin,
    pub(crate) started_at: i64,
    pub(crate) last_started_at: i64,
    pub(crate) ended_at: i64,
    /// The number of the first run of its commit. A run that names none is its own.
    pub(crate) revision: u32,
    /// `None` is its package's default branch.
    pub(crate) branch: Option<Text>,
    /// How many were not skipped.
    pub(crate) cases: u32,
}

/// Neighbouring attempts of one source and day.
pub(crate) struct Block {
    pub(crate) origin: Id<Origin>,
    pub(crate) attempts: Range<usize>,
    pub(crate) first_at: i64,
    pub(crate) last_at: i64,
    ended_at: i64,
    pub(crate) tally: Tally,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    /// By status.
    pub(crate) counts: [u64; 3],
    pub(crate) timed: u64,
    /// Whole microseconds add up alike in any order.
    pub(crate) duration_micros: i64,
}

/// A test in a variant.
pub(crate) struct Case {
    /// The latest description.
    pub(crate) subject: Id<Subject>,
    /// Equal for the variants of one test.
    pub(crate) test: u32,
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    pub(crate) symptom: Symptom,
    pub(crate) place: Text,
}

pub(crate) struct Failure {
    pub(crate) attempt: u32,
    pub(crate) case: u32,
    pub(crate) run: u32,
    /// In its case's history.
    pub(crate) position: u32,
    pub(crate) started_at: i64,
    pub(crate) duration_micros: i64,
    pub(crate) signature: Signature,
    /// The label, or else the locator, of the step that failed.
    pub(crate) step: Text,
    /// No try of its source follows it.
    pub(crate) is_final: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub(crate) catalogue: Cataloguer,
    pub(crate) attempts: Vec<Attempt>,
    /// In the order of their attempts.
    parts: Vec<parts::Held>,
    attempts_of_subject: Vec<usize>,
    changes: Option<parts::Changes>,
    /// In the order of the runs.
    pub(crate) blocks: Vec<Block>,
    /// Oldest first.
    pub(crate) runs: Vec<Run>,
    pub(crate) run_of_origin: Vec<u32>,
    pub(crate) last_run_of_revision: Vec<u32>,
    pub(crate) environment_of_origin: Vec<Text>,
    pub(crate) has_environments: bool,
    pub(crate) last_started_at: i64,
    pub(crate) cases: Vec<Case>,
    pub(crate) case_of_subject: Vec<u32>,
    /// For each `test_id`, former ones too: its cases in each project that has it. A sender can state any id.
    pub(crate) cases_of_test: HashMap<Box<str>, Vec<Vec<u32>>>,
    /// Oldest first.
    pub(crate) failures: Vec<Failure>,
    pub(crate) annotations: Vec<Annotations>,
    pub(crate) owners: OnceLock<Vec<Vec<String>>>,
    pub(crate) verdicts: OnceLock<Arc<Verdicts>>,
    /// Earlier ones, of the cases whose history is as it was.
    pub(crate) kept_verdicts: Verdicts,
    /// Those in which a history has changed since then.
    pub(crate) touched_projects: HashSet<Text>,
}

impl Tally {
    pub(crate) fn add(&mut self, attempt: &Attempt, catalogue: &Catalogue) {
        let status = catalogue[attempt.outcome].status;
        self.counts[status as usize] += 1;
        if let Some(micros) = catalogue.duration_micros(attempt).filter(|_| status != Status::Skipped) {
            self.timed += 1;
            self.duration_micros = self.duration_micros.saturating_add(micros);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.timed += other.timed;
        self.duration_micros = self.duration_micros.saturating_add(other.duration_micros);
    }
}

/// The marks of each run.
pub(crate) fn by_run(marks: &[Mark]) -> impl DoubleEndedIterator<Item = &[Mark]> {
    marks.chunk_by(|one, next| one.run == next.run)
}

impl Ledger {
    pub(crate) fn history(&self, case: u32) -> &[Mark] {
        &self.cases[case as usize].marks
    }

    pub(crate) fn cases_of(&self, project: &str, test_id: &str) -> &[u32] {
        let mut by_project = self.cases_of_test.get(test_id).into_iter().flatten();
        by_project.find(|cases| &self.catalogue[self.subject(cases[0]).project] == project).map_or(&[], Vec::as_slice)
    }

    /// With the case itself.
    pub(crate) fn variants(&self, case: u32) -> &[u32] {
        self.cases_of(&self.catalogue[self.subject(case).project], &self.catalogue[self.subject(case).test_id])
    }

    pub(crate) fn attempt(&self, mark: Mark) -> &Attempt {
        &self.attempts[mark.attempt(&self.failures)]
    }

    pub(crate) fn run(&self, number: u32) -> &Run {
        &self.runs[number as usize]
    }

    pub(crate) fn subject(&self, case: u32) -> &Subject {
        &self.catalogue[self.cases[case as usize].subject]
    }

    pub(crate) fn mark(&self, failure: &Failure) -> Mark {
        self.history(failure.case)[failure.position as usize]
    }

    pub(crate) fn error(&self, failure: &Failure) -> Option<&str> {
        self.catalogue.given(self.catalogue[self.attempts[failure.attempt as usize].outcome].error)
    }

    /// For each run, whether one of its origins is chosen.
    pub(crate) fn runs_with(&self, origins: &[bool]) -> Vec<bool> {
        let mut runs = vec![false; self.runs.len()];
        self.blocks.iter().for_each(|block| runs[self.run_of(block) as usize] |= origins[block.origin.index()]);
        runs
    }

    fn run_of(&self, block: &Block) -> u32 {
        self.run_of_origin[block.origin.index()]
    }

    /// The place of its first block, or of a later run's.
    fn first_block_of(&self, run: u32) -> usize {
        self.blocks.partition_point(|block| self.run_of(block) < run)
    }

    pub(crate) fn attempts_of_run(&self, run: u32) -> impl Iterator<Item = &Attempt> {
        let blocks = &self.blocks[self.first_block_of(run)..self.first_block_of(run + 1)];
        blocks.iter().flat_map(|block| &self.attempts[block.attempts.clone()])
    }

    pub(crate) fn annotations(&self, project: Text) -> Option<&Annotations> {
        self.annotations.iter().find(|annotations| annotations.project == self.catalogue[project])
    }

    pub(crate) fn key(&self, attempt: &Attempt) -> AttemptKey {
        let (Origin { project, package, run_id, source, .. }, subject) =
            (self.catalogue[attempt.origin], &self.catalogue[attempt.subject]);
        AttemptKey {
            place: [project, package, run_id, source, subject.test_id, subject.variant],
            retry: self.catalogue[attempt.outcome].retry,
        }
    }

    pub(crate) fn is_same_source(&self, one: Mark, other: Mark) -> bool {
        self.catalogue[self.attempt(one).origin].source == self.catalogue[self.attempt(other).origin].source
    }

    /// Whether a case passed in a run. A pass beside another source's failure proves nothing: they can be two systems.
    pub(crate) fn is_clean(&self, tries: &[Mark]) -> bool {
        tries.iter().any(|mark| mark.is_pass())
            && !tries.iter().filter_map(|mark| mark.failure()).any(|failure| self.failures[failure].is_final)
    }

    pub(crate) fn distinct_tests(&self, cases: impl Iterator<Item = u32>) -> usize {
        cases.map(|case| self.cases[case as usize].test).collect::<HashSet<_>>().len()
    }
}
