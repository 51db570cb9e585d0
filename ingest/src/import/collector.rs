//! What an importer writes to. It numbers namesakes, loads attachments and cuts the attempts into batches.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use prost::Message;
use testlake_proto::{Attempt, Capture, Problem, Run};

use super::{Limits, Report, attachments, file_name, hash};
use crate::formats::{self, ReportError};
use crate::labels::fill;

const BATCH_BYTES: usize = 512 << 10;
const MAX_CAPTURE_BYTES: u64 = 256 << 20;

/// Given a batch's attempts, and whether they are the last.
type Send<'a> = dyn FnMut(Vec<Attempt>, bool) -> Result<(), Problem> + 'a;

enum Use<'a> {
    /// Shown each attempt. Attachments are not read.
    Survey(&'a mut dyn FnMut(&Attempt)),
    Send(&'a mut Send<'a>),
}

pub(super) struct Sent {
    pub(super) missing_attachments: u64,
    pub(super) attached: Vec<PathBuf>,
    pub(super) notes: BTreeSet<&'static str>,
}

pub(crate) struct Collector<'a> {
    pub(crate) report: &'a Report,
    /// What the report says about its run.
    pub(crate) run: Run,
    /// For a report that grows in place: a digest of a part that does not change, and that no other report has.
    pub(crate) identity: Option<u128>,
    /// For the user, and free of the report's content.
    pub(crate) notes: BTreeSet<&'static str>,
    limits: Limits,
    purpose: Use<'a>,
    occurrences: HashMap<u64, u32>,
    missing_attachments: u64,
    attached: Vec<PathBuf>,
    batch: Vec<Attempt>,
    batch_bytes: usize,
}

impl<'a> Collector<'a> {
    /// Returns the run and the identity.
    pub(crate) fn surveying(
        report: &'a Report,
        limits: Limits,
        show: &'a mut dyn FnMut(&Attempt),
    ) -> Result<(Run, Option<u128>), ReportError> {
        Self::read(report, limits, Use::Survey(show)).map(|collector| (collector.run, collector.identity))
    }

    pub(super) fn sending(report: &'a Report, limits: Limits, send: &'a mut Send<'a>) -> Result<Sent, ReportError> {
        let mut collector = Self::read(report, limits, Use::Send(send))?;
        collector.send_batch(true)?;
        let Collector { missing_attachments, attached, notes, .. } = collector;
        Ok(Sent { missing_attachments, attached, notes })
    }

    fn read(report: &'a Report, limits: Limits, purpose: Use<'a>) -> Result<Self, ReportError> {
        let (run, notes, occurrences, batch) = Default::default();
        let mut collector = Self {
            report,
            run,
            identity: None,
            notes,
            limits,
            purpose,
            occurrences,
            missing_attachments: 0,
            attached: Vec::new(),
            batch,
            batch_bytes: 0,
        };
        formats::read(&mut collector)?;
        Ok(collector)
    }

    /// All the attempts of one test, in order.
    pub(crate) fn test(&mut self, mut attempts: Vec<Attempt>) -> Result<(), ReportError> {
        let Some(first) = attempts.first_mut() else { return Ok(()) };
        let occurrence = self.next_occurrence(first);
        for (retry, mut attempt) in (0..).zip(attempts) {
            attempt.retry = attempt.retry.max(retry);
            attempt.test.get_or_insert_default().occurrence = occurrence;
            self.attempt(attempt)?;
        }
        Ok(())
    }

    /// How many earlier tests of the report had this one's name.
    pub(crate) fn next_occurrence(&mut self, attempt: &Attempt) -> u32 {
        let count = self.occurrences.entry(identity_hash(attempt)).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// An attempt whose retry and occurrence are set.
    pub(crate) fn attempt(&mut self, mut attempt: Attempt) -> Result<(), ReportError> {
        fill(&mut attempt.test.get_or_insert_default().name, "(unnamed)");
        attempt.started_at = attempt.started_at.filter(|time| time.is_real());
        if let Use::Survey(show) = &mut self.purpose {
            show(&attempt);
            return Ok(());
        }
        let mut namesakes: HashMap<u64, u32> = HashMap::default();
        for capture in &mut attempt.captures {
            // Two equal log lines are two captures, and must not read as one sent twice.
            let place =
                hash(&[&capture.step.map(|step| step.to_string()).unwrap_or_default(), &capture.phase, &capture.name]);
            let count = namesakes.entry(place).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 {
                capture.name = format!("{} ({count})", capture.name);
            }
            self.limit(capture, capture.content().len() as u64);
        }
        if self.batch_bytes >= BATCH_BYTES {
            self.send_batch(false)?;
        }
        self.batch_bytes += attempt.encoded_len();
        self.batch.push(attempt);
        Ok(())
    }

    pub(crate) fn is_survey(&self) -> bool {
        matches!(self.purpose, Use::Survey(_))
    }

    /// The folder that the report's paths start from.
    pub(crate) fn folder(&self) -> &'a Path {
        let path = &self.report.path;
        if self.report.members.is_empty() { path.parent().unwrap_or(path) } else { path }
    }

    pub(crate) fn find(&self, reference: &str) -> Option<PathBuf> {
        attachments::resolve(&self.report.root, self.folder(), reference)
    }

    /// `capture` with the content of the file that the report refers to. A missing file is counted.
    pub(crate) fn attach(&mut self, reference: &str, mut capture: Capture) -> Option<Capture> {
        let file = file_name(reference.replace('\\', "/"));
        fill(&mut capture.media_type, mime_guess::from_path(&file).first_raw().unwrap_or_default());
        fill(&mut capture.name, &file);
        formats::classify(&mut capture);
        if self.is_survey() {
            return Some(capture);
        }
        let found = self.find(reference).and_then(|path| {
            self.limit(&mut capture, fs::metadata(&path).ok()?.len());
            if capture.withheld.is_empty() {
                capture.data = fs::read(&path).ok()?.into();
            }
            self.attached.push(path);
            Some(capture)
        });
        self.missing_attachments += u64::from(found.is_none());
        found
    }

    fn limit(&self, capture: &mut Capture, bytes: u64) {
        let why = match capture.kind.as_str() {
            _ if bytes > MAX_CAPTURE_BYTES => format!("it is over {} MiB", MAX_CAPTURE_BYTES >> 20),
            "video" if bytes > self.limits.max_clip_bytes.as_u64() => {
                format!("the clip is over {}; raise --max-clip-bytes", self.limits.max_clip_bytes)
            }
            _ => return,
        };
        (capture.data, capture.text) = Default::default();
        (capture.withheld, capture.size_bytes) = (why, u32::try_from(bytes).ok());
    }

    fn send_batch(&mut self, is_last: bool) -> Result<(), ReportError> {
        self.batch_bytes = 0;
        let Use::Send(send) = &mut self.purpose else { return Ok(()) };
        send(std::mem::take(&mut self.batch), is_last).map_err(ReportError::Destination)
    }
}

/// Equal for attempts of one test in one variant, the occurrence aside.
pub(super) fn identity_hash(attempt: &Attempt) -> u64 {
    let mut parts = vec![attempt.variant.as_str()];
    match &attempt.test {
        Some(test) if !test.id.is_empty() => parts.push(&test.id),
        test => {
            parts.extend(test.iter().flat_map(|test| [test.suite.as_str(), &test.name]));
            parts.extend(attempt.parameters.iter().flat_map(|(name, value)| [name.as_str(), value]));
        }
    }
    hash(&parts)
}
