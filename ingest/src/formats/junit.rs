//! JUnit XML, in its many dialects.

use testlake_proto::{Attempt, Capture, FAILED, Outcome, PASSED, SKIPPED, Test, Timestamp};

use super::xml::{Element, Reader, Tag};
use super::{LEVELS, ReportError, append, describe_test, outcome};
use crate::import::Collector;
use crate::labels::fill;

/// No test runs for four months, so such a time is in nanoseconds.
const MAX_SECONDS: f64 = 1e7;
/// ctest writes these as skips, though they fail its run.
const NOT_STARTED: [&str; 3] = ["Unable to find executable", "Required Files Missing", "Fixture dependency failed"];

#[derive(Clone, Default)]
struct Suite {
    /// The names of the suites around a case, without those that say nothing or change between runs.
    path: Vec<String>,
    started_at: Option<Timestamp>,
    variant: String,
    is_pytest: bool,
    is_playwright: bool,
    /// The story, condition and tags that its cases inherit.
    inherited: Test,
}

/// A test waits for the next element, which may be its retry, its teardown or its suite's output.
struct Pending {
    attempts: Vec<Attempt>,
    is_bare: bool,
}

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let mut reader = Reader::open(&out.report.path)?;
    let (mut suite, mut outer) = (Suite::default(), Vec::new());
    let (mut pending, mut suite_output): (Option<Pending>, Outcome) = Default::default();
    while let Some(tag) = reader.next()? {
        match tag {
            Tag::Open(element) => match element.name.as_str() {
                "testsuites" | "testsuite" => {
                    let inner = suite.enter(&element, out);
                    outer.push(std::mem::replace(&mut suite, inner));
                }
                "testcase" => {
                    let mut case = case(&reader.fill(element)?, &suite, out);
                    if let Some(earlier) = pending.take() {
                        out.test(if suite.is_pytest { join_pytest(earlier, &mut case) } else { earlier.attempts })?;
                    }
                    pending = Some(case);
                }
                "system-out" => append(&mut suite_output.stdout, &reader.fill(element)?.text),
                "system-err" => append(&mut suite_output.stderr, &reader.fill(element)?.text),
                "error" | "failure" => {
                    let mut failure = Outcome::default();
                    add_failure(&mut failure, &reader.fill(element)?);
                    append(&mut failure.error, &failure.stack);
                    fill(&mut failure.error, "the suite failed");
                    out.run.errors.push(failure.error);
                }
                "property" => suite.add_property(&reader.fill(element)?, out),
                _ => {}
            },
            Tag::Close(name) if name.starts_with("testsuite") => {
                suite = outer.pop().unwrap_or_default();
                let (mut attempts, output) =
                    (pending.take().map(|test| test.attempts).unwrap_or_default(), std::mem::take(&mut suite_output));
                if let Some(result) = attempts.last_mut().and_then(|last| last.result.as_mut()) {
                    append(&mut result.stdout, &output.stdout);
                    append(&mut result.stderr, &output.stderr);
                }
                out.test(attempts)?;
            }
            Tag::Close(_) => {}
        }
    }
    pending.map_or(Ok(()), |test| out.test(test.attempts))
}

impl Suite {
    fn enter(&self, element: &Element, out: &mut Collector<'_>) -> Self {
        let (name, mut inner) = (element.get("name").trim(), self.clone());
        inner.started_at = Timestamp::parse(element.get("timestamp")).or(self.started_at);
        out.run.started_at = out.run.started_at.into_iter().chain(inner.started_at).min();
        if element.name == "testsuites" {
            inner.is_playwright = ["id", "name", "skipped"].iter().all(|attribute| element.find(attribute).is_some());
            return inner;
        }
        inner.is_pytest = name == "pytest";
        if self.is_playwright && (name.ends_with("js") || name.ends_with("ts")) {
            inner.variant = element.get("hostname").into();
        }
        let is_machine_path = name.starts_with('/') || name.get(1..3) == Some(":\\");
        let is_placeholder = ["", "pytest", "rspec", "Root Suite", "(empty)"]
            .contains(&name.trim_end_matches(|letter: char| letter.is_ascii_digit()));
        if !is_machine_path && !is_placeholder {
            inner.path.push(name.into());
        }
        inner
    }

    /// Only known names are kept: Surefire lists every system property, passwords included.
    fn add_property(&mut self, property: &Element, out: &mut Collector<'_>) {
        let (name, value) = (property.get("name"), property.find("value").unwrap_or(&property.text));
        match name.to_ascii_lowercase().replace(['-', '.'], "_").as_str() {
            "commit" | "git_commit" | "git_sha" | "commit_sha" => fill(&mut out.run.commit, value),
            "branch" | "git_branch" => fill(&mut out.run.branch, value),
            _ => drop(describe_test(&mut self.inherited, name, value)),
        }
    }

    fn name_with(&self, class: &str, test_name: &str) -> String {
        let class = if class == test_name && !self.path.is_empty() { "" } else { class };
        let mut levels: Vec<&str> = Vec::new();
        for level in self.path.iter().map(String::as_str).chain([class]).filter(|level| !level.is_empty()) {
            levels.pop_if(|outer| level.contains(*outer));
            levels.push(level);
        }
        levels.join(LEVELS)
    }
}

fn case(element: &Element, suite: &Suite, out: &mut Collector<'_>) -> Pending {
    let name = element.get("name");
    let mut test = Test {
        suite: suite.name_with(element.get("classname"), name),
        name: name.into(),
        file: element.get("file").into(),
        ..Test::default()
    };
    let started_at = Timestamp::parse(element.get("timestamp")).or(suite.started_at);
    let mut base = Attempt { variant: suite.variant.clone(), started_at, ..Attempt::default() };
    for property in element.below(&["properties", "property"]) {
        let (name, value) = (property.get("name"), property.find("value").unwrap_or(&property.text));
        if !describe_test(&mut test, name, value) {
            base.attributes.insert(name.into(), value.into());
        }
    }
    fill(&mut test.story, &suite.inherited.story);
    fill(&mut test.condition, &suite.inherited.condition);
    test.tags.extend_from_slice(&suite.inherited.tags);
    for name in ["value_param", "type_param"] {
        base.attributes.extend(element.find(name).map(|value| (name.into(), value.into())));
    }
    base.test = Some(test);

    let retries = |names: [&str; 2], out: &mut Collector<'_>| -> Vec<Attempt> {
        let elements = element.children.iter().filter(|child| names.contains(&child.name.as_str()));
        let retry = |retry: &Element| {
            let mut result = Outcome::default();
            add_failure(&mut result, retry);
            attempt(base.clone(), retry, result, out)
        };
        elements.map(retry).collect()
    };
    let (mut attempts, reruns) =
        (retries(["flakyFailure", "flakyError"], out), retries(["rerunFailure", "rerunError"], out));
    let result = verdict(element);
    let is_bare = result.status == PASSED;
    attempts.push(attempt(base, element, result, out));
    attempts.extend(reruns);
    Pending { attempts, is_bare }
}

fn verdict(case: &Element) -> Outcome {
    let mut result = Outcome::default();
    case.children
        .iter()
        .filter(|child| ["failure", "error"].contains(&child.name.as_str()))
        .for_each(|failure| add_failure(&mut result, failure));
    if !result.status.is_empty() {
        return result;
    }
    let is_any =
        |attribute: &str, words: &[&str]| words.iter().any(|word| case.get(attribute).eq_ignore_ascii_case(word));
    let skip = case.named("skipped").next();
    let why = skip.map_or("", |skip| skip.find("message").unwrap_or(skip.text.trim()));
    let status = if NOT_STARTED.iter().any(|cause| why.starts_with(cause)) {
        (FAILED, "error")
    } else if skip.is_some_and(|skip| skip.get("type") == "pytest.xfail") {
        (SKIPPED, "expected_failure")
    } else if skip.is_some()
        || is_any("status", &["notrun", "disabled", "skipped", "ignored"])
        || is_any("result", &["skipped", "suppressed"])
    {
        (SKIPPED, "")
    } else if is_any("status", &["fail", "failed", "failure", "error"]) {
        (FAILED, "")
    } else {
        (PASSED, "")
    };
    Outcome { error: why.into(), ..outcome(status, None) }
}

fn add_failure(result: &mut Outcome, failure: &Element) {
    if result.status.is_empty() {
        *result = outcome((FAILED, if failure.name.ends_with("rror") { "error" } else { "" }), None);
    }
    let stack = failure.named("stackTrace").next().unwrap_or(failure).text.trim();
    let first_line = stack.lines().next().unwrap_or_default();
    // go-junit-report's message is always "Failed".
    let messages = [failure.get("message").trim(), first_line, failure.get("type")];
    let is_telling = |message: &&str| !message.is_empty() && (*message != "Failed" || stack.is_empty());
    let message = messages.into_iter().find(is_telling).unwrap_or_default();
    append(&mut result.error, message);
    if stack != message {
        append(&mut result.stack, stack);
    }
}

fn attempt(mut attempt: Attempt, element: &Element, mut result: Outcome, out: &mut Collector<'_>) -> Attempt {
    result.duration_ms = duration_ms(element.get("time"), out);
    element.named("system-out").for_each(|output| append(&mut result.stdout, &output.text));
    element.named("system-err").for_each(|output| append(&mut result.stderr, &output.text));
    for marker in [&result.stdout, &result.stderr].into_iter().flat_map(|output| output.split("[[ATTACHMENT|").skip(1))
    {
        let path = marker.split_once("]]").and_then(|(inside, _)| inside.split('|').next());
        attempt.captures.extend(path.and_then(|path| out.attach(path, Capture::default())));
    }
    Attempt {
        started_at: Timestamp::parse(element.get("timestamp")).or(attempt.started_at),
        result: Some(result),
        ..attempt
    }
}

fn duration_ms(time: &str, out: &mut Collector<'_>) -> Option<f64> {
    let time = time.trim().trim_end_matches('s');
    let seconds: f64 = match (time.rfind(','), time.rfind('.')) {
        (None, _) => time.parse(),
        (Some(comma), dot) if dot > Some(comma) || time.matches(',').count() > 1 => time.replace(',', "").parse(),
        (Some(comma), dot) => {
            if dot.is_none() && time.len() - comma == 4 && !time.starts_with('0') {
                out.notes
                    .insert("a time such as 1,234 can be read in two ways; its comma was taken for a decimal mark");
            }
            time.replace(['.', ' ', '\u{a0}', '\u{202f}'], "").replace(',', ".").parse()
        }
    }
    .ok()?;
    Some(if seconds > MAX_SECONDS { seconds / 1e6 } else { (seconds * 1e9).round() / 1e6 })
}

/// pytest writes a failed try as a bare case, and a teardown's error as a second case. Returns what is finished.
fn join_pytest(mut earlier: Pending, later: &mut Pending) -> Vec<Attempt> {
    let (Some(last), Some(next)) = (earlier.attempts.last_mut(), later.attempts.first()) else {
        return earlier.attempts;
    };
    let is_same = last
        .test
        .as_ref()
        .zip(next.test.as_ref())
        .is_some_and(|(one, other)| one.name == other.name && one.suite == other.suite);
    match (&mut last.result, &next.result) {
        (Some(result), _) if is_same && earlier.is_bare => {
            result.status = FAILED.into();
            earlier.attempts.append(&mut later.attempts);
        }
        (Some(result), Some(teardown))
            if is_same
                && result.status == FAILED
                && teardown.reason == "error"
                && teardown.error.contains("teardown") =>
        {
            append(&mut result.error, &teardown.error);
            append(&mut result.stack, &teardown.stack);
            result.duration_ms = result.duration_ms.map(|call| call + teardown.duration_ms.unwrap_or_default());
        }
        _ => return earlier.attempts,
    }
    later.attempts = earlier.attempts;
    Vec::new()
}
