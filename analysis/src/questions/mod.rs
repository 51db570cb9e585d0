//! The answers. Each is one function, behind its command, its route and its SQL view.

mod attempts;
mod coverage;
mod drift;
mod failures;
mod flaky;
mod said;
mod trend;

use testlake_proto::{Blame, Coverage, History, Problem, ProblemKind, Show, Timestamp, Trend, given};

use crate::ledger::{Mark, by_run};
use crate::table::row;
use crate::{Choice, Ledger, Table};

#[derive(Clone, Debug)]
pub enum Analysis {
    /// Each failed attempt.
    Verdicts(Blame),
    Flaky,
    Failures(Blame),
    /// Each attempt of the test with this id or name.
    History(String, History),
    Trend(Trend),
    Coverage(Coverage),
    Quarantine,
    Plan,
    Aliases,
    Owners,
    Baselines,
}

impl Analysis {
    pub fn table<'a>(&'a self, choice: &'a Choice<'a>) -> Result<Table<'a>, Problem> {
        Ok(match self {
            Self::Verdicts(blame) => attempts::verdicts(choice, blame),
            Self::Flaky => flaky::table(choice),
            Self::Failures(blame) => failures::table(choice, blame),
            Self::History(test, asked) => attempts::history(choice, choice.find_test(test)?, asked),
            Self::Trend(Trend { show: Show::Slower, .. }) => drift::slower(choice),
            Self::Trend(Trend { show: Show::Stopped, .. }) => drift::stopped(choice),
            Self::Trend(asked) => trend::table(choice, asked),
            Self::Coverage(asked) => coverage::table(choice, asked)?,
            Self::Quarantine => said::quarantine(choice),
            Self::Plan => said::plan(choice),
            Self::Aliases => said::aliases(choice),
            Self::Baselines => said::baselines(choice),
            Self::Owners => said::owners(choice),
        })
    }
}

row!(
    struct TestColumns {
        project: &'a str,
        package: &'a str,
        test_id: &'a str,
        suite: Option<&'a str>,
        test_name: &'a str,
        variant: &'a str,
        owners: &'a [String],
    }
);

fn letters(failures: &[bool]) -> String {
    failures.iter().map(|has_failed| if *has_failed { 'F' } else { 'P' }).collect()
}

impl Ledger {
    /// The tries of the latest run there that did not skip it.
    fn latest_on_default<'a>(&self, history: &'a [Mark]) -> Option<&'a [Mark]> {
        by_run(history)
            .rev()
            .find(|tries| self.run(tries[0].run).branch.is_none() && !tries.iter().all(|mark| mark.is_skip()))
    }

    /// As it was last described.
    fn test_columns(&self, case: u32) -> TestColumns<'_> {
        let (catalogue, subject) = (&self.catalogue, self.subject(case));
        TestColumns {
            project: &catalogue[subject.project],
            package: &catalogue[subject.package],
            test_id: self.present_id(case),
            suite: catalogue.given(subject.suite),
            test_name: &catalogue[subject.name],
            variant: &catalogue[subject.variant],
            owners: self.owners(case),
        }
    }

    fn present_id(&self, case: u32) -> &str {
        let (subject, own_id) = (self.subject(case), &self.catalogue[self.subject(case).test_id]);
        self.annotations(subject.project).map_or(own_id, |annotations| annotations.present_id(own_id))
    }

    /// What settles the order of rows that are otherwise level.
    fn name(&self, case: u32) -> [&str; 5] {
        let subject = self.subject(case);
        [subject.project, subject.package, subject.name, subject.test_id, subject.variant]
            .map(|text| &self.catalogue[text])
    }

    fn run_id(&self, run: u32) -> &str {
        &self.catalogue[self.run(run).origin.run_id]
    }

    fn run_time(&self, run: u32) -> Timestamp {
        Timestamp::from_micros(self.run(run).started_at)
    }
}

impl<'a> Choice<'a> {
    /// The cases of the test with this id, or of the only chosen one with this name.
    fn find_test(&self, test: &str) -> Result<&'a [u32], Problem> {
        let (ledger, catalogue) = (self.ledger, &self.ledger.catalogue);
        let by_id = match (given(&self.filter.project), ledger.cases_of_test.get(test).map(Vec::as_slice)) {
            (_, Some([only])) => only,
            (Some(project), _) => ledger.cases_of(project, test),
            (None, Some(_)) => {
                return Err(ProblemKind::Ambiguous.because(format!("several projects have the test {test}; name one")));
            }
            (None, None) => &[],
        };
        if !by_id.is_empty() {
            return Ok(by_id);
        }
        let is_chosen = |case: &u32| {
            let places = [&self.filter.project, &self.filter.package].into_iter().zip(ledger.name(*case));
            places.into_iter().all(|(wanted, own)| given(wanted).is_none_or(|wanted| wanted == own))
        };
        let named = |is_alike: &dyn Fn(&str) -> bool| {
            let subjects = catalogue
                .subjects
                .iter()
                .zip(&ledger.case_of_subject)
                .filter(|(subject, case)| **case != u32::MAX && is_alike(&catalogue[subject.name]));
            let mut cases: Vec<u32> = subjects.map(|(_, case)| *case).filter(is_chosen).collect();
            cases.sort_by_key(|case| ledger.name(*case));
            cases.dedup_by_key(|case| ledger.cases[*case as usize].test);
            cases
        };
        let listed = |cases: &[u32]| {
            let described = |case: &u32| {
                let [_, package, name, test_id, _] = ledger.name(*case);
                format!("{test_id} ({package}: {name})")
            };
            cases.iter().take(5).map(described).collect::<Vec<_>>().join(", ")
        };
        match &named(&|name| name == test)[..] {
            [case] => Ok(ledger.variants(*case)),
            [] => {
                let alike = named(&|name| name.to_lowercase().contains(&test.to_lowercase()));
                let hint = if alike.is_empty() {
                    "`flaky` and `search --format json` give each test_id".into()
                } else {
                    format!("alike are {}", listed(&alike))
                };
                Err(ProblemKind::NotFound
                    .because(format!("there is no test {test:?}; give its test_id or its whole name; {hint}")))
            }
            several => Err(ProblemKind::Ambiguous.because(format!(
                "{} tests are named {test:?}; give one test_id: {}",
                several.len(),
                listed(several)
            ))),
        }
    }

    /// The project and the id of the test with this id or name.
    pub fn identify(&self, test: &str) -> Result<(String, String), Problem> {
        let (ledger, cases) = (self.ledger, self.find_test(test)?);
        let Some(&case) = cases.iter().find(|case| !self.history(**case).is_empty()) else {
            let variants: Vec<&str> = cases.iter().map(|case| ledger.name(*case)[4]).collect();
            let [project, package, ..] = ledger.name(cases[0]);
            return Err(ProblemKind::NotFound
                .because(format!("the test {test:?} is in {project}/{package}, with the variants {variants:?}")));
        };
        let mut own =
            ledger.catalogue.subjects.iter().zip(&ledger.case_of_subject).filter(|(_, own)| cases.contains(own));
        let named = own
            .find(|(subject, _)| &ledger.catalogue[subject.name] == test)
            .map(|(subject, _)| &ledger.catalogue[subject.test_id]);
        let test_id = named.unwrap_or(test);
        Ok((ledger.catalogue[ledger.subject(case).project].into(), test_id.into()))
    }
}
