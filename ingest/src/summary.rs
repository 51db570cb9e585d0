//! What an import did.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Serialize, Serializer};
use testlake_proto::{FAILED, PASSED, Problem, SKIPPED};
use testlake_redact::Redacted;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub reports: u64,
    #[serde(serialize_with = "as_count")]
    runs: BTreeSet<u64>,
    attempts: u64,
    passed: u64,
    failed: u64,
    skipped: u64,
    steps: u64,
    captures: u64,
    /// Events that the lake already held. Behind Kafka this is 0: the processor finds them later.
    pub duplicates: u64,
    /// Files that are no report.
    pub skipped_files: u64,
    pub missing_attachments: u64,
    /// Captures stored without their content, by reason.
    withheld: BTreeMap<String, u64>,
    pub notes: BTreeSet<String>,
    /// The files that were refused.
    #[serde(skip)]
    pub failures: Vec<Problem>,
}

fn as_count<S: Serializer>(runs: &BTreeSet<u64>, json: S) -> Result<S::Ok, S::Error> {
    json.serialize_u64(runs.len() as u64)
}

impl Summary {
    pub(crate) fn count(&mut self, batch: &Redacted) {
        let run = batch.run();
        self.runs.insert(crate::import::hash(&[&run.project, &run.package, &run.id]));
        let firsts = || batch.attempts().iter().filter(|attempt| attempt.revision == 0);
        for attempt in firsts() {
            self.steps += attempt.steps.len() as u64;
            let Some(result) = &attempt.result else { continue };
            self.attempts += 1;
            match result.status.as_str() {
                PASSED => self.passed += 1,
                SKIPPED => self.skipped += 1,
                _ => self.failed += 1,
            }
        }
        for capture in firsts().flat_map(|attempt| &attempt.captures) {
            self.captures += 1;
            if !capture.withheld.is_empty() {
                *self.withheld.entry(capture.withheld.clone()).or_default() += 1;
            }
        }
    }

    pub(crate) fn progress(&self) -> String {
        format!("{} so far, with {}", counted(self.attempts, "attempt"), counted(self.steps, "step"))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, skipped, .. } = self;
        write!(out, "{}, {}: ", counted(self.reports, "report"), counted(self.runs.len() as u64, "run"))?;
        write!(
            out,
            "{} ({passed} {PASSED}, {failed} {FAILED}, {skipped} {SKIPPED}), ",
            counted(self.attempts, "attempt")
        )?;
        writeln!(out, "{}, {}", counted(self.steps, "step"), counted(self.captures, "capture"))?;
        let asides = [
            (self.duplicates, "event", "already stored"),
            (self.skipped_files, "file", "skipped as no report"),
            (self.missing_attachments, "attachment", "missing"),
        ];
        for (count, noun, what) in asides.into_iter().filter(|(count, ..)| *count > 0) {
            writeln!(out, "{} {what}", counted(count, noun))?;
        }
        for (why, count) in &self.withheld {
            writeln!(out, "{} withheld: {why}", counted(*count, "capture"))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))
    }
}
