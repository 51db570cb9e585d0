//! `testlake serve`.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use bytesize::ByteSize;
use clap::ValueEnum;
use testlake_access::{Guard, Policy};
use testlake_ingest::{Destination, Limits, Publisher, gateway_routes};
use testlake_lake::Metrics;
use testlake_processor::{Processor, Settings};
use testlake_proto::{Problem, ProblemKind, Projects};
use testlake_query::{Queries, Sandbox, SqlLimits, query_routes, sql_routes};
use testlake_web::page_routes;
use tower_http::timeout::TimeoutLayer;

use crate::kafka::Kafka;
use crate::listen::Listen;
use crate::operator::operator_routes;
use crate::place::Place;
use crate::upkeep::{Grace, keep_up_from_now_on};
use crate::{api, blocking, ingest, rules, signals};

const LONGEST_QUESTION: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    /// Takes batches and reports over HTTP
    Gateway,
    /// Moves batches from Kafka to the lake
    Processor,
    /// Answers questions over HTTP, and serves the pages
    Query,
    /// Applies retention, merges small files and deletes unused ones
    Maintenance,
}

#[derive(clap::Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    listen: Listen,
    /// What this process does
    #[arg(long, env = "TESTLAKE_ROLES", value_delimiter = ',', default_value = "gateway,processor,query,maintenance")]
    roles: Vec<Role>,
    /// The processor commits when its oldest event has waited this long
    #[arg(long, env = "TESTLAKE_FLUSH_AGE", default_value = "1s", value_parser = humantime::parse_duration, value_name = "TIME")]
    flush_age: Duration,
    /// The processor commits when its rows take this much memory
    #[arg(long, env = "TESTLAKE_FLUSH_BYTES", default_value = "32MiB", value_name = "SIZE")]
    flush_bytes: ByteSize,
    /// The processors' consumer group; each lake needs its own
    #[arg(long, env = "TESTLAKE_GROUP", default_value = "testlake")]
    group: String,
    /// Go on where Kafka has lost messages that the lake lacks, and record the gap in `rejects`
    #[arg(long, env = "TESTLAKE_ACCEPT_GAPS")]
    accept_gaps: bool,
    /// The gateway and the processor refuse the batches of any other project [default: all]
    #[arg(long, env = "TESTLAKE_TOPIC_PROJECTS", value_delimiter = ',', value_name = "PROJECTS")]
    topic_projects: Vec<String>,
    /// How often maintenance looks for work
    #[arg(long, env = "TESTLAKE_UPKEEP_EVERY", default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME")]
    upkeep_every: Duration,
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    kafka: Kafka,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    sql: SqlLimits,
}

impl Serve {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let stated = crate::settings::Settings::read(place)?;
        let (lake, metrics) = (place.open_or_create_lake().await?, Metrics::default());
        let listener =
            self.listen.bind(Guard::new(lake.clone(), self.policy, stated.oidc.clone(), place.timeout)?).await?;
        rules::adopt(&lake, &stated.rules).await?;
        let has = |role: Role| self.roles.contains(&role);
        let named = BTreeSet::from_iter(self.topic_projects.into_iter().filter(|name| !name.is_empty()));
        let projects = if named.is_empty() { Projects::All } else { Projects::Only(named) };
        let (destination, processor) = match self.kafka.config()?.filter(|_| has(Role::Gateway) || has(Role::Processor))
        {
            Some(kafka) => {
                let (topic, timeout) = (self.kafka.topic, place.timeout);
                let publisher = Publisher::new(&kafka, &topic, timeout)?;
                let checking = publisher.clone();
                let cluster_id = blocking(move || checking.check_topic(true)).await?;
                // One column of a commit must stay below Arrow's 2 GiB.
                let flush_bytes = self.flush_bytes.as_u64().min(1 << 30) as usize;
                let (group, flush_age, accept_gaps) = (self.group, self.flush_age, self.accept_gaps);
                let settings = Settings {
                    kafka,
                    cluster_id,
                    topic,
                    group,
                    flush_age,
                    flush_bytes,
                    timeout,
                    accept_gaps,
                    projects: projects.clone(),
                };
                let processor = has(Role::Processor)
                    .then(|| Processor::join(settings, lake.clone(), metrics.clone()))
                    .transpose()?;
                (Destination::Kafka { publisher, lake: Some(lake.clone()), gateway: None }, processor)
            }
            None if has(Role::Processor) && !has(Role::Gateway) => {
                return Err(ProblemKind::BadInput.because("the processor needs --kafka"));
            }
            None => (ingest::embedded(lake.clone(), metrics.clone()), None),
        };
        let gateway = has(Role::Gateway).then(|| gateway_routes(destination, projects, self.limits, place.timeout / 3));
        let queries = has(Role::Query).then(|| Queries::new(lake.clone())).transpose()?;
        let queries = queries.map(|queries| reading_routes(queries, self.sql, place));
        if has(Role::Maintenance) {
            keep_up_from_now_on(lake.clone(), self.grace.upkeep(&stated), self.upkeep_every, metrics.clone());
        }
        let (routes, requests) = operator_routes(lake, &metrics);
        let routes = gateway.into_iter().chain(queries).fold(routes, Router::merge);

        let stop = signals::stop_token();
        let stopping = stop.clone();
        let processing = blocking(move || {
            let Some(processor) = processor else { return Ok(()) };
            // A server whose processor has failed must not look healthy.
            let _ends_the_server = stopping.clone().drop_guard();
            processor.run(&stopping)
        });
        let serving = async {
            let _ends_the_processor = stop.clone().drop_guard();
            listener.serve(routes, has(Role::Query), requests, stop, place.timeout).await
        };
        let (served, processed) = tokio::join!(serving, processing);
        processed.and(served)
    }
}

/// The questions, the pages and SQL.
pub(crate) fn reading_routes(queries: Queries, sql: SqlLimits, place: &Place) -> Router {
    let timeout = TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, LONGEST_QUESTION);
    let questions = query_routes(queries.clone()).merge(page_routes(api::local_site(queries))).layer(timeout);
    questions.merge(sql_routes(Sandbox::new(sql, place.sql_worker())))
}
