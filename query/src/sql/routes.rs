//! `POST /v1/sql`, and Flight SQL on the same port.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use testlake_proto::{Access, Operation, Paging, Problem, ProblemKind, Rights, Routes, read_body};

use super::flight::Flight;
use super::{Form, MAX_QUERY_BYTES, Sandbox};
use crate::routes::{names, parameters, refuse_others};

const ARROW: &str = "application/vnd.apache.arrow.stream";
/// With room for JSON's escapes.
const MAX_BODY_BYTES: usize = 2 * MAX_QUERY_BYTES;

pub fn sql_routes(sandbox: Arc<Sandbox>) -> Router {
    let flight = FlightServiceServer::new(Flight(sandbox.clone()));
    routes().router.with_state(sandbox).route_service("/arrow.flight.protocol.FlightService/{method}", flight)
}

pub(crate) fn operations() -> Vec<Operation> {
    routes().operations
}

fn routes() -> Routes<Arc<Sandbox>> {
    let query = json!({"type": "string", "examples": ["SELECT status, count(*) FROM attempts GROUP BY status"]});
    let operation =
        Operation::new(Method::POST, "/v1/sql", "Read-only SQL over the views; every row, unless `limit` is given")
            .asks::<Paging>()
            .takes(
                "application/json",
                json!({"type": "object", "required": ["query"], "properties": {"query": query}}),
            );
    Routes::default().with(operation.gives_list().gives("text/csv").gives(ARROW), sql)
}

async fn sql(
    State(sandbox): State<Arc<Sandbox>>,
    rights: Rights,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    #[derive(Deserialize)]
    struct Statement {
        query: String,
    }
    let projects = rights.to(Access::Read)?;
    refuse_others(&uri, &[&names::<Paging>()])?;
    let body = read_body(&headers, body, MAX_BODY_BYTES).await?;
    let Statement { query } = serde_json::from_slice(&body)
        .map_err(|_| ProblemKind::BadInput.because(r#"the body must be {"query": "SELECT …"}"#))?;
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (form, media_type) = match parameters(&uri)? {
        _ if accepted.contains(ARROW) => (Form::Arrow, ARROW),
        paging if accepted.contains("text/csv") => (Form::Csv(paging), "text/csv; charset=utf-8"),
        paging => (Form::Json(paging), "application/json"),
    };
    Ok(([(header::CONTENT_TYPE, media_type)], sandbox.run(query, form, projects).await?))
}
