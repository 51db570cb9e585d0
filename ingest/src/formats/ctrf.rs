//! The Common Test Report Format.

use serde_json::Value;
use testlake_proto::{Attempt, FAILED, Outcome, PASSED, SKIPPED, Step, Test};

use super::json::{self, Loose};
use super::{LEVELS, ReportError, captures, describe_test, outcome};
use crate::import::Collector;

/// A bare number stands for that many attempts, so it needs a bound.
const MAX_RETRIES: usize = 1000;

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let rest = json::read_list(&out.report.path, &["results", "tests"], &mut |test| {
        let attempts = attempts(&test, out)?;
        out.test(attempts)
    })?;
    let (summary, environment) = (&rest["results"]["summary"], &rest["results"]["environment"]);
    if rest["results"]["tests"].is_null() {
        return Err("results.tests is missing".into());
    }
    let run = &mut out.run;
    (run.started_at, run.finished_at) = (summary["start"].time(), summary["stop"].time());
    (run.commit, run.branch, run.build_url) =
        (environment["commit"].text(), environment["branchName"].text(), environment["buildUrl"].text());
    run.environment.extend(
        environment
            .entries()
            .filter(|(name, _)| name.starts_with("os") || name.starts_with("app") || name == "testEnvironment"),
    );
    Ok(())
}

fn attempts(entry: &Value, out: &mut Collector<'_>) -> Result<Vec<Attempt>, ReportError> {
    if !entry.is_object() {
        return Err("an entry of results.tests is no object".into());
    }
    let suite = entry["suite"].list().iter().map(Loose::text).collect::<Vec<_>>().join(LEVELS);
    let (file, tags) = (entry["filePath"].text(), entry["tags"].list().iter().map(Loose::text).collect());
    let suite = if suite.is_empty() && !file.starts_with('/') && !file.contains(':') { file.clone() } else { suite };
    let mut test =
        Test { id: entry["testId"].text(), suite, name: entry["name"].text(), file, tags, ..Test::default() };
    for (name, value) in entry["labels"].entries().chain(entry["extra"].entries()) {
        describe_test(&mut test, &name, &value);
    }
    let parameters = entry["parameters"].entries().collect();
    let base =
        Attempt { test: Some(test), variant: entry.first_of(&["browser", "device"]), parameters, ..Attempt::default() };

    let (retries, listed) = (entry["retries"].number().map(|count| count as usize), entry["retryAttempts"].list());
    let earlier = if retries.is_some_and(|count| count.saturating_add(1) == listed.len()) {
        &listed[..listed.len() - 1]
    } else {
        listed
    };
    let unlisted = if listed.is_empty() { retries.unwrap_or_default() } else { 0 };
    if unlisted > MAX_RETRIES {
        return Err(ReportError::Limit(format!("a test claims over {MAX_RETRIES} retries")));
    }
    let mut attempts =
        vec![
            Attempt { result: Some(outcome((FAILED, ""), None)), started_at: entry["start"].time(), ..base.clone() };
            unlisted
        ];
    attempts.extend(earlier.iter().chain([entry]).map(|tried| attempt(base.clone(), tried, out)));
    Ok(attempts)
}

fn attempt(mut attempt: Attempt, tried: &Value, out: &mut Collector<'_>) -> Attempt {
    let lines = |key: &str| tried[key].list().iter().map(Loose::text).collect::<Vec<_>>().join("\n");
    let status = status(&tried["status"]);
    let reason = if status == FAILED && tried["rawStatus"].str().to_ascii_lowercase().starts_with("time") {
        "timeout"
    } else {
        ""
    };
    let (error, stack) = (tried["message"].text(), tried["trace"].text());
    let result = Outcome {
        error,
        stack,
        stdout: lines("stdout"),
        stderr: lines("stderr"),
        ..outcome((status, reason), tried["duration"].number())
    };
    let step = |step: &Value| Step {
        r#type: "step".into(),
        label: step["name"].text(),
        status: self::status(&step["status"]).into(),
        ..Step::default()
    };
    for file in tried["attachments"].list() {
        attempt
            .captures
            .extend(out.attach(file["path"].str(), captures::named(file["name"].str(), file["contentType"].str())));
    }
    let screenshot = tried["screenshot"].as_str().filter(|image| !image.is_empty());
    attempt
        .captures
        .extend(screenshot.map(|image| captures::inline(captures::named("screenshot", "image/png"), image, true)));
    Attempt {
        started_at: tried["start"].time(),
        steps: tried["steps"].list().iter().map(step).collect(),
        result: Some(result),
        ..attempt
    }
}

fn status(word: &Value) -> &'static str {
    [PASSED, FAILED].into_iter().find(|status| word.str().trim().eq_ignore_ascii_case(status)).unwrap_or(SKIPPED)
}
