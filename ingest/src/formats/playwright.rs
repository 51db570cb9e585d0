//! Playwright Test's JSON report.

use serde_json::Value;
use testlake_proto::{Attempt, FAILED, Outcome, PASSED, SKIPPED, Step, Test};

use super::json::{self, Loose};
use super::{LEVELS, ReportError, append, captures, describe_test, outcome, sdods};
use crate::import::Collector;
use crate::labels::fill;

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let rest = json::read_list(&out.report.path, &["suites"], &mut |file| {
        let is_in_messages = file.first_of(&["file", "title"]).contains(".feature")
            && out.report.sdods.as_ref().is_some_and(|run| run.has_messages);
        if is_in_messages { Ok(()) } else { suite(&file, "", out) }
    })?;
    let (config, run) = (&rest["config"], &mut out.run);
    let (git, ci) = (&config["metadata"]["gitCommit"], &config["metadata"]["ci"]);
    (run.commit, run.branch, run.build_url) = (git["hash"].text(), git["branch"].text(), ci["buildHref"].text());
    fill(&mut run.commit, ci["commitHash"].str());
    fill(&mut run.branch, ci["branch"].str());
    [run.shard, run.shards] = ["current", "total"].map(|key| config["shard"][key].number().map(|number| number as u32));
    run.started_at = rest["stats"]["startTime"].time();
    run.finished_at =
        run.started_at.zip(rest["stats"]["duration"].number()).map(|(start, duration)| start.plus_ms(duration));
    run.errors.extend(rest["errors"].list().iter().map(message));
    Ok(())
}

fn suite(group: &Value, outer: &str, out: &mut Collector<'_>) -> Result<(), ReportError> {
    // A file's title has the separators of the system that ran it.
    let title = if outer.is_empty() { group["title"].str().replace('\\', "/") } else { group["title"].text() };
    let path = [outer, &title].into_iter().filter(|level| !level.is_empty()).collect::<Vec<_>>().join(LEVELS);
    for spec in group["specs"].list() {
        let tags = spec["tags"].list().iter().map(|tag| format!("@{}", tag.str().trim_start_matches('@'))).collect();
        let test = Test {
            suite: path.clone(),
            name: spec["title"].text(),
            file: spec["file"].text(),
            tags,
            ..Test::default()
        };
        for entry in spec["tests"].list() {
            let attempts = attempts(test.clone(), entry, out);
            out.test(attempts)?;
        }
    }
    group["suites"].list().iter().try_for_each(|inner| suite(inner, &path, out))
}

fn attempts(mut test: Test, entry: &Value, out: &mut Collector<'_>) -> Vec<Attempt> {
    let mut base = Attempt { variant: entry["projectName"].text(), ..Attempt::default() };
    if out.report.sdods.is_some() {
        base.variant =
            sdods::Project::of(&base.variant, &[], out).map_or(base.variant.clone(), |project| project.variant);
    }
    for annotation in entry["annotations"].list() {
        if !describe_test(&mut test, annotation["type"].str(), annotation["description"].str()) {
            base.attributes.insert(annotation["type"].text(), annotation["description"].text());
        }
    }
    base.test = Some(test);
    let expected = entry["expectedStatus"].as_str().unwrap_or(PASSED);
    match entry["results"].list() {
        [] => vec![Attempt { result: Some(outcome((SKIPPED, ""), None)), ..base }],
        results => results.iter().map(|result| attempt(base.clone(), result, expected, out)).collect(),
    }
}

fn attempt(mut attempt: Attempt, tried: &Value, expected: &str, out: &mut Collector<'_>) -> Attempt {
    let status = match tried["status"].str() {
        "skipped" | "" => (SKIPPED, ""),
        "interrupted" => (SKIPPED, "interrupted"),
        PASSED if expected == PASSED => (PASSED, ""),
        status if status == expected => (PASSED, "expected_failure"),
        PASSED => (FAILED, "unexpected_pass"),
        "timedOut" => (FAILED, "timeout"),
        _ => (FAILED, ""),
    };
    let mut result = Outcome {
        stdout: output(&tried["stdout"]),
        stderr: output(&tried["stderr"]),
        ..outcome(status, tried["duration"].number())
    };
    (result.error, result.stack) = (message(&tried["error"]), tried["error"]["stack"].text());
    let further = tried["errors"].list().iter().skip(usize::from(!result.error.is_empty()));
    further.for_each(|error| append(&mut result.error, &message(error)));
    if result.reason == "unexpected_pass" {
        fill(&mut result.error, "Expected to fail, but passed.");
    }
    add_steps(&tried["steps"], None, &mut attempt.steps);
    for file in tried["attachments"].list() {
        let capture = captures::named(file["name"].str(), file["contentType"].str());
        attempt.captures.extend(match (file["body"].as_str(), file["path"].as_str()) {
            (Some(body), _) => Some(captures::inline(capture, body, true)),
            (_, path) => path.and_then(|path| out.attach(path, capture)),
        });
    }
    let retry = tried["retry"].number().unwrap_or_default() as u32;
    Attempt { retry, started_at: tried["startTime"].time(), result: Some(result), ..attempt }
}

fn add_steps(listed: &Value, parent: Option<u32>, steps: &mut Vec<Step>) {
    for step in listed.list() {
        let (index, status) = (Some(steps.len() as u32), if step["error"].is_null() { PASSED } else { FAILED }.into());
        let (label, duration_ms, error) = (step["title"].text(), step["duration"].number(), message(&step["error"]));
        steps.push(Step { index, parent, r#type: "step".into(), label, status, duration_ms, error, ..Step::default() });
        add_steps(&step["steps"], index, steps);
    }
}

fn message(error: &Value) -> String {
    error.first_of(&["message", "value", "stack"])
}

fn output(chunks: &Value) -> String {
    let bytes = |chunk: &Value| {
        captures::from_base64(chunk["buffer"].str()).into_iter().flatten().chain(chunk["text"].text().into_bytes())
    };
    String::from_utf8_lossy(&chunks.list().iter().flat_map(bytes).collect::<Vec<_>>()).into_owned()
}
