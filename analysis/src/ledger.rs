//! All attempts, arranged for analysis: by run, and by test and variant in the order of the runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use crate::branches::default_branches;
use crate::catalogue::{Status, Symptom};
use crate::verdicts::Verdicts;
use crate::{Annotations, Attempt, AttemptKey, Catalogue, FailedStep, Id, Origin, Subject, Text};

pub(crate) const DAY_MICROS: i64 = 86_400_000_000;

/// What a ledger is made from, in any order.
#[derive(Default)]
pub struct Facts {
    pub catalogue: Catalogue,
    pub attempts: Arc<Vec<Attempt>>,
    pub failed_steps: Vec<FailedStep>,
    /// As JSON.
    pub environments: Vec<(Id<Origin>, Text)>,
    pub annotations: Vec<Annotations>,
}

pub(crate) struct Run {
    pub(crate) origin: Origin,
    pub(crate) started_at: i64,
    pub(crate) last_started_at: i64,
    pub(crate) ended_at: i64,
    /// Equal for runs of one commit. A run that names none is its own.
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

/// An attempt in its case's history.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub(crate) attempt: u32,
    pub(crate) run: u32,
    /// Its failure's number, or one of the two constants.
    result: u32,
}

/// A test in a variant.
pub(crate) struct Case {
    /// The latest description.
    pub(crate) subject: Id<Subject>,
    /// Equal for the variants of one test.
    pub(crate) test: u32,
    marks: Range<usize>,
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

pub struct Ledger {
    pub(crate) catalogue: Catalogue,
    pub(crate) attempts: Arc<Vec<Attempt>>,
    pub(crate) blocks: Vec<Block>,
    /// Oldest first.
    pub(crate) runs: Vec<Run>,
    pub(crate) run_of_origin: Vec<u32>,
    pub(crate) environment_of_origin: Vec<Text>,
    pub(crate) has_environments: bool,
    pub(crate) last_started_at: i64,
    pub(crate) cases: Vec<Case>,
    pub(crate) case_of_subject: Vec<u32>,
    /// The cases of each `test_id`, former ones too.
    pub(crate) cases_of_test: HashMap<Box<str>, Vec<u32>>,
    marks: Vec<Mark>,
    /// Oldest first.
    pub(crate) failures: Vec<Failure>,
    pub(crate) annotations: Vec<Annotations>,
    pub(crate) owners: OnceLock<Vec<Vec<String>>>,
    pub(crate) verdicts: OnceLock<Arc<Verdicts>>,
}

impl Tally {
    pub(crate) fn add(&mut self, attempt: &Attempt, status: Status) {
        self.counts[status as usize] += 1;
        if status != Status::Skipped && attempt.duration_ms.is_finite() {
            self.timed += 1;
            self.duration_micros = self.duration_micros.saturating_add((attempt.duration_ms * 1000.0) as i64);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.timed += other.timed;
        self.duration_micros = self.duration_micros.saturating_add(other.duration_micros);
    }
}

impl Mark {
    const PASSED: u32 = u32::MAX;
    const SKIPPED: u32 = u32::MAX - 1;

    pub(crate) fn failure(self) -> Option<usize> {
        (self.result < Self::SKIPPED).then_some(self.result as usize)
    }

    pub(crate) fn is_pass(self) -> bool {
        self.result == Self::PASSED
    }

    pub(crate) fn is_skip(self) -> bool {
        self.result == Self::SKIPPED
    }
}

/// The marks of each run.
pub(crate) fn by_run(marks: &[Mark]) -> impl DoubleEndedIterator<Item = &[Mark]> {
    marks.chunk_by(|one, next| one.run == next.run)
}

impl Ledger {
    pub fn new(facts: Facts) -> Self {
        let Facts { catalogue, attempts, failed_steps, environments, annotations } = facts;
        let mut environment_of_origin = vec![Text::default(); catalogue.origins.len()];
        for (origin, environment) in environments {
            let known = &mut environment_of_origin[origin.index()];
            *known = std::cmp::max_by_key(*known, environment, |text| &catalogue[*text]);
        }
        let (blocks, runs, run_of_origin, cases, case_of_subject, cases_of_test, marks, failures, owners, verdicts) =
            Default::default();
        let mut ledger = Self {
            has_environments: environment_of_origin.iter().any(|text| !text.is_empty()),
            last_started_at: 0,
            catalogue,
            attempts,
            blocks,
            runs,
            run_of_origin,
            environment_of_origin,
            cases,
            case_of_subject,
            cases_of_test,
            marks,
            failures,
            annotations,
            owners,
            verdicts,
        };
        let sizes = ledger.find_blocks();
        ledger.find_runs();
        ledger.find_cases(&sizes);
        ledger.fill_histories();
        ledger.find_failures(&failed_steps);
        ledger
    }

    pub(crate) fn history(&self, case: u32) -> &[Mark] {
        &self.marks[self.cases[case as usize].marks.clone()]
    }

    pub(crate) fn attempt(&self, mark: Mark) -> &Attempt {
        &self.attempts[mark.attempt as usize]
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

    pub(crate) fn attempts_of_run(&self, run: u32) -> impl Iterator<Item = &Attempt> {
        let run_of = |block: &Block| self.run_of_origin[block.origin.index()];
        let blocks = &self.blocks[self.blocks.partition_point(|block| run_of(block) < run)..];
        blocks
            .iter()
            .take_while(move |block| run_of(block) == run)
            .flat_map(|block| &self.attempts[block.attempts.clone()])
    }

    pub(crate) fn annotations(&self, project: Text) -> Option<&Annotations> {
        self.annotations.iter().find(|annotations| annotations.project == self.catalogue[project])
    }

    pub(crate) fn key(&self, attempt: &Attempt) -> AttemptKey {
        let (Origin { project, package, run_id, source, .. }, subject) =
            (self.catalogue[attempt.origin], &self.catalogue[attempt.subject]);
        AttemptKey { place: [project, package, run_id, source, subject.test_id, subject.variant], retry: attempt.retry }
    }

    /// Returns how many attempts each subject has.
    fn find_blocks(&mut self) -> Vec<usize> {
        let (mut sizes, mut start) = (vec![0; self.catalogue.subjects.len()], 0);
        let place = |attempt: &Attempt| (attempt.origin, attempt.started_at / DAY_MICROS);
        for attempts in self.attempts.chunk_by(|one, next| place(one) == place(next)) {
            let (origin, range) = (attempts[0].origin, start..start + attempts.len());
            let mut block = Block { origin, attempts: range, first_at: i64::MAX, last_at: 0, tally: Tally::default() };
            for attempt in attempts {
                (block.first_at, block.last_at) =
                    (block.first_at.min(attempt.started_at), block.last_at.max(attempt.started_at));
                block.tally.add(attempt, self.catalogue[attempt.outcome].status);
                sizes[attempt.subject.index()] += 1;
            }
            start += attempts.len();
            self.blocks.push(block);
        }
        sizes
    }

    fn find_runs(&mut self) {
        let (catalogue, mut runs) = (&self.catalogue, HashMap::<_, Run>::default());
        let key = |origin: &Origin| [origin.run_id, origin.package, origin.project];
        for block in &self.blocks {
            let (origin, started_at) = (catalogue[block.origin], block.first_at);
            let new = Run { origin, started_at, last_started_at: 0, ended_at: 0, revision: 0, branch: None, cases: 0 };
            let run = runs.entry(key(&origin)).or_insert(new);
            (run.started_at, run.last_started_at) =
                (run.started_at.min(started_at), run.last_started_at.max(block.last_at));
            let end = |attempt: &Attempt| attempt.started_at.saturating_add((attempt.duration_ms * 1000.0) as i64);
            run.ended_at = self.attempts[block.attempts.clone()].iter().map(end).fold(run.ended_at, i64::max);
            // Sources that disagree are settled as in the view `runs`.
            for (known, other) in [(&mut run.origin.commit, origin.commit), (&mut run.origin.branch, origin.branch)] {
                *known = std::cmp::max_by_key(*known, other, |text| &catalogue[*text]);
            }
        }
        let mut runs: Vec<Run> = runs.into_values().collect();
        runs.sort_unstable_by_key(|run| (run.started_at, key(&run.origin).map(|text| &catalogue[text])));

        let defaults = default_branches(catalogue, &runs);
        let (mut revisions, mut numbers) = (HashMap::default(), HashMap::default());
        for (run, number) in runs.iter_mut().zip(0..) {
            let Origin { project, package, commit, branch, .. } = run.origin;
            run.revision =
                if commit.is_empty() { number } else { *revisions.entry((project, commit)).or_insert(number) };
            run.branch = Some(branch).filter(|branch| Some(branch) != defaults.get(&(project, package)));
            numbers.insert(key(&run.origin), number);
        }
        self.run_of_origin =
            catalogue.origins.iter().map(|origin| numbers.get(&key(origin)).copied().unwrap_or(u32::MAX)).collect();
        self.blocks.sort_by_key(|block| self.run_of_origin[block.origin.index()]);
        self.last_started_at = runs.iter().map(|run| run.last_started_at).max().unwrap_or_default();
        self.runs = runs;
    }

    fn find_cases(&mut self, sizes: &[usize]) {
        let (mut tests, mut cases, mut lengths) = (HashMap::default(), HashMap::default(), Vec::new());
        let mut cases_of_test = HashMap::<Box<str>, Vec<u32>>::default();
        let mut case_of_subject = vec![u32::MAX; sizes.len()];
        for (number, subject) in self.catalogue.subjects.iter().enumerate().filter(|(number, _)| sizes[*number] > 0) {
            let own_id = &self.catalogue[subject.test_id];
            let present_id =
                self.annotations(subject.project).map_or(own_id, |annotations| annotations.present_id(own_id));
            let next_test = tests.len() as u32;
            let test = *tests.entry((subject.project, present_id)).or_insert(next_test);
            let case = *cases.entry((test, subject.variant)).or_insert_with(|| {
                lengths.push((test, number, 0));
                lengths.len() as u32 - 1
            });
            lengths[case as usize].2 += sizes[number];
            case_of_subject[number] = case;
        }
        let mut cases_by_number = vec![Vec::new(); tests.len()];
        lengths.iter().zip(0..).for_each(|((test, ..), case)| cases_by_number[*test as usize].push(case));
        for (subject, case) in
            self.catalogue.subjects.iter().zip(&case_of_subject).filter(|(_, case)| **case != u32::MAX)
        {
            cases_of_test.insert(
                self.catalogue[subject.test_id].into(),
                cases_by_number[lengths[*case as usize].0 as usize].clone(),
            );
        }
        let mut start = 0;
        for (test, subject, length) in lengths {
            // Empty for now, with room after it.
            self.cases.push(Case { subject: Id::at(subject), test, marks: start..start });
            start += length;
        }
        (self.case_of_subject, self.cases_of_test) = (case_of_subject, cases_of_test);
    }

    fn fill_histories(&mut self) {
        let (catalogue, attempts) = (&self.catalogue, &self.attempts);
        let results: Vec<u32> = catalogue
            .outcomes
            .iter()
            .map(|outcome| [Mark::SKIPPED, 0, Mark::PASSED][outcome.status as usize])
            .collect();
        self.marks = vec![Mark::default(); attempts.len()];
        for block in &self.blocks {
            let run = self.run_of_origin[block.origin.index()];
            for (number, attempt) in block.attempts.clone().zip(&attempts[block.attempts.clone()]) {
                let case = &mut self.cases[self.case_of_subject[attempt.subject.index()] as usize];
                self.marks[case.marks.end] =
                    Mark { attempt: number as u32, run, result: results[attempt.outcome.index()] };
                case.marks.end += 1;
            }
        }
        let order = |mark: &Mark| {
            let attempt = &attempts[mark.attempt as usize];
            let (origin, outcome) = (&catalogue[attempt.origin], &catalogue[attempt.outcome]);
            // Of two results for one try, the failure has the last word.
            (
                &catalogue[origin.source],
                attempt.retry,
                attempt.started_at,
                outcome.status == Status::Failed,
                outcome.status,
                &catalogue[outcome.error],
            )
        };
        for case in &mut self.cases {
            let marks = &mut self.marks[case.marks.clone()];
            for tries in marks.chunk_by_mut(|one, next| one.run == next.run) {
                tries.sort_by_key(order);
                self.runs[tries[0].run as usize].cases += u32::from(!tries.iter().all(|mark| mark.is_skip()));
            }
            case.subject = attempts[marks[marks.len() - 1].attempt as usize].subject;
        }
    }

    fn find_failures(&mut self, failed_steps: &[FailedStep]) {
        let (catalogue, mut steps) = (&self.catalogue, HashMap::<AttemptKey, &FailedStep>::default());
        // A step fails with the one inside it, which tells more.
        let rank = |step: &FailedStep| {
            (step.locator.is_empty(), !step.is_nested, step.index, &catalogue[step.label], &catalogue[step.locator])
        };
        for step in failed_steps {
            steps
                .entry(step.attempt)
                .and_modify(|known| *known = std::cmp::min_by_key(*known, step, |step| rank(step)))
                .or_insert(step);
        }
        let mut failures = Vec::new();
        for case in 0..self.cases.len() as u32 {
            let history = self.history(case);
            for (position, mark) in history.iter().enumerate().filter(|(_, mark)| mark.failure().is_some()) {
                let attempt = self.attempt(*mark);
                let (outcome, step) = (&catalogue[attempt.outcome], steps.get(&self.key(attempt)));
                let place = if outcome.frame.is_empty() {
                    step.map(|step| step.place).unwrap_or_default()
                } else {
                    outcome.frame
                };
                let later = history[position + 1..]
                    .iter()
                    .take_while(|later| later.run == mark.run)
                    .find(|later| !later.is_skip());
                failures.push(Failure {
                    attempt: mark.attempt,
                    case,
                    run: mark.run,
                    position: position as u32,
                    started_at: attempt.started_at,
                    duration_micros: (attempt.duration_ms * 1000.0) as i64,
                    signature: Signature { symptom: outcome.symptom, place },
                    step: step
                        .map(|step| if step.label.is_empty() { step.locator } else { step.label })
                        .unwrap_or_default(),
                    is_final: later.is_none_or(|later| !self.is_same_source(*later, *mark)),
                });
            }
        }
        let name = |case: u32| {
            [self.subject(case).name, self.subject(case).test_id, self.subject(case).variant]
                .map(|text| &catalogue[text])
        };
        failures.sort_unstable_by(|one, other| {
            let by_time = (one.started_at, one.run).cmp(&(other.started_at, other.run));
            by_time.then_with(|| (name(one.case), one.position).cmp(&(name(other.case), other.position)))
        });
        for (failure, number) in failures.iter().zip(0..) {
            self.marks[self.cases[failure.case as usize].marks.start + failure.position as usize].result = number;
        }
        self.failures = failures;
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
