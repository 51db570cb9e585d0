//! The tests that flake, by the harm they do.

use std::cmp::Reverse;

use foldhash::HashMap;
use testlake_proto::{Timestamp, Verdict};

use super::{TestColumns, letters};
use crate::ledger::{Failure, Mark, by_run};
use crate::table::{rounded, row};
use crate::verdicts::Verdicts;
use crate::{Choice, Ledger, Table, rates};

const RECENT_RESULTS: usize = 30;
const MINUTE_MICROS: f64 = 60e6;

row!(struct Flaky {
    ..test: TestColumns<'a>,
    state: &'a str,
    runs: usize,
    failures: usize,
    flakes: usize,
    proven_flakes: usize,
    inferred_flakes: usize,
    flake_rate: f64,
    flake_rate_low: f64,
    flake_rate_high: f64,
    next_flake_chance: f64,
    flaky_since: Timestamp,
    last_flake_at: Timestamp,
    last_flake_run_id: &'a str,
    failing_step: Option<&'a str>,
    error: Option<&'a str>,
    runs_blocked: usize,
    minutes_lost: f64,
    clean_runs: usize,
    fixed_confidence: f64,
    clean_runs_needed: usize,
    quarantined: bool,
    /// Oldest first: `P` for a clean run and `F` for a flake.
    recent_results: String,
});

#[derive(Default)]
struct Harm<'a> {
    flakes: Vec<&'a Failure>,
    runs_blocked: Vec<u32>,
    lost_micros: i64,
}

pub(super) fn table<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let (ledger, mut harms) = (choice.ledger, HashMap::<u32, Harm<'_>>::default());
    for failure in choice.flakes() {
        let (harm, run) = (harms.entry(failure.case).or_default(), ledger.run(failure.run));
        harm.flakes.push(failure);
        // A blocked run has to be run again, whole.
        let blocks = failure.is_final && !harm.runs_blocked.iter().rev().take(8).any(|blocked| *blocked == failure.run);
        harm.runs_blocked.extend(blocks.then_some(failure.run));
        let rerun_micros = if blocks { run.ended_at - run.started_at } else { 0 };
        harm.lost_micros = harm.lost_micros.saturating_add(failure.duration_micros).saturating_add(rerun_micros);
    }
    let has_status = |case: u32| choice.status.is_none() || choice.takes_counts(counts(&choice.history(case)));
    let mut harms: Vec<_> = harms.into_iter().filter(|(case, _)| has_status(*case)).collect();
    harms.sort_by(|(one_case, one), (other_case, other)| {
        let rank = |harm: &Harm<'_>| Reverse((harm.runs_blocked.len(), harm.lost_micros, harm.flakes.len()));
        rank(one).cmp(&rank(other)).then_with(|| ledger.name(*one_case).cmp(&ledger.name(*other_case)))
    });
    let verdicts = choice.verdicts();
    Table::new(harms, move |(case, harm)| describe(choice, &verdicts, *case, harm))
}

fn counts(marks: &[Mark]) -> [u64; 3] {
    let count = |test: fn(&Mark) -> bool| marks.iter().filter(|mark| test(mark)).count() as u64;
    [count(|mark| mark.is_skip()), count(|mark| mark.failure().is_some()), count(|mark| mark.is_pass())]
}

/// Whether the latest result on the default branch is a failure that is neither a flake nor an outage.
pub(super) fn is_broken(ledger: &Ledger, history: &[Mark], verdicts: &Verdicts) -> bool {
    let mut failures =
        ledger.latest_on_default(history).into_iter().flatten().filter_map(|mark| verdicts[mark.failure()?]);
    failures.any(|judgement| matches!(judgement.verdict(), Verdict::New | Verdict::Broken))
}

fn describe<'a>(choice: &Choice<'a>, verdicts: &Verdicts, case: u32, harm: &Harm<'a>) -> Flaky<'a> {
    let (ledger, history) = (choice.ledger, choice.history(case));
    // A trial is a run in which it passed or flaked. One that something else failed says nothing of its flakiness.
    let (mut runs, mut trials, mut proven_flakes) =
        (Vec::with_capacity(history.len()), Vec::with_capacity(history.len()), 0);
    for tries in by_run(&history) {
        let flakes = || {
            tries
                .iter()
                .filter_map(|mark| verdicts[mark.failure()?])
                .filter(|judgement| judgement.verdict() == Verdict::Flaky)
        };
        if flakes().next().is_some() || tries.iter().any(|mark| mark.is_pass()) {
            runs.push(tries[0].run);
            trials.push(flakes().next().is_some());
            proven_flakes += usize::from(flakes().any(|judgement| judgement.is_proven_flake()));
        }
    }
    let (flakes, spell) =
        (trials.iter().filter(|has_flaked| **has_flaked).count(), rates::latest_spell(&trials).expect("it has flaked"));
    let ((low, high), latest) = (rates::interval(flakes, trials.len()), harm.flakes[harm.flakes.len() - 1]);
    let mut places = HashMap::<_, (usize, usize)>::default();
    for (number, failure) in harm.flakes.iter().enumerate() {
        let place = places.entry(failure.signature).or_default();
        *place = (place.0 + 1, number);
    }
    let typical = harm.flakes[places.into_values().max().unwrap_or_default().1];
    let state = match spell.clean_runs_needed {
        _ if is_broken(ledger, &history, verdicts) => "broken",
        0 => "fixed",
        _ => "flaky",
    };
    Flaky {
        test: ledger.test_columns(case),
        state,
        runs: trials.len(),
        failures: history.iter().filter_map(|mark| mark.failure()).count(),
        flakes,
        proven_flakes,
        inferred_flakes: flakes - proven_flakes,
        flake_rate: rounded(flakes as f64 / trials.len() as f64),
        flake_rate_low: rounded(low),
        flake_rate_high: rounded(high),
        next_flake_chance: rounded(rates::forecast(&trials)),
        flaky_since: ledger.run_time(runs[spell.since]),
        last_flake_at: Timestamp::from_micros(latest.started_at),
        last_flake_run_id: ledger.run_id(latest.run),
        failing_step: ledger.catalogue.given(typical.step),
        error: ledger.error(typical),
        runs_blocked: harm.runs_blocked.len(),
        minutes_lost: (harm.lost_micros as f64 / MINUTE_MICROS * 100.0).round() / 100.0,
        clean_runs: spell.clean_runs,
        fixed_confidence: rounded(spell.fixed_confidence),
        clean_runs_needed: spell.clean_runs_needed,
        recent_results: letters(&trials[trials.len().saturating_sub(RECENT_RESULTS)..]),
        quarantined: choice.quarantine(case).is_some(),
    }
}
