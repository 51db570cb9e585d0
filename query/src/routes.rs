//! The HTTP routes that read.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use clap::Args;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use testlake_proto::{
    Access, Blame, Coverage, Export, ExportFormat, Filter, History, OfRun, Operation, Paging, Problem, ProblemKind,
    Rights, Routes, Runs, Search, Trend, given, read_body,
};
use tokio::sync::Semaphore;

use crate::{Analysis, Annotate, Annotated, MAX_FILE_BYTES, Quarantine, Queries, Question, sql};

const JSON: &str = "application/json";
/// Each holds a few runs in memory for as long as its client takes.
const MAX_EXPORTS: usize = 8;
const EXPORT_STALL: Duration = Duration::from_secs(120);

pub fn query_routes(queries: Queries) -> Router {
    routes().router.with_state(queries)
}

/// With that of SQL.
pub fn query_operations() -> Vec<Operation> {
    routes().operations.into_iter().chain(sql::operations()).collect()
}

fn get<Own: Args>(path: &'static str, summary: &str) -> Operation {
    Operation::new(Method::GET, path, summary).asks::<Own>().asks::<Filter>()
}

fn list<Own: Args>(path: &'static str, summary: &str) -> Operation {
    get::<Own>(path, summary).asks::<Paging>().gives_list()
}

fn change(method: Method, path: &'static str, summary: &str) -> Operation {
    Operation::new(method, path, summary).asks::<Filter>().gives(JSON)
}

fn routes() -> Routes<Queries> {
    let plain = |analysis: Analysis| move |asked: Asked| asked.analyse(|_| analysis);
    let text = json!({"type": "string"});
    let entry = json!({
        "type": "object", "required": ["test", "reason", "expires"],
        "properties": {"test": text, "variant": text, "reason": text, "expires": text},
    });
    Routes::default()
        .with(
            list::<Search>("/v1/search", "Attempts or steps that hold a text, newest first"),
            |asked: Asked<Search>| asked.list(Question::Search),
        )
        .with(list::<Blame>("/v1/verdicts", "Failed attempts, each with its verdict"), |asked: Asked<Blame>| {
            asked.analyse(Analysis::Verdicts)
        })
        .with(list::<Nothing>("/v1/flaky", "Flaky tests, most harmful first"), plain(Analysis::Flaky))
        .with(list::<Blame>("/v1/failures", "Failures grouped by signature"), |asked: Asked<Blame>| {
            asked.analyse(Analysis::Failures)
        })
        .with(list::<Trend>("/v1/trend", "Rates over time, or what is getting worse"), |asked: Asked<Trend>| {
            asked.analyse(Analysis::Trend)
        })
        .with(
            list::<Coverage>("/v1/coverage", "Stories or conditions, judged by their tests"),
            |asked: Asked<Coverage>| asked.analyse(Analysis::Coverage),
        )
        .with(list::<Runs>("/v1/runs", "Runs, newest first"), |asked: Asked<Runs>| asked.list(Question::Runs))
        .with(
            get::<OfRun>("/v1/runs/{run_id}", "One run, with a page of its attempts").asks::<Paging>().gives(JSON),
            run,
        )
        .with(
            get::<Nothing>("/v1/runs/{run_id}/gate", "Whether a run has failures that it is to blame for").gives(JSON),
            async |asked: Asked, Path(run_id)| asked.queries.gate(run_id, asked.filter).await.map(Json),
        )
        .with(
            list::<Nothing>("/v1/runs/{run_id}/tests/{test_id}", "A test's attempts in a run, with steps and captures"),
            |asked: Asked, Path((run_id, test_id))| asked.list(|_| Question::Test { run_id, test_id }),
        )
        .with(
            list::<History>("/v1/tests/{test_id}/history", "A test's attempts, newest first"),
            |asked: Asked<History>, Path(test)| asked.analyse(|asked| Analysis::History(test, asked)),
        )
        .with(list::<Nothing>("/v1/plan", "The planned stories and conditions"), plain(Analysis::Plan))
        .with(
            change(Method::PUT, "/v1/plan", "Replace the plan").takes_file("text/plain"),
            |asked: Asked, Content(file)| asked.annotate(Annotate::Plan(file)),
        )
        .with(list::<Nothing>("/v1/owners", "Each test's owners"), plain(Analysis::Owners))
        .with(
            change(Method::PUT, "/v1/owners", "Replace the CODEOWNERS file").asks::<Folder>().takes_file("text/plain"),
            |asked: Asked<Folder>, Content(file)| {
                let change = Annotate::Owners(file, asked.own.folder.clone());
                asked.annotate(change)
            },
        )
        .with(list::<Nothing>("/v1/quarantine", "The tests in quarantine"), plain(Analysis::Quarantine))
        .with(change(Method::POST, "/v1/quarantine", "Put a test in quarantine").takes(JSON, entry), quarantine)
        .with(change(Method::DELETE, "/v1/quarantine/{test_id}", "Release a test"), |asked: Asked, Path(test)| {
            asked.annotate(Annotate::Release(test))
        })
        .with(list::<Nothing>("/v1/aliases", "Renamed tests"), plain(Analysis::Aliases))
        .with(
            change(Method::DELETE, "/v1/aliases/{former}", "Give a test its own history again"),
            |asked: Asked, Path(former)| asked.annotate(Annotate::Unalias(former)),
        )
        .with(
            change(Method::PUT, "/v1/aliases/{former}/{present}", "Give a renamed test its earlier history"),
            |asked: Asked, Path((former, present))| asked.annotate(Annotate::Alias(former, present)),
        )
        .with(list::<Nothing>("/v1/baselines", "The accepted screenshots"), plain(Analysis::Baselines))
        .with(change(Method::PUT, "/v1/baselines", "Accept a run's screenshots"), |asked: Asked| {
            asked.annotate(Annotate::Baselines)
        })
        .with(list::<Nothing>("/v1/captures", "Captures, newest first"), |asked: Asked| {
            asked.list(|_| Question::Captures)
        })
        .with(get::<Nothing>("/v1/captures/{digest}", "A capture's content").gives("*/*"), capture)
        .with(get::<Export>("/v1/export", "All that the filters choose, as a file").gives("*/*"), export)
}

/// A request's query parameters: the common ones, and its route's `own`.
struct Asked<Own = Nothing> {
    queries: Queries,
    filter: Filter,
    paging: Paging,
    own: Own,
}

#[derive(Args, Default, Deserialize, Serialize)]
struct Nothing {}

#[derive(Args, Default, Deserialize, Serialize)]
#[serde(default)]
struct Folder {
    /// The folder that the tests' paths start in
    #[arg(long)]
    folder: String,
}

impl<Own: Default + Serialize + DeserializeOwned> FromRequestParts<Queries> for Asked<Own> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, queries: &Queries) -> Result<Self, Problem> {
        static COMMON: LazyLock<Vec<String>> = LazyLock::new(|| [names::<Filter>(), names::<Paging>()].concat());
        let rights = Rights::from_request_parts(request, queries).await?;
        let projects = rights.to(if request.method.is_safe() { Access::Read } else { Access::Admin })?;
        refuse_others(&request.uri, &[&COMMON, &names::<Own>()])?;
        let filter: Filter = parameters(&request.uri)?;
        given(&filter.project).map_or(Ok(()), |project| projects.check(project))?;
        Ok(Self {
            queries: queries.within(projects),
            filter,
            paging: parameters(&request.uri)?,
            own: parameters(&request.uri)?,
        })
    }
}

/// A misspelt filter would widen the answer in silence.
pub(crate) fn refuse_others(uri: &Uri, names: &[&[String]]) -> Result<(), Problem> {
    let mut given = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let Some((name, _)) = given.find(|(name, _)| !names.iter().copied().flatten().any(|known| known == name)) else {
        return Ok(());
    };
    Err(ProblemKind::BadInput.because(format!("the parameter {name:?} is unknown; use {}", names.concat().join(", "))))
}

pub(crate) fn names<T: Default + Serialize>() -> Vec<String> {
    let fields = serde_json::to_value(T::default()).unwrap_or_default();
    fields.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

pub(crate) fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    let Query(parsed) =
        Query::try_from_uri(uri).map_err(|refusal| ProblemKind::BadInput.because(refusal.body_text()))?;
    Ok(parsed)
}

impl<Own> Asked<Own> {
    async fn list(self, question: impl FnOnce(Own) -> Question) -> Result<Response, Problem> {
        let page = self.queries.list_as_json(question(self.own), self.filter, &self.paging).await?;
        Ok(([(header::CONTENT_TYPE, JSON)], page).into_response())
    }

    async fn analyse(self, analysis: impl FnOnce(Own) -> Analysis) -> Result<Response, Problem> {
        self.list(|own| Question::Analysis(analysis(own))).await
    }

    async fn annotate(self, change: Annotate) -> Result<Json<Annotated>, Problem> {
        self.queries.annotate(change, self.filter).await.map(Json)
    }
}

struct Content(Vec<u8>);

impl FromRequest<Queries> for Content {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Queries) -> Result<Self, Problem> {
        let (request, body) = request.into_parts();
        read_body(&request.headers, body, MAX_FILE_BYTES).await.map(|content| Self(content.into()))
    }
}

async fn quarantine(asked: Asked, Content(body): Content) -> Result<Json<Annotated>, Problem> {
    let form = r#"send JSON: {"test": "…", "reason": "…", "expires": "14d"}, and perhaps "variant""#;
    let entry: Quarantine = serde_json::from_slice(&body).map_err(|_| ProblemKind::BadInput.because(form))?;
    asked.annotate(Annotate::Quarantine(entry)).await
}

async fn run(asked: Asked<OfRun>, Path(run_id): Path<String>) -> Result<Response, Problem> {
    Ok(Json(asked.queries.run(run_id, asked.own, asked.filter, &asked.paging).await?).into_response())
}

async fn capture(asked: Asked, Path(digest): Path<String>, headers: HeaderMap) -> Result<Response, Problem> {
    let (media_type, content) = asked.queries.capture(digest, &asked.filter).await?;
    let media_type = HeaderValue::try_from(media_type).ok().filter(|value| !value.is_empty());
    // A captured page must not run as one of ours.
    let inert = [
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; media-src 'self'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::ACCEPT_RANGES, "bytes"),
    ];
    let described = (media_type.map(|value| [(header::CONTENT_TYPE, value)]), inert);
    let Some((first, last)) = range(&headers, content.len()) else { return Ok((described, content).into_response()) };
    let part = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", content.len()))];
    Ok((StatusCode::PARTIAL_CONTENT, described, part, content.slice(first..=last)).into_response())
}

/// The first and last byte, as a player asks for them when it seeks. Any other form may be given the whole.
fn range(headers: &HeaderMap, length: usize) -> Option<(usize, usize)> {
    let (first, last) = headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let last = if last.is_empty() { usize::MAX } else { last.parse().ok()? };
    Some((first.parse().ok()?, last.min(length.checked_sub(1)?))).filter(|(first, last)| first <= last)
}

async fn export(asked: Asked<Export>) -> Result<Response, Problem> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_EXPORTS);
    let turn = TURNS
        .try_acquire()
        .map_err(|_| ProblemKind::TooFrequent.because(format!("the limit is {MAX_EXPORTS} exports at once")))?;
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
    Ok((headers, Body::from_stream(asked.queries.export(asked.own, asked.filter, EXPORT_STALL, Some(turn))?))
        .into_response())
}
