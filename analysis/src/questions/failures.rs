//! Failures grouped by signature, across a project's packages.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use testlake_proto::{Blame, Timestamp, Verdict, given};

use crate::ledger::{Failure, Mark, Signature};
use crate::table::{rounded, row};
use crate::verdicts::Judgement;
use crate::{Choice, Ledger, Table, Text, signature};

/// A group leans to a value that this share of its failures have, where chance would seldom give that.
const LEAN_SHARE: f64 = 0.8;
const LEAN_CHANCE: f64 = 0.05;
/// The usual share of a value is taken from the latest attempts of some of the tests that were hit.
const SAMPLED_TESTS: usize = 8;
const SAMPLED_ATTEMPTS: usize = 200;

row!(
    struct Group {
        project: &'a str,
        signature: String,
        error_type: Option<&'a str>,
        message: Option<&'a str>,
        place: Option<&'a str>,
        /// Of the latest.
        verdict: &'a str,
        failures: usize,
        tests: usize,
        runs: usize,
        packages: Vec<&'a str>,
        new: usize,
        broken: usize,
        flaky: usize,
        outage: usize,
        first_seen_at: Timestamp,
        last_seen_at: Timestamp,
        last_good_commit: Option<&'a str>,
        first_commit: Option<&'a str>,
        last_commit: Option<&'a str>,
        leans_to: Option<String>,
        lean_share: Option<f64>,
        example_package: &'a str,
        example_run_id: &'a str,
        example_test_id: &'a str,
        example_test_name: &'a str,
        example_error: Option<&'a str>,
        owners: Vec<&'a str>,
    }
);

type Judged<'a> = (&'a Failure, Judgement);

/// An outage is one group, wherever it caught each test.
pub(super) fn group_signature(failure: &Failure, judgement: &Judgement) -> Signature {
    Signature {
        place: if judgement.verdict() == Verdict::Outage { Text::default() } else { failure.signature.place },
        ..failure.signature
    }
}

fn texts(ledger: &Ledger, signature: Signature) -> [&str; 3] {
    [signature.symptom.error_type, signature.symptom.message, signature.place].map(|text| &ledger.catalogue[text])
}

pub(super) fn signature_id(ledger: &Ledger, signature: Signature) -> String {
    signature::id(texts(ledger, signature))
}

impl<'a> Choice<'a> {
    /// The failures that it takes, oldest first.
    fn with_verdicts(&self) -> impl Iterator<Item = Judged<'a>> {
        let verdicts = self.verdicts();
        self.failures().filter_map(move |(number, failure)| Some((failure, verdicts[number]?)))
    }

    pub(super) fn flakes(&self) -> impl Iterator<Item = &'a Failure> {
        self.with_verdicts().filter(|(_, judgement)| judgement.verdict() == Verdict::Flaky).map(|(failure, _)| failure)
    }

    pub(super) fn judged(&self, blame: &Blame) -> Vec<Judged<'a>> {
        let (id, mut is_wanted) = (given(&blame.signature), HashMap::default());
        let takes = |(failure, judgement): &Judged<'_>| {
            let is_current = || {
                let latest =
                    || self.ledger.latest_on_default(&self.past().history(failure.case)).map(|tries| tries[0].run);
                failure.is_final
                    && matches!(judgement.verdict(), Verdict::New | Verdict::Broken)
                    && latest() == Some(failure.run)
            };
            (!blame.current || is_current())
                && blame.verdict.is_none_or(|verdict| verdict == judgement.verdict())
                && id.is_none_or(|id| {
                    let signature = group_signature(failure, judgement);
                    *is_wanted.entry(signature).or_insert_with(|| signature_id(self.ledger, signature) == id)
                })
        };
        self.with_verdicts().filter(takes).collect()
    }
}

pub(super) fn table<'a>(choice: &'a Choice<'a>, blame: &Blame) -> Table<'a> {
    let (ledger, mut groups) = (choice.ledger, HashMap::<_, Vec<Judged<'_>>>::default());
    for (failure, judgement) in choice.judged(blame).into_iter().filter(|_| choice.takes_failures()) {
        groups
            .entry((ledger.run(failure.run).origin.project, group_signature(failure, &judgement)))
            .or_default()
            .push((failure, judgement));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by(|((one_project, one_signature), one), ((other_project, other_signature), other)| {
        let rank = |members: &[Judged<'_>]| Reverse((members.len(), members[members.len() - 1].0.started_at));
        let name = |project: &Text, signature: &Signature| (&ledger.catalogue[*project], texts(ledger, *signature));
        rank(one)
            .cmp(&rank(other))
            .then_with(|| name(one_project, one_signature).cmp(&name(other_project, other_signature)))
    });
    Table::new(groups, move |((project, signature), members)| {
        let (catalogue, (first, _), (last, latest)) = (&ledger.catalogue, members[0], members[members.len() - 1]);
        let count = |verdict: Verdict| members.iter().filter(|(_, judgement)| judgement.verdict() == verdict).count();
        let (runs, cases): (HashSet<u32>, HashSet<u32>) =
            members.iter().map(|(failure, _)| (failure.run, failure.case)).unzip();
        let commit = |run: u32| catalogue.given(ledger.run(run).origin.commit);
        let is_good = |mark: &&Mark| {
            let (run, failing) = (ledger.run(mark.run), ledger.run(first.run));
            mark.is_pass() && run.revision != failing.revision && (run.branch.is_none() || run.branch == failing.branch)
        };
        let (leans_to, lean_share) = lean(choice, members, runs.len()).unzip();
        let owners = cases.iter().flat_map(|case| ledger.owners(*case)).map(String::as_str);
        Group {
            project: &catalogue[*project],
            signature: signature_id(ledger, *signature),
            error_type: catalogue.given(signature.symptom.error_type),
            message: catalogue.given(signature.symptom.message),
            place: catalogue.given(signature.place),
            verdict: latest.verdict().name(),
            failures: members.len(),
            tests: ledger.distinct_tests(cases.iter().copied()),
            runs: runs.len(),
            packages: BTreeSet::from_iter(runs.iter().map(|run| &catalogue[ledger.run(*run).origin.package]))
                .into_iter()
                .collect(),
            new: count(Verdict::New),
            broken: count(Verdict::Broken),
            flaky: count(Verdict::Flaky),
            outage: count(Verdict::Outage),
            first_seen_at: Timestamp::from_micros(first.started_at),
            last_seen_at: Timestamp::from_micros(last.started_at),
            last_good_commit: ledger.history(first.case)[..first.position as usize]
                .iter()
                .rfind(is_good)
                .and_then(|mark| commit(mark.run)),
            first_commit: commit(first.run),
            last_commit: commit(last.run),
            leans_to,
            lean_share,
            example_package: &catalogue[ledger.run(last.run).origin.package],
            example_run_id: ledger.run_id(last.run),
            example_test_id: &catalogue[ledger.subject(last.case).test_id],
            example_test_name: &catalogue[ledger.subject(last.case).name],
            example_error: ledger.error(last),
            owners: BTreeSet::from_iter(owners).into_iter().collect(),
        }
    })
}

/// The share of these attempts that have each variant and each value of the environment.
fn shares(ledger: &Ledger, attempts: impl Iterator<Item = (u32, Mark)>) -> BTreeMap<String, f64> {
    let (mut counts, mut total, mut shares) = (HashMap::<_, u32>::default(), 0.0, BTreeMap::new());
    for (case, mark) in attempts {
        let environment = if ledger.has_environments {
            ledger.environment_of_origin[ledger.attempt(mark).origin.index()]
        } else {
            Text::default()
        };
        *counts.entry((ledger.subject(case).variant, environment)).or_default() += 1;
        total += 1.0;
    }
    for ((variant, environment), count) in counts {
        let values: BTreeMap<String, String> =
            ledger.catalogue.given(environment).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let values = values.into_iter().map(|(name, value)| format!("{name}={value}"));
        for value in values.chain(ledger.catalogue.given(variant).map(|variant| format!("variant={variant}"))) {
            *shares.entry(value).or_default() += f64::from(count);
        }
    }
    shares.values_mut().for_each(|share| *share /= total);
    shares
}

/// Failures in one run may share one cause, so each of the `runs` is one piece of evidence.
fn lean(choice: &Choice<'_>, members: &[Judged<'_>], runs: usize) -> Option<(String, f64)> {
    let (ledger, mut tests) = (choice.ledger, Vec::new());
    let mut own = shares(ledger, members.iter().map(|(failure, _)| (failure.case, ledger.mark(failure))));
    own.retain(|_, share| *share >= LEAN_SHARE && runs > 1);
    own.first_key_value()?;
    for (failure, _) in members.iter().rev() {
        let is_new = |tests: &[&[u32]]| !tests.iter().any(|cases| cases.contains(&failure.case));
        if tests.len() < SAMPLED_TESTS && is_new(&tests) {
            tests.push(ledger.variants(failure.case));
        }
    }
    let latest = |case: &u32| {
        let (case, marks) = (*case, ledger.history(*case).iter().rev().copied());
        // Retries would count a variant more often for failing more often.
        let mut last_run = None;
        let marks = marks.filter(move |mark| {
            !mark.is_skip() && (ledger.has_environments || last_run.replace(mark.run) != Some(mark.run))
        });
        marks
            .take_while(|mark| ledger.run(mark.run).started_at >= choice.since)
            .filter(|mark| choice.takes_mark(*mark))
            .take(SAMPLED_ATTEMPTS)
            .map(move |mark| (case, mark))
    };
    let usual = shares(ledger, tests.into_iter().flatten().flat_map(latest));
    // Chernoff's bound on the chance of so high a share.
    let ln_chance = |share: f64, usual: f64| {
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        if share > usual { -(runs as f64) * (term(share, usual) + term(1.0 - share, 1.0 - usual)) } else { 0.0 }
    };
    let leans =
        own.into_iter().filter_map(|(value, share)| Some((ln_chance(share, *usual.get(&value)?), value, share)));
    let (ln_chance, value, share) = leans.min_by(|one, other| one.0.total_cmp(&other.0))?;
    (ln_chance < LEAN_CHANCE.ln()).then(|| (value, rounded(share)))
}
