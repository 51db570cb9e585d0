//! `testlake redact`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use testlake_ingest::{Destination, Importer, Labels, Limits, Surroundings, holds_reports};
use testlake_proto::{Attempt, Batch, Capture, DEFAULT_NAME, Outcome, PASSED, Page, Problem, ProblemKind, Run};
use testlake_redact::{Finding, Recall, Redactor, Rulebook};
use tokio::runtime::Handle;

use crate::ask::Output;
use crate::place::Place;
use crate::print::Format;
use crate::rules;

#[derive(clap::Args)]
pub(crate) struct Redact {
    /// A report, a folder of reports, or any other file, such as a log, a HAR, a trace or an image
    path: PathBuf,
    /// Whose rules apply [default: the report's project, or "default"]
    #[arg(long, env = "TESTLAKE_PROJECT")]
    project: Option<String>,
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Write the redacted file here, in place of the list; not for a report
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

impl Redact {
    /// Blocks, and returns the files that were refused.
    pub(crate) fn run(self, place: &Place) -> Result<Vec<Problem>, Problem> {
        let known = if place.names_no_lake_yet() {
            Arc::default()
        } else {
            Handle::current().block_on(rules::fetched(place))?
        };
        let rules = rules::merged(&known, &rules::stated(place)?)?;
        if !holds_reports(&self.path) {
            return self.capture(rules).map(|()| Vec::new());
        } else if self.output.is_some() && self.path.exists() {
            return Err(ProblemKind::BadInput
                .because("-o is for a file that is no report; ingest a report into a scratch lake, and export that"));
        }
        let labels = Labels { project: self.project.clone(), ..Labels::default() };
        let mut importer = Importer::new(Destination::Nowhere.upload(), labels, Surroundings::default(), self.limits);
        importer.set_rules(rules);
        importer.take_findings();
        importer.import_paths(std::slice::from_ref(&self.path))?;
        self.list(&importer.take_findings())?;
        Ok(importer.finish()?.failures)
    }

    fn capture(&self, rules: Arc<Rulebook>) -> Result<(), Problem> {
        let failed = |path: &Path, cause: &dyn std::fmt::Display| {
            ProblemKind::BadInput.because(format!("{}: {cause}", path.display()))
        };
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let capture = Capture {
            name,
            data: fs::read(&self.path).map_err(|cause| failed(&self.path, &cause))?.into(),
            ..Capture::default()
        };
        let result = Outcome { status: PASSED.into(), ..Outcome::default() };
        let attempts = vec![Attempt { captures: vec![capture], result: Some(result), ..Attempt::default() }];
        let run = Run { project: self.project.clone().unwrap_or_else(|| DEFAULT_NAME.into()), ..Run::default() };
        let mut redactor = Redactor::new(Recall::Nothing);
        redactor.set_rules(rules);
        if self.output.is_none() {
            redactor.take_findings();
        }
        let redacted = redactor.redact(Batch { run: Some(run), attempts, version: 0 });
        match self.output.as_ref().zip(redacted.captures().next()) {
            Some((_, Capture { withheld, .. })) if !withheld.is_empty() => {
                Err(failed(&self.path, &format!("it is withheld: {withheld}")))
            }
            Some((path, capture)) => fs::write(path, capture.content()).map_err(|cause| failed(path, &cause)),
            None => self.list(&redactor.take_findings()),
        }
    }

    fn list(&self, findings: &[Finding]) -> Result<(), Problem> {
        let items = findings
            .iter()
            .map(serde_json::value::to_raw_value)
            .collect::<Result<_, _>>()
            .map_err(|cause| ProblemKind::Internal.because(cause))?;
        let columns = ["test_name", "field", "rule", "becomes"].map(String::from).into();
        Output::default().show(&Page { items, total: findings.len(), next: None, columns }, self.format, None)
    }
}
