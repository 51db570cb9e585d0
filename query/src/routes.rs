//! The HTTP routes that read.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use testlake_proto::{Filter, Page, Paging, Problem, ProblemKind, Search};

use crate::engine::internal;
use crate::{Queries, Question, write_csv};

const ARROW: &str = "application/vnd.apache.arrow.stream";

pub fn query_routes(queries: Queries) -> Router {
    Router::new()
        .route("/v1/search", get(|asked: Asked| asked.clone().list(Question::Search(asked.search))))
        .route("/v1/flaky", get(|asked: Asked| asked.list(Question::Flaky)))
        .route("/v1/coverage", get(|asked: Asked| asked.list(Question::Coverage)))
        .route("/v1/runs", get(|asked: Asked| asked.list(Question::Runs)))
        .route("/v1/runs/{run_id}", get(run))
        .route(
            "/v1/runs/{run_id}/tests/{test_id}",
            get(|Path((run_id, test_id)), asked: Asked| asked.list(Question::Test { run_id, test_id })),
        )
        .route(
            "/v1/tests/{test_id}/history",
            get(|Path(test_id), asked: Asked| asked.list(Question::History { test_id })),
        )
        .route("/v1/captures/{digest}", get(capture))
        .route("/v1/export", get(export))
        .route("/v1/sql", post(sql))
        .with_state(queries)
}

/// A request's query parameters.
#[derive(Clone)]
struct Asked {
    queries: Queries,
    filter: Filter,
    paging: Paging,
    search: Search,
}

impl FromRequestParts<Queries> for Asked {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, queries: &Queries) -> Result<Self, Problem> {
        let text = request.uri.query().unwrap_or_default();
        // A misspelt filter would widen the answer in silence.
        let known = [names::<Filter>(), names::<Paging>(), names::<Search>()].concat();
        if let Some((name, _)) =
            url::form_urlencoded::parse(text.as_bytes()).find(|(name, _)| !known.iter().any(|known| known == name))
        {
            return Err(
                ProblemKind::BadInput.because(format!("the parameter {name:?} is unknown; use {}", known.join(", ")))
            );
        }
        Ok(Self {
            queries: queries.clone(),
            filter: parameters(&request.uri)?,
            paging: parameters(&request.uri)?,
            search: parameters(&request.uri)?,
        })
    }
}

fn names<T: Default + Serialize>() -> Vec<String> {
    let fields = serde_json::to_value(T::default()).unwrap_or_default();
    fields.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    let Query(parsed) =
        Query::try_from_uri(uri).map_err(|refusal| ProblemKind::BadInput.because(refusal.body_text()))?;
    Ok(parsed)
}

impl Asked {
    async fn list(self, question: Question) -> Result<Json<Page>, Problem> {
        self.queries.list(question, self.filter, &self.paging).await.map(Json)
    }
}

async fn run(Path(run_id): Path<String>, asked: Asked) -> Result<Response, Problem> {
    Ok(Json(asked.queries.run(run_id, asked.filter, &asked.paging).await?).into_response())
}

async fn capture(Path(digest): Path<String>, asked: Asked) -> Result<Response, Problem> {
    let (media_type, content) = asked.queries.capture(digest, &asked.filter).await?;
    let media_type = HeaderValue::try_from(media_type).ok().filter(|value| !value.is_empty());
    // A captured page must not run as one of ours.
    let inert = [
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; media-src 'self'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((media_type.map(|value| [(header::CONTENT_TYPE, value)]), inert, content).into_response())
}

async fn export(asked: Asked) -> Result<Response, Problem> {
    let lines = asked.queries.export_native(&asked.filter)?;
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn sql(asked: Asked, headers: HeaderMap, body: Bytes) -> Result<Response, Problem> {
    #[derive(Deserialize)]
    struct Statement {
        query: String,
    }
    let Statement { query } = serde_json::from_slice(&body)
        .map_err(|_| ProblemKind::BadInput.because(r#"the body must be {"query": "SELECT …"}"#))?;
    let accepts = |media_type: &str| {
        headers
            .get(header::ACCEPT)
            .and_then(|value| value.to_str().ok())
            .is_some_and(|value| value.contains(media_type))
    };
    if accepts(ARROW) {
        return Ok(([(header::CONTENT_TYPE, ARROW)], asked.queries.sql_as_arrow(query).await?).into_response());
    }
    let page = asked.queries.sql(query, &asked.paging).await?;
    if !accepts("text/csv") {
        return Ok(Json(page).into_response());
    }
    let mut csv = Vec::new();
    write_csv(&page, &mut csv).map_err(internal)?;
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv).into_response())
}
