//! A manual pass: `manual-pass.json` and the files that it names. `docs/manual-passes.md` describes it.

use serde_json::Value;
use testlake_proto::{Attempt, Capture, FAILED, Outcome, PASSED, Run, SKIPPED, Step, Test, Timestamp};

use super::json::{self, Loose};
use super::{ReportError, outcome};
use crate::import::{Collector, hash};

/// The key that names files, and their kind of capture.
const FILES: [(&str, &str); 6] = [
    ("screenshot", "screenshot"),
    ("screenshots", "screenshot"),
    ("har", "har"),
    ("console", "console"),
    ("clip", "video"),
    ("files", "file"),
];

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let document = json::read_whole(&out.report.path)?;
    let (pass, cases) = (&document["manual_pass"], document["cases"].list());
    if !pass.is_object() {
        return Err("the key manual_pass is missing".into());
    }
    // A pass that is edited and sent again is the same source, so its unchanged cases count once.
    out.identity = pass.get("id").map(|id| hash(&[&id.text()]).into());
    out.run = Run {
        id: pass["id"].text(),
        project: pass["project"].text(),
        package: pass["package"].text(),
        commit: pass["commit"].text(),
        branch: pass["branch"].text(),
        started_at: time(pass, "started_at").map_err(|cause| format!("manual_pass.{cause}"))?,
        finished_at: time(pass, "finished_at").map_err(|cause| format!("manual_pass.{cause}"))?,
        environment: document["environment"].entries().collect(),
        ..Run::default()
    };
    let Some(last) = cases.len().checked_sub(1) else { return Err("cases is missing or empty".into()) };
    // The files of the whole pass go where someone will look for them.
    let host = cases.iter().position(|case| verdict(case).is_ok_and(|(status, _)| status == FAILED)).unwrap_or(last);
    for (position, case) in cases.iter().enumerate() {
        let mut attempt = attempt(case, out).map_err(|cause| format!("cases[{position}].{cause}"))?;
        attempt.variant =
            document["environment"]["browser"].str().split_whitespace().next().unwrap_or_default().to_lowercase();
        if position == host {
            attach(&document, None, &mut attempt, out);
        }
        out.test(vec![attempt])?;
    }
    Ok(())
}

fn attempt(case: &Value, out: &mut Collector<'_>) -> Result<Attempt, String> {
    let tags = case["tags"].list().iter().map(Loose::text).chain(["@manual".into()]).collect();
    let [id, suite, name, story, condition] = ["id", "suite", "name", "story", "condition"].map(|key| case[key].text());
    if name.is_empty() {
        return Err("name is missing".into());
    }
    let mut result = outcome(verdict(case)?, case["duration_ms"].number());
    *if result.status == PASSED { &mut result.stdout } else { &mut result.error } = case["note"].text();
    let test = Test { id, suite, name, story, condition, tags, ..Test::default() };
    let mut attempt =
        Attempt { test: Some(test), started_at: time(case, "started_at")?, result: Some(result), ..Attempt::default() };
    for (index, step) in (0..).zip(case["steps"].list()) {
        let verdict = if step["verdict"].is_null() { Ok(("", "")) } else { verdict(step) };
        let Outcome { status, reason, .. } = outcome(verdict.map_err(|cause| format!("steps[{index}].{cause}"))?, None);
        let [r#type, value, url, error] = ["type", "value", "url", "note"].map(|key| step[key].text());
        let label = step.as_str().map_or_else(|| step["label"].text(), String::from);
        attempt.steps.push(Step {
            index: Some(index),
            r#type,
            label,
            value,
            url,
            error,
            status,
            reason,
            ..Step::default()
        });
        attach(step, Some(index), &mut attempt, out);
    }
    attach(case, None, &mut attempt, out);
    Ok(attempt)
}

fn attach(owner: &Value, step: Option<u32>, attempt: &mut Attempt, out: &mut Collector<'_>) {
    for (key, kind) in FILES {
        let capture = Capture { step, kind: kind.into(), ..Capture::default() };
        attempt.captures.extend(owner[key].list().iter().filter_map(|path| out.attach(path.str(), capture.clone())));
    }
}

fn verdict(entry: &Value) -> Result<(&'static str, &'static str), &'static str> {
    match entry["verdict"].text().trim().to_lowercase().replace(['_', '-'], " ").as_str() {
        "pass" | "passed" | "ok" => Ok((PASSED, "")),
        "fail" | "failed" => Ok((FAILED, "")),
        "blocked" => Ok((SKIPPED, "blocked")),
        "skip" | "skipped" | "not run" | "n/a" => Ok((SKIPPED, "")),
        _ => Err("verdict must be passed, failed, blocked or skipped"),
    }
}

fn time(entry: &Value, key: &str) -> Result<Option<Timestamp>, String> {
    match &entry[key] {
        absent if absent.text().is_empty() => Ok(None),
        written => {
            written.time().map(Some).ok_or_else(|| format!("{key} must give the year first, as in 2027-01-31 14:05"))
        }
    }
}
