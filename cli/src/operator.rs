//! The routes of every role: health, metrics and the OpenAPI document.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use serde_json::Value;
use testlake_ingest::gateway_operations;
use testlake_lake::{Lake, Metrics};
use testlake_proto::{Operation, Problem, ProblemKind, Routes, openapi};
use testlake_query::query_operations;

const BUCKET_SECONDS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];
type Watched = Arc<(Lake, Registry)>;

#[derive(Clone)]
pub(crate) struct Requests {
    counts: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

impl Requests {
    pub(crate) fn count(self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(self, count))
    }
}

/// A route is its pattern, so no label holds a user's text.
async fn count(State(requests): State<Requests>, request: Request, next: Next) -> Response {
    let route = ("route", request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned());
    let started = Instant::now();
    let response = next.run(request).await;
    requests.counts.get_or_create(&[route.clone(), ("status", response.status().as_str().into())]).inc();
    requests.seconds.get_or_create(&[route]).observe(started.elapsed().as_secs_f64());
    response
}

pub(crate) fn operator_routes(lake: Lake, metrics: &Metrics) -> (Router, Requests) {
    let seconds = Family::<_, _>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
    let (mut registry, requests) = (Registry::default(), Requests { counts: Family::default(), seconds });
    metrics.register(&mut registry);
    registry.register("testlake_http_requests", "Requests answered", requests.counts.clone());
    registry.register("testlake_http_request_seconds", "Until the answer began", requests.seconds.clone());
    (routes().router.with_state((lake, registry).into()), requests)
}

pub(crate) fn document() -> Value {
    openapi([gateway_operations(), query_operations(), routes().operations].into_iter().flatten())
}

fn routes() -> Routes<Watched> {
    let get = |path, summary, media_type| Operation::new(Method::GET, path, summary).gives(media_type);
    Routes::default()
        .with(get("/healthz", "The process is alive", "text/plain").needs_no_token(), async || "ok\n")
        .with(get("/readyz", "The lake answers", "text/plain").needs_no_token(), ready)
        .with(get("/metrics", "For Prometheus", "application/openmetrics-text"), metrics)
        .with(get("/openapi.json", "This document", "application/json").needs_no_token(), async || Json(document()))
}

async fn ready(State(watched): State<Watched>) -> Result<&'static str, Problem> {
    watched.0.snapshot().await.map(|_| "ready\n").map_err(|error| {
        // Anyone can ask, and the cause names the bucket.
        tracing::warn!(%error, "not ready");
        Problem::from(error).kind.because("cannot use the lake; the server's log says why")
    })
}

async fn metrics(State(watched): State<Watched>) -> Result<impl IntoResponse, Problem> {
    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, &watched.1)
        .map_err(|cause| ProblemKind::Internal.because(cause))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], page))
}
