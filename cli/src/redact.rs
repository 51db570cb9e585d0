//! `testlake redact`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use testlake_ingest::{Destination, Importer, Labels, Limits, Surroundings, holds_reports};
use testlake_proto::{Attempt, Batch, Capture, DEFAULT_NAME, Outcome, PASSED, Page, Problem, ProblemKind, Run};
use testlake_redact::{Finding, Recall, Redacted, Redactor};
use tokio::runtime::Handle;

use crate::ask::Output;
use crate::place::Place;
use crate::print::Format;
use crate::rules;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Redact {
    /// Reports, folders of reports, or any other files, such as logs, HAR files, traces or images
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Whose rules apply [default: the report's project, or "default"]
    #[arg(long, env = "TESTLAKE_PROJECT")]
    project: Option<String>,
    #[arg(long, short, env = "TESTLAKE_FORMAT", value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Write the redacted file here, or several into this folder, in place of the list; not for reports
    #[arg(long, short, value_name = "PATH")]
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
        let rules = rules::merged(&known, &Settings::read(place)?.rules)?;
        let (reports, others): (Vec<_>, Vec<_>) = self.paths.iter().cloned().partition(|path| holds_reports(path));
        let mut redactor = Redactor::new(Recall::Nothing);
        redactor.set_rules(rules.clone());
        if let Some(output) = &self.output {
            return match reports.first() {
                None => self.write(&mut redactor, output),
                Some(path) if !path.exists() => Err(failed(path, "there is no such file")),
                Some(path) => Err(failed(
                    path,
                    "-o is for files that are no reports; ingest a report into a scratch lake, and export that",
                )),
            };
        }
        redactor.take_findings();
        let mut failures: Vec<Problem> =
            others.iter().filter_map(|path| self.redacted(&mut redactor, path).err()).collect();
        let mut findings = redactor.take_findings();
        if !reports.is_empty() {
            let labels = Labels { project: self.project.clone(), ..Labels::default() };
            let mut importer =
                Importer::new(Destination::Nowhere.upload(), labels, Surroundings::default(), self.limits);
            importer.set_rules(rules);
            importer.take_findings();
            importer.import_paths(&reports)?;
            findings.extend(importer.take_findings());
            failures.extend(importer.finish()?.failures);
        }
        self.list(&findings).map(|()| failures)
    }

    fn write(&self, redactor: &mut Redactor, output: &Path) -> Result<Vec<Problem>, Problem> {
        let (is_folder, mut names) = (self.paths.len() > 1 || output.is_dir(), BTreeSet::new());
        if let Some(path) = self.paths.iter().find(|path| !names.insert(path.file_name())) {
            return Err(failed(path, "another of the files has this name, and one folder cannot hold both"));
        } else if is_folder {
            fs::create_dir_all(output).map_err(|cause| failed(output, cause))?;
        }
        let write = |path: &PathBuf| {
            let target = if is_folder { output.join(path.file_name().unwrap_or_default()) } else { output.to_owned() };
            self.redacted(redactor, path)?.captures().try_for_each(|capture| match capture.withheld.as_str() {
                "" => fs::write(&target, capture.content()).map_err(|cause| failed(&target, cause)),
                why => Err(failed(path, format!("it is withheld: {why}"))),
            })
        };
        Ok(self.paths.iter().map(write).filter_map(Result::err).collect())
    }

    /// The file, as the one capture of an attempt.
    fn redacted(&self, redactor: &mut Redactor, path: &Path) -> Result<Redacted, Problem> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let capture =
            Capture { name, data: fs::read(path).map_err(|cause| failed(path, cause))?.into(), ..Capture::default() };
        let result = Outcome { status: PASSED.into(), ..Outcome::default() };
        let attempts = vec![Attempt { captures: vec![capture], result: Some(result), ..Attempt::default() }];
        let run = Run { project: self.project.clone().unwrap_or_else(|| DEFAULT_NAME.into()), ..Run::default() };
        Ok(redactor.redact(Batch { run: Some(run), attempts, version: 0 }))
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

fn failed(path: &Path, cause: impl std::fmt::Display) -> Problem {
    ProblemKind::BadInput.because(format!("{}: {cause}", path.display()))
}
