//! Visual Studio's TRX.

use foldhash::HashMap;
use testlake_proto::{Attempt, Capture, FAILED, Outcome, PASSED, SKIPPED, Test, Timestamp};

use super::xml::{Element, Reader, Tag};
use super::{ReportError, append, describe_test, outcome};
use crate::import::{Collector, hash};

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let definitions = definitions(out)?;
    let mut reader = Reader::open(&out.report.path)?;
    let (mut deployment, mut problems, mut has_failed_test) = (String::new(), Vec::new(), false);
    let mut summary = String::new();
    while let Some(tag) = reader.next()? {
        let Tag::Open(element) = tag else { continue };
        match element.name.as_str() {
            "Times" => {
                (out.run.started_at, out.run.finished_at) =
                    (Timestamp::parse(element.get("start")), Timestamp::parse(element.get("finish")))
            }
            "Deployment" => deployment = element.get("runDeploymentRoot").into(),
            "ResultSummary" => summary = element.get("outcome").into(),
            "RunInfo" if status(element.get("outcome")).0 == FAILED => {
                problems.push(reader.fill(element)?.text_below(&["Text"]).to_owned())
            }
            _ if is_result(&element) => {
                let result = reader.fill(element)?;
                let mut stack = vec![&result];
                while let Some(result) = stack.pop() {
                    let rows: Vec<&Element> = result.named("InnerResults").flat_map(|inner| &inner.children).collect();
                    if rows.is_empty() {
                        has_failed_test |= status(result.get("outcome")).0 == FAILED;
                        let attempt = attempt(result, &definitions, &deployment, out);
                        out.test(vec![attempt])?;
                    }
                    stack.extend(rows.into_iter().rev());
                }
            }
            _ => {}
        }
    }
    // xUnit.net repeats each failed test among the run's errors.
    out.run.errors.extend(problems.into_iter().filter(|problem| !problem.trim_end().ends_with("[FAIL]")));
    if status(&summary).0 == FAILED && !has_failed_test && out.run.errors.is_empty() {
        out.run.errors.push("the run failed outside any test".into());
    }
    out.run.cut_off = ["Aborted", "InProgress"].contains(&summary.as_str());
    Ok(())
}

fn is_result(element: &Element) -> bool {
    element.name.ends_with("TestResult") || element.name == "TestResultAggregation"
}

/// By the hash of their id. They can follow the results, so they take a reading of their own.
fn definitions(out: &Collector<'_>) -> Result<HashMap<u64, Test>, ReportError> {
    let (mut reader, mut tests) = (Reader::open(&out.report.path)?, HashMap::default());
    while let Some(tag) = reader.next()? {
        match tag {
            Tag::Open(element) if element.name == "UnitTest" => {
                let definition = reader.fill(element)?;
                let class =
                    definition.named("TestMethod").next().and_then(|method| method.get("className").split(", ").next());
                let mut test = Test { suite: class.unwrap_or_default().into(), ..Test::default() };
                test.tags.extend(
                    definition
                        .below(&["TestCategory", "TestCategoryItem"])
                        .iter()
                        .map(|item| item.get("TestCategory").into()),
                );
                for property in definition.below(&["Properties", "Property"]) {
                    describe_test(&mut test, property.text_below(&["Key"]), property.text_below(&["Value"]));
                }
                tests.insert(hash(&[definition.get("id")]), test);
            }
            Tag::Close(name) if name == "TestDefinitions" => break,
            _ => {}
        }
    }
    Ok(tests)
}

fn attempt(element: &Element, definitions: &HashMap<u64, Test>, deployment: &str, out: &mut Collector<'_>) -> Attempt {
    let mut test = definitions.get(&hash(&[element.get("testId")])).cloned().unwrap_or_default();
    let name = element.get("testName");
    test.name =
        name.strip_prefix(&format!("{}.", test.suite)).filter(|_| !test.suite.is_empty()).unwrap_or(name).into();
    let [started_at, ended_at] = ["startTime", "endTime"].map(|attribute| Timestamp::parse(element.get(attribute)));
    let duration_ms = duration_ms(element.get("duration")).or_else(|| Some(ended_at?.ms_since(started_at?)));
    let mut result = Outcome {
        error: element.text_below(&["Output", "ErrorInfo", "Message"]).into(),
        stack: element.text_below(&["Output", "ErrorInfo", "StackTrace"]).into(),
        stdout: element.text_below(&["Output", "StdOut"]).into(),
        stderr: element.text_below(&["Output", "StdErr"]).into(),
        ..outcome(status(element.get("outcome")), duration_ms)
    };
    append(&mut result.stdout, element.text_below(&["Output", "DebugTrace"]));
    element
        .below(&["Output", "TextMessages", "Message"])
        .iter()
        .for_each(|message| append(&mut result.stdout, &message.text));
    let folder = element.find("relativeResultsDirectory").unwrap_or(element.get("executionId"));
    let attach =
        |file: &Element| out.attach(&format!("{deployment}/In/{folder}/{}", file.get("path")), Capture::default());
    let captures = element.below(&["ResultFiles", "ResultFile"]).into_iter().filter_map(attach).collect();
    Attempt { test: Some(test), started_at, captures, result: Some(result), ..Attempt::default() }
}

fn status(word: &str) -> (&'static str, &'static str) {
    match word.to_ascii_lowercase().as_str() {
        "failed" => (FAILED, ""),
        "error" => (FAILED, "error"),
        "timeout" => (FAILED, "timeout"),
        "aborted" => (FAILED, "interrupted"),
        "passed" | "passedbutrunaborted" | "warning" | "completed" => (PASSED, ""),
        "inconclusive" => (SKIPPED, "inconclusive"),
        _ => (SKIPPED, ""),
    }
}

/// From `[d.]hh:mm:ss.fffffff`.
fn duration_ms(span: &str) -> Option<f64> {
    let [hours, minutes, seconds] = span.split(':').collect::<Vec<_>>()[..] else { return None };
    let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
    let parts = [(days, 86_400.0), (hours, 3600.0), (minutes, 60.0), (seconds, 1.0)];
    let seconds: f64 = parts
        .iter()
        .map(|(count, unit)| Some(count.replace(',', ".").parse::<f64>().ok()? * unit))
        .sum::<Option<_>>()?;
    Some((seconds * 1e7).round() / 1e4)
}
