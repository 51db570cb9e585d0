//! One execution that a folder holds in two formats. The poorer report is dropped only if the richer ones have every
//! one of its tests, with the same outcome, at the same time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use testlake_proto::{Attempt, PASSED};

use super::hash;
use super::survey::Survey;
use crate::formats::Format;

const SLACK_SECONDS: i64 = 120;
/// A time without a zone is off by a whole number of quarter hours, up to 14 hours.
const ZONE_STEP_SECONDS: i64 = 900;
const ZONE_STEPS: i64 = 56;

/// What formats have in common about a report.
#[derive(Default)]
pub(super) struct Outline {
    /// For each attempt, in order: what its test may be called elsewhere, and whether it passed.
    attempts: Vec<(Vec<u64>, bool)>,
    tests: usize,
    details: usize,
    seconds: Option<(i64, i64)>,
}

impl Outline {
    pub(super) fn add(&mut self, attempt: &Attempt) {
        let Some((test, result)) = attempt.test.as_ref().zip(attempt.result.as_ref()) else { return };
        // Formats put the groups around a test, and the example's number after it, into its name.
        let spelled = test.name.replace(" › ", "\n").replace(" > ", "\n").replace(" - ", "\n");
        let method = attempt.attributes.get("full_name").and_then(|name| name.rsplit(['.', '#']).next());
        let qualified =
            test.name.split('(').next().filter(|name| !name.contains(' ')).and_then(|name| name.rsplit('.').next());
        let names = std::iter::once(test.name.as_str()).chain(spelled.lines().rev()).chain(method).chain(qualified);
        let mut keys: Vec<u64> = names.map(name_key).collect();
        keys.dedup();
        self.attempts.push((keys, result.status == PASSED));
        self.tests += usize::from(attempt.retry == 0);
        self.details += 1 + attempt.steps.len() + attempt.captures.len();
        if let Some(start) = attempt.started_at {
            let end = start.plus_ms(result.duration_ms.unwrap_or_default()).seconds;
            let (first, last) = self.seconds.unwrap_or((start.seconds, end));
            self.seconds = Some((first.min(start.seconds), last.max(end)));
        }
    }
}

/// Without parameters, letter case and punctuation.
fn name_key(name: &str) -> u64 {
    let bare = name.split(['[', '(']).find(|part| !part.is_empty()).unwrap_or_default();
    hash(&[&bare.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>()])
}

/// The attempts of one format's reports, each of which can stand for one attempt in each other format.
#[derive(Clone, Default)]
struct Pool {
    by_name: HashMap<(u64, bool), Vec<usize>>,
    /// For each attempt: the span of its report, and whether it is taken.
    attempts: Vec<(Option<(i64, i64)>, bool)>,
}

impl Pool {
    fn add(&mut self, outline: &Outline) {
        for (keys, has_passed) in &outline.attempts {
            keys.iter().for_each(|key| self.by_name.entry((*key, *has_passed)).or_default().push(self.attempts.len()));
            self.attempts.push((outline.seconds, false));
        }
    }

    /// Takes a twin for each attempt of `outline`, or none at all.
    fn take(&mut self, outline: &Outline, has_zones: bool) -> bool {
        let mut taken = Vec::new();
        // Where the search of each name goes on, so that thousands of namesakes stay linear.
        let mut searched: HashMap<(u64, bool), usize> = HashMap::default();
        for (keys, has_passed) in &outline.attempts {
            let twin = keys.iter().find_map(|key| {
                let (candidates, next) =
                    (self.by_name.get(&(*key, *has_passed))?, searched.entry((*key, *has_passed)).or_default());
                let is_free = |twin: &usize| {
                    !self.attempts[*twin].1 && overlap(self.attempts[*twin].0, outline.seconds, has_zones)
                };
                *next += candidates[*next..].iter().take_while(|twin| !is_free(twin)).count();
                candidates.get(*next).copied()
            });
            let Some(twin) = twin else {
                taken.into_iter().for_each(|twin: usize| self.attempts[twin].1 = false);
                return false;
            };
            self.attempts[twin].1 = true;
            taken.push(twin);
        }
        !taken.is_empty()
    }
}

fn overlap(one: Option<(i64, i64)>, other: Option<(i64, i64)>, has_zones: bool) -> bool {
    let Some((one, other)) = one.zip(other) else { return true };
    let steps = if has_zones { 0..=0 } else { -ZONE_STEPS..=ZONE_STEPS };
    steps
        .map(|step| step * ZONE_STEP_SECONDS)
        .any(|shift| other.0 + shift <= one.1 + SLACK_SECONDS && one.0 <= other.1 + shift + SLACK_SECONDS)
}

/// Returns a note for each report that it removed.
pub(super) fn drop_poorer(surveys: &mut Vec<Survey>) -> Vec<String> {
    let mut totals: BTreeMap<Format, (usize, usize)> = BTreeMap::new();
    for Survey { report, outline, .. } in surveys.iter() {
        let (details, tests) = totals.entry(report.format).or_default();
        (*details, *tests) = (*details + outline.details, *tests + outline.tests);
    }
    let mut formats: Vec<Format> = totals.keys().copied().collect();
    formats.sort_by_key(|format| std::cmp::Reverse(totals[format].0 * 100 / totals[format].1.max(1)));

    let mut notes = Vec::new();
    for (rank, richer) in formats.iter().enumerate().take(formats.len().saturating_sub(1)) {
        let mut whole = Pool::default();
        surveys.iter().filter(|survey| survey.report.format == *richer).for_each(|survey| whole.add(&survey.outline));
        for poorer in &formats[rank + 1..] {
            let mut pool = whole.clone();
            surveys.retain(|Survey { report, outline, run, .. }| {
                let is_twin =
                    report.format == *poorer && run.errors.is_empty() && pool.take(outline, *poorer != Format::Junit);
                notes.extend(
                    is_twin.then(|| format!("{}: skipped, as the {richer} report has the same results", report.name)),
                );
                !is_twin
            });
        }
    }
    notes
}
