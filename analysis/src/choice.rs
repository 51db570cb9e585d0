//! The common filters, put to a ledger. They choose what is shown; only `until` also limits what a verdict knows.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use testlake_proto::{FAILED, Filter, PASSED, Problem, TextTest, Timestamp};

use crate::catalogue::Status;
use crate::ledger::{Block, Failure, Mark};
use crate::verdicts::{Past, Verdicts};
use crate::{Attempt, Ledger, Origin, Subject, Text};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttemptKey {
    /// Project, package, run, source, test and variant.
    pub place: [Text; 6],
    pub retry: u32,
}

/// It is given an attempt's key.
pub type HasSteps = dyn Fn([&str; 6], u32) -> bool;

pub struct Choice<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) filter: &'a Filter,
    pub(crate) since: i64,
    pub(crate) until: i64,
    pub(crate) status: Option<Status>,
    /// For each of these, `None` takes all.
    origins: Option<Vec<bool>>,
    /// Those with such an origin.
    runs: Option<Vec<bool>>,
    subjects: Option<Vec<bool>>,
    has_steps: Option<&'a HasSteps>,
    verdicts: OnceCell<Arc<Verdicts>>,
}

impl<'a> Choice<'a> {
    /// `has_steps` tells whether an attempt meets the filters on steps, if there are any.
    pub fn new(ledger: &'a Ledger, filter: &'a Filter, has_steps: Option<&'a HasSteps>) -> Result<Self, Problem> {
        Self::with(ledger, filter, filter.of_tests(), has_steps)
    }

    /// A plan can put a test in a story that it does not name itself.
    pub(crate) fn of_any_story(&self) -> Result<Self, Problem> {
        Self::with(
            self.ledger,
            self.filter,
            self.filter.of_tests().into_iter().filter(|(column, _)| *column != "story").collect(),
            self.has_steps,
        )
    }

    fn with(
        ledger: &'a Ledger,
        filter: &'a Filter,
        of_tests: Vec<(&str, TextTest)>,
        has_steps: Option<&'a HasSteps>,
    ) -> Result<Self, Problem> {
        let (catalogue, of_runs) = (&ledger.catalogue, filter.of_runs());
        let takes_origin = |origin: &Origin| {
            let text = |column: &str| match column {
                "project" => origin.project,
                "package" => origin.package,
                "run_id" => origin.run_id,
                "commit" => origin.commit,
                _ => origin.branch,
            };
            of_runs.iter().all(|(column, test)| test.takes(&catalogue[text(column)]))
        };
        let takes_subject = |subject: &Subject| {
            of_tests.iter().all(|(column, test)| match *column {
                "variant" => test.takes(&catalogue[subject.variant]),
                "story" => test.takes(&catalogue[subject.story]),
                "condition" => test.takes(&catalogue[subject.condition]),
                _ => catalogue[subject.tags].lines().any(|tag| test.takes(tag)),
            })
        };
        let [since, until] = filter.window()?;
        let status = |word| match word {
            PASSED => Status::Passed,
            FAILED => Status::Failed,
            _ => Status::Skipped,
        };
        let origins = (!of_runs.is_empty()).then(|| Vec::from_iter(catalogue.origins.iter().map(takes_origin)));
        Ok(Self {
            ledger,
            filter,
            since: since.map_or(i64::MIN, Timestamp::micros),
            until: until.map_or(i64::MAX, Timestamp::micros),
            status: filter.known_status()?.map(status),
            runs: origins.as_ref().map(|origins| ledger.runs_with(origins)),
            origins,
            subjects: (!of_tests.is_empty()).then(|| catalogue.subjects.iter().map(takes_subject).collect()),
            has_steps,
            verdicts: OnceCell::new(),
        })
    }

    pub(crate) fn past(&self) -> Past<'a> {
        Past { ledger: self.ledger, until: self.until }
    }

    /// The end of the window, or now if that is sooner.
    pub(crate) fn end(&self) -> i64 {
        self.until.min(Timestamp::now().micros())
    }

    pub(crate) fn takes_failures(&self) -> bool {
        self.status.is_none_or(|status| status == Status::Failed)
    }

    /// By all filters but the status.
    pub(crate) fn takes(&self, attempt: &Attempt) -> bool {
        (self.since..self.until).contains(&attempt.started_at)
            && self.origins.as_ref().is_none_or(|origins| origins[attempt.origin.index()])
            && self.subjects.as_ref().is_none_or(|subjects| subjects[attempt.subject.index()])
            && self.has_steps.is_none_or(|has_steps| {
                let AttemptKey { place, retry } = self.ledger.key(attempt);
                has_steps(place.map(|text| &self.ledger.catalogue[text]), retry)
            })
    }

    fn is_by_time_alone(&self) -> bool {
        self.origins.is_none() && self.subjects.is_none() && self.has_steps.is_none()
    }

    fn takes_all(&self) -> bool {
        self.is_by_time_alone() && (self.since, self.until) == (i64::MIN, i64::MAX)
    }

    pub(crate) fn takes_mark(&self, mark: Mark) -> bool {
        if self.takes_all() {
            return true;
        } else if self.runs.as_ref().is_some_and(|runs| !runs[mark.run as usize]) {
            return false;
        }
        let run = self.ledger.run(mark.run);
        // Runs are few, and fit the processor's cache.
        let is_inside = run.started_at >= self.since && run.last_started_at < self.until;
        let is_outside = run.last_started_at < self.since || run.started_at >= self.until;
        !is_outside && ((is_inside && self.is_by_time_alone()) || self.takes(self.ledger.attempt(mark)))
    }

    /// Whether it takes all of a block, or none. `None` when each attempt must be asked about.
    pub(crate) fn takes_block(&self, block: &Block) -> Option<bool> {
        if block.last_at < self.since
            || block.first_at >= self.until
            || self.origins.as_ref().is_some_and(|origins| !origins[block.origin.index()])
        {
            return Some(false);
        }
        (block.first_at >= self.since
            && block.last_at < self.until
            && self.subjects.is_none()
            && self.has_steps.is_none())
        .then_some(true)
    }

    pub(crate) fn history(&self, case: u32) -> Cow<'a, [Mark]> {
        let all = self.ledger.history(case);
        if self.takes_all() {
            return all.into();
        }
        let mut taken = all.to_vec();
        taken.retain(|mark| self.takes_mark(*mark));
        taken.into()
    }

    /// Oldest first, each with its number.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (usize, &'a Failure)> {
        let known = self.past().failures();
        let recent = known.iter().enumerate().skip(known.partition_point(|failure| failure.started_at < self.since));
        recent.filter(|(_, failure)| {
            self.is_by_time_alone() || self.takes(&self.ledger.attempts[failure.attempt as usize])
        })
    }

    /// For the failures that it takes, at least.
    pub(crate) fn verdicts(&self) -> Arc<Verdicts> {
        self.verdicts
            .get_or_init(|| self.past().verdicts(|| self.failures().map(|(_, failure)| failure.case).collect()))
            .clone()
    }

    /// For a row that sums up attempts, given its counts by status.
    pub(crate) fn takes_counts(&self, counts: [u64; 3]) -> bool {
        self.status.is_none_or(|status| counts[status as usize] > 0)
    }
}
