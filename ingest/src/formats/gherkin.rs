//! What a Cucumber stream declares before it runs: features, pickles and hooks. It is held compactly, since all of it
//! comes before the first result.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;
use testlake_proto::{Attempt, Step, Test};
use testlake_redact::is_secret_name;

use super::json::Loose;
use super::{LEVELS, sdods};
use crate::import::{Collector, hash};

pub(super) type Id = u64;

pub(super) fn id(value: &Value) -> Id {
    hash(&[&value.text()])
}

#[derive(Default)]
pub(super) struct Gherkin {
    scenarios: HashMap<Id, Scenario>,
    rows: HashMap<Id, Row>,
    keywords: HashMap<Id, Rc<str>>,
    spellings: HashMap<String, Rc<str>>,
    pub(super) pickles: HashMap<Id, Rc<Pickle>>,
}

struct Scenario {
    suite: Rc<str>,
    name: String,
    line: u32,
}

struct Row {
    /// From 1, across a scenario's tables.
    number: usize,
    line: u32,
    cells: Vec<(String, String)>,
}

#[derive(Default)]
pub(super) struct Pickle {
    test: Test,
    variant: String,
    parameters: Vec<(String, String)>,
    /// The cells of its data tables that stand under or beside a secret's name.
    hide: Vec<String>,
    pub(super) steps: Vec<PickleStep>,
    pub(super) runner_project: String,
    pub(super) line: u32,
}

pub(super) struct PickleStep {
    pub(super) id: Id,
    label: Box<str>,
    argument: Box<str>,
}

impl Gherkin {
    pub(super) fn add_document(&mut self, document: &Value) {
        self.add_group(&document["feature"], document["feature"]["name"].str().into());
    }

    fn add_group(&mut self, group: &Value, suite: Rc<str>) {
        for child in group["children"].list() {
            let (rule, scenario) = (&child["rule"], &child["scenario"]);
            if rule.is_object() {
                self.add_group(rule, format!("{suite}{LEVELS}{}", rule["name"].str()).into());
            }
            for step in child["background"]["steps"].list().iter().chain(scenario["steps"].list()) {
                let keyword =
                    self.spellings.entry(step["keyword"].text()).or_insert_with(|| step["keyword"].str().into());
                self.keywords.insert(id(&step["id"]), keyword.clone());
            }
            let tables = scenario["examples"].list().iter();
            let rows =
                tables.flat_map(|table| table["tableBody"].list().iter().map(move |row| (&table["tableHeader"], row)));
            for (number, (header, row)) in (1..).zip(rows) {
                self.rows.insert(
                    id(&row["id"]),
                    Row { number, line: line(row), cells: cells(header).zip(cells(row)).collect() },
                );
            }
            self.scenarios.insert(
                id(&scenario["id"]),
                Scenario { suite: suite.clone(), name: scenario["name"].text(), line: line(scenario) },
            );
        }
    }

    pub(super) fn add_pickle(&mut self, pickle: &Value, out: &mut Collector<'_>) {
        let nodes = pickle["astNodeIds"].list();
        let (scenario, row) = (
            nodes.first().and_then(|node| self.scenarios.get(&id(node))),
            nodes.last().and_then(|node| self.rows.get(&id(node))),
        );
        // playwright-bdd puts its project before the path.
        let uri = pickle["uri"].str();
        let (runner_project, file) = uri.strip_prefix('[').and_then(|uri| uri.split_once("]:")).unwrap_or(("", uri));
        let file = file.replace('\\', "/");
        let suite = scenario.map(|scenario| &*scenario.suite).filter(|suite| !suite.is_empty()).unwrap_or(&file).into();
        let tags = pickle["tags"].list().iter().map(|tag| tag["name"].text()).collect();
        let mut known = Pickle {
            test: Test { suite, name: pickle["name"].text(), file, tags, ..Test::default() },
            variant: runner_project.into(),
            runner_project: runner_project.into(),
            parameters: row.map(|row| row.cells.clone()).unwrap_or_default(),
            line: row.map(|row| row.line).or(scenario.map(|scenario| scenario.line)).unwrap_or_default(),
            ..Pickle::default()
        };
        if let Some(project) = sdods::Project::of(runner_project, &known.test.tags, out) {
            let name = scenario.map_or(&known.test.name, |scenario| &scenario.name);
            known.test.id = project.fingerprint(&known.test.file, name, row.map(|row| row.number));
            known.variant = project.variant;
        }
        for step in pickle["steps"].list() {
            let keyword = self.keywords.get(&id(&step["astNodeIds"][0])).map_or("", |keyword| keyword);
            let argument = argument(&step["argument"], &mut known.hide).into();
            known.steps.push(PickleStep {
                id: id(&step["id"]),
                label: format!("{keyword}{}", step["text"].str()).into(),
                argument,
            });
        }
        known.steps.shrink_to_fit();
        known.test.occurrence = out.next_occurrence(&known.attempt());
        self.pickles.insert(id(&pickle["id"]), known.into());
    }
}

impl Pickle {
    /// With its steps, which have no status yet.
    pub(super) fn attempt(&self) -> Attempt {
        let step = |(index, step): (u32, &PickleStep)| {
            let attributes = (!step.argument.is_empty())
                .then(|| ("argument".into(), step.argument.to_string()))
                .into_iter()
                .collect();
            Step {
                index: Some(index),
                r#type: "step".into(),
                label: step.label.to_string(),
                attributes,
                ..Step::default()
            }
        };
        Attempt {
            test: Some(self.test.clone()),
            variant: self.variant.clone(),
            parameters: self.parameters.iter().cloned().collect(),
            hide: self.hide.clone(),
            steps: (0..).zip(&self.steps).map(step).collect(),
            ..Attempt::default()
        }
    }
}

fn line(node: &Value) -> u32 {
    node["location"]["line"].number().unwrap_or_default() as u32
}

fn cells(row: &Value) -> impl Iterator<Item = String> {
    row["cells"].list().iter().map(|cell| cell["value"].text())
}

/// A doc string or a data table as text.
fn argument(argument: &Value, hide: &mut Vec<String>) -> String {
    let table: Vec<Vec<String>> = argument["dataTable"]["rows"].list().iter().map(|row| cells(row).collect()).collect();
    let mut text = argument["docString"]["content"].text();
    for (number, row) in table.iter().enumerate() {
        for (column, cell) in row.iter().enumerate() {
            let names = [table[0].get(column).filter(|_| number > 0), row.first().filter(|_| column > 0)];
            hide.extend(names.into_iter().flatten().any(|name| is_secret_name(name)).then(|| cell.clone()));
        }
        text.push_str(&format!("| {} |\n", row.join(" | ")));
    }
    text
}
