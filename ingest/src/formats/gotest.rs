//! The events of `go test -json`.

use std::collections::BTreeMap;

use serde_json::Value;
use testlake_proto::{Attempt, FAILED, Outcome, PASSED, RUNNING, SKIPPED, Test};
use xxhash_rust::xxh3::xxh3_128;

use super::json::{Events, Loose};
use super::{ReportError, append, describe_test, outcome};
use crate::import::Collector;

const MAX_OUTPUT_BYTES: usize = 64 << 20;
const LEFT_OUT: &str = "\n[the rest of the output is left out]";

#[derive(Default)]
struct Package {
    /// The tests that have started and not ended, with their output, by name.
    open: BTreeMap<String, (Attempt, String)>,
    output: String,
    has_failed_test: bool,
}

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let mut events = Events::open(&out.report.path)?;
    let (mut packages, mut build_output): (BTreeMap<String, Package>, BTreeMap<String, String>) = Default::default();
    while let Some(event) = events.next(&[])? {
        if out.identity.is_none() && event["Time"].is_string() {
            (out.identity, out.run.started_at) = (Some(xxh3_128(&events.line)), event["Time"].time());
        }
        let (action, name) = (event["Action"].str(), event["Package"].str());
        match action {
            // Before Go 1.24, a failed build is plain text.
            "" if events.line.ends_with(b" failed]") => {
                out.run.errors.push(String::from_utf8_lossy(&events.line).into_owned())
            }
            "" | "build-fail" => {}
            "build-output" => add_output(build_output.entry(event["ImportPath"].text()).or_default(), &event),
            "pass" | "fail" | "skip" if event["Test"].str().is_empty() => {
                let mut package = packages.remove(name).unwrap_or_default();
                package.end(Some(action), out)?;
                if action == "fail" && !package.has_failed_test {
                    let build = build_output.remove(event["FailedBuild"].str()).unwrap_or_default();
                    out.run.errors.push(format!("{name} failed\n{build}{}", package.output).trim_end().into());
                }
            }
            _ => packages.entry(name.into()).or_default().add(&event, out)?,
        }
    }
    out.run.cut_off = events.is_damaged || !packages.is_empty();
    packages.values_mut().try_for_each(|package| package.end(None, out))
}

impl Package {
    fn add(&mut self, event: &Value, out: &mut Collector<'_>) -> Result<(), ReportError> {
        let (action, name) = (event["Action"].str(), event["Test"].str());
        let status = match action {
            "pass" | "bench" => PASSED,
            "fail" => FAILED,
            "skip" => SKIPPED,
            "run" => {
                // A benchmark never ends, and with `-count` it starts again.
                let status = if name.starts_with("Benchmark") { (PASSED, "") } else { (FAILED, "interrupted") };
                let unended = self.open.insert(name.into(), (start(event, out), String::new()));
                return unended.map_or(Ok(()), |test| self.finish(test, outcome(status, None), out));
            }
            "attr" => {
                if let Some((attempt, _)) = self.open.get_mut(name)
                    && !describe_test(attempt.test.get_or_insert_default(), event["Key"].str(), event["Value"].str())
                {
                    attempt.attributes.insert(event["Key"].text(), event["Value"].text());
                }
                return Ok(());
            }
            _ => {
                add_output(self.open.get_mut(name).map_or(&mut self.output, |(_, output)| output), event);
                return Ok(());
            }
        };
        if status == PASSED && !name.contains('/') {
            let subtests: Vec<_> = self.open.extract_if(format!("{name}/")..format!("{name}0"), |_, _| true).collect();
            subtests.into_iter().try_for_each(|(_, test)| self.finish(test, outcome((PASSED, ""), None), out))?;
        }
        let test = self.open.remove(name).unwrap_or_else(|| (start(event, out), String::new()));
        self.finish(
            test,
            outcome((status, ""), event["Elapsed"].number().map(|seconds| (seconds * 1e6).round() / 1e3)),
            out,
        )
    }

    /// Settles the tests that never ended. Without an `action` the stream stopped first, and may yet go on.
    fn end(&mut self, action: Option<&str>, out: &mut Collector<'_>) -> Result<(), ReportError> {
        for (name, (attempt, mut output)) in std::mem::take(&mut self.open) {
            let is_benchmark = action == Some("pass") && name.starts_with("Benchmark");
            if !is_benchmark {
                append(&mut output, &self.output[..self.output.floor_char_boundary(64 << 10)]);
            }
            let status = match action {
                None => (RUNNING, ""),
                _ if is_benchmark => (PASSED, ""),
                _ if output.contains("test timed out") => (FAILED, "timeout"),
                _ => (FAILED, "interrupted"),
            };
            self.finish((attempt, output), outcome(status, None), out)?;
        }
        Ok(())
    }

    fn finish(
        &mut self,
        (attempt, stdout): (Attempt, String),
        mut result: Outcome,
        out: &mut Collector<'_>,
    ) -> Result<(), ReportError> {
        self.has_failed_test |= result.status == FAILED;
        if result.status != PASSED {
            let is_message = |line: &&str| !line.is_empty() && !line.starts_with("=== ") && !line.starts_with("--- ");
            let lines =
                stdout.lines().map(str::trim).take_while(|line| !line.starts_with("goroutine ")).filter(is_message);
            result.error = lines.collect::<Vec<_>>().join("\n");
        }
        out.attempt(Attempt { result: Some(Outcome { stdout, ..result }), ..attempt })
    }
}

fn start(event: &Value, out: &mut Collector<'_>) -> Attempt {
    let test = Test { suite: event["Package"].text(), name: event["Test"].text(), ..Test::default() };
    let mut attempt = Attempt { test: Some(test), started_at: event["Time"].time(), ..Attempt::default() };
    attempt.test.get_or_insert_default().occurrence = out.next_occurrence(&attempt);
    attempt
}

/// Pieces are joined before redaction, since a line can be split inside a secret.
fn add_output(output: &mut String, event: &Value) {
    if !output.ends_with(LEFT_OUT) {
        output.push_str(event["Output"].str());
        if output.len() > MAX_OUTPUT_BYTES {
            output.truncate(output.rfind('\n').unwrap_or_default());
            output.push_str(LEFT_OUT);
        }
    }
}
