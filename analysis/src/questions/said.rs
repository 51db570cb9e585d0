//! Lists of what people have said: the quarantine, the plan, aliases, owners and baselines.

use testlake_proto::{Timestamp, given};

use super::TestColumns;
use super::flaky::is_broken;
use crate::table::row;
use crate::{Annotations, Choice, Quarantined, Table};

row!(struct InQuarantine {
    ..test: TestColumns<'a>,
    file: Option<&'a str>,
    broken: bool,
    reason: &'a str,
    added_at: Timestamp,
    expires_at: Timestamp,
});

row!(
    struct InPlan {
        project: &'a str,
        package: Option<&'a str>,
        story: &'a str,
        story_title: Option<&'a str>,
        condition: Option<&'a str>,
        title: Option<&'a str>,
        reviewed: bool,
    }
);

row!(
    struct Alias {
        project: &'a str,
        former_test_id: &'a str,
        test_id: &'a str,
        test_name: Option<&'a str>,
    }
);

row!(
    struct Accepted {
        project: &'a str,
        test_id: &'a str,
        test_name: Option<&'a str>,
        variant: &'a str,
        name: Option<&'a str>,
        run_id: &'a str,
        digest: &'a str,
    }
);

impl<'a> Choice<'a> {
    pub(super) fn quarantine(&self, case: u32) -> Option<&'a Quarantined> {
        let (ledger, subject) = (self.ledger, self.ledger.subject(case));
        let annotations = ledger.annotations(subject.project)?;
        annotations.quarantine.iter().rfind(|entry| {
            annotations.present_id(&entry.test_id) == ledger.present_id(case)
                && entry.variant.as_deref().is_none_or(|variant| variant == &ledger.catalogue[subject.variant])
                && (entry.added_at.micros()..entry.expires_at.micros()).contains(&self.end())
        })
    }

    pub(super) fn annotations(&self) -> impl Iterator<Item = &'a Annotations> {
        self.ledger
            .annotations
            .iter()
            .filter(|annotations| given(&self.filter.project).is_none_or(|project| project == annotations.project))
    }

    /// Those with an attempt that it takes, in the order of their names.
    fn cases(&self, cases: impl Iterator<Item = u32>) -> Vec<u32> {
        let mut cases: Vec<u32> =
            cases.filter(|case| self.ledger.history(*case).iter().any(|mark| self.takes_mark(*mark))).collect();
        cases.sort_by_key(|case| self.ledger.name(*case));
        cases.dedup();
        cases
    }
}

pub(super) fn quarantine<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let ledger = choice.ledger;
    let listed =
        |said: &'a Annotations| said.quarantine.iter().flat_map(|entry| ledger.cases_of(&said.project, &entry.test_id));
    let cases = choice.cases(choice.annotations().flat_map(listed).copied());
    let (entries, verdicts) =
        (cases.into_iter().filter_map(|case| Some((case, choice.quarantine(case)?))), choice.verdicts());
    Table::new(entries.collect(), move |(case, entry)| InQuarantine {
        test: ledger.test_columns(*case),
        file: ledger.catalogue.given(ledger.subject(*case).file),
        broken: is_broken(ledger, &choice.history(*case), &verdicts),
        reason: &entry.reason,
        added_at: entry.added_at,
        expires_at: entry.expires_at,
    })
}

pub(super) fn plan<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let rows =
        choice.annotations().flat_map(|annotations| annotations.plan.iter().map(move |planned| (annotations, planned)));
    Table::new(rows.filter(|(_, planned)| choice.takes_planned(planned)).collect(), |(annotations, planned)| InPlan {
        project: &annotations.project,
        package: planned.package.as_deref(),
        story: &planned.story,
        story_title: planned.story_title.as_deref(),
        condition: planned.condition.as_deref(),
        title: planned.title.as_deref(),
        reviewed: planned.reviewed,
    })
}

pub(super) fn aliases<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let rows =
        choice.annotations().flat_map(|annotations| annotations.aliases.iter().map(move |alias| (annotations, alias)));
    Table::new(rows.collect(), move |(annotations, (former, present))| Alias {
        project: &annotations.project,
        former_test_id: former,
        test_id: present,
        test_name: choice
            .ledger
            .cases_of(&annotations.project, present)
            .first()
            .map(|case| choice.ledger.name(*case)[2]),
    })
}

pub(super) fn owners<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    Table::new(choice.cases(0..choice.ledger.cases.len() as u32), |case| choice.ledger.test_columns(*case))
}

pub(super) fn baselines<'a>(choice: &'a Choice<'a>) -> Table<'a> {
    let rows = choice
        .annotations()
        .flat_map(|annotations| annotations.baselines.iter().map(move |baseline| (annotations, baseline)));
    Table::new(rows.collect(), move |(annotations, baseline)| Accepted {
        project: &annotations.project,
        test_id: annotations.present_id(&baseline.test_id),
        test_name: choice
            .ledger
            .cases_of(&annotations.project, &baseline.test_id)
            .first()
            .map(|case| choice.ledger.name(*case)[2]),
        variant: &baseline.variant,
        name: baseline.name.as_deref(),
        run_id: &baseline.run_id,
        digest: &baseline.digest,
    })
}
