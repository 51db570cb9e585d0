//! One TanCat sidecar: the latest execution of one test.

use std::collections::BTreeMap;

use serde_json::Value;
use testlake_proto::{Attempt, Capture, FAILED, Outcome, PASSED, RUNNING, SKIPPED, Step, Test, Timestamp};
use xxhash_rust::xxh3::xxh3_128;

use super::json::{self, Loose};
use super::{ReportError, outcome};
use crate::import::{Collector, file_name};
use crate::labels::fill;

const BROWSERS: [&str; 3] = ["chromium", "firefox", "webkit"];

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let sidecar = json::read_whole(&out.report.path)?;
    let (test, steps) = (&sidecar["test"], sidecar["steps"].list());
    let mut attempt = named(test["name"].str());
    let reference = |key: &str| Some(test[key].text()).filter(|reference| reference != "unknown").unwrap_or_default();
    let described = attempt.test.get_or_insert_default();
    (described.story, described.condition) = (reference("story_ref"), reference("condition_ref"));
    attempt.attributes = facts(&sidecar, &["journey", "page_expectations"]);
    attempt.attributes.extend(sidecar["run_history"].entries().chain(facts(test, &["verification"])));
    attempt.attributes.extend(sidecar["page"].entries().map(|(name, value)| (format!("page_{name}"), value)));
    for (index, entry) in (0..).zip(steps) {
        attempt.steps.push(step(index, entry));
        if let Some(path) = entry["screenshot"].as_str() {
            attempt
                .captures
                .extend(out.attach(path, Capture { step: Some(index), phase: "after".into(), ..Capture::default() }));
        }
    }
    let mut result = outcome(status(test["status"].str()), test["duration_s"].number().map(milliseconds));
    if result.status == PASSED && attempt.steps.iter().any(|step| step.reason == "partial_pass") {
        result.reason = "partial_pass".into();
    } else if result.status == FAILED {
        result.error =
            attempt.steps.iter().find(|step| !step.error.is_empty()).map(|step| step.error.clone()).unwrap_or_default();
    }

    // A temporary copy's own name says nothing.
    let package = out
        .folder()
        .parent()
        .filter(|package| out.folder().ends_with("evidence") && !(out.report.is_copy && **package == *out.report.root));
    out.run.package = package.map(file_name).unwrap_or_default();
    let first_screenshot = steps.iter().find_map(|step| step["screenshot"].as_str());
    attempt.started_at = first_screenshot.and_then(taken_at);
    out.run.cut_off = result.status == RUNNING;
    // The counter goes up when the test ends.
    let execution =
        sidecar["run_history"]["total_runs"].number().unwrap_or_default() + f64::from(u8::from(out.run.cut_off));
    out.identity =
        first_screenshot.map(|screenshot| xxh3_128(format!("{} {execution} {screenshot}", out.run.package).as_bytes()));
    attempt.result = Some(result);
    if let Some(history) = &out.report.history {
        history.join(&mut attempt, &mut out.run);
    }
    out.attempt(attempt)
}

/// pytest's name, with its browser as the variant.
pub(super) fn named(name: &str) -> Attempt {
    let (function, suffix) = name.strip_suffix(']').and_then(|name| name.split_once('[')).unwrap_or((name, ""));
    let mut parameters: Vec<&str> = suffix.split('-').collect();
    let browser =
        parameters.iter().position(|part| BROWSERS.contains(part)).map(|position| parameters.remove(position));
    let name = match browser {
        None => name.into(),
        Some(_) if parameters.is_empty() => function.into(),
        Some(_) => format!("{function}[{}]", parameters.join("-")),
    };
    Attempt {
        test: Some(Test { name, ..Test::default() }),
        variant: browser.unwrap_or_default().into(),
        ..Attempt::default()
    }
}

pub(super) fn status(word: &str) -> (&'static str, &'static str) {
    match word.to_ascii_lowercase().as_str() {
        PASSED => (PASSED, ""),
        "partial_pass" => (PASSED, "partial_pass"),
        FAILED => (FAILED, ""),
        "error" => (FAILED, "error"),
        RUNNING => (RUNNING, ""),
        _ => (SKIPPED, ""),
    }
}

pub(super) fn milliseconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e3
}

fn step(index: u32, entry: &Value) -> Step {
    let result = if entry["result"].is_object() { &entry["result"] } else { entry };
    let Outcome { status, reason, .. } = outcome(status(result["status"].str()), None);
    let mut attributes = facts(entry, &["element", "frame_url", "frame_doc_width", "frame_doc_height"]);
    let kept = [
        "run_count",
        "matched_text",
        "failure_note",
        "diagnosis",
        "fallback_chain",
        "page_mismatch",
        "navigation",
        "off_course",
    ];
    attributes.extend(facts(result, &kept));
    let mut step = Step {
        index: Some(index),
        r#type: entry["type"].text(),
        label: entry["label"].text(),
        locator: entry["locator"].text(),
        value: entry["value"].text(),
        url: entry["url"].text(),
        status,
        reason,
        duration_ms: result["elapsed_ms"].number().filter(|elapsed| *elapsed > 0.0),
        error: result["error"].text(),
        attributes,
        ..Step::default()
    };
    if step.status == FAILED {
        fill(&mut step.error, result["failure_note"].str());
    }
    step
}

fn facts(object: &Value, keys: &[&str]) -> BTreeMap<String, String> {
    let facts = keys.iter().map(|key| (key.to_string(), object[key].text()));
    facts.filter(|(_, value)| !["", "{}", "[]"].contains(&value.as_str())).collect()
}

/// The seconds at the end of a screenshot's name are a sidecar's only clock.
fn taken_at(screenshot: &str) -> Option<Timestamp> {
    let seconds = screenshot.rsplit_once('.')?.0.rsplit_once('_')?.1.parse::<u32>().ok()?;
    Some(Timestamp { seconds: seconds.into(), nanos: 0 })
}
