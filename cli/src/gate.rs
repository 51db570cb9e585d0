//! `testlake gate`.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use reqwest::Method;
use testlake_proto::{Filter, Problem, ProblemKind};
use testlake_query::{Outcome, Queries};

use crate::ask::{Output, fetch};
use crate::place::Place;
use crate::{ingest, print};

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Markdown,
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Gate {
    /// [default: the one that `ingest` takes from the CI's variables]
    #[arg(long, env = "TESTLAKE_RUN_ID")]
    run_id: Option<String>,
    /// Where several have the run id
    #[arg(long, env = "TESTLAKE_PROJECT")]
    project: Option<String>,
    /// Only this package [default: all that have the run id]
    #[arg(long, env = "TESTLAKE_PACKAGE")]
    package: Option<String>,
    /// Judge by what had started before this time, as the gate did then
    #[arg(long, env = "TESTLAKE_UNTIL")]
    until: Option<String>,
    /// How long to wait for the run to arrive whole
    #[arg(long, env = "TESTLAKE_WAIT", default_value = "30s", value_parser = humantime::parse_duration, value_name = "TIME")]
    wait: Duration,
    #[arg(long, short, value_enum, ignore_case = true, default_value = "markdown")]
    format: Format,
    #[command(flatten)]
    output: Output,
}

impl Gate {
    /// Returns the exit code.
    pub(crate) async fn run(self, place: &Place) -> Result<u8, Problem> {
        let Self { run_id, project, package, until, wait, format, output } = self;
        let run_id = run_id.filter(|id| !id.is_empty()).or_else(|| ingest::surroundings().run_id().map(String::from));
        let run_id =
            run_id.ok_or_else(|| ProblemKind::BadInput.because("give --run-id; `testlake runs` lists them"))?;
        let (filter, started) = (Filter { project, package, until, ..Filter::default() }, Instant::now());
        let source = match place.client()? {
            Some(server) => Ok(server),
            None => Err(Queries::for_one_question(place.open_lake().await?, &filter)?),
        };
        let gate = loop {
            let gate: testlake_query::Gate = match &source {
                Ok(server) => {
                    fetch(server, server.request(Method::GET, &["v1", "runs", &run_id, "gate"]).query(&filter)).await?
                }
                Err(queries) => queries.gate(run_id.clone(), filter.clone()).await?,
            };
            if !matches!(gate.outcome, Outcome::Unknown | Outcome::Incomplete) || started.elapsed() >= wait {
                break gate;
            }
            tokio::time::sleep(POLL.min(wait)).await;
        };
        output.write(|out| match format {
            Format::Markdown => out.write_all(gate.markdown.as_bytes()),
            Format::Json => writeln!(out, "{}", serde_json::to_string(&gate)?),
        })?;
        if output.path().is_some() {
            eprintln!("{}", print::inert(&gate.reason));
        }
        Ok(match gate.outcome {
            Outcome::Passed => 0,
            Outcome::Blamed => 1,
            Outcome::Incomplete => 5,
            Outcome::Unknown => 6,
            Outcome::RunError => 7,
            Outcome::NoAttempts => 8,
        })
    }
}
