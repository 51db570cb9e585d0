//! A project's own rules, as they are written and as they are applied.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use testlake_proto::Region;

use crate::names::{secret_name, words};
use crate::rules::{line_around, line_before, value_at};
use crate::span::{Kind, Rule, Span};

pub(crate) static BUILT_IN: LazyLock<Project> = LazyLock::new(Project::default);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectRules {
    inputs: Inputs,
    /// Names whose values are secret.
    fields: Vec<String>,
    /// By name. The first group is masked if there is one, and otherwise the whole match.
    patterns: BTreeMap<String, String>,
    regions: Vec<RegionRule>,
    except_fields: Vec<String>,
    except_patterns: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Inputs {
    #[default]
    All,
    Sensitive,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct RegionRule {
    /// A pattern for the names of the captures; all of them when absent.
    #[serde(default)]
    captures: String,
    x: u32,
    y: u32,
    width: u32,
    height: u32,
}

/// The rules of every project that has any.
#[derive(Debug, Default)]
pub struct Rulebook {
    written: BTreeMap<String, ProjectRules>,
    projects: BTreeMap<String, Project>,
}

impl Rulebook {
    /// The error names the project and the rule.
    pub fn new(written: BTreeMap<String, ProjectRules>) -> Result<Self, String> {
        let compile = |(name, rules): (&String, &ProjectRules)| {
            Ok((name.clone(), Project::new(rules).map_err(|cause| format!("projects.{name}.redaction.{cause}"))?))
        };
        Ok(Self { projects: written.iter().map(compile).collect::<Result<_, String>>()?, written })
    }

    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        Self::new(serde_json::from_slice(json).map_err(|cause| cause.to_string())?)
    }

    pub fn written(&self) -> &BTreeMap<String, ProjectRules> {
        &self.written
    }

    /// With the rules of `stated`'s projects in place of their own.
    pub fn written_with(&self, stated: &Self) -> BTreeMap<String, ProjectRules> {
        self.written.clone().into_iter().chain(stated.written.clone()).collect()
    }

    pub(crate) fn of(&self, project: &str) -> &Project {
        self.projects.get(project).unwrap_or(&BUILT_IN)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Project {
    /// Tells apart what was found clean under other rules. 0 for the built-in ones.
    pub(crate) stamp: u64,
    pub(crate) keeps_plain_input: bool,
    fields: Names,
    except_fields: Names,
    patterns: Vec<(String, Regex)>,
    except_patterns: Vec<Regex>,
    regions: Vec<(Regex, Region)>,
}

impl Project {
    fn new(rules: &ProjectRules) -> Result<Self, String> {
        let regex = |rule: String, source: &str| {
            // The library's message quotes the pattern on the lines before the cause.
            let cause =
                |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            Regex::new(source).map_err(|error| format!("{rule}: {}", cause(error)))
        };
        let finder = |rule: String, source: &str| match regex(rule.clone(), source)? {
            found if found.is_match("") => Err(format!("{rule}: it matches empty text")),
            found => Ok(found),
        };
        let region = |(position, rule): (usize, &RegionRule)| {
            let RegionRule { ref captures, x, y, width, height } = *rule;
            if width == 0 || height == 0 {
                return Err(format!("regions[{position}]: it has no area"));
            }
            Ok((regex(format!("regions[{position}].captures"), captures)?, Region { x, y, width, height }))
        };
        let patterns =
            rules.patterns.iter().map(|(name, source)| Ok((name.clone(), finder(format!("patterns.{name}"), source)?)));
        let exceptions = rules.except_patterns.iter().enumerate();
        Ok(Self {
            stamp: RandomState::default().hash_one(0) | 1,
            keeps_plain_input: rules.inputs == Inputs::Sensitive,
            fields: Names::new("fields", &rules.fields)?,
            except_fields: Names::new("except_fields", &rules.except_fields)?,
            patterns: patterns.collect::<Result<_, String>>()?,
            except_patterns: exceptions
                .map(|(at, source)| finder(format!("except_patterns[{at}]"), source))
                .collect::<Result<_, _>>()?,
            regions: rules.regions.iter().enumerate().map(region).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.stamp == 0
    }

    /// Whether a name, a locator or a label holds one of the project's fields.
    pub(crate) fn is_field(&self, description: &str) -> bool {
        self.fields.find(description).next().is_some()
    }

    /// The kind of secret that an entry of a map holds.
    pub(crate) fn secret_entry(&self, name: &str, value: &str) -> Option<Kind> {
        let is_working_folder = name.ends_with("PWD") && (value.starts_with('/') || value.get(1..3) == Some(":\\"));
        let is_excepted = || is_working_folder || self.except_fields.find(name).any(|found| found.len() == name.len());
        secret_name(name).filter(|_| !is_excepted()).or_else(|| self.is_field(name).then_some(Kind::Custom))
    }

    pub(crate) fn pattern_name(&self, position: usize) -> &str {
        self.patterns.get(position).map_or("", |(name, _)| name)
    }

    pub(crate) fn regions(&self, capture: &str) -> impl Iterator<Item = Region> {
        self.regions.iter().filter(move |(names, _)| names.is_match(capture)).map(|(_, region)| *region)
    }

    pub(crate) fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    /// Takes out of the built-in rules' `spans` what the project lets pass.
    pub(crate) fn except(&self, text: &str, spans: &mut Vec<Span>) {
        if self.is_built_in() {
            return;
        }
        spans.retain(|span| {
            let name = line_before(text, span.range.start).trim_end_matches([' ', '\t', ':', '=', '"', '\'', '>']);
            let line = line_around(text, &span.range);
            let covers = |found: regex::Match<'_>| {
                line.start + found.start() <= span.range.start && span.range.end <= line.start + found.end()
            };
            let is_excepted = self
                .except_fields
                .find(name)
                .any(|found| found.end == name.len() && !name[..found.start].ends_with(['_', '-']))
                || self.except_patterns.iter().any(|exception| exception.find_iter(&text[line.clone()]).any(covers));
            !is_excepted && (span.kind != Kind::Input || !self.keeps_plain_input)
        });
    }

    pub(crate) fn find(&self, text: &str, spans: &mut Vec<Span>) {
        let mut position = 0;
        for name in self.fields.find(text) {
            if let Some(value) = (name.start >= position).then(|| value_at(text, &name)).flatten() {
                position = value.end;
                spans.push(Span::new(value, Kind::Custom).by(Rule::Field));
            }
        }
        for (position, (_, pattern)) in self.patterns.iter().enumerate() {
            let found = pattern.captures_iter(text).map(|found| found.get(1).unwrap_or(found.get_match()).range());
            spans.extend(found.map(|range| Span::new(range, Kind::Custom).by(Rule::Pattern(position))));
        }
    }
}

/// Names in any of their spellings: `staff_id` is also `staffId` and `Staff ID`.
#[derive(Debug, Default)]
struct Names(Option<Regex>);

impl Names {
    fn new(rule: &str, names: &[String]) -> Result<Self, String> {
        if let Some(position) = names.iter().position(|name| words(name).is_empty()) {
            return Err(format!("{rule}[{position}]: it has no letter"));
        }
        let spelling = |name: &String| {
            name.chars().filter(|letter| letter.is_alphanumeric()).map(String::from).collect::<Vec<_>>().join("[-_. ]?")
        };
        let mut spellings: Vec<String> = names.iter().map(spelling).collect();
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let finder =
            (!names.is_empty()).then(|| RegexBuilder::new(&spellings.join("|")).case_insensitive(true).build());
        finder.transpose().map(Self).map_err(|_| format!("{rule}: there are too many"))
    }

    /// Whole words only.
    fn find(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let is_border = |at: usize| match text[..at].chars().next_back().zip(text[at..].chars().next()) {
            Some((before, after)) => {
                !before.is_alphabetic() || !after.is_alphabetic() || (before.is_lowercase() && after.is_uppercase())
            }
            None => true,
        };
        let found = self.0.iter().flat_map(move |finder| finder.find_iter(text)).map(|found| found.range());
        found.filter(move |range| is_border(range.start) && is_border(range.end))
    }
}
