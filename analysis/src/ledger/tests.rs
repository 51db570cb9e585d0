//! A ledger that was changed bit by bit answers as one that was made at once.

use fastrand::Rng;
use testlake_proto::{Blame, By, Coverage, Filter, Trend};

use super::{Ledger, Part};
use crate::{Analysis, Annotations, Attempt, AttemptKey, Choice, FailedStep, Origin, Subject};

const MINUTE_MICROS: i64 = 60_000_000;
const SEEDS: u64 = 40;

/// Some attempts or failed steps of one run, which other parts may be of too.
fn part(seed: u64, ledger: &mut Ledger) -> Part {
    let (mut dice, names, mut part) = (Rng::with_seed(seed), ledger.cataloguer(), Part::default());
    let run = dice.i64(0..60);
    let mut of_run = Rng::with_seed(run as u64);
    let branch = ["main", "master", "master", "change"][of_run.usize(..4)];
    let project = if run % 4 == 3 { "bank" } else { "shop" };
    let texts =
        [project, &format!("k{}", run % 2), &format!("r{run}"), &format!("s{seed}"), &format!("c{}", run / 3), branch];
    let [project, package, run_id, source, commit, branch] = texts.map(|text| names.text(text));
    let has_only_steps = dice.usize(..6) == 0;
    let source = if has_only_steps || dice.bool() { Default::default() } else { source };
    let origin = names.origin(Origin { project, package, run_id, source, commit, branch });
    let is_outage = of_run.usize(..8) == 0;
    for test in dice.usize(..4)..dice.usize(10..16) {
        let [test_id, name, story] = [
            format!("k{}t{test}", run % 2),
            format!("test {test}{}", if run > 50 { "!" } else { "" }),
            format!("S{}", test % 3),
        ]
        .map(|text| names.text(&text));
        let [variant, suite, file, condition, parameters, tags] = Default::default();
        for retry in 0..dice.u32(1..3) {
            let has_failed = is_outage || dice.usize(..10) < test % 4 || (test == 5 && run > 30);
            let error = if is_outage { "the database is away" } else { ["timed out", "it differs"][dice.usize(..2)] };
            let [word, error] =
                (if has_failed { ["failed", error] } else { ["passed", ""] }).map(|text| names.text(text));
            if has_only_steps {
                let (label, attempt) = (
                    names.text(&format!("step {}", dice.usize(..2))),
                    AttemptKey { place: [project, package, run_id, source, test_id, variant], retry },
                );
                part.failed_steps.push(FailedStep {
                    attempt,
                    index: 0,
                    is_nested: false,
                    label,
                    locator: label,
                    place: label,
                });
                continue;
            }
            part.attempts.push(Attempt {
                started_at: run * 40 * MINUTE_MICROS + dice.i64(0..50 * MINUTE_MICROS),
                duration: names.duration(Some(f64::from(dice.u32(..1000)) / 3.0)),
                origin,
                subject: names.subject(Subject {
                    project,
                    package,
                    test_id,
                    variant,
                    suite,
                    name,
                    file,
                    story,
                    condition,
                    parameters,
                    tags,
                }),
                outcome: names.outcome(retry, [word, Default::default(), error], ""),
            });
        }
    }
    part
}

fn answers(ledger: &mut Ledger) -> Vec<String> {
    ledger.arrange();
    let (filter, blame) = (Filter::default(), Blame::default());
    let choice = Choice::new(ledger, &filter, None).expect("no filter is set");
    let by_owner = Analysis::Trend(Trend { by: By::Owner, ..Trend::default() });
    let analyses = [
        Analysis::Verdicts(blame.clone()),
        Analysis::Failures(blame),
        Analysis::Flaky,
        by_owner,
        Analysis::Coverage(Coverage::default()),
    ];
    let rows = |analysis: &Analysis| {
        let table = analysis.table(&choice).expect("it asks for no test");
        let row = |number| {
            let mut json = Vec::new();
            table.write_row(number, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        };
        Vec::from_iter((0..table.rows).map(row))
    };
    analyses.iter().flat_map(rows).collect()
}

#[test]
fn changes_in_any_order_give_the_answers_of_a_new_ledger() {
    let mut verdicts_seen = std::collections::BTreeSet::new();
    for seed in 0..SEEDS {
        let (mut dice, mut ledger, mut parts, mut said) =
            (Rng::with_seed(seed), Ledger::default(), Vec::new(), Vec::new());
        for round in 0..16 {
            if dice.usize(..4) == 0 {
                let stays: Vec<bool> = parts.iter().map(|_| dice.usize(..12) > 0).collect();
                ledger.retain(&stays);
                let (kept, gone): (Vec<_>, Vec<_>) = parts.into_iter().zip(stays).partition(|(_, stays)| *stays);
                parts = kept.into_iter().map(|(part, _)| part).collect();
                // As after a compaction, some come back in another place.
                for (seed, _) in gone.into_iter().rev().filter(|_| dice.bool()) {
                    parts.push(seed);
                    let part = part(seed, &mut ledger);
                    ledger.add(part);
                }
            }
            if dice.usize(..20) == 0 {
                let mut annotations = Annotations { project: "shop".into(), ..Annotations::default() };
                annotations.add_alias(&format!("k0t{}", dice.usize(..5)), "k0t7");
                said = vec![annotations];
                ledger.annotate(said.clone());
            }
            for _ in 0..if round == 0 { 30 } else { dice.usize(..3) } {
                parts.push(dice.u64(..));
                let part = part(parts[parts.len() - 1], &mut ledger);
                ledger.add(part);
            }
            if dice.usize(..4) == 0 {
                // Nobody asks for verdicts this time.
                ledger.arrange();
                continue;
            }
            let mut new = Ledger::default();
            new.annotate(said.clone());
            for seed in parts.iter().rev() {
                let part = part(*seed, &mut new);
                new.add(part);
            }
            let (own, expected) = (answers(&mut ledger), answers(&mut new));
            assert_eq!(own.len(), expected.len(), "seed {seed}, round {round}");
            own.iter()
                .zip(&expected)
                .for_each(|(own, expected)| assert_eq!(own, expected, "seed {seed}, round {round}"));
            let has = |verdict: &&str| own.iter().any(|row| row.contains(&format!(r#""verdict":"{verdict}""#)));
            verdicts_seen.extend(["new", "broken", "flaky", "outage"].into_iter().filter(has));
        }
    }
    assert_eq!(verdicts_seen.len(), 4);
}
