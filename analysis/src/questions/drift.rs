//! Tests that got slower, and tests that stopped running.

use foldhash::HashMap;
use testlake_proto::Timestamp;

use super::TestColumns;
use crate::ledger::by_run;
use crate::table::{rounded, row};
use crate::{Choice, Table};

const RECENT_PASSES: usize = 5;
const MIN_PASSES: usize = 3;
const EARLIER_PASSES: usize = 200;
const SLOWER_RATIO: f64 = 1.5;
const SLOWER_MS: f64 = 100.0;
const MIN_MISSED_RUNS: usize = 3;

row!(struct Slower {
    ..test: TestColumns<'a>,
    earlier_ms: f64,
    recent_ms: f64,
    ratio: Option<f64>,
    passes: usize,
});

row!(struct Stopped {
    ..test: TestColumns<'a>,
    state: &'a str,
    last_run_at: Timestamp,
    last_run_id: &'a str,
    runs_missed: usize,
});

fn quantile(durations: &mut [f64], quarters: usize) -> f64 {
    *durations.select_nth_unstable_by((durations.len() - 1) * quarters / 4, f64::total_cmp).1
}

/// Only passes count: a failure often waits for a timeout.
pub(super) fn slower<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let ledger = choice.ledger;
    let compare = |case: u32| {
        let passes = ledger.history(case).iter().rev().filter(|mark| mark.is_pass() && choice.takes_mark(**mark));
        let durations = passes.filter_map(|mark| ledger.catalogue.duration_ms(ledger.attempt(*mark)));
        let mut durations: Vec<f64> = durations.take(RECENT_PASSES + EARLIER_PASSES).collect();
        let passes = Some(durations.len()).filter(|passes| *passes >= 2 * MIN_PASSES)?;
        let (recent, others) = durations.split_at_mut(RECENT_PASSES.min(passes / 2));
        // The older half, which a slowdown that began a while ago has not reached.
        let (_, earlier) = others.split_at_mut(others.len().saturating_sub(MIN_PASSES.max(others.len() / 2)));
        let (recent_ms, earlier_ms) = (quantile(recent, 2), quantile(earlier, 2));
        let is_slower = recent_ms >= (SLOWER_RATIO * earlier_ms).max(earlier_ms + SLOWER_MS)
            && quantile(recent, 1) > quantile(earlier, 3);
        is_slower.then_some((case, earlier_ms, recent_ms, passes))
    };
    let mut slower: Vec<_> = (0..ledger.cases.len() as u32).filter_map(compare).collect();
    slower.sort_by(|one, other| {
        (other.2 - other.1).total_cmp(&(one.2 - one.1)).then_with(|| ledger.name(one.0).cmp(&ledger.name(other.0)))
    });
    Table::new(slower, move |&(case, earlier_ms, recent_ms, passes)| Slower {
        test: ledger.test_columns(case),
        earlier_ms,
        recent_ms,
        ratio: (earlier_ms > 0.0).then(|| rounded(recent_ms / earlier_ms)),
        passes,
    })
}

/// On the default branch. A test that only some runs have, such as a nightly one, is given twice its longest gap.
pub(super) fn stopped<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let (ledger, mut runs_of_package) = (choice.ledger, HashMap::<_, Vec<u32>>::default());
    for (run, number) in
        ledger.runs.iter().zip(0..).filter(|(run, _)| run.branch.is_none() && run.started_at < choice.until)
    {
        runs_of_package.entry((run.origin.project, run.origin.package)).or_default().push(number);
    }
    let examine = |case: u32| {
        let history = choice.history(case);
        let runs = runs_of_package.get(&(ledger.subject(case).project, ledger.subject(case).package))?;
        let ran = by_run(&history).filter(|tries| !tries.iter().all(|mark| mark.is_skip()));
        let places: Vec<usize> = ran.filter_map(|tries| runs.binary_search(&tries[0].run).ok()).collect();
        let longest_gap = places.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap_or_default();
        let (last, missed) = (runs[*places.last()?], runs.len() - 1 - places.last()?);
        let is_skipped = history.last().is_some_and(|mark| mark.is_skip() && mark.run > last);
        (missed >= MIN_MISSED_RUNS.max(2 * longest_gap)).then_some((case, last, missed, is_skipped))
    };
    let mut stopped: Vec<_> = (0..ledger.cases.len() as u32).filter_map(examine).collect();
    stopped.sort_by_key(|(case, last, ..)| (std::cmp::Reverse(*last), ledger.name(*case)));
    Table::new(stopped, move |&(case, last, runs_missed, is_skipped)| Stopped {
        test: ledger.test_columns(case),
        state: if is_skipped { "skipped" } else { "absent" },
        last_run_at: ledger.run_time(last),
        last_run_id: ledger.run_id(last),
        runs_missed,
    })
}
