//! `POST /v1/events` and `POST /v1/reports`, where a success means that the events are durable; and `GET /v1/rules`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::TryStreamExt;
use testlake_proto::{
    Access, Batch, Operation, Problem, ProblemKind, Projects, Rights, Routes, check_length, declared_length, given,
    read_body,
};
use testlake_redact::{Recall, Redactor};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::admission::{Admission, Turn};
use crate::{Destination, Importer, Labels, Limits, Summary, Surroundings, formats, weight};

/// Room for the largest capture, in base64.
const MAX_EVENTS_BYTES: usize = 400 << 20;
const MAX_WEIGHT: usize = 1 << 30;
/// Admission counts bytes as they are sent, which usually take this many times more once decoded.
const USUAL_EXPANSION: usize = 4;
/// What a body of unknown length, or a report that is read in parts, is taken to hold in memory.
const STREAM_BYTES: usize = 32 << 20;

struct Gateway {
    destination: Destination,
    /// Those that the destination takes.
    projects: Projects,
    limits: Limits,
    /// Its siblings do the work, and share its memory of each run's secrets.
    redactor: Redactor,
    idle_redactors: Mutex<Vec<Redactor>>,
    admission: Admission,
}

/// A request that finds no room within `patience` is told to come again.
pub fn gateway_routes(destination: Destination, projects: Projects, limits: Limits, patience: Duration) -> Router {
    let (redactor, idle_redactors) = (Redactor::new(Recall::LiveRuns), Mutex::default());
    let gateway =
        Gateway { destination, projects, limits, redactor, idle_redactors, admission: Admission::new(patience) };
    routes().router.with_state(Arc::new(gateway))
}

pub fn gateway_operations() -> Vec<Operation> {
    routes().operations
}

fn routes() -> Routes<Arc<Gateway>> {
    let operation = |method, path, summary| Operation::new(method, path, summary).gives("application/json");
    let batches = operation(Method::POST, "/v1/events", "Store batches; a success means that they are durable");
    let report = operation(Method::POST, "/v1/reports", "Store a report or an archive of reports");
    Routes::default()
        .with(batches.takes_file("application/x-ndjson").takes_file("application/x-protobuf"), events)
        .with(report.asks::<Labels>().takes_file("application/octet-stream"), reports)
        .with(operation(Method::GET, "/v1/rules", "The redaction rules of each project, for publishers"), rules)
}

async fn events(
    State(gateway): State<Arc<Gateway>>,
    rights: Rights,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Summary>, Problem> {
    let projects = rights.to(Access::Write)?.among(&gateway.projects)?;
    let text_of = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    check_length(&headers, MAX_EVENTS_BYTES)?;
    let mut turn = gateway.admission.admit(length(&headers), rights.key.as_deref()).await?;
    let is_protobuf = text_of(header::CONTENT_TYPE).contains("protobuf");
    let body = read_body(&headers, body, MAX_EVENTS_BYTES).await?;
    let weighed = body.clone();
    let weigh = move || if is_protobuf { weight::of_protobuf(&weighed) } else { weight::of_json(weighed, MAX_WEIGHT) };
    let weight = tokio::task::spawn_blocking(weigh).await.map_err(|cause| ProblemKind::Internal.because(cause))?;
    if weight > MAX_WEIGHT {
        let detail =
            format!("the batches would take over {} GiB of memory; send them in several requests", MAX_WEIGHT >> 30);
        return Err(ProblemKind::TooLarge.because(detail));
    } else if weight > USUAL_EXPANSION * length(&headers).max(1 << 20) {
        drop(turn);
        turn = gateway.admission.admit(weight / USUAL_EXPANSION, rights.key.as_deref()).await?;
    }
    blocking(turn, move || {
        let (mut summary, mut upload) = (Summary::default(), gateway.destination.upload().within(&projects));
        let idle = || gateway.idle_redactors.lock().unwrap_or_else(PoisonError::into_inner);
        let mut redactor = idle().pop().unwrap_or_else(|| gateway.redactor.sibling());
        upload.refresh_rules(&mut redactor)?;
        // All are read before any is sent, so a refusal means that nothing was stored.
        let batches = decode(body, is_protobuf).map_err(|cause| ProblemKind::BadInput.because(cause))?;
        batches.iter().flat_map(|batch| &batch.run).try_for_each(|run| projects.check(&run.project))?;
        for batch in batches {
            let batch = redactor.redact(batch);
            summary.count(&batch);
            upload.send(batch)?;
        }
        idle().push(redactor);
        summary.duplicates = upload.flush()?;
        Ok(summary)
    })
    .await
}

fn decode(body: Bytes, is_protobuf: bool) -> Result<Vec<Batch>, String> {
    if is_protobuf {
        return Ok(vec![Batch::from_protobuf(body).map_err(|cause| cause.to_string())?]);
    }
    let mut batches = Vec::new();
    for batch in formats::native_batches(formats::text(
        formats::decompressed(io::Cursor::new(body)).map_err(|cause| cause.to_string())?,
    )) {
        let (line, batch) = batch.map_err(|cause| cause.to_string())?;
        batches.push(batch.validated().map_err(|cause| format!("line {line}: {cause}"))?);
    }
    if batches.is_empty() { Err("the body holds no batch".into()) } else { Ok(batches) }
}

async fn reports(
    State(gateway): State<Arc<Gateway>>,
    rights: Rights,
    labels: Result<Query<Labels>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Summary>, Problem> {
    let projects = &rights.to(Access::Write)?.among(&gateway.projects)?;
    if headers.get(header::CONTENT_TYPE).is_some_and(|media_type| media_type.as_bytes().starts_with(b"multipart/")) {
        return Err(ProblemKind::BadInput.because("send the file itself as the body, as curl's --data-binary does"));
    }
    let Query(labels) = labels.map_err(|refusal| ProblemKind::BadInput.because(refusal.body_text()))?;
    given(&labels.project).map_or(Ok(()), |project| projects.check(project))?;
    let turn = gateway.admission.admit(length(&headers).min(STREAM_BYTES), rights.key.as_deref()).await?;
    let body = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let mut importer =
        Importer::new(gateway.destination.upload().within(projects), labels, Surroundings::default(), gateway.limits);
    blocking(turn, move || {
        importer.import_stream("the body", body)?;
        let summary = importer.finish()?;
        let Some(first) = summary.failures.first() else { return Ok(summary) };
        let details: Vec<&str> = summary.failures.iter().map(|failure| failure.detail.as_str()).collect();
        Err(first.kind.because(details.join("\n")))
    })
    .await
}

async fn rules(State(gateway): State<Arc<Gateway>>, rights: Rights) -> Result<Response, Problem> {
    let projects = rights.to(Access::Write).or(rights.to(Access::Read))?;
    let rules = match &gateway.destination {
        Destination::Lake { lake, .. } | Destination::Kafka { lake: Some(lake), .. } => lake.rules().await?,
        _ => Arc::default(),
    };
    Ok(Json(BTreeMap::from_iter(rules.written().iter().filter(|(project, _)| projects.has(project)))).into_response())
}

fn length(headers: &HeaderMap) -> usize {
    declared_length(headers).unwrap_or(STREAM_BYTES)
}

/// The work keeps its `turn` even if the client hangs up.
async fn blocking(
    turn: Turn,
    work: impl FnOnce() -> Result<Summary, Problem> + Send + 'static,
) -> Result<Json<Summary>, Problem> {
    let panicked = |_| ProblemKind::Internal.because("the request failed; the server's log says where");
    let work = move || {
        let _turn = turn;
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(panicked)?.map(Json)
}
