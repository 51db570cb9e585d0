//! The HTTP routes that read.

use std::sync::LazyLock;

use axum::body::{Body, Bytes};
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use testlake_proto::{
    Blame, Coverage, Export, ExportFormat, Filter, History, Page, Paging, Problem, ProblemKind, Runs, Search, Trend,
};

use crate::engine::internal;
use crate::{Analysis, Annotate, Annotated, MAX_FILE_BYTES, Quarantine, Queries, Question, write_csv};

const ARROW: &str = "application/vnd.apache.arrow.stream";

pub fn query_routes(queries: Queries) -> Router {
    let analysis = |analysis: Analysis| get(move |asked: Asked| asked.list(|_| Question::Analysis(analysis)));
    Router::new()
        .route("/v1/search", get(|asked: Asked<Search>| asked.list(Question::Search)))
        .route("/v1/verdicts", get(|asked: Asked<Blame>| asked.analyse(Analysis::Verdicts)))
        .route("/v1/flaky", analysis(Analysis::Flaky))
        .route("/v1/failures", get(|asked: Asked<Blame>| asked.analyse(Analysis::Failures)))
        .route("/v1/trend", get(|asked: Asked<Trend>| asked.analyse(Analysis::Trend)))
        .route("/v1/coverage", get(|asked: Asked<Coverage>| asked.analyse(Analysis::Coverage)))
        .route("/v1/runs", get(|asked: Asked<Runs>| asked.list(Question::Runs)))
        .route("/v1/runs/{run_id}", get(run))
        .route(
            "/v1/runs/{run_id}/gate",
            get(async |Path(run_id), asked: Asked| asked.queries.gate(run_id, asked.filter).await.map(Json)),
        )
        .route(
            "/v1/runs/{run_id}/tests/{test_id}",
            get(|Path((run_id, test_id)), asked: Asked| asked.list(|_| Question::Test { run_id, test_id })),
        )
        .route(
            "/v1/tests/{test_id}/history",
            get(|Path(test), asked: Asked<History>| asked.analyse(|asked| Analysis::History(test, asked))),
        )
        .route(
            "/v1/plan",
            analysis(Analysis::Plan).put(|asked: Asked, file: Bytes| asked.annotate(|_| Annotate::Plan(file.into()))),
        )
        .route(
            "/v1/owners",
            analysis(Analysis::Owners).put(|asked: Asked<Folder>, file: Bytes| {
                asked.annotate(|own| Annotate::Owners(file.into(), own.folder))
            }),
        )
        .route("/v1/quarantine", analysis(Analysis::Quarantine).post(quarantine))
        .route(
            "/v1/quarantine/{test_id}",
            delete(|Path(test), asked: Asked| asked.annotate(|_| Annotate::Release(test))),
        )
        .route("/v1/aliases", analysis(Analysis::Aliases))
        .route(
            "/v1/aliases/{former}",
            delete(|Path(former), asked: Asked| asked.annotate(|_| Annotate::Unalias(former))),
        )
        .route(
            "/v1/aliases/{former}/{present}",
            put(|Path((former, present)), asked: Asked| asked.annotate(|_| Annotate::Alias(former, present))),
        )
        .route(
            "/v1/baselines",
            analysis(Analysis::Baselines).put(|asked: Asked| asked.annotate(|_| Annotate::Baselines)),
        )
        .route("/v1/captures", get(|asked: Asked| asked.list(|_| Question::Captures)))
        .route("/v1/captures/{digest}", get(capture))
        .route("/v1/export", get(export))
        .route("/v1/sql", post(sql))
        .layer(DefaultBodyLimit::max(MAX_FILE_BYTES))
        .with_state(queries)
}

/// A request's query parameters: the common ones, and its route's `own`.
struct Asked<Own = Nothing> {
    queries: Queries,
    filter: Filter,
    paging: Paging,
    own: Own,
}

#[derive(Default, Deserialize, Serialize)]
struct Nothing {}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Folder {
    folder: String,
}

impl<Own: Default + Serialize + DeserializeOwned> FromRequestParts<Queries> for Asked<Own> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, queries: &Queries) -> Result<Self, Problem> {
        static COMMON: LazyLock<Vec<String>> = LazyLock::new(|| [names::<Filter>(), names::<Paging>()].concat());
        let (text, own) = (request.uri.query().unwrap_or_default(), names::<Own>());
        // A misspelt filter would widen the answer in silence.
        let known = || COMMON.iter().chain(&own).map(String::as_str);
        if let Some((name, _)) =
            url::form_urlencoded::parse(text.as_bytes()).find(|(name, _)| !known().any(|known| known == name))
        {
            return Err(ProblemKind::BadInput
                .because(format!("the parameter {name:?} is unknown; use {}", Vec::from_iter(known()).join(", "))));
        }
        Ok(Self {
            queries: queries.clone(),
            filter: parameters(&request.uri)?,
            paging: parameters(&request.uri)?,
            own: parameters(&request.uri)?,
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

impl<Own> Asked<Own> {
    async fn list(self, question: impl FnOnce(Own) -> Question) -> Result<Json<Page>, Problem> {
        self.queries.list(question(self.own), self.filter, &self.paging).await.map(Json)
    }

    async fn analyse(self, analysis: impl FnOnce(Own) -> Analysis) -> Result<Json<Page>, Problem> {
        self.list(|own| Question::Analysis(analysis(own))).await
    }

    async fn annotate(self, change: impl FnOnce(Own) -> Annotate) -> Result<Json<Annotated>, Problem> {
        self.queries.annotate(change(self.own), self.filter).await.map(Json)
    }
}

async fn quarantine(asked: Asked, body: Result<Json<Quarantine>, JsonRejection>) -> Result<Json<Annotated>, Problem> {
    let form = r#"send application/json: {"test": "…", "reason": "…", "expires": "14d"}, and perhaps "variant""#;
    let Json(entry) = body.map_err(|_| ProblemKind::BadInput.because(form))?;
    asked.annotate(|_| Annotate::Quarantine(entry)).await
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

async fn export(asked: Asked<Export>) -> Result<Response, Problem> {
    let (media_type, extension) = match asked.own.format {
        ExportFormat::Native | ExportFormat::Ndjson => ("application/x-ndjson", "ndjson"),
        ExportFormat::Csv => ("text/csv; charset=utf-8", "csv"),
        ExportFormat::Junit => ("application/xml", "xml"),
        ExportFormat::Allure => ("application/x-tar", "tar"),
    };
    let headers = [
        (header::CONTENT_TYPE, media_type.into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=testlake.{extension}")),
    ];
    Ok((headers, Body::from_stream(asked.queries.export(asked.own, asked.filter)?)).into_response())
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
