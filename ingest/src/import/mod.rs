//! From paths to batches: find the reports, survey each, decide which runs they form, then read each again and send it.
//!
//! The survey comes first so that a malformed report stores nothing, and so that a report's digest can name its rows.

mod archive;
mod attachments;
mod collector;
mod discover;
mod runs;
mod survey;
mod twins;
mod watch;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use foldhash::HashSet;
use testlake_proto::{Batch, Problem, ProblemKind, Run};
use testlake_redact::{Finding, Recall, Redactor, Rulebook};
use xxhash_rust::xxh3::Xxh3;

pub(crate) use archive::may_hold_a_report;
pub(crate) use collector::Collector;
pub(crate) use discover::Report;

use crate::formats::{self, Format, Input, ReportError};
use crate::{Labels, Summary, Surroundings, Upload};
use collector::Sent;
use discover::Findings;
use runs::Runs;
use survey::Survey;

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// Past this, a native file is taken to be something else.
const MAX_BAD_LINES: usize = 100;

#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// A larger video is stored as a row without its content
    #[arg(long, env = "TESTLAKE_MAX_CLIP_BYTES", default_value = "100MiB", value_name = "SIZE")]
    pub max_clip_bytes: ByteSize,
}

pub(crate) fn hash(parts: &[&str]) -> u64 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(part.as_bytes());
        hasher.update(&[0xff]);
    }
    hasher.digest()
}

/// Its methods block. They fail when the destination does; a bad file is only noted in the summary.
pub struct Importer {
    sender: Sender,
    surroundings: Surroundings,
    limits: Limits,
    runs: Runs,
    /// While watching: the contents that were sent. A file that cannot be read may then just be half written.
    watched: Option<HashSet<u128>>,
}

type Show = fn(&str);

struct Sender {
    upload: Upload,
    labels: Labels,
    redactor: Redactor,
    summary: Summary,
    progress: Option<(Instant, Show)>,
}

impl Importer {
    pub fn new(upload: Upload, labels: Labels, surroundings: Surroundings, limits: Limits) -> Self {
        let sender = Sender {
            upload,
            labels,
            redactor: Redactor::new(Recall::EveryRun),
            summary: Summary::default(),
            progress: None,
        };
        Self { sender, surroundings, limits, runs: Runs::default(), watched: None }
    }

    /// For a destination that is no lake; a lake's own rules take their place.
    pub fn set_rules(&mut self, rules: Arc<Rulebook>) {
        self.sender.redactor.set_rules(rules);
    }

    /// What redaction took out since the last call. The first call starts the record.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        self.sender.redactor.take_findings()
    }

    pub fn show_progress(&mut self, show: Show) {
        self.sender.progress = Some((Instant::now(), show));
    }

    /// Files, folders and archives.
    pub fn import_paths(&mut self, paths: &[PathBuf]) -> Result<(), Problem> {
        self.sender.progress.iter_mut().for_each(|(shown_at, _)| *shown_at = Instant::now());
        self.sender.upload.refresh_rules(&mut self.sender.redactor)?;
        let mut findings = Findings::default();
        paths.iter().for_each(|path| findings.add(path, &path.display().to_string()));
        self.import(findings)
    }

    /// One report or archive. Native batches are sent as they come; anything else is read twice, from a private copy.
    pub fn import_stream(&mut self, name: &str, stream: impl Read + 'static) -> Result<(), Problem> {
        self.sender.upload.refresh_rules(&mut self.sender.redactor)?;
        let mut findings = Findings::default();
        match formats::sniff_stream(stream) {
            Ok((true, content)) => return self.sender.send_native(name, content),
            Ok((false, content)) => findings.add_stream(content, name),
            Err(cause) => findings.failures.push(cause.in_file(name)),
        }
        self.import(findings)
    }

    /// Waits until all is durable, and starts a new summary.
    pub fn finish(&mut self) -> Result<Summary, Problem> {
        self.sender.summary.duplicates += self.sender.upload.flush()?;
        Ok(std::mem::take(&mut self.sender.summary))
    }

    fn import(&mut self, mut findings: Findings) -> Result<(), Problem> {
        findings.split_named_allure();
        let summary = &mut self.sender.summary;
        summary.skipped_files += findings.skipped_files;
        summary.notes.append(&mut findings.notes);
        summary.failures.append(&mut findings.failures);

        let is_self_contained = |report: &Report| matches!(report.format, Format::Native | Format::TancatHistory);
        let (self_contained, reports): (Vec<_>, Vec<_>) = findings.reports.drain(..).partition(is_self_contained);
        let has_several_formats = reports.iter().any(|report| report.format != reports[0].format);
        let mut surveys = Vec::new();
        for report in reports {
            self.sender.tick(|_| format!("reading {}", report.name));
            let (survey, failure) = Survey::of(report, self.limits, has_several_formats);
            self.sender.summary.failures.extend(failure);
            surveys.push(survey);
        }
        self.sender.summary.notes.extend(twins::drop_poorer(&mut surveys));
        if let Some(sent) = &mut self.watched {
            surveys.retain(|survey| survey.is_settled() && sent.insert(survey.content_digest));
        }
        self.runs.assign(&mut surveys, &self.sender.labels, &self.surroundings);
        surveys.into_iter().try_for_each(|survey| self.send_report(survey, &mut findings.others))?;
        self.sender.summary.skipped_files += findings.others.len() as u64;

        // Last, because a sidecar says more than its row in TanCat's history, and the first to arrive is kept.
        for report in self_contained {
            if self.watched.as_mut().is_none_or(|sent| sent.insert(watch::stamp(&report.path))) {
                self.send_self_contained(&report)?;
            }
        }
        Ok(())
    }

    fn send_report(&mut self, survey: Survey, unclaimed: &mut HashSet<PathBuf>) -> Result<(), Problem> {
        let Survey { report, mut run, is_readable, .. } = survey;
        let sender = &mut self.sender;
        let errors = std::mem::take(&mut run.errors);
        let last = Run { errors, ..run.clone() };
        if !is_readable {
            // Alone and with no id it belongs to no run; otherwise its run must not read as whole.
            return if run.id.is_empty() {
                Ok(())
            } else {
                sender.send(&report.name, Batch { run: Some(last), ..Batch::default() })
            };
        }
        (run.finished_at, sender.summary.reports) = (None, sender.summary.reports + 1);
        sender.redactor.forget();

        let mut sent = 0;
        let mut send = |attempts, is_last: bool| {
            sent += 1;
            let mut run = if is_last { last.clone() } else { run.clone() };
            // A report that is cut off declares nothing, so that its whole form can.
            if !run.cut_off {
                (run.batch, run.batches) = (Some(sent), is_last.then_some(sent));
            }
            sender.send(&report.name, Batch { run: Some(run), attempts, version: 0 })
        };
        let outcome = Collector::sending(&report, self.limits, &mut send);
        match outcome {
            Ok(Sent { missing_attachments, attached, notes }) => {
                attached.iter().chain(&report.members).for_each(|path| _ = unclaimed.remove(path));
                sender.summary.missing_attachments += missing_attachments;
                sender.summary.notes.extend(notes.into_iter().map(|note| format!("{}: {note}", report.name)));
            }
            Err(ReportError::Destination(problem)) => return Err(problem),
            // It changed since the survey. Its last batch is missing, so its run is incomplete.
            Err(cause) => sender.summary.failures.push(cause.in_file(&report.name)),
        }
        if last.shard.is_none() && last.shards > Some(1) {
            sender.summary.notes.insert("--shards needs --shard, or the run stays incomplete".into());
        }
        if last.cut_off {
            sender
                .summary
                .notes
                .insert(format!("{}: it ends before its tests do, so its run is incomplete", report.name));
        }
        Ok(())
    }

    fn send_self_contained(&mut self, report: &Report) -> Result<(), Problem> {
        let sender = &mut self.sender;
        let outcome = match report.format {
            Format::Native => formats::open(&report.path).map(|content| sender.send_native(&report.name, content)),
            _ => formats::tancat_history(&report.path).map(|batches| {
                sender.summary.reports += 1;
                batches.into_iter().try_for_each(|batch| sender.send_keeping_id(&report.name, batch))
            }),
        };
        outcome.unwrap_or_else(|cause| {
            sender.summary.failures.push(cause.in_file(&report.name));
            Ok(())
        })
    }
}

impl Sender {
    fn send_native(&mut self, name: &str, content: Input<'static>) -> Result<(), Problem> {
        self.summary.reports += 1;
        self.redactor.forget();
        let (known_failures, mut latest_run) = (self.summary.failures.len(), None);
        for batch in formats::native_batches(content) {
            let batch = batch.and_then(|(line, mut batch)| {
                self.labels.apply(batch.run.get_or_insert_default());
                batch.validated().map_err(|cause| ReportError::at_line(line, cause))
            });
            match batch {
                Ok(batch) => {
                    latest_run.clone_from(&batch.run);
                    self.send_valid(batch)?;
                }
                Err(cause) => {
                    self.summary.failures.push(cause.in_file(name));
                    // The lost line most likely went on with the run before it.
                    if let Some(run) =
                        latest_run.take().filter(|run| run.finished_at.is_none() && run.batches.is_none())
                    {
                        let run =
                            Run { cut_off: true, batch: None, errors: Vec::new(), report: file_name(name), ..run };
                        self.send_valid(Batch { run: Some(run), ..Batch::default() })?;
                    }
                }
            }
            if self.summary.failures.len() - known_failures == MAX_BAD_LINES {
                let detail = format!("{name}: the rest was not read, after {MAX_BAD_LINES} bad lines");
                self.summary.failures.push(ProblemKind::BadInput.because(detail));
                break;
            }
        }
        Ok(())
    }

    /// For one of many past runs, which `--run-id` and `--commit` cannot all describe.
    fn send_keeping_id(&mut self, name: &str, mut batch: Batch) -> Result<(), Problem> {
        runs::label_past_run(batch.run.get_or_insert_default(), &self.labels);
        self.send(name, batch)
    }

    fn send(&mut self, name: &str, batch: Batch) -> Result<(), Problem> {
        self.send_valid(batch.validated().map_err(|cause| ProblemKind::BadInput.because(format!("{name}: {cause}")))?)
    }

    fn send_valid(&mut self, mut batch: Batch) -> Result<(), Problem> {
        self.labels.apply_variant(&mut batch.attempts);
        let batch = self.redactor.redact(batch);
        self.summary.count(&batch);
        self.tick(Summary::progress);
        self.upload.send(batch)
    }

    fn tick(&mut self, message: impl FnOnce(&Summary) -> String) {
        if let Some((shown_at, show)) =
            self.progress.as_mut().filter(|(shown_at, _)| shown_at.elapsed() >= PROGRESS_EVERY)
        {
            show(&message(&self.summary));
            *shown_at = Instant::now();
        }
    }
}

pub(crate) fn file_name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into_owned()
}
