//! The `testlake` binary: arguments and wiring.

mod allocator;
mod annotate;
mod api;
mod ask;
mod cache;
#[cfg(feature = "ballista")]
mod cluster;
mod demo;
mod export;
mod gate;
mod ingest;
mod jira;
mod kafka;
mod listen;
mod operator;
mod place;
mod print;
mod purge;
mod redact;
mod report;
mod rules;
mod search;
mod serve;
mod settings;
mod signals;
mod token;
mod upkeep;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use testlake_proto::{Blame, Coverage, Filter, History, Problem, ProblemKind, Runs, Trend};
use testlake_query::{Analysis, Question};
use tracing_subscriber::EnvFilter;

use ask::{List, ListWith, Output};
use place::Place;

/// Keeps the evidence of every test run as redacted Parquet, and answers questions about it
#[derive(Parser)]
#[command(
    name = "testlake",
    version,
    after_help = "Exit codes: 0 done, 2 bad input, 3 a service did not answer, 4 needs an operator."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Command {
    /// Fill a scratch lake with a made-up organisation, answer questions about it, and serve it
    Demo(demo::Demo),
    /// Run the gateway, the processor and the query service
    #[command(after_help = "Example: testlake serve --kafka localhost:9092 --lake s3://evidence/lake")]
    Serve(serve::Serve),
    /// Store reports: files, folders, archives, or - for standard input
    #[command(after_help = "Example: testlake ingest . --project shop --package checkout")]
    Ingest(ingest::Ingest),
    /// Find text in names, errors, output and steps, newest first
    #[command(after_help = "Example: testlake search -q timeout --status failed --since 7d")]
    Search(search::Search),
    /// Open a hit of the last search, with its steps
    Detail(search::Detail),
    /// List the failed attempts, each as new, broken, flaky or outage, with the reason
    #[command(after_help = "Example: testlake verdicts --branch my-change --verdict new")]
    Verdicts(ListWith<Blame>),
    /// Tell CI whether a run has failures that it is to blame for
    #[command(
        after_help = "Exit codes: 0 passed, 1 new failures, 5 incomplete, 6 unknown run, 7 run-level error, 8 no test ran."
    )]
    Gate(gate::Gate),
    /// List the flaky tests, most harmful first
    #[command(after_help = "Example: testlake flaky --branch main --since 30d")]
    Flaky(List),
    /// Group failures by their signature, largest group first
    #[command(after_help = "Example: testlake failures --since 7d")]
    Failures(ListWith<Blame>),
    /// List the attempts of one test, newest first
    History {
        /// Its test_id, or its name
        test: String,
        #[command(flatten)]
        list: ListWith<History>,
    },
    /// Give pass rate, flake rate and duration over time, or tests and locators that are getting worse
    #[command(after_help = "Example: testlake trend --by owner --per week --since 90d")]
    Trend(ListWith<Trend>),
    /// List the stories, judged by the plan and by the latest results of their tests
    #[command(after_help = "Example: testlake coverage --package checkout --by condition")]
    Coverage(ListWith<Coverage>),
    /// Load the planned stories and conditions, or list them
    #[command(after_help = "Example: testlake plan stories.csv --project shop")]
    Plan(annotate::Plan),
    /// Keep a test from failing the gate for a while, or list those that are kept
    #[command(after_help = "Example: testlake quarantine \"pays by card\" --reason SHOP-412 --expires 14d")]
    Quarantine(annotate::Quarantine),
    /// Load a CODEOWNERS file, or list each test's owners
    #[command(after_help = "Example: testlake owners .github/CODEOWNERS --project shop")]
    Owners(annotate::Owners),
    /// Give a renamed test its earlier history, or list such aliases
    #[command(after_help = "Example: testlake alias \"adds an item\" \"adds one item\"")]
    Alias(annotate::Alias),
    /// List the runs, newest first
    #[command(after_help = "Example: testlake runs --status failed")]
    Runs(ListWith<Runs>),
    /// Run read-only SQL over runs, attempts, steps, captures, rejects and the analyses
    #[command(after_help = "Example: testlake sql \"SELECT status, count(*) FROM attempts GROUP BY status\"")]
    Sql(ask::Sql),
    /// Write out all that the filters choose
    #[command(after_help = "Example: testlake export --format native -o lake.ndjson")]
    Export(export::Export),
    /// Write a report or an evidence packet for a run, a test or any filter
    #[command(after_help = "Example: testlake report --last --open")]
    Report(report::Report),
    /// Open a run's trace in Playwright's viewer
    Trace(report::Trace),
    /// Accept screenshots, which later visual captures are compared with
    #[command(subcommand)]
    Baseline(annotate::Baseline),
    /// Show what a file would lose, and by which rule; nothing is stored
    #[command(after_help = "Example: testlake redact junit.xml --project shop")]
    Redact(redact::Redact),
    /// Remove a leaked value, a run or a project from the lake, for good
    #[command(after_help = "Example: testlake purge --value - < leaked.txt")]
    Purge(purge::Purge),
    /// Apply retention, merge small files and delete unused ones, now
    #[command(after_help = "Example: testlake compact --grace 0s")]
    Compact(upkeep::Grace),
    /// Check every file and capture against the log
    #[command(after_help = "Example: testlake verify --lake s3://evidence/lake")]
    Verify(upkeep::Verify),
    /// Make, list and revoke the tokens that servers ask for
    #[command(subcommand)]
    Token(token::Tokens),
    /// Run a Ballista scheduler or executor, for heavy SQL
    #[cfg(feature = "ballista")]
    Cluster(cluster::Cluster),
    /// Print the OpenAPI document of the HTTP API
    Openapi,
    /// Print the completions for a shell
    #[command(after_help = "Example: source <(testlake completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// What a server starts for its users' SQL
    #[command(hide = true)]
    SqlWorker,
}

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    let matches = Arguments::command().get_matches();
    let Arguments { command, mut place } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if matches.value_source("lake") == Some(ValueSource::CommandLine)
        && matches.value_source("server") == Some(ValueSource::EnvVariable)
    {
        place.server = None;
    }
    if let Some((_, given)) = matches.subcommand().filter(|(name, _)| !["ingest", "redact", "gate"].contains(name)) {
        tell_inherited_filters(given);
    }
    let log = EnvFilter::try_from_env("TESTLAKE_LOG").unwrap_or_else(|_| "warn,testlake=info".into());
    tracing_subscriber::fmt()
        .with_env_filter(log)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();

    let runtime = tokio::runtime::Runtime::new().map_err(|cause| ProblemKind::Internal.because(cause));
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(run(command, place));
        // The process ends now. Threads may still be using it, or waiting for a service that is down.
        std::mem::forget(runtime);
        outcome
    });
    outcome.unwrap_or_else(|problem| tell(&[problem])).into()
}

/// A CI job that exports `TESTLAKE_RUN_ID` for `ingest` would narrow its later questions unawares.
fn tell_inherited_filters(given: &ArgMatches) {
    let filters = Filter::augment_args(clap::Command::default());
    for filter in filters.get_arguments().filter(|filter| given.ids().any(|id| id == filter.get_id())) {
        if given.value_source(filter.get_id().as_str()) == Some(ValueSource::EnvVariable) {
            eprintln!("filtered by {}", filter.get_env().unwrap_or_default().display());
        }
    }
}

/// Returns the exit code.
async fn run(command: Command, place: Place) -> Result<u8, Problem> {
    match command {
        Command::Ingest(ingest) => return blocking(move || ingest.run(place)).await.map(|failures| tell(&failures)),
        Command::Redact(redact) => return blocking(move || redact.run(&place)).await.map(|failures| tell(&failures)),
        Command::Gate(gate) => return gate.run(&place).await,
        Command::Purge(purge) => purge.run(&place).await,
        Command::Compact(grace) => upkeep::compact(grace, &place).await,
        Command::Verify(verify) => verify.run(&place).await,
        Command::Demo(demo) => demo.run(place).await,
        Command::Serve(serve) => serve.run(&place).await,
        Command::Search(search) => search.run(&place).await,
        Command::Detail(detail) => detail.run(&place).await,
        Command::Verdicts(list) => list.analyse(Analysis::Verdicts, &place).await,
        Command::Flaky(list) => list.run(Question::Analysis(Analysis::Flaky), &place).await,
        Command::Failures(list) => list.analyse(Analysis::Failures, &place).await,
        Command::History { test, list } => list.analyse(|asked| Analysis::History(test, asked), &place).await,
        Command::Trend(list) => list.analyse(Analysis::Trend, &place).await,
        Command::Coverage(list) => list.analyse(Analysis::Coverage, &place).await,
        Command::Plan(plan) => plan.run(&place).await,
        Command::Quarantine(quarantine) => quarantine.run(&place).await,
        Command::Owners(owners) => owners.run(&place).await,
        Command::Alias(alias) => alias.run(&place).await,
        Command::Runs(list) => list.run(Question::Runs, &place).await,
        Command::Sql(sql) => sql.run(&place).await,
        Command::Report(report) => report.run(&place).await,
        Command::Trace(trace) => trace.run(&place).await,
        Command::Baseline(baseline) => baseline.run(&place).await,
        Command::Export(export) => export.run(&place).await,
        Command::Token(tokens) => tokens.run(&place).await,
        #[cfg(feature = "ballista")]
        Command::Cluster(cluster) => cluster.run(&place).await,
        Command::Openapi => Output::default().write(|out| writeln!(out, "{:#}", operator::document())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "testlake", &mut script);
            Output::default().write(|out| out.write_all(&script))
        }
        Command::SqlWorker => testlake_query::work_for_sandbox(place.open_lake().await).await,
    }
    .map(|()| 0)
}

/// Returns the exit code.
fn tell(failures: &[Problem]) -> u8 {
    failures.iter().for_each(|problem| eprintln!("error: {}", print::inert(&problem.detail)));
    failures.iter().map(|problem| problem.kind.exit_code()).max().unwrap_or_default()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Problem> + Send + 'static) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| ProblemKind::Internal.because(cause))?
}
