//! One symptom that hits many tests at once and then goes away. A bug in shared code hits as many, but stays.

use foldhash::{HashMap, HashSet};

use super::{Judgement, Past, Rule, Verdicts};
use crate::ledger::{Failure, Mark};
use crate::signature;

const HOUR_MICROS: i64 = 3_600_000_000;
/// A longer silence ends an incident.
const GAP: i64 = HOUR_MICROS;
/// A symptom that is present for longer does not tie runs together.
const LONGEST: i64 = 6 * HOUR_MICROS;
const FEW_TESTS: usize = 3;
const MANY_TESTS: usize = 10;
/// Of its runs' tests. In a large suite, flakes alone reach any fixed number.
const MIN_SHARE: f64 = 0.02;
/// How far a history is searched for the neighbouring result on a branch.
const MAX_DISTANCE: usize = 1000;

/// What became of one failure of an incident.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// The test passed on the same commit.
    Recovered,
    /// The neighbouring result outside the incident is the same failure.
    Stayed,
    /// The next result on its branch is a pass.
    Gone,
    /// Its branch has not run again, and the default branch passes.
    Quiet,
    Open,
}

/// Judges each symptom that an asked failure has. `failures` are all of some projects, each with its number.
pub(super) fn judge(
    past: Past<'_>,
    failures: &[(usize, &Failure)],
    is_asked: impl Fn(&Failure) -> bool,
    verdicts: &mut Verdicts,
) {
    let key = |failure: &Failure| (past.ledger.run(failure.run).origin.project, failure.signature.symptom);
    let mut by_symptom = HashMap::<_, (bool, Vec<usize>)>::default();
    for (number, failure) in failures {
        let (is_wanted, numbers) = by_symptom.entry(key(failure)).or_default();
        *is_wanted = *is_wanted || is_asked(failure);
        numbers.push(*number);
    }
    for (_, numbers) in by_symptom.into_values().filter(|(is_wanted, numbers)| *is_wanted && numbers.len() >= FEW_TESTS)
    {
        past.judge_symptom(&numbers, verdicts);
    }
}

impl Past<'_> {
    fn judge_symptom(self, numbers: &[usize], verdicts: &mut Verdicts) {
        let (ledger, failures) = (self.ledger, self.failures());
        let symptom = failures[numbers[0]].signature.symptom;
        let is_blank = symptom.error_type.is_empty() && symptom.message.is_empty();
        let is_from_code =
            [symptom.error_type, symptom.message].iter().any(|text| signature::is_from_code(&ledger.catalogue[*text]));
        let is_telling = !is_blank && !is_from_code;

        let mut incidents: Vec<Vec<usize>> = Vec::new();
        for chain in numbers.chunk_by(|one, next| failures[*next].started_at - failures[*one].started_at < GAP) {
            let mut chain = chain.to_vec();
            if !is_blank && failures[chain[chain.len() - 1]].started_at - failures[chain[0]].started_at <= LONGEST {
                incidents.push(chain);
            } else {
                chain.sort_by_key(|number| failures[*number].run);
                incidents.extend(chain.chunk_by(|one, next| failures[*one].run == failures[*next].run).map(Vec::from));
            }
        }
        let (mut precedent, mut suspects) = (None, Vec::new());
        for incident in incidents.into_iter().filter(|incident| incident.len() >= FEW_TESTS) {
            let members = || incident.iter().map(|number| &failures[*number]);
            let (tests, runs) = (
                ledger.distinct_tests(members().map(|failure| failure.case)),
                HashSet::from_iter(members().map(|failure| failure.run)),
            );
            let hit = HashSet::from_iter(members().map(|failure| (failure.case, failure.run))).len();
            let share = hit as f64 / runs.iter().map(|run| f64::from(ledger.run(*run).cases)).sum::<f64>();
            if tests < FEW_TESTS || share < MIN_SHARE {
                continue;
            }
            let fates: Vec<Fate> = members().map(|failure| self.fate(failure, &runs)).collect();
            let share_of =
                |fate: Fate| fates.iter().filter(|other| **other == fate).count() as f64 / fates.len() as f64;
            let of_runs = || runs.iter().map(|run| ledger.run(*run));
            let packages = HashSet::from_iter(of_runs().map(|run| run.origin.package)).len();
            let revisions = HashSet::from_iter(of_runs().map(|run| run.revision)).len();
            let commits = HashSet::from_iter(of_runs().map(|run| run.origin.commit)).len();

            let is_mass = tests >= MANY_TESTS || (is_telling && share > 0.5);
            let is_fleeting = !is_from_code && share_of(Fate::Stayed) < 0.5;
            // In one package, a bug that was soon fixed looks alike, unless it lasted or failed again on a rerun.
            let has_gone = is_fleeting
                && share_of(Fate::Gone) >= 0.5
                && (packages > 1 || (revisions == runs.len() && revisions <= 2));
            let rule = if is_mass && (share_of(Fate::Recovered) >= 0.25 || has_gone) {
                Rule::MassRecovered
            } else if is_mass && is_fleeting && is_telling && packages > 1 && packages == runs.len() && commits > 1 {
                Rule::AcrossPackages
            } else if is_fleeting && is_telling && share_of(Fate::Open) < 0.5 {
                Rule::KnownOutage
            } else {
                continue;
            };
            let witness = runs.iter().min().copied();
            let victims =
                incident.iter().zip(&fates).filter(|(_, fate)| **fate != Fate::Stayed).map(|(number, _)| *number);
            if rule == Rule::KnownOutage {
                suspects.extend(victims.map(|number| (number, tests)));
            } else {
                precedent = precedent.or(witness);
                victims.for_each(|number| verdicts[number] = Some(Judgement::new(rule, witness, tests)));
            }
        }
        for (number, count) in suspects.into_iter().filter(|_| precedent.is_some()) {
            verdicts[number] = Some(Judgement::new(Rule::KnownOutage, precedent, count));
        }
    }

    fn fate(self, failure: &Failure, incident: &HashSet<u32>) -> Fate {
        let ledger = self.ledger;
        let run = ledger.run(failure.run);
        if self.has_passed_on(failure, run.revision) {
            return Fate::Recovered;
        }
        let (before, after) = ledger.history(failure.case).split_at(failure.position as usize);
        let is_outside =
            |mark: &&Mark| !mark.is_skip() && (mark.is_pass() || !incident.contains(&mark.run)) && self.knows(**mark);
        let is_on_branch = |mark: &&Mark| ledger.run(mark.run).branch == run.branch;
        let is_near = |mark: &&Mark| is_on_branch(mark) || ledger.run(mark.run).branch.is_none();
        let later = || after.iter().take(MAX_DISTANCE).filter(|mark| mark.run != failure.run).filter(is_outside);
        let earlier = before.iter().rev().take(MAX_DISTANCE).filter(is_outside).find(is_near);
        let is_alike = |mark: &Mark| {
            mark.failure().is_some_and(|other| ledger.failures[other].signature.symptom == failure.signature.symptom)
        };
        match later().find(is_on_branch) {
            next if earlier.into_iter().chain(next).any(is_alike) => Fate::Stayed,
            Some(next) if next.is_pass() => Fate::Gone,
            _ if later().find(is_near).is_some_and(|mark| mark.is_pass()) => Fate::Quiet,
            _ => Fate::Open,
        }
    }
}
