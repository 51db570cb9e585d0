//! Cucumber messages. Workers interleave, so events are joined by their ids.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;
use testlake_proto::{Attempt, FAILED, Outcome, PASSED, RUNNING, SKIPPED, Step, Timestamp};
use xxhash_rust::xxh3::Xxh3;

use super::gherkin::{Gherkin, Id, Pickle, id};
use super::json::{Events, Loose};
use super::{ReportError, append, captures, outcome, sdods};
use crate::import::Collector;
use crate::labels::fill;

const UNUSED_EVENTS: [&str; 3] = [r#"{"source":"#, r#"{"stepDefinition":"#, r#"{"testStepStarted":"#];
/// From best to worst. A scenario takes the worst of its steps.
const STATUSES: [(&str, (&str, &str)); 7] = [
    ("UNKNOWN", (SKIPPED, "")),
    ("PASSED", (PASSED, "")),
    ("SKIPPED", (SKIPPED, "")),
    ("PENDING", (SKIPPED, "pending")),
    ("UNDEFINED", (FAILED, "undefined")),
    ("AMBIGUOUS", (FAILED, "ambiguous")),
    ("FAILED", (FAILED, "")),
];

/// Ids hold only within one stream, and a file can hold several, one after another.
#[derive(Default)]
struct Stream {
    gherkin: Gherkin,
    hooks: HashMap<Id, String>,
    cases: HashMap<Id, Rc<Case>>,
    open: HashMap<Id, Try>,
    is_finished: bool,
}

struct Case {
    pickle: Rc<Pickle>,
    steps: Box<[(Id, Part)]>,
}

#[derive(Clone, Copy)]
enum Part {
    Step(u32),
    Hook(Id),
}

struct Try {
    case: Rc<Case>,
    attempt: Attempt,
    result: Outcome,
    /// A position in `STATUSES`.
    worst: Option<usize>,
}

pub(super) fn read(out: &mut Collector<'_>) -> Result<(), ReportError> {
    let mut events = Events::open(&out.report.path)?;
    let (mut stream, mut opening) = (None::<Stream>, Some(Xxh3::new()));
    while let Some(envelope) = events.next(&UNUSED_EVENTS)? {
        let Some((kind, event)) = envelope.as_object().and_then(|envelope| envelope.iter().next()) else { continue };
        opening.iter_mut().for_each(|hasher| hasher.update(&events.line));
        if let Some(hasher) = opening.take_if(|_| kind == "testCaseStarted") {
            // Only a real clock tells this opening from that of another run.
            out.identity = instant(&event["timestamp"]).filter(|time| time.is_real()).map(|_| hasher.digest128());
        }
        if let Some(earlier) = stream.take_if(|_| kind == "meta") {
            earlier.end(out)?;
        }
        stream.get_or_insert_default().add(kind, event, out)?;
    }
    out.run.cut_off |= events.is_damaged;
    stream.unwrap_or_default().end(out)
}

impl Stream {
    fn add(&mut self, kind: &str, event: &Value, out: &mut Collector<'_>) -> Result<(), ReportError> {
        let (is_survey, run) = (out.is_survey(), &mut out.run);
        match kind {
            "meta" => {
                let ci = &event["ci"];
                (run.commit, run.branch, run.build_url) =
                    (ci["git"]["revision"].text(), ci["git"]["branch"].text(), ci["url"].text());
                for part in ["os", "runtime", "implementation"].into_iter().filter(|part| event[part].is_object()) {
                    run.environment.insert(
                        part.into(),
                        format!("{} {}", event[part]["name"].str(), event[part]["version"].str()).trim().into(),
                    );
                }
            }
            "gherkinDocument" => self.gherkin.add_document(event),
            "pickle" => self.gherkin.add_pickle(event, out),
            "hook" => drop(self.hooks.insert(id(&event["id"]), event.first_of(&["name", "type"]))),
            "parseError" => run.errors.push(event["message"].text()),
            "testRunStarted" => run.started_at = run.started_at.or(instant(&event["timestamp"])),
            "testCase" => self.add_case(event),
            "testCaseStarted" => self.start(event, out)?,
            "testStepFinished" => {
                self.open
                    .get_mut(&id(&event["testCaseStartedId"]))
                    .into_iter()
                    .for_each(|open| open.add_result(event, &self.hooks));
            }
            "attachment" | "externalAttachment" if !is_survey => {
                self.open
                    .get_mut(&id(&event["testCaseStartedId"]))
                    .into_iter()
                    .for_each(|open| open.attach(event, out));
            }
            "testCaseFinished" => {
                if let Some(mut open) = self.open.remove(&id(&event["testCaseStartedId"])) {
                    open.result.duration_ms = instant(&event["timestamp"])
                        .zip(open.attempt.started_at)
                        .map(|(end, start)| end.ms_since(start));
                    let status = open.worst.map_or((PASSED, ""), |worst| STATUSES[worst].1);
                    open.finish(status, out)?;
                }
            }
            "testRunHookFinished" if event["result"]["status"] == "FAILED" => {
                run.errors.push(message(&event["result"], "a global hook failed"))
            }
            "testRunFinished" => {
                (self.is_finished, run.finished_at) = (true, instant(&event["timestamp"]));
                let has_failed =
                    event["exception"].is_object() || (event["success"] == false && !event["message"].str().is_empty());
                run.errors.extend(has_failed.then(|| message(event, "the run failed")));
            }
            _ => {}
        }
        Ok(())
    }

    fn add_case(&mut self, case: &Value) {
        let pickle = self.gherkin.pickles.get(&id(&case["pickleId"])).cloned().unwrap_or_default();
        let positions: HashMap<Id, u32> = pickle.steps.iter().map(|step| step.id).zip(0..).collect();
        let part = |step: &Value| {
            positions
                .get(&id(&step["pickleStepId"]))
                .map_or_else(|| Part::Hook(id(&step["hookId"])), |index| Part::Step(*index))
        };
        let steps = case["testSteps"].list().iter().map(|step| (id(&step["id"]), part(step))).collect();
        self.cases.insert(id(&case["id"]), Case { pickle, steps }.into());
    }

    fn start(&mut self, event: &Value, out: &mut Collector<'_>) -> Result<(), ReportError> {
        let case = self.cases.get(&id(&event["testCaseId"])).cloned();
        let case = case.unwrap_or_else(|| Case { pickle: Rc::default(), steps: Box::default() }.into());
        let retry = event["attempt"].number().unwrap_or_default() as u32;
        let mut attempt = Attempt { retry, started_at: instant(&event["timestamp"]), ..case.pickle.attempt() };
        if case.pickle.steps.is_empty() && attempt.test.as_ref().is_some_and(|test| test.name.is_empty()) {
            attempt.test.get_or_insert_default().occurrence = out.next_occurrence(&attempt);
        }
        let replaced =
            self.open.insert(id(&event["id"]), Try { case, attempt, result: Outcome::default(), worst: None });
        replaced.map_or(Ok(()), |open| open.finish((FAILED, "interrupted"), out))
    }

    fn end(self, out: &mut Collector<'_>) -> Result<(), ReportError> {
        // A file that does not parse ends the run before it starts.
        out.run.cut_off |= !self.is_finished && (out.run.errors.is_empty() || !self.cases.is_empty());
        let mut open: Vec<_> = self.open.into_iter().collect();
        open.sort_by_key(|(id, _)| *id);
        open.into_iter().try_for_each(|(_, open)| {
            open.finish(if self.is_finished { (FAILED, "interrupted") } else { (RUNNING, "") }, out)
        })
    }
}

impl Try {
    fn part(&self, event: &Value) -> Option<Part> {
        let wanted = id(&event["testStepId"]);
        self.case.steps.iter().find(|(id, _)| *id == wanted).map(|(_, part)| *part)
    }

    fn add_result(&mut self, event: &Value, hooks: &HashMap<Id, String>) {
        let result = &event["testStepResult"];
        let rank =
            STATUSES.iter().position(|(word, _)| result["status"].str().eq_ignore_ascii_case(word)).unwrap_or_default();
        let (status, reason) = STATUSES[rank].1;
        self.worst = self.worst.max(Some(rank));
        let part = self.part(event);
        let step = match part {
            Some(Part::Step(index)) => &mut self.attempt.steps[index as usize],
            _ if status != FAILED => return,
            _ => {
                let name = if let Some(Part::Hook(hook)) = part {
                    hooks.get(&hook).filter(|name| !name.is_empty())
                } else {
                    None
                };
                let (index, label) =
                    (Some(self.attempt.steps.len() as u32), name.map_or("Hook", String::as_str).into());
                self.attempt.steps.push_mut(Step { index, r#type: "hook".into(), label, ..Step::default() })
            }
        };
        (step.status, step.reason) = (status.into(), reason.into());
        step.duration_ms = instant(&result["duration"]).map(|span| span.micros() as f64 / 1000.0);
        step.started_at = instant(&event["timestamp"])
            .filter(|end| end.is_real())
            .map(|end| end.plus_ms(-step.duration_ms.unwrap_or_default()));
        if status == FAILED {
            step.error =
                message(result, &format!("{} step: {}", if reason.is_empty() { FAILED } else { reason }, step.label));
            append(&mut self.result.error, &step.error);
            let stack = result["exception"]["stackTrace"].as_str().unwrap_or(result["message"].str());
            append(&mut self.result.stack, if stack == step.error { "" } else { stack });
        }
    }

    fn attach(&mut self, event: &Value, out: &mut Collector<'_>) {
        let mut capture = captures::named(event["fileName"].str(), event["mediaType"].str());
        if let Some(Part::Step(index)) = self.part(event) {
            capture.step = Some(index);
        }
        let capture = match event["url"].str() {
            url if !url.is_empty() && event["body"].str().is_empty() => out.attach(url, capture),
            _ => Some(captures::inline(
                capture,
                event["body"].str(),
                event["contentEncoding"].str().eq_ignore_ascii_case("BASE64"),
            )),
        };
        self.attempt.captures.extend(capture.into_iter().flat_map(sdods::place));
    }

    fn finish(mut self, status: (&str, &str), out: &mut Collector<'_>) -> Result<(), ReportError> {
        // A step that is still to come would clash with its result in the finished stream.
        self.attempt.steps.retain(|step| !step.status.is_empty());
        if let Some(run) = out.report.sdods.as_ref().filter(|_| !out.is_survey()) {
            run.add_files(&self.case.pickle, &mut self.attempt, out);
        }
        let Outcome { error, stack, duration_ms, .. } = self.result;
        out.attempt(Attempt { result: Some(Outcome { error, stack, ..outcome(status, duration_ms) }), ..self.attempt })
    }
}

fn message(result: &Value, fallback: &str) -> String {
    let mut text = result["exception"]["message"].text();
    [result["message"].str(), result["exception"]["type"].str(), fallback]
        .into_iter()
        .for_each(|other| fill(&mut text, other));
    text
}

/// Also a duration. Old writers leave out a field that is zero.
fn instant(value: &Value) -> Option<Timestamp> {
    let [seconds, nanos] = ["seconds", "nanos"].map(|key| value[key].number().unwrap_or_default());
    value
        .is_object()
        .then(|| Timestamp::from_micros((seconds as i64).saturating_mul(1_000_000).saturating_add(nanos as i64 / 1000)))
}
