//! The first reading of a report: whether it is sound, and what is needed to place it in a run.

use std::fs;
use std::io::BufRead;
use std::time::{Duration, SystemTime};

use testlake_proto::{Attempt, Problem, Run, Timestamp};
use xxhash_rust::xxh3::Xxh3;

use super::collector::identity_hash;
use super::twins::Outline;
use super::{Collector, Limits, Report};
use crate::formats::{self, Format, ReportError};

/// TanCat saves a run's history when the run ends, and a sidecar sent before that cannot be joined to it.
const HISTORY_DELAY: Duration = Duration::from_secs(60);

pub(super) struct Survey {
    pub(super) report: Report,
    pub(super) run: Run,
    pub(super) is_readable: bool,
    pub(super) content_digest: u128,
    /// The same for a report that is still growing and for its whole form.
    pub(super) identity: u128,
    pub(super) written_at: Timestamp,
    /// The hash of each test.
    pub(super) tests: Vec<u64>,
    pub(super) outline: Outline,
}

impl Survey {
    /// Also returns why the report is refused, if it is. `outlines` is needed to compare formats.
    pub(super) fn of(report: Report, limits: Limits, outlines: bool) -> (Self, Option<Problem>) {
        let (mut tests, mut outline) = (Vec::new(), Outline::default());
        let mut first_start: Option<Timestamp> = None;
        let mut show = |attempt: &Attempt| {
            tests.extend((attempt.retry == 0).then(|| identity_hash(attempt)));
            first_start = first_start.into_iter().chain(attempt.started_at).min();
            if outlines {
                outline.add(attempt);
            }
        };
        let outcome = Collector::surveying(&report, limits, &mut show);
        let outcome = outcome.and_then(|(run, identity)| Ok((run, identity, digest(&report)?)));
        let failure = outcome.as_ref().err().map(|cause| cause.in_file(&report.name));
        let (mut run, identity, content_digest) = outcome.unwrap_or_else(|_| {
            (tests, outline) = Default::default();
            let mut run = Run { cut_off: true, ..Run::default() };
            report.sdods.iter().for_each(|sdods| sdods.describe(&report, &mut run));
            (run, None, super::watch::stamp(&report.path))
        });

        let modified = fs::metadata(report.members.first().unwrap_or(&report.path)).and_then(|found| found.modified());
        let age = modified.ok().and_then(|modified| modified.duration_since(SystemTime::UNIX_EPOCH).ok());
        let written_at = age.map_or_else(Timestamp::now, |age| Timestamp::from_micros(age.as_micros() as i64));
        run.finished_at = run.finished_at.filter(|time| time.is_real() && !run.cut_off);
        run.started_at = run.started_at.filter(|time| time.is_real()).or(first_start).or(Some(written_at));
        let (is_readable, identity) = (failure.is_none(), identity.unwrap_or(content_digest));
        (Self { report, run, is_readable, content_digest, identity, written_at, tests, outline }, failure)
    }

    /// Whether a watcher should send it now.
    pub(super) fn is_settled(&self) -> bool {
        let has_history = self.report.history.as_ref().is_some_and(|history| !history.is_empty());
        let is_recent = Timestamp::now().ms_since(self.written_at) < HISTORY_DELAY.as_millis() as f64;
        let awaits_history = self.report.format == Format::Tancat && has_history && self.run.id.is_empty() && is_recent;
        let can_be_continued = self.identity != self.content_digest;
        self.is_readable && !awaits_history && (!self.run.cut_off || can_be_continued)
    }
}

/// Of the text, so that compression, a byte order mark and line ends make no difference.
fn digest(report: &Report) -> Result<u128, ReportError> {
    let mut hasher = Xxh3::new();
    for path in if report.members.is_empty() { std::slice::from_ref(&report.path) } else { &report.members } {
        let mut content = formats::open(path)?;
        while let chunk @ [_, ..] = content.fill_buf()? {
            let mut start = 0;
            for end in memchr::memchr2_iter(b'\r', b'\n', chunk).chain([chunk.len()]) {
                hasher.update(&chunk[start..end]);
                start = end + 1;
            }
            let length = chunk.len();
            content.consume(length);
            content.start_item();
        }
    }
    Ok(hasher.digest128())
}
