//! `testlake serve`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use bytesize::ByteSize;
use clap::ValueEnum;
use prometheus_client::registry::Registry;
use testlake_ingest::{Destination, Limits, Publisher, gateway_routes};
use testlake_lake::{Lake, Metrics};
use testlake_processor::{Processor, Settings};
use testlake_proto::{Problem, ProblemKind};
use testlake_query::{Queries, query_routes};
use testlake_web::page_routes;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::kafka::Kafka;
use crate::place::Place;
use crate::upkeep::{Grace, keep_up_from_now_on};
use crate::{api, blocking, ingest, rules, signals};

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
pub(crate) struct Listen {
    /// The address and port; port 0 takes a free one
    #[arg(long = "listen", env = "TESTLAKE_LISTEN", default_value = "127.0.0.1:7357", value_name = "ADDR")]
    address: String,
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
    /// How often maintenance looks for work
    #[arg(long, env = "TESTLAKE_UPKEEP_EVERY", default_value = "5s", value_parser = humantime::parse_duration, value_name = "TIME")]
    upkeep_every: Duration,
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    kafka: Kafka,
}

impl Serve {
    pub(crate) async fn run(self, place: &Place) -> Result<(), Problem> {
        let (stated, listener) = (crate::settings::Settings::read(place)?, self.listen.bind().await?);
        let (lake, metrics) = (place.open_or_create_lake().await?, Metrics::default());
        rules::adopt(&lake, &stated.rules).await?;
        let has = |role: Role| self.roles.contains(&role);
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
                let settings =
                    Settings { kafka, cluster_id, topic, group, flush_age, flush_bytes, timeout, accept_gaps };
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
        let gateway = has(Role::Gateway).then(|| gateway_routes(destination, self.limits, place.timeout / 3));
        let queries = has(Role::Query).then(|| Queries::new(lake.clone())).transpose()?.map(reading_routes);
        if has(Role::Maintenance) {
            keep_up_from_now_on(lake.clone(), self.grace.upkeep(&stated), self.upkeep_every, metrics.clone());
        }
        let routes = gateway.into_iter().chain(queries).fold(operator_routes(lake, &metrics), Router::merge);

        let stop = signals::stop_token();
        let stopping = stop.clone();
        let processing = blocking(move || {
            let Some(processor) = processor else { return Ok(()) };
            // A server whose processor has failed must not look healthy.
            let _ends_the_server = stopping.clone().drop_guard();
            processor.run(&stopping)
        });
        let (served, processed) = tokio::join!(serve_until(listener, routes, stop, place.timeout), processing);
        processed.and(served)
    }
}

impl Listen {
    pub(crate) async fn bind(&self) -> Result<TcpListener, Problem> {
        let refused = |cause| {
            ProblemKind::BadInput
                .because(format!("cannot listen on {}: {cause}; choose another address with --listen", self.address))
        };
        TcpListener::bind(&self.address).await.map_err(refused)
    }
}

/// After `stop`, requests under way have `patience` to finish.
pub(crate) async fn serve_until(
    listener: TcpListener,
    routes: Router,
    stop: CancellationToken,
    patience: Duration,
) -> Result<(), Problem> {
    let failed = |cause| ProblemKind::Internal.because(cause);
    println!("listening on http://{}", listener.local_addr().map_err(failed)?);
    let routes =
        routes.fallback(async || ProblemKind::NotFound.because("there is no such route in this server's roles"));
    let routes = routes.method_not_allowed_fallback(async || {
        ProblemKind::WrongMethod.because("this route takes another method; see the Allow header")
    });
    let listener = axum::serve::ListenerExt::tap_io(listener, |connection| drop(connection.set_nodelay(true)));
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()) => served.map_err(failed),
        () = async { stop.cancelled().await; tokio::time::sleep(patience).await } => Ok(()),
    }
}

pub(crate) fn reading_routes(queries: Queries) -> Router {
    query_routes(queries.clone()).merge(page_routes(api::local_site(queries)))
}

pub(crate) fn operator_routes(lake: Lake, metrics: &Metrics) -> Router {
    let mut registry = Registry::default();
    metrics.register(&mut registry);
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry)
            .map_err(|cause| ProblemKind::Internal.because(cause))?;
        Ok::<_, Problem>(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page))
    };
    let ready = async move || lake.snapshot().await.map(|_| "ready\n").map_err(Problem::from);
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}
