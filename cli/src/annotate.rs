//! `testlake plan`, `owners`, `quarantine`, `alias` and `baseline`. Without arguments, each lists what is stored.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use reqwest::Method;
use testlake_proto::{Problem, ProblemKind};
use testlake_query::{Analysis, Annotate, Annotated, MAX_FILE_BYTES, Queries, Question};

use crate::ask::{List, fetch};
use crate::place::Place;
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Plan {
    /// CSV, YAML or JSON. It replaces the project's plan, or with --package that package's.
    file: Option<PathBuf>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Args)]
pub(crate) struct Owners {
    /// A CODEOWNERS file, for the project or with --package for that package
    file: Option<PathBuf>,
    /// From the repository's root to the folder that the tests' paths start in
    #[arg(long, env = "TESTLAKE_FOLDER", default_value = "", hide_default_value = true)]
    folder: String,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Args)]
pub(crate) struct Quarantine {
    /// The test's id or name; --variant keeps it to one variant
    test: Option<String>,
    /// Why, such as a ticket
    #[arg(long, requires = "test")]
    reason: Option<String>,
    /// When it ends: a date, a time, or how long from now
    #[arg(long, default_value = "14d")]
    expires: String,
    /// Take the test out
    #[arg(long, requires = "test", conflicts_with = "reason")]
    remove: bool,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Args)]
pub(crate) struct Alias {
    /// The test's id or name before the rename
    #[arg(requires = "present", conflicts_with = "remove")]
    former: Option<String>,
    /// Its id or name now
    present: Option<String>,
    /// Undo the alias of this former id
    #[arg(long, value_name = "FORMER")]
    remove: Option<String>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
pub(crate) enum Baseline {
    /// Accept the screenshots of the run that --run-id names
    Set(List),
    /// List the accepted screenshots
    List(List),
}

impl Baseline {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        match self {
            Self::Set(list) => change_or_list(Some(Annotate::Baselines), Analysis::Baselines, list, place).await,
            Self::List(list) => change_or_list(None, Analysis::Baselines, list, place).await,
        }
    }
}

impl Plan {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let change = self.file.as_deref().map(read).transpose()?.map(Annotate::Plan);
        change_or_list(change, Analysis::Plan, self.list, place).await.map_err(|problem| in_file(self.file, problem))
    }
}

impl Owners {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let change = self.file.as_deref().map(read).transpose()?.map(|content| Annotate::Owners(content, self.folder));
        change_or_list(change, Analysis::Owners, self.list, place).await.map_err(|problem| in_file(self.file, problem))
    }
}

impl Quarantine {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let Self { test, reason, expires, remove, mut list } = self;
        let (variant, reason) = (list.filter.variant.clone(), reason.unwrap_or_default());
        let change = test.map(|test| {
            if remove {
                Annotate::Release(test)
            } else {
                Annotate::Quarantine(testlake_query::Quarantine { test, variant, reason, expires })
            }
        });
        // CI acts on this list, so it is whole.
        list.view.paging.limit.get_or_insert(0);
        change_or_list(change, Analysis::Quarantine, list, place).await
    }
}

impl Alias {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let added = self.former.zip(self.present).map(|(former, present)| Annotate::Alias(former, present));
        change_or_list(added.or(self.remove.map(Annotate::Unalias)), Analysis::Aliases, self.list, place).await
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let (mut content, named) = (Vec::new(), |cause| format!("{}: {cause}", path.display()));
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content));
    match read.map_err(|cause| ProblemKind::BadInput.because(named(cause.to_string())))? {
        ..=MAX_FILE_BYTES => Ok(content),
        _ => Err(ProblemKind::TooLarge.because(named(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)))),
    }
}

fn in_file(file: Option<PathBuf>, problem: Problem) -> Problem {
    match file.filter(|_| problem.kind == ProblemKind::BadInput) {
        Some(file) => problem.kind.because(format!("{}: {problem}", file.display())),
        None => problem,
    }
}

async fn change_or_list(change: Option<Annotate>, listing: Analysis, list: List, place: &Place) -> Result<(), Problem> {
    let Some(change) = change else { return list.run(Question::Analysis(listing), place).await };
    let Annotated { project, done } = match place.client()? {
        None => Queries::new(place.open_or_create_lake().await?)?.annotate(change, list.filter).await?,
        Some(server) => {
            let request = match change {
                Annotate::Plan(content) => server.request(Method::PUT, &["v1", "plan"]).body(content),
                Annotate::Owners(content, folder) => {
                    server.request(Method::PUT, &["v1", "owners"]).query(&[("folder", folder)]).body(content)
                }
                Annotate::Quarantine(entry) => server.request(Method::POST, &["v1", "quarantine"]).json(&entry),
                Annotate::Release(test) => server.request(Method::DELETE, &["v1", "quarantine", &test]),
                Annotate::Alias(former, present) => server.request(Method::PUT, &["v1", "aliases", &former, &present]),
                Annotate::Baselines => server.request(Method::PUT, &["v1", "baselines"]),
                Annotate::Unalias(former) => server.request(Method::DELETE, &["v1", "aliases", &former]),
            };
            fetch(&server, request.query(&list.filter)).await?
        }
    };
    println!("{}", print::inert(&format!("{project}: {done}")));
    Ok(())
}
