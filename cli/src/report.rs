//! `testlake report` and `testlake trace`.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use serde_json::Value;
use testlake_proto::{Filter, Problem, ProblemKind, given};
use testlake_web::{Parameters, Site, file_name};

use crate::ask::Output;
use crate::jira::Jira;
use crate::place::Place;
use crate::{api, blocking, print};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One file with its screenshots, which reads offline
    Html,
    Markdown,
    Jira,
    /// A zip of one failure's evidence
    Packet,
}

#[derive(clap::Args)]
pub(crate) struct Report {
    /// [default: packet with --attach-to, and otherwise html]
    #[arg(long, short, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Only the newest run that the filters choose
    #[arg(long, conflicts_with = "run_id")]
    last: bool,
    /// Only the test with this id or name
    #[arg(long)]
    test: Option<String>,
    /// Only attempts that hold this text
    #[arg(long, short, allow_hyphen_values = true)]
    query: Option<String>,
    /// Open it; without -o it goes to a temporary file
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    jira: Jira,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub(crate) struct Trace {
    /// As `runs` lists it
    run_id: String,
    /// The test's id or name, where the run has several traces
    #[arg(long)]
    test: Option<String>,
    /// Where several have the run id
    #[arg(long, env = "TESTLAKE_PROJECT")]
    project: Option<String>,
    /// Where several have the run id
    #[arg(long, env = "TESTLAKE_PACKAGE")]
    package: Option<String>,
    /// Save it here, and open nothing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn parameters(filter: &Filter) -> Parameters {
    let fields = serde_json::to_value(filter).unwrap_or_default();
    fields
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
        .collect()
}

fn list(site: &Site, route: &[&str], filter: &Filter, limit: usize) -> Result<Vec<Value>, Problem> {
    let mut parameters = parameters(filter);
    parameters.insert("limit".into(), limit.to_string());
    Ok(site.api().json(route, &parameters)?["items"].as_array().cloned().unwrap_or_default())
}

fn text(item: &Value, column: &str) -> Option<String> {
    item[column].as_str().map(String::from)
}

fn in_run_of(item: &Value, filter: Filter) -> Filter {
    Filter { project: text(item, "project"), package: text(item, "package"), run_id: text(item, "run_id"), ..filter }
}

fn temporary(name: &str, content: &[u8]) -> Result<PathBuf, Problem> {
    let write = |folder: tempfile::TempDir| {
        let path = folder.keep().join(name);
        std::fs::write(&path, content).map(|()| path)
    };
    tempfile::tempdir()
        .and_then(write)
        .map_err(|cause| ProblemKind::Internal.because(format!("cannot write a temporary file: {cause}")))
}

fn launch(program: &str, arguments: &[&str], file: &Path) -> Result<(), Problem> {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    match Command::new(program).args(arguments).arg(&file).status() {
        Ok(status) if status.success() => Ok(()),
        _ => {
            Err(ProblemKind::Unavailable
                .because(format!("`{program}` could not open it; the file is {}", file.display())))
        }
    }
}

impl Report {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let Self { format, last, test, query, open, output, jira, filter } = self;
        let (site, issue) = (api::site(place).await?, jira.issue()?);
        let format = format.unwrap_or(if issue.is_some() { Format::Packet } else { Format::Html });
        if format == Format::Packet && issue.is_none() && !open && output.path().is_none() {
            return Err(ProblemKind::BadInput.because("a packet is a zip; give -o FILE"));
        }
        let (name, content) = blocking(move || make(&site, format, filter, last, test, query)).await?;
        if output.path().is_some() || !(open || issue.is_some()) {
            output.write(|out| out.write_all(&content))?;
        }
        if open {
            let browser = std::env::var("BROWSER")
                .unwrap_or_else(|_| if cfg!(target_os = "macos") { "open" } else { "xdg-open" }.into());
            launch(&browser, &[], &output.path().map_or_else(|| temporary(&name, &content), |path| Ok(path.into()))?)?;
        }
        match issue {
            Some(issue) => issue.attach(&name, content, place.timeout).await,
            None => Ok(()),
        }
    }
}

/// Its file's name, and its content. Blocks.
fn make(
    site: &Site,
    format: Format,
    mut filter: Filter,
    last: bool,
    test: Option<String>,
    query: Option<String>,
) -> Result<(String, Vec<u8>), Problem> {
    let missing = |what: &str| ProblemKind::NotFound.because(format!("the filters choose no {what}"));
    if last || given(&filter.run_id).is_some() {
        let newest = test.as_ref().filter(|_| last).map_or(vec!["runs"], |test| vec!["tests", test, "history"]);
        let run = list(site, &newest, &filter, 1)?.pop().ok_or_else(|| missing("run"))?;
        filter = if last { in_run_of(&run, filter) } else { filter };
    }
    let attempt = test
        .map(|test| {
            list(site, &["tests", &test, "history"], &filter, 1)?.pop().ok_or_else(|| missing("attempt of that test"))
        })
        .transpose()?;
    let (template, mut content) = match format {
        Format::Html => ("report.html", Vec::new()),
        Format::Markdown => ("report.md", Vec::new()),
        Format::Jira => ("report.jira", Vec::new()),
        Format::Packet => return packet(site, attempt, filter),
    };
    let mut parameters = parameters(&filter);
    parameters.extend(
        [("test", attempt.and_then(|attempt| text(&attempt, "test_id"))), ("q", query)]
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?))),
    );
    site.render(template, &Parameters::new(), &parameters, &mut content).map(|()| (template.into(), content))
}

fn packet(site: &Site, attempt: Option<Value>, filter: Filter) -> Result<(String, Vec<u8>), Problem> {
    let attempt = match attempt {
        Some(attempt) => attempt,
        None => {
            let mut failures = list(site, &["verdicts"], &filter, 200)?;
            failures.retain(|failure| failure["is_final"] == true);
            let names: std::collections::BTreeSet<_> = failures
                .iter()
                .map(|failure| ["test_name", "test_id"].map(|column| text(failure, column).unwrap_or_default()))
                .collect();
            if names.len() != 1 {
                let listed: String =
                    names.iter().take(10).map(|[name, test_id]| format!("\n  {test_id} {name}")).collect();
                return Err(ProblemKind::BadInput.because(format!(
                    "a packet is of one failure, and the filters choose {}; give --test{listed}",
                    names.len()
                )));
            }
            failures.swap_remove(0)
        }
    };
    let [run_id, test_id] = ["run_id", "test_id"].map(|column| text(&attempt, column).unwrap_or_default());
    let place = Filter { run_id: None, ..in_run_of(&attempt, Filter { variant: filter.variant, ..Filter::default() }) };
    Ok((file_name(&format!("evidence-{run_id}-{test_id}.zip")), site.packet(&run_id, &test_id, &parameters(&place))?))
}

impl Trace {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let (site, Self { run_id, test, project, package, output }) = (api::site(place).await?, self);
        blocking(move || {
            let mut traces = list(
                &site,
                &["captures"],
                &Filter { project, package, run_id: Some(run_id.clone()), ..Filter::default() },
                0,
            )?;
            traces.retain(|capture| capture["capture_kind"] == "trace" && capture["digest"].is_string());
            traces.retain(|trace| {
                test.as_ref().is_none_or(|test| trace["test_id"] == *test || trace["test_name"] == *test)
            });
            let [trace, others @ ..] = &traces[..] else {
                return Err(ProblemKind::NotFound.because(format!("the run {run_id:?} has no such trace")));
            };
            let describe = |trace: &Value| {
                print::inert(&["test_name", "variant"].map(|column| text(trace, column).unwrap_or_default()).join(" "))
            };
            if !others.is_empty() {
                eprintln!("the trace of {}; --test chooses among {} more", describe(trace), others.len());
            }
            let [digest, project] = ["digest", "project"].map(|column| text(trace, column).unwrap_or_default());
            let content = site.api().capture(&digest, &project, &run_id)?;
            match output {
                Some(path) => std::fs::write(&path, content).map_err(|cause| {
                    ProblemKind::BadInput.because(format!("cannot write {}: {cause}", path.display()))
                }),
                // It must not fetch a package unasked.
                None => launch("npx", &["--no", "playwright", "show-trace"], &temporary("trace.zip", &content)?),
            }
        })
        .await
    }
}
