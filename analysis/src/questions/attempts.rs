//! Lists of attempts, with the verdict on each failure.

use std::cmp::Reverse;

use testlake_proto::{Blame, History, Timestamp, Verdict};

use super::failures::{group_signature, signature_id};
use crate::catalogue::Status;
use crate::ledger::{Failure, Mark};
use crate::table::{rounded, row};
use crate::{Attempt, Choice, Ledger, Table, rates};

const EARLIER_RESULTS: usize = 20;

row!(
    struct AttemptColumns {
        project: &'a str,
        package: &'a str,
        run_id: &'a str,
        source: &'a str,
        commit: Option<&'a str>,
        branch: Option<&'a str>,
        test_id: &'a str,
        suite: Option<&'a str>,
        test_name: &'a str,
        variant: &'a str,
        story: Option<&'a str>,
        condition: Option<&'a str>,
        tags: Option<Vec<&'a str>>,
        parameters: Option<&'a str>,
        retry: u32,
        status: &'a str,
        reason: Option<&'a str>,
        started_at: Timestamp,
        duration_ms: Option<f64>,
        error: Option<&'a str>,
    }
);

row!(struct Judged {
    ..attempt: AttemptColumns<'a>,
    verdict: &'a str,
    verdict_rule: &'a str,
    verdict_reason: String,
    evidence_run_id: Option<&'a str>,
    /// Oldest first: `P` for a pass and `F` for a failure.
    earlier_results: String,
    signature: String,
    failing_step: Option<&'a str>,
    is_final: bool,
    quarantined: bool,
    blamed: bool,
    owners: &'a [String],
});

row!(struct Tried {
    ..attempt: AttemptColumns<'a>,
    verdict: Option<&'a str>,
    verdict_reason: Option<String>,
    failure_chance: Option<f64>,
});

fn columns<'a>(ledger: &'a Ledger, attempt: &Attempt) -> AttemptColumns<'a> {
    let catalogue = &ledger.catalogue;
    let (origin, subject, outcome) =
        (&catalogue[attempt.origin], &catalogue[attempt.subject], &catalogue[attempt.outcome]);
    AttemptColumns {
        project: &catalogue[origin.project],
        package: &catalogue[origin.package],
        run_id: &catalogue[origin.run_id],
        source: &catalogue[origin.source],
        commit: catalogue.given(origin.commit),
        branch: catalogue.given(origin.branch),
        test_id: &catalogue[subject.test_id],
        suite: catalogue.given(subject.suite),
        test_name: &catalogue[subject.name],
        variant: &catalogue[subject.variant],
        story: catalogue.given(subject.story),
        condition: catalogue.given(subject.condition),
        tags: (!subject.tags.is_empty()).then(|| catalogue.lines(subject.tags)),
        parameters: catalogue.given(subject.parameters),
        retry: outcome.retry,
        status: &catalogue[outcome.word],
        reason: catalogue.given(outcome.reason),
        started_at: Timestamp::from_micros(attempt.started_at),
        duration_ms: catalogue.duration_ms(attempt),
        error: catalogue.given(outcome.error),
    }
}

/// Up to `count` results before a position, oldest first. `true` is a failure.
fn earlier(history: &[Mark], position: usize, count: usize) -> Vec<bool> {
    let results = history[..position].iter().rev().filter(|mark| !mark.is_skip()).take(count);
    let mut results: Vec<bool> = results.map(|mark| !mark.is_pass()).collect();
    results.reverse();
    results
}

pub(super) fn verdicts<'a>(choice: &'a Choice<'a>, blame: &Blame) -> Table<'a> {
    let (ledger, mut judged) = (choice.ledger, choice.judged(blame));
    judged.retain(|_| choice.takes_failures());
    judged.reverse();
    Table::new(judged, move |(failure, judgement)| {
        let Failure { case, position, is_final, .. } = **failure;
        let (verdict, (verdict_rule, verdict_reason)) = (judgement.verdict(), judgement.explain(ledger));
        let results = earlier(ledger.history(case), position as usize, EARLIER_RESULTS);
        let quarantined = choice.quarantine(case).is_some();
        // Without a branch, the earlier failure may be this very change's.
        let is_own =
            verdict == Verdict::New || (verdict == Verdict::Broken && ledger.run(failure.run).origin.branch.is_empty());
        Judged {
            attempt: columns(ledger, &ledger.attempts[failure.attempt as usize]),
            verdict: verdict.name(),
            verdict_rule,
            verdict_reason,
            evidence_run_id: judgement.witness.map(|run| ledger.run_id(run)),
            earlier_results: super::letters(&results),
            signature: signature_id(ledger, group_signature(failure, judgement)),
            failing_step: ledger.catalogue.given(failure.step),
            is_final,
            quarantined,
            blamed: is_final && is_own && !quarantined,
            owners: ledger.owners(case),
        }
    })
}

pub(super) fn history<'a>(choice: &'a Choice<'a>, cases: &[u32], asked: &'a History) -> Table<'a> {
    let (ledger, catalogue) = (choice.ledger, &choice.ledger.catalogue);
    let marks = cases.iter().flat_map(|case| {
        ledger.history(*case).iter().enumerate().map(move |(position, mark)| (*case, position, *mark))
    });
    let has_status =
        |mark: Mark| choice.status.is_none_or(|status| catalogue[ledger.attempt(mark).outcome].status == status);
    let mut marks: Vec<_> = marks.filter(|(.., mark)| choice.takes_mark(*mark) && has_status(*mark)).collect();
    marks.sort_by_cached_key(|(case, position, mark)| {
        (
            Reverse((ledger.attempt(*mark).started_at, mark.run)),
            &catalogue[ledger.subject(*case).variant],
            Reverse(*position),
        )
    });
    let verdicts = choice.past().verdicts(|| cases.iter().copied().collect());
    Table::new(marks, move |(case, position, mark)| {
        let judgement = mark.failure().and_then(|failure| verdicts[failure]);
        Tried {
            attempt: columns(ledger, ledger.attempt(*mark)),
            verdict: judgement.map(|judgement| judgement.verdict().name()),
            verdict_reason: judgement.map(|judgement| judgement.explain(ledger).1),
            failure_chance: asked.forecast.then(|| failure_chance(ledger, *case, *position)),
        }
    })
}

/// From what had started before the attempt: the test's own results, and those of its run.
fn failure_chance(ledger: &Ledger, case: u32, position: usize) -> f64 {
    let (history, mark) = (ledger.history(case), ledger.history(case)[position]);
    let own = rates::forecast(&earlier(history, position, rates::FORECAST_TRIALS));
    let before = ledger.attempts_of_run(mark.run).filter(|other| other.started_at < ledger.attempt(mark).started_at);
    let statuses =
        before.map(|other| ledger.catalogue[other.outcome].status).filter(|status| *status != Status::Skipped);
    let (failed, ran) =
        statuses.fold((0, 0), |(failed, ran), status| (failed + usize::from(status == Status::Failed), ran + 1));
    rounded(rates::within_run(own, failed, ran)).clamp(0.0001, 0.9999)
}

impl Choice<'_> {
    /// The verdict, its reason and the signature, for the failed attempt with this key.
    pub fn verdict_on(&self, [place @ .., retry]: &[String; 7]) -> Option<[String; 3]> {
        let (ledger, retry) = (self.ledger, retry.parse::<u32>().ok()?);
        let is_it = |failure: &usize| {
            let key = ledger.key(&ledger.attempts[ledger.failures[*failure].attempt as usize]);
            key.retry == retry && key.place.iter().zip(place).all(|(own, wanted)| &ledger.catalogue[*own] == wanted)
        };
        let marks = ledger.cases_of(&place[0], &place[4]).iter().flat_map(|case| ledger.history(*case));
        let failure = marks.filter_map(|mark| mark.failure()).find(is_it)?;
        let judgement = self.verdicts()[failure]?;
        let signature = signature_id(ledger, group_signature(&ledger.failures[failure], &judgement));
        Some([judgement.verdict().name().into(), judgement.explain(ledger).1, signature])
    }
}
