//! What redaction took out, told without the values.

use serde::Serialize;
use serde_json::Value;
use testlake_proto::{Attempt, Capture, Run};

use crate::capture::Content;
use crate::masker::Numbers;
use crate::project::Project;
use crate::rules::{after, before};
use crate::span::{Rule, placeholders};

const CONTEXT_BYTES: usize = 32;

#[derive(Debug, Serialize)]
pub struct Finding {
    /// Empty for a field of the run.
    pub test_name: String,
    pub field: String,
    pub rule: String,
    /// The redacted text around the place.
    pub becomes: String,
}

struct Walk<'a> {
    test_name: &'a str,
    rules: foldhash::HashMap<usize, Rule>,
    project: &'a Project,
    findings: &'a mut Vec<Finding>,
}

pub(crate) fn of_run(run: &Run, numbers: &Numbers, project: &Project, findings: &mut Vec<Finding>) {
    Walk { test_name: "", rules: numbers.values().copied().collect(), project, findings }
        .value("run", &serde_json::to_value(run).unwrap_or_default());
}

pub(crate) fn of_attempt(attempt: &Attempt, numbers: &Numbers, project: &Project, findings: &mut Vec<Finding>) {
    let test_name = attempt.test.as_ref().map_or("", |test| &test.name);
    let mut walk = Walk { test_name, rules: numbers.values().copied().collect(), project, findings };
    walk.value("", &serde_json::to_value(Attempt { captures: Vec::new(), ..attempt.clone() }).unwrap_or_default());
    attempt.captures.iter().for_each(|capture| walk.capture(capture));
}

impl Walk<'_> {
    fn value(&mut self, field: &str, value: &Value) {
        match value {
            Value::String(text) => self.text(field, text),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(position, item)| self.value(&format!("{field}[{position}]"), item))
            }
            Value::Object(members) => members
                .iter()
                .for_each(|(name, member)| self.value(format!("{field}.{name}").trim_start_matches('.'), member)),
            _ => {}
        }
    }

    fn text(&mut self, field: &str, text: &str) {
        for (place, _) in placeholders(text) {
            let number =
                text[place.clone()].trim_end_matches('~').rsplit('-').next().and_then(|number| number.parse().ok());
            // One that was in the text already has no rule.
            let Some(rule) = number.and_then(|number| self.rules.get(&number)).copied() else { continue };
            let lead = before(text, place.start, CONTEXT_BYTES).rsplit('\n').next().unwrap_or_default();
            let trail = after(text, place.end, CONTEXT_BYTES).split('\n').next().unwrap_or_default();
            self.add(field, &rule.describe(self.project), [lead, &text[place], trail].concat());
        }
    }

    fn capture(&mut self, capture: &Capture) {
        let field = format!("capture {}", capture.name);
        let is_text = if let Content::Text(text) = Content::of(capture.content()) {
            self.text(&field, &text);
            true
        } else {
            false
        };
        for record in &capture.redactions {
            match (record.strip_prefix("header:"), record.as_str()) {
                (Some(header), _) => self.add(&field, "auth header", format!("{header} is removed")),
                (_, "region") => self.add(&field, "region", "painted over".into()),
                (_, "painted") => self.add(&field, "OCR", "painted over".into()),
                (_, "withheld_part") => self.add(&field, "withheld", "a part is left out".into()),
                (_, "scanned" | "unscanned") => {}
                (_, kind) if !is_text => self.add(&field, "inside the archive", format!("each {kind} is masked")),
                _ => {}
            }
        }
        if !capture.withheld.is_empty() {
            self.add(&field, "withheld", capture.withheld.clone());
        }
    }

    fn add(&mut self, field: &str, rule: &str, becomes: String) {
        self.findings.push(Finding {
            test_name: self.test_name.into(),
            field: field.into(),
            rule: rule.into(),
            becomes,
        });
    }
}
