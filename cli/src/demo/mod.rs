//! `testlake demo`.

mod evidence;
mod organisation;

use std::io::{self, Cursor};

use testlake_access::{Guard, Policy};
use testlake_ingest::{Importer, Labels, Limits, Surroundings, gateway_routes};
use testlake_lake::Metrics;
use testlake_proto::{Filter, Paging, Problem, ProblemKind, Projects, Search, Timestamp};
use testlake_query::{Analysis, Annotate, Queries, Question, SqlLimits};

use crate::listen::Listen;
use crate::operator::operator_routes;
use crate::place::Place;
use crate::print::{self, Format};
use crate::serve::reading_routes;
use crate::{blocking, ingest, signals};

#[derive(clap::Args)]
pub(crate) struct Demo {
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    sql: SqlLimits,
}

impl Demo {
    pub(crate) async fn run(self, place: Place) -> Result<(), Problem> {
        let failed = |cause: io::Error| ProblemKind::Internal.because(cause);
        let stop = signals::stop_token();
        // Never the user's own lake, whatever the variables say.
        let scratch = tempfile::tempdir().map_err(failed)?;
        let place = Place { lake: Some(scratch.path().to_string_lossy().into_owned()), ..place };
        let lake = place.open_lake().await?;
        let listener = self.listen.bind(Guard::new(lake.clone(), self.policy, Vec::new(), place.timeout)?).await?;
        let metrics = Metrics::default();
        let destination = ingest::embedded(lake.clone(), metrics.clone());
        let mut importer = Importer::new(destination.upload(), Labels::default(), Surroundings::default(), self.limits);
        let mut summary = blocking(move || {
            let mut lines = Vec::new();
            for batch in organisation::history(Timestamp::now()) {
                serde_json::to_writer(&mut lines, &batch).map_err(|cause| failed(cause.into()))?;
                lines.push(b'\n');
            }
            importer.import_stream("the demo", Cursor::new(lines))?;
            importer.finish()
        })
        .await?;
        summary.failures.pop().map_or(Ok(()), Err)?;
        print!("A made-up organisation's last four weeks, redacted and stored in a scratch lake:\n{summary}");

        let queries = Queries::new(lake.clone())?;
        let accepted =
            Filter { run_id: Some(organisation::run_id(organisation::FIRST_WITH_EVIDENCE)), ..Filter::default() };
        queries.annotate(Annotate::Baselines, accepted).await?;
        queries.annotate(Annotate::Plan(include_bytes!("plan.csv").into()), Filter::default()).await?;
        let search = Question::Search(Search { query: "ECONNREFUSED".into(), ..Search::default() });
        let questions = [
            ("Where did this error appear?", "search -q ECONNREFUSED", search, 5),
            (
                "Whose fault are the latest failures?",
                "verdicts",
                Question::Analysis(Analysis::Verdicts(Default::default())),
                5,
            ),
            ("Which tests are flaky?", "flaky", Question::Analysis(Analysis::Flaky), 8),
            (
                "Which stories are confirmed, unverified, failing, or a gap with no test that ran?",
                "coverage",
                Question::Analysis(Analysis::Coverage(Default::default())),
                0,
            ),
        ];
        let server = &listener.url;
        for (title, command, question, limit) in questions {
            let columns = print::table_columns(&question);
            let page = queries.list(question, Filter::default(), &Paging { limit: Some(limit), cursor: None }).await?;
            println!("\n{title} ({} of {})\n$ testlake {command} --server {server}", page.items.len(), page.total);
            print::page(&page, Format::Table, Some(columns), &mut io::stdout()).map_err(failed)?;
        }
        println!("\nOpen {server} for the pages. Ctrl-C stops, and deletes the lake.");
        let (routes, requests) = operator_routes(lake, &metrics);
        let routes = routes.merge(reading_routes(queries, self.sql, &place)).merge(gateway_routes(
            destination,
            Projects::All,
            self.limits,
            place.timeout,
        ));
        listener.serve(routes, true, requests, stop, place.timeout).await
    }
}
