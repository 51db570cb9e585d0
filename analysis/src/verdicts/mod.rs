//! Why each attempt failed. Outages are set aside first, across tests; the rest is judged by each test's own history.

mod episodes;
mod outages;

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use testlake_proto::Verdict;

use crate::ledger::{Failure, Ledger, Mark, by_run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    PassedOnRetry,
    PassedOnCommit,
    KnownFlake,
    ComesAndGoes,
    MassRecovered,
    AcrossPackages,
    KnownOutage,
    FailingOnDefault,
    NeverPassed,
    FirstFailure,
    OnlyOnBranch,
    UnfamiliarError,
    StoppedPassing,
    HistoryTooShort,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement {
    pub(crate) rule: Rule,
    /// The run that shows it.
    pub(crate) witness: Option<u32>,
    /// Of what the rule counts.
    count: u32,
}

/// By failure. `None` for one that was not asked about.
pub(crate) type Verdicts = Vec<Option<Judgement>>;

impl Judgement {
    fn new(rule: Rule, witness: Option<u32>, count: usize) -> Self {
        Self { rule, witness, count: count as u32 }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        use Rule::*;
        match self.rule {
            PassedOnRetry | PassedOnCommit | KnownFlake | ComesAndGoes => Verdict::Flaky,
            MassRecovered | AcrossPackages | KnownOutage => Verdict::Outage,
            FailingOnDefault | NeverPassed => Verdict::Broken,
            FirstFailure | OnlyOnBranch | UnfamiliarError | StoppedPassing | HistoryTooShort => Verdict::New,
        }
    }

    pub(crate) fn is_proven_flake(&self) -> bool {
        matches!(self.rule, Rule::PassedOnRetry | Rule::PassedOnCommit)
    }

    /// The rule's name, and the reason in a sentence.
    pub(crate) fn explain(&self, ledger: &Ledger) -> (&'static str, String) {
        let (count, witness) = (self.count, self.witness.map(|run| ledger.run(run).origin));
        let run = witness.map_or("", |witness| &ledger.catalogue[witness.run_id]);
        let branch = witness.and_then(|witness| ledger.catalogue.given(witness.branch)).unwrap_or("the default branch");
        let last_pass =
            if witness.is_some() { format!("it last passed in run {run}") } else { "it has not passed before".into() };
        match self.rule {
            Rule::PassedOnRetry => ("passed_on_retry", "It passed on a retry in the same run.".into()),
            Rule::PassedOnCommit => ("passed_on_commit", format!("It passed on the same commit in run {run}.")),
            Rule::KnownFlake => {
                ("known_flake", format!("It also failed this way in run {run}, and passed on that run's code."))
            }
            Rule::ComesAndGoes => (
                "comes_and_goes",
                format!("This failure has come and gone at {count} separate times, as in run {run}."),
            ),
            Rule::MassRecovered => {
                ("mass_recovered", format!("This error hit {count} tests at once, and then went away."))
            }
            Rule::AcrossPackages => (
                "across_packages",
                format!("This error hit {count} tests at once, in several packages and on different commits."),
            ),
            Rule::KnownOutage => {
                ("known_outage", format!("This error hit {count} tests and went away, as in the outage of run {run}."))
            }
            Rule::FailingOnDefault => {
                ("failing_on_default", format!("It was already failing this way on {branch}, since run {run}."))
            }
            Rule::NeverPassed => {
                ("never_passed", format!("It has never passed, in {count} commits of the default branch."))
            }
            Rule::FirstFailure => {
                ("first_failure", format!("It began to fail this way with this commit; {last_pass}."))
            }
            Rule::OnlyOnBranch => {
                ("only_on_branch", format!("It does not fail this way on the default branch; {last_pass}."))
            }
            Rule::UnfamiliarError => {
                ("unfamiliar_error", format!("The test is flaky, but has never flaked with this error; {last_pass}."))
            }
            Rule::StoppedPassing => {
                ("stopped_passing", format!("It failed on {count} commits in a row, too many for its usual flakiness."))
            }
            Rule::HistoryTooShort => (
                "history_too_short",
                format!("Its history is too short to tell (earlier commits: {count}), so it counts as new."),
            ),
        }
    }
}

/// The ledger, less what started at `until` or later.
#[derive(Clone, Copy)]
pub(crate) struct Past<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) until: i64,
}

impl<'a> Past<'a> {
    pub(crate) fn failures(self) -> &'a [Failure] {
        &self.ledger.failures[..self.ledger.failures.partition_point(|failure| failure.started_at < self.until)]
    }

    fn knows(self, mark: Mark) -> bool {
        self.ledger.run(mark.run).last_started_at < self.until || self.ledger.attempt(mark).started_at < self.until
    }

    pub(crate) fn history(self, case: u32) -> Cow<'a, [Mark]> {
        let all = self.ledger.history(case);
        if self.until == i64::MAX { all.into() } else { all.iter().copied().filter(|mark| self.knows(*mark)).collect() }
    }

    /// Each revision that the case passed on, in order, with the first run that shows it.
    fn passed_revisions(self, history: &[Mark]) -> Vec<(u32, u32)> {
        let clean = by_run(history).filter(|tries| self.ledger.is_clean(tries));
        let mut passed: Vec<_> = clean.map(|tries| (self.ledger.run(tries[0].run).revision, tries[0].run)).collect();
        passed.sort();
        passed.dedup_by_key(|(revision, _)| *revision);
        passed
    }

    /// Whether the failure's case passed in any run of this revision, which is the failure's own.
    fn has_passed_on(self, failure: &Failure, revision: u32) -> bool {
        let (history, last_run) =
            (self.ledger.history(failure.case), self.ledger.last_run_of_revision[revision as usize]);
        let start = history[..failure.position as usize]
            .iter()
            .rposition(|mark| mark.run < revision)
            .map_or(0, |before| before + 1);
        let is_clean = |tries: &[Mark]| {
            self.ledger.is_clean(&Vec::from_iter(tries.iter().copied().filter(|mark| self.knows(*mark))))
        };
        let near = by_run(&history[start..]).take_while(|tries| tries[0].run <= last_run);
        near.filter(|tries| {
            self.ledger.run(tries[0].run).revision == revision && tries.iter().any(|mark| mark.is_pass())
        })
        .any(is_clean)
    }

    /// For the failures of these cases, at least.
    pub(crate) fn verdicts(self, cases: impl FnOnce() -> HashSet<u32>) -> Arc<Verdicts> {
        if self.ledger.last_started_at < self.until {
            return self.ledger.verdicts.get_or_init(|| Past { until: i64::MAX, ..self }.judge(None)).clone();
        }
        self.judge(Some(cases()))
    }

    fn judge(self, cases: Option<HashSet<u32>>) -> Arc<Verdicts> {
        // No verdict draws on another project, so those of one that is untouched all stand.
        let may_differ =
            |case| cases.is_some() || self.ledger.touched_projects.contains(&self.ledger.subject(case).project);
        let may_differ = Vec::from_iter((0..self.ledger.cases.len() as u32).map(may_differ));
        let open =
            Vec::from_iter(self.failures().iter().enumerate().filter(|(_, failure)| may_differ[failure.case as usize]));
        let is_asked = |failure: &Failure| cases.as_ref().is_none_or(|cases| cases.contains(&failure.case));
        let mut verdicts = vec![None; self.ledger.failures.len()];
        outages::judge(self, &open, is_asked, &mut verdicts);
        // A case is judged as before, unless its history has changed or an outage has come or gone in it.
        let kept = |number: usize| self.ledger.kept_verdicts[number].filter(|_| cases.is_none());
        let is_stale = |number: usize| {
            kept(number).is_none_or(|kept| (kept.verdict() == Verdict::Outage) != verdicts[number].is_some())
        };
        let mut is_due = vec![false; self.ledger.cases.len()];
        for (number, failure) in open.into_iter().filter(|(_, failure)| is_asked(failure)) {
            is_due[failure.case as usize] |= is_stale(number);
        }
        for (number, _) in self.failures().iter().enumerate().filter(|(_, failure)| !is_due[failure.case as usize]) {
            verdicts[number] = verdicts[number].or(kept(number));
        }
        for case in (0..is_due.len()).filter(|case| is_due[*case]) {
            episodes::judge(self, case as u32, &mut verdicts);
        }
        verdicts.into()
    }
}

fn passing_run(passed: &[(u32, u32)], revision: u32) -> Option<u32> {
    passed.binary_search_by_key(&revision, |(revision, _)| *revision).ok().map(|at| passed[at].1)
}
