//! Stories and conditions, judged by the plan and by the latest results of their tests.

use std::collections::BTreeSet;

use foldhash::HashMap;
use testlake_proto::{Coverage, Grain, Problem, Timestamp, Verdict, age, folded, given};

use crate::ledger::{Mark, by_run};
use crate::table::row;
use crate::verdicts::Verdicts;
use crate::{Choice, Planned, Subject, Table};

const PARTIAL_PASS: &str = "partial_pass";

row!(
    struct Covered {
        project: &'a str,
        /// Null for a story that the plan joins across packages, unless only one has it.
        package: Option<&'a str>,
        story: &'a str,
        condition: Option<&'a str>,
        title: Option<&'a str>,
        state: &'a str,
        why: Option<&'a str>,
        planned: bool,
        reviewed: bool,
        conditions: usize,
        confirmed: usize,
        unverified: usize,
        failing: usize,
        gaps: usize,
        tests: usize,
        passed: u64,
        failed: u64,
        skipped: u64,
        packages: Vec<&'a str>,
        last_run_at: Option<Timestamp>,
    }
);

/// Of a test or a condition, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Confirmed,
    Unreviewed,
    Stale,
    NowSkipped,
    PartialPass,
    Outage,
    Flaky,
    Gap,
    Failing,
}

impl Standing {
    fn words(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Confirmed => ("confirmed", None),
            Self::Unreviewed => ("unverified", Some("unreviewed")),
            Self::Stale => ("unverified", Some("stale")),
            Self::NowSkipped => ("unverified", Some("now skipped")),
            Self::PartialPass => ("unverified", Some("partial pass")),
            Self::Outage => ("unverified", Some("outage")),
            Self::Flaky => ("unverified", Some("only flaky")),
            Self::Gap => ("gap", Some("no test ran")),
            Self::Failing => ("failing", None),
        }
    }
}

/// The latest word on one test in one variant.
#[derive(Clone, Copy)]
struct Latest<'a> {
    subject: &'a Subject,
    test: u32,
    standing: Standing,
    has_failed: bool,
    started_at: i64,
}

#[derive(Default)]
struct Story<'a> {
    project: &'a str,
    package: Option<&'a str>,
    id: &'a str,
    plan: Vec<&'a Planned>,
    results: Vec<Latest<'a>>,
}

struct Condition<'a> {
    id: Option<&'a str>,
    planned: Option<&'a Planned>,
    results: Vec<Latest<'a>>,
}

/// On the default branch, if it has run there: a branch under way says nothing of the product.
fn latest<'a>(choice: &Choice<'a>, verdicts: &Verdicts, case: u32, fresh_from: i64) -> Option<Latest<'a>> {
    let ledger = choice.ledger;
    let chosen =
        || by_run(ledger.history(case)).rev().filter(|tries| tries.iter().any(|mark| choice.takes_mark(*mark)));
    let is_default = |tries: &&[Mark]| ledger.run(tries[0].run).branch.is_none();
    let has_default = chosen().any(|tries| is_default(&tries));
    let mut runs = chosen().filter(|tries| !has_default || is_default(tries));
    let newest = runs.next()?;
    let ran = std::iter::once(newest).chain(runs).find(|tries| !tries.iter().all(|mark| mark.is_skip()));
    let attempt = ledger.attempt(ran.unwrap_or(newest)[0]);
    let of_try =
        |mark: &Mark| match mark.failure().map(|failure| verdicts[failure].map(|judgement| judgement.verdict())) {
            Some(Some(Verdict::Flaky)) => Standing::Flaky,
            Some(Some(Verdict::Outage)) if ledger.is_clean(ran.unwrap_or_default()) => Standing::Confirmed,
            Some(Some(Verdict::Outage)) => Standing::Outage,
            Some(_) => Standing::Failing,
            None if &ledger.catalogue[ledger.catalogue[ledger.attempt(*mark).outcome].reason] == PARTIAL_PASS => {
                Standing::PartialPass
            }
            None if mark.run != newest[0].run => Standing::NowSkipped,
            None if attempt.started_at < fresh_from => Standing::Stale,
            None => Standing::Confirmed,
        };
    Some(Latest {
        subject: &ledger.catalogue[ledger.attempt(newest[0]).subject],
        test: ledger.cases[case as usize].test,
        standing: ran.and_then(|tries| tries.iter().map(of_try).max()).unwrap_or(Standing::Gap),
        has_failed: ran.is_some_and(|tries| !ledger.is_clean(tries)),
        started_at: attempt.started_at,
    })
}

impl Choice<'_> {
    fn takes_story(&self, story: &str) -> bool {
        given(&self.filter.story_ref).is_none_or(|wanted| folded(wanted) == folded(story))
    }

    pub(super) fn takes_planned(&self, planned: &Planned) -> bool {
        given(&self.filter.package)
            .zip(planned.package.as_deref())
            .is_none_or(|(wanted, own)| folded(wanted) == folded(own))
            && self.takes_story(&planned.story)
            && self.filter.of_tests().iter().all(|(column, test)| {
                *column != "condition" || test.takes(planned.condition.as_deref().unwrap_or_default())
            })
    }
}

fn stories<'a>(choice: &Choice<'a>, fresh_from: i64) -> Vec<Story<'a>> {
    let (ledger, catalogue, verdicts) = (choice.ledger, &choice.ledger.catalogue, choice.verdicts());
    let (mut stories, mut story_of_condition) =
        (HashMap::<_, Story<'_>>::default(), HashMap::<_, Option<&str>>::default());
    for (project, planned) in
        choice.annotations().flat_map(|said| said.plan.iter().map(move |planned| (said.project.as_str(), planned)))
    {
        let (package, id) = (planned.package.as_deref(), planned.story.as_str());
        if let Some(condition) = &planned.condition {
            let only_story = story_of_condition.entry((project, condition.to_lowercase())).or_insert(Some(id));
            only_story.take_if(|other| !other.eq_ignore_ascii_case(id));
        }
        if choice.takes_planned(planned) {
            stories
                .entry((project, package.map(folded), id.to_lowercase()))
                .or_insert(Story { project, package, id, ..Story::default() })
                .plan
                .push(planned);
        }
    }
    let mut seen = HashMap::<_, Vec<Latest<'_>>>::default();
    let is_linked = |case: &u32| !ledger.subject(*case).story.is_empty() || !ledger.subject(*case).condition.is_empty();
    for result in
        (0..ledger.cases.len() as u32).filter(is_linked).filter_map(|case| latest(choice, &verdicts, case, fresh_from))
    {
        let Subject { project, package, story, condition, .. } = *result.subject;
        seen.entry((project, package, story, story.is_empty().then_some(condition))).or_default().push(result);
    }
    for ((project, package, story, condition), results) in seen {
        let (project, package) = (&catalogue[project], Some(&catalogue[package]));
        let by_condition = || *story_of_condition.get(&(project, catalogue[condition?].to_lowercase()))?;
        let Some(id) = catalogue.given(story).or_else(by_condition) else { continue };
        let (own, joined) = ((project, package.map(folded), id.to_lowercase()), (project, None, id.to_lowercase()));
        let key = if stories.contains_key(&joined) && !stories.contains_key(&own) { joined } else { own };
        let story = stories.entry(key).or_insert(Story { project, package, id, ..Story::default() });
        story.id = if story.plan.is_empty() { story.id.min(id) } else { story.id };
        story.package = story.package.and(package);
        story.results.extend(results);
    }
    let mut stories: Vec<Story<'_>> = stories.into_values().filter(|story| choice.takes_story(story.id)).collect();
    stories.sort_unstable_by_key(|story| (story.project, story.package, story.id));
    stories
}

impl<'a> Story<'a> {
    /// The planned ones, and those that tests name.
    fn conditions(&self, choice: &Choice<'a>) -> Vec<Condition<'a>> {
        let whole =
            self.plan.iter().copied().find(|planned| planned.condition.is_none()).filter(|_| self.plan.len() == 1);
        let listed = self.plan.iter().filter_map(|planned| Some((planned.condition.as_deref()?, *planned)));
        let mut conditions: HashMap<_, _> = listed
            .map(|(id, planned)| {
                (id.to_lowercase(), Condition { id: Some(id), planned: Some(planned), results: Vec::new() })
            })
            .collect();
        for result in &self.results {
            let id = choice.ledger.catalogue.given(result.subject.condition);
            let condition = conditions.entry(id.unwrap_or_default().to_lowercase()).or_insert(Condition {
                id,
                planned: whole,
                results: Vec::new(),
            });
            condition.id = if condition.planned == whole { condition.id.min(id) } else { condition.id };
            condition.results.push(*result);
        }
        let mut conditions: Vec<_> = conditions.into_values().collect();
        conditions.extend(conditions.is_empty().then_some(Condition { id: None, planned: whole, results: Vec::new() }));
        conditions.sort_unstable_by_key(|condition| condition.id);
        conditions
    }
}

impl Condition<'_> {
    /// One clean, fresh pass is enough, unless another test fails.
    fn standing(&self) -> Standing {
        let standings = || self.results.iter().map(|result| result.standing);
        match standings()
            .max()
            .filter(|worst| *worst == Standing::Failing)
            .or(standings().min())
            .unwrap_or(Standing::Gap)
        {
            Standing::Confirmed if !self.planned.is_some_and(|planned| planned.reviewed) => Standing::Unreviewed,
            standing => standing,
        }
    }
}

/// By status, each test in its worst variant.
fn counts<'a>(results: impl Iterator<Item = &'a Latest<'a>>) -> [u64; 3] {
    let (mut worst, mut counts) = (HashMap::<u32, usize>::default(), [0; 3]);
    for result in results {
        let rank = worst.entry(result.test).or_default();
        *rank = (*rank).max(if result.has_failed { 2 } else { usize::from(result.standing != Standing::Gap) });
    }
    worst.into_values().for_each(|rank| counts[[0, 2, 1][rank]] += 1);
    counts
}

pub(super) fn table<'a>(choice: &'a Choice<'a>, asked: &Coverage) -> Result<Table<'a>, Problem> {
    let fresh_from = choice.end().saturating_sub(age("fresh", &asked.fresh)?.as_micros().min(i64::MAX as u128) as i64);
    let (stories, catalogue) = (stories(&choice.of_any_story()?, fresh_from), &choice.ledger.catalogue);
    let mut rows: Vec<(usize, Option<Condition<'_>>)> = match asked.by {
        Grain::Story => (0..stories.len()).map(|story| (story, None)).collect(),
        Grain::Condition => (stories.iter().enumerate())
            .flat_map(|(number, story)| {
                story.conditions(choice).into_iter().map(move |condition| (number, Some(condition)))
            })
            .collect(),
    };
    rows.retain(|(story, condition)| {
        choice.status.is_none()
            || choice.takes_counts(counts(
                condition.as_ref().map_or(&stories[*story].results, |condition| &condition.results).iter(),
            ))
    });
    Ok(Table::new(rows, move |(story, condition)| {
        let story = &stories[*story];
        let all = if condition.is_some() { Vec::new() } else { story.conditions(choice) };
        let conditions = || condition.iter().chain(&all);
        let results = || conditions().flat_map(|condition| &condition.results);
        // What the plan does not ask for can fail a story, but not hold it back.
        let has_plan = conditions().any(|condition| condition.planned.is_some());
        let standings = conditions().map(|condition| (condition.standing(), condition.planned.is_some()));
        let weighed = standings.filter(|(standing, is_planned)| {
            *is_planned || *standing == Standing::Failing || (!has_plan && *standing != Standing::Gap)
        });
        let (state, why) = weighed.map(|(standing, _)| standing).max().unwrap_or(Standing::Gap).words();
        let named = || conditions().filter(|condition| condition.id.is_some());
        let count = |state: &str| named().filter(|condition| condition.standing().words().0 == state).count();
        let packages: Vec<&str> =
            BTreeSet::from_iter(results().map(|result| &catalogue[result.subject.package])).into_iter().collect();
        let [skipped, failed, passed] = counts(results());
        Covered {
            project: story.project,
            package: story.package.or(packages.first().copied().filter(|_| packages.len() == 1)),
            story: story.id,
            condition: condition.as_ref().and_then(|condition| condition.id),
            title: match condition {
                Some(condition) => condition.planned.and_then(|planned| planned.title.as_deref()),
                None => story.plan.iter().find_map(|planned| planned.story_title.as_deref()),
            },
            state,
            why,
            planned: has_plan,
            reviewed: has_plan
                && conditions().filter_map(|condition| condition.planned).all(|planned| planned.reviewed),
            conditions: named().count(),
            confirmed: count("confirmed"),
            unverified: count("unverified"),
            failing: count("failing"),
            gaps: count("gap"),
            tests: (skipped + failed + passed) as usize,
            passed,
            failed,
            skipped,
            packages,
            last_run_at: results().map(|result| Timestamp::from_micros(result.started_at)).max(),
        }
    }))
}
