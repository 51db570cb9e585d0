//! What a filter asks of one column.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Filter, Needle, folded, given};

#[derive(Clone, Debug)]
pub enum TextTest {
    Is(String),
    OneOf(Arc<BTreeSet<String>>),
    /// These three take any letter case, and hold their text folded.
    IsLike(String),
    StartsLike(String),
    Holds(Arc<Needle>),
    /// With or without its `@`.
    IsTag(String),
}

impl TextTest {
    pub fn among(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut texts = BTreeSet::from_iter(texts.into_iter().map(Into::into));
        if texts.len() == 1 { Self::Is(texts.pop_first().unwrap_or_default()) } else { Self::OneOf(texts.into()) }
    }

    pub fn takes(&self, text: &str) -> bool {
        match self {
            Self::Is(wanted) => text == wanted,
            Self::OneOf(wanted) => wanted.contains(text),
            Self::IsLike(wanted) => folded(text) == *wanted,
            Self::StartsLike(start) => folded(text).starts_with(start),
            Self::Holds(needle) => needle.is_in(text),
            Self::IsTag(tag) => text.strip_prefix('@').unwrap_or(text) == tag,
        }
    }

    /// All that it takes, where those can be listed.
    pub fn listed(&self) -> Option<Vec<&str>> {
        match self {
            Self::OneOf(texts) => Some(texts.iter().map(String::as_str).collect()),
            _ => self.exact().map(|text| vec![text]),
        }
    }

    pub fn exact(&self) -> Option<&str> {
        if let Self::Is(text) = self { Some(text) } else { None }
    }
}

type Tests = Vec<(&'static str, TextTest)>;

fn test(column: &'static str, value: &Option<String>, test: fn(&str) -> TextTest) -> Option<(&'static str, TextTest)> {
    Some((column, test(given(value)?)))
}

fn is((column, value): (&'static str, &Option<String>)) -> Option<(&'static str, TextTest)> {
    test(column, value, |text| TextTest::Is(text.into()))
}

impl Filter {
    /// For any row.
    pub fn of_runs(&self) -> Tests {
        let columns = [
            ("run_id", &self.run_id),
            ("project", &self.project),
            ("package", &self.package),
            ("commit", &self.commit),
            ("branch", &self.branch),
        ];
        columns.into_iter().filter_map(is).collect()
    }

    /// For an attempt, a step or a capture.
    pub fn of_tests(&self) -> Tests {
        let tests = [
            is(("variant", &self.variant)),
            test("story", &self.story_ref, |story| TextTest::IsLike(folded(story))),
            test("condition", &self.condition_prefix, |start| TextTest::StartsLike(folded(start))),
            test("tags", &self.tag, |tag| TextTest::IsTag(tag.trim_start_matches('@').into())),
        ];
        tests.into_iter().flatten().collect()
    }

    pub fn of_steps(&self) -> Tests {
        let tests = [
            test("type", &self.step_type, |name| TextTest::IsLike(folded(name))),
            test("url", &self.domain, |part| TextTest::Holds(Needle::new(part).into())),
        ];
        tests.into_iter().flatten().collect()
    }
}
