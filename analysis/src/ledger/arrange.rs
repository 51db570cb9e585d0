//! Bringing a ledger's runs, histories and failures up to date with its attempts.
//!
//! New attempts are mostly of the latest runs, so the work starts at the first run that has changed, and only the cases
//! that a change has touched are judged again. For a new ledger that is the first run, and all cases.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::parts::{Changes, RunKey};
use super::{Block, Case, DAY_MICROS, Failure, Ledger, Mark, Run, Signature, Tally};
use crate::branches::default_branches;
use crate::catalogue::Status;
use crate::verdicts::Judgement;
use crate::{Attempt, AttemptKey, FailedStep, Id, Origin, Text};

/// How the runs differ from those of the last arrangement.
struct Shift {
    /// For each run then, its number now. `None` if it has changed or gone.
    numbers: Vec<Option<u32>>,
    /// The runs before this one are as they were, and so are the places of their attempts.
    first: u32,
}

impl Ledger {
    pub fn arrange(&mut self) {
        let Some(mut changes) = self.changes.take() else { return };
        self.find_environments();
        self.find_blocks(&mut changes);
        let mut shift = self.find_runs(&changes.runs);
        if changes.of_cases && !self.find_cases() {
            shift = Shift { numbers: vec![None; shift.numbers.len()], first: 0 };
        }
        let (is_touched, is_renamed) = self.fill_histories(&shift);
        if is_renamed {
            self.owners.take();
        }
        self.find_failures(&shift, &is_touched, is_renamed);
    }

    fn find_environments(&mut self) {
        self.environment_of_origin = vec![Text::default(); self.catalogue.origins.len()];
        for (origin, environment) in self.parts.iter().flat_map(|part| &part.environments) {
            let known = &mut self.environment_of_origin[origin.index()];
            *known = std::cmp::max_by_key(*known, *environment, |text| &self.catalogue[*text]);
        }
        self.has_environments = self.environment_of_origin.iter().any(|text| !text.is_empty());
    }

    fn find_blocks(&mut self, changes: &mut Changes) {
        let mut start = changes.settled;
        for block in self.blocks.extract_if(.., |block| block.attempts.end > changes.settled) {
            start = start.min(block.attempts.start);
            changes.runs.entry(self.catalogue[block.origin].run_key()).or_default();
        }
        let place = |attempt: &Attempt| (attempt.origin, attempt.started_at / DAY_MICROS);
        for attempts in self.attempts[start..].chunk_by(|one, next| place(one) == place(next)) {
            let (origin, range, tally) = (attempts[0].origin, start..start + attempts.len(), Tally::default());
            let mut block = Block { origin, attempts: range, first_at: i64::MAX, last_at: 0, ended_at: 0, tally };
            for attempt in attempts {
                block.first_at = block.first_at.min(attempt.started_at);
                block.last_at = block.last_at.max(attempt.started_at);
                let micros = self.catalogue.duration_micros(attempt).unwrap_or_default();
                block.ended_at = block.ended_at.max(attempt.started_at.saturating_add(micros));
                block.tally.add(attempt, &self.catalogue);
            }
            start += attempts.len();
            changes.runs.entry(self.catalogue[origin].run_key()).or_default();
            self.blocks.push(block);
        }
    }

    fn find_runs(&mut self, changed: &HashMap<RunKey, u64>) -> Shift {
        let (catalogue, mut fresh) = (&self.catalogue, HashMap::<_, Run>::default());
        for block in self.blocks.iter().filter(|block| changed.contains_key(&catalogue[block.origin].run_key())) {
            let (origin, started_at) = (catalogue[block.origin], block.first_at);
            let new = Run { origin, started_at, last_started_at: 0, ended_at: 0, revision: 0, branch: None, cases: 0 };
            let run = fresh.entry(origin.run_key()).or_insert(new);
            run.started_at = run.started_at.min(started_at);
            run.last_started_at = run.last_started_at.max(block.last_at);
            run.ended_at = run.ended_at.max(block.ended_at);
            // Sources that disagree are settled as in the view `runs`.
            for (known, other) in [(&mut run.origin.commit, origin.commit), (&mut run.origin.branch, origin.branch)] {
                *known = std::cmp::max_by_key(*known, other, |text| &catalogue[*text]);
            }
        }
        let is_unmoved = |run: &&Run| !changed.contains_key(&run.origin.run_key());
        let mut runs: Vec<Run> = self.runs.iter().filter(is_unmoved).cloned().chain(fresh.into_values()).collect();
        let name = |run: &Run| run.origin.run_key().map(|text| &catalogue[text]);
        runs.sort_by(|one, other| one.started_at.cmp(&other.started_at).then_with(|| name(one).cmp(&name(other))));

        let defaults = default_branches(catalogue, &runs);
        let (mut revisions, mut numbers) = (HashMap::default(), HashMap::default());
        numbers.reserve(runs.len());
        for (run, number) in runs.iter_mut().zip(0..) {
            let Origin { project, package, commit, branch, .. } = run.origin;
            run.revision =
                if commit.is_empty() { number } else { *revisions.entry((project, commit)).or_insert(number) };
            run.branch = Some(branch).filter(|branch| Some(branch) != defaults.get(&(project, package)));
            numbers.insert(run.origin.run_key(), number);
        }
        self.last_run_of_revision = vec![0; runs.len()];
        runs.iter().zip(0..).for_each(|(run, number)| self.last_run_of_revision[run.revision as usize] = number);
        self.run_of_origin = catalogue
            .origins
            .iter()
            .map(|origin| numbers.get(&origin.run_key()).copied().unwrap_or(u32::MAX))
            .collect();
        self.blocks.sort_by_key(|block| self.run_of_origin[block.origin.index()]);
        self.last_started_at = runs.iter().map(|run| run.last_started_at).max().unwrap_or_default();

        let number_now = |run: &Run| {
            let key = run.origin.run_key();
            let number = *numbers.get(&key).filter(|_| changed.get(&key).is_none_or(|change| *change == 0))?;
            (runs[number as usize].branch == run.branch).then_some(number)
        };
        let numbers: Vec<Option<u32>> = self.runs.iter().map(number_now).collect();
        let stays = |(then, run): &(usize, &Run)| numbers[*then] == Some(*then as u32) && is_unmoved(run);
        let first = self.runs.iter().enumerate().take_while(stays).count() as u32;
        self.runs = runs;
        Shift { first, numbers }
    }

    /// Returns whether the cases that there were still have their numbers and their subjects.
    fn find_cases(&mut self) -> bool {
        let (mut tests, mut numbers, mut cases) = (HashMap::default(), HashMap::default(), Vec::new());
        let (sizes, mut lengths) = (&self.attempts_of_subject, Vec::new());
        let mut case_of_subject = vec![u32::MAX; sizes.len()];
        for (number, subject) in
            self.catalogue.subjects.iter().enumerate().take(sizes.len()).filter(|(number, _)| sizes[*number] > 0)
        {
            let own_id = &self.catalogue[subject.test_id];
            let present_id =
                self.annotations(subject.project).map_or(own_id, |annotations| annotations.present_id(own_id));
            let next_test = tests.len() as u32;
            let test = *tests.entry((subject.project, present_id)).or_insert(next_test);
            case_of_subject[number] = *numbers.entry((test, subject.variant)).or_insert_with(|| {
                cases.push(Case { subject: Id::at(number), test, marks: Vec::new() });
                lengths.push(0);
                cases.len() as u32 - 1
            });
            lengths[case_of_subject[number] as usize] += sizes[number];
        }
        let mut cases_by_test = vec![Vec::new(); tests.len()];
        cases.iter().zip(0..).for_each(|(case, number)| cases_by_test[case.test as usize].push(number));
        let live = self.catalogue.subjects.iter().zip(&case_of_subject).filter(|(_, case)| **case != u32::MAX);
        self.cases_of_test.clear();
        for (subject, case) in live {
            let (own, by_project) = (
                &cases_by_test[cases[*case as usize].test as usize],
                self.cases_of_test.entry(self.catalogue[subject.test_id].into()).or_default(),
            );
            by_project.extend((!by_project.contains(own)).then(|| own.clone()));
        }

        let is_continued =
            self.case_of_subject.iter().zip(&case_of_subject).all(|(then, now)| *then == u32::MAX || then == now);
        for (case, then) in cases.iter_mut().zip(std::mem::take(&mut self.cases)).filter(|_| is_continued) {
            (case.subject, case.marks) = (then.subject, then.marks);
        }
        for (case, length) in cases.iter_mut().zip(lengths) {
            case.marks.reserve_exact(length.saturating_sub(case.marks.len()));
        }
        (self.cases, self.case_of_subject) = (cases, case_of_subject);
        self.owners.take();
        is_continued
    }

    /// Returns, for each case, whether its history has changed; and whether any is now described otherwise.
    fn fill_histories(&mut self, shift: &Shift) -> (Vec<bool>, bool) {
        let (catalogue, attempts) = (&self.catalogue, &self.attempts);
        let truncated = |case: &mut Case| {
            case.marks.drain(case.start_of(shift.first)..).any(|mark| shift.numbers[mark.run as usize].is_none())
        };
        let mut is_touched: Vec<bool> = self.cases.iter_mut().map(truncated).collect();
        let unchanged: HashSet<u32> = shift.numbers[shift.first as usize..].iter().flatten().copied().collect();
        let statuses = Vec::from_iter(catalogue.outcomes.iter().map(|outcome| outcome.status));
        for block in &self.blocks[self.first_block_of(shift.first)..] {
            let run = self.run_of(block);
            let is_changed = !unchanged.contains(&run);
            for (number, attempt) in block.attempts.clone().zip(&attempts[block.attempts.clone()]) {
                let case = self.case_of_subject[attempt.subject.index()] as usize;
                let marks = &mut self.cases[case].marks;
                if marks.len() == marks.capacity() {
                    // Doubling would waste as much as all histories take.
                    marks.reserve_exact(1 + marks.len() / 8);
                }
                marks.push(Mark::new(run, number, statuses[attempt.outcome.index()]));
                is_touched[case] |= is_changed;
            }
        }
        let order = |mark: &Mark| {
            let attempt = &attempts[mark.attempt(&self.failures)];
            let (origin, outcome) = (&catalogue[attempt.origin], &catalogue[attempt.outcome]);
            // Of two results for one try, the failure has the last word.
            let result = (outcome.status == Status::Failed, outcome.status, &catalogue[outcome.error]);
            (&catalogue[origin.source], outcome.retry, attempt.started_at, result)
        };
        let mut is_renamed = false;
        self.runs[shift.first as usize..].iter_mut().for_each(|run| run.cases = 0);
        for (case, is_touched) in self.cases.iter_mut().zip(&is_touched) {
            let start = case.start_of(shift.first);
            for tries in case.marks[start..].chunk_by_mut(|one, next| one.run == next.run) {
                tries.sort_by_key(order);
                self.runs[tries[0].run as usize].cases += u32::from(!tries.iter().all(|mark| mark.is_skip()));
            }
            if let Some(latest) =
                case.marks.last().filter(|_| *is_touched).map(|mark| attempts[mark.attempt(&self.failures)].subject)
            {
                is_renamed |= std::mem::replace(&mut case.subject, latest) != latest;
            }
        }
        (is_touched, is_renamed)
    }

    /// The step that tells most about each failed attempt of the runs from this one on.
    fn telling_steps(&self, first_run: u32) -> HashMap<AttemptKey, &FailedStep> {
        let (catalogue, mut steps) = (&self.catalogue, HashMap::<AttemptKey, &FailedStep>::default());
        let runs: HashSet<RunKey> = self.runs[first_run as usize..].iter().map(|run| run.origin.run_key()).collect();
        // A step fails with the one inside it, which tells more.
        let rank = |step: &FailedStep| {
            (step.locator.is_empty(), !step.is_nested, step.index, &catalogue[step.label], &catalogue[step.locator])
        };
        for step in self.parts.iter().flat_map(|part| &part.failed_steps).filter(|step| runs.contains(&step.run_key()))
        {
            steps
                .entry(step.attempt)
                .and_modify(|known| *known = std::cmp::min_by_key(*known, step, |step| rank(step)))
                .or_insert(step);
        }
        steps
    }

    fn failure(&self, case: u32, position: usize, steps: &HashMap<AttemptKey, &FailedStep>) -> Failure {
        let (history, mark) = (self.history(case), self.history(case)[position]);
        let attempt = self.attempt(mark);
        let (outcome, step) = (&self.catalogue[attempt.outcome], steps.get(&self.key(attempt)));
        let place =
            if outcome.frame.is_empty() { step.map(|step| step.place).unwrap_or_default() } else { outcome.frame };
        let later =
            history[position + 1..].iter().take_while(|later| later.run == mark.run).find(|later| !later.is_skip());
        Failure {
            attempt: mark.attempt(&self.failures) as u32,
            case,
            run: mark.run,
            position: position as u32,
            started_at: attempt.started_at,
            duration_micros: self.catalogue.duration_micros(attempt).unwrap_or_default(),
            signature: Signature { symptom: outcome.symptom, place },
            step: step.map(|step| if step.label.is_empty() { step.locator } else { step.label }).unwrap_or_default(),
            is_final: later.is_none_or(|later| !self.is_same_source(*later, mark)),
        }
    }

    fn find_failures(&mut self, shift: &Shift, is_touched: &[bool], is_renamed: bool) {
        if let Some(verdicts) = self.verdicts.take() {
            self.kept_verdicts = Arc::unwrap_or_clone(verdicts);
            self.touched_projects.clear();
        }
        let touched = self.cases.iter().zip(is_touched).filter(|(_, is_touched)| **is_touched);
        self.touched_projects.extend(touched.map(|(case, _)| self.catalogue[case.subject].project));
        for (failure, kept) in self.failures.iter().zip(&mut self.kept_verdicts) {
            kept.take_if(|_| is_touched.get(failure.case as usize) != Some(&false));
            kept.iter_mut().for_each(|kept| kept.witness = kept.witness.and_then(|run| shift.numbers[run as usize]));
        }
        // Names settle the order of failures that started together.
        let since = if is_renamed {
            i64::MIN
        } else {
            self.runs.get(shift.first as usize).map_or(i64::MAX, |run| run.started_at)
        };
        let settled =
            self.failures.iter().take_while(|failure| failure.run < shift.first && failure.started_at < since).count();
        let later = self.failures[settled..].iter().zip(self.kept_verdicts.drain(settled..));
        let mut judged: HashMap<(u32, u32), Judgement> =
            later.filter_map(|(failure, judgement)| Some(((failure.case, failure.position), judgement?))).collect();
        let mut failures = std::mem::take(&mut self.failures);
        failures.extract_if(settled.., |failure| failure.run >= shift.first).for_each(drop);
        self.add_failures(shift.first, &mut failures);
        let name = |case: u32| {
            [self.subject(case).name, self.subject(case).test_id, self.subject(case).variant]
                .map(|text| &self.catalogue[text])
        };
        failures[settled..].sort_unstable_by(|one, other| {
            let by_time = (one.started_at, one.run).cmp(&(other.started_at, other.run));
            by_time.then_with(|| (name(one.case), one.position).cmp(&(name(other.case), other.position)))
        });
        for (failure, number) in failures[settled..].iter().zip(settled as u32..) {
            self.cases[failure.case as usize].marks[failure.position as usize].list_as(number);
            self.kept_verdicts.push(judged.remove(&(failure.case, failure.position)));
        }
        self.failures = failures;
    }

    /// Those of the runs from this one on.
    fn add_failures(&self, first_run: u32, failures: &mut Vec<Failure>) {
        let counts = self.blocks[self.first_block_of(first_run)..]
            .iter()
            .map(|block| block.tally.counts[Status::Failed as usize]);
        failures.reserve(counts.sum::<u64>() as usize);
        let steps = self.telling_steps(first_run);
        for (case, number) in self.cases.iter().zip(0..) {
            let failed = (case.start_of(first_run)..case.marks.len())
                .filter(|position| case.marks[*position].is_unlisted_failure());
            failures.extend(failed.map(|position| self.failure(number, position, &steps)));
        }
    }
}

impl Case {
    /// Where its marks of this run and later ones begin. From the end, since they are mostly few.
    fn start_of(&self, run: u32) -> usize {
        self.marks.iter().rposition(|mark| mark.run < run).map_or(0, |position| position + 1)
    }
}
