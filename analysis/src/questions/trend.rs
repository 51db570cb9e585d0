//! Pass rate, flake rate and duration, by day or week.

use chrono::{DateTime, Days, NaiveDate};
use foldhash::{HashMap, HashMapExt};
use testlake_proto::{By, Per, Trend};

use crate::catalogue::Status;
use crate::ledger::{DAY_MICROS, Failure, Tally};
use crate::table::{ratio, row};
use crate::{Choice, Origin, Table, Text};

row!(
    struct Period {
        project: &'a str,
        package: Option<&'a str>,
        owner: Option<&'a str>,
        tag: Option<&'a str>,
        /// The first of a week.
        day: NaiveDate,
        attempts: u64,
        passed: u64,
        failed: u64,
        skipped: u64,
        flakes: u64,
        pass_rate: Option<f64>,
        flake_rate: Option<f64>,
        duration_ms: f64,
        mean_duration_ms: Option<f64>,
    }
);

/// What the attempts of one row have in common, before a test is counted under each of its owners or tags.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Share {
    Package(Text),
    Tags(Text),
    /// The first case with these owners.
    Owners(u32),
}

pub(super) fn table<'a>(choice: &'a Choice<'a>, asked: &Trend) -> Table<'a> {
    let (ledger, catalogue, by) = (choice.ledger, &choice.ledger.catalogue, asked.by);
    let mut firsts = HashMap::default();
    let cases = (0..ledger.cases.len() as u32).filter(|_| by == By::Owner);
    let first_with_owners: Vec<u32> = cases.map(|case| *firsts.entry(ledger.owners(case)).or_insert(case)).collect();
    let key = |origin: &Origin, attempt: usize, started_at: i64| {
        let (subject, day) = (|| ledger.attempts[attempt].subject, started_at / DAY_MICROS);
        let share = match by {
            By::Package => Share::Package(origin.package),
            By::Project => Share::Package(origin.project),
            By::Tag => Share::Tags(catalogue[subject()].tags),
            By::Owner => Share::Owners(first_with_owners[ledger.case_of_subject[subject().index()] as usize]),
        };
        // 1970 began on a Thursday.
        (origin.project, share, if asked.per == Per::Week { day - (day + 3) % 7 } else { day })
    };
    let mut tallies = HashMap::<_, (Tally, u64)>::default();
    for block in &ledger.blocks {
        let (origin, attempts) =
            (&catalogue[block.origin], block.attempts.clone().zip(&ledger.attempts[block.attempts.clone()]));
        match choice.takes_block(block) {
            Some(false) => {}
            Some(true) if matches!(by, By::Package | By::Project) => {
                tallies.entry(key(origin, block.attempts.start, block.first_at)).or_default().0.merge(&block.tally)
            }
            _ => attempts.filter(|(_, attempt)| choice.takes(attempt)).for_each(|(number, attempt)| {
                tallies.entry(key(origin, number, attempt.started_at)).or_default().0.add(attempt, catalogue);
            }),
        }
    }
    let mut count = |(failure, flakes): (&Failure, u64)| {
        // Its run is nearer at hand than its attempt.
        let key = key(&ledger.run(failure.run).origin, failure.attempt as usize, failure.started_at);
        tallies.entry(key).or_default().1 += flakes;
    };
    // The flakes of one run and day are in one row, unless it goes by the test.
    let (mut of_run, is_by_run) =
        (vec![None::<(&Failure, i64, u64)>; ledger.runs.len()], matches!(by, By::Package | By::Project));
    for failure in choice.flakes() {
        let day = failure.started_at / DAY_MICROS;
        match &mut of_run[failure.run as usize] {
            Some((_, own_day, flakes)) if is_by_run && *own_day == day => *flakes += 1,
            other => other.replace((failure, day, 1)).into_iter().for_each(|(first, _, flakes)| count((first, flakes))),
        }
    }
    of_run.into_iter().flatten().for_each(|(first, _, flakes)| count((first, flakes)));

    let mut periods = HashMap::<_, (Tally, u64)>::with_capacity(tallies.len());
    for ((project, share, day), (tally, flakes)) in tallies {
        let mut names: Vec<&str> = match share {
            Share::Package(package) => vec![&catalogue[package]],
            Share::Tags(tags) => catalogue.lines(tags),
            Share::Owners(case) => ledger.owners(case).iter().map(String::as_str).collect(),
        };
        names.sort_unstable();
        names.dedup();
        for name in names.iter().copied().map(Some).chain(names.is_empty().then_some(None)) {
            let period = periods.entry((&catalogue[project], name, day)).or_default();
            period.0.merge(&tally);
            period.1 += flakes;
        }
    }
    let mut periods: Vec<_> = periods.into_iter().filter(|(_, (tally, _))| choice.takes_counts(tally.counts)).collect();
    periods.sort_unstable_by_key(|((project, name, day), _)| (-day, *project, *name));
    Table::new(periods, move |((project, name, day), (tally, flakes))| {
        let [passed, failed, skipped] =
            [Status::Passed, Status::Failed, Status::Skipped].map(|status| tally.counts[status as usize]);
        let [package, owner, tag] = [By::Package, By::Owner, By::Tag].map(|column| name.filter(|_| by == column));
        Period {
            project,
            package,
            owner,
            tag,
            day: DateTime::UNIX_EPOCH.date_naive() + Days::new(day.unsigned_abs()),
            attempts: passed + failed + skipped,
            passed,
            failed,
            skipped,
            flakes: *flakes,
            pass_rate: ratio(passed, passed + failed),
            flake_rate: ratio(*flakes, passed + failed),
            duration_ms: tally.duration_micros as f64 / 1000.0,
            mean_duration_ms: (tally.timed > 0).then(|| (tally.duration_micros / tally.timed as i64) as f64 / 1000.0),
        }
    })
}
