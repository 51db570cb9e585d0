//! The routes that a browser asks for.

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, Query, RawPathParams};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{any, get};
use testlake_proto::{Problem, ProblemKind, Rights};

use crate::{Parameters, Site, file_name, files, pixels, site};

const PAGES: [(&str, &str); 12] = [
    ("/", "home.html"),
    ("/search", "search.html"),
    ("/flaky", "flaky.html"),
    ("/failures", "failures.html"),
    ("/coverage", "coverage.html"),
    ("/heatmap", "heatmap.html"),
    ("/runs", "runs.html"),
    ("/runs/{run_id}", "run.html"),
    ("/runs/{run_id}/tests/{test_id}", "attempt.html"),
    ("/tests/{test_id}", "test.html"),
    ("/captures/{digest}", "capture.html"),
    ("/record", "record.html"),
];
/// A style attribute places a bar or a marker, and can load nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; \
    img-src 'self' data: blob:; media-src 'self' blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type SiteFor = Arc<dyn Fn(Rights) -> Site + Send + Sync>;

impl FromRequestParts<SiteFor> for Site {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, site_for: &SiteFor) -> Result<Self, Problem> {
        Rights::from_request_parts(request, &()).await.map(|rights| site_for(rights))
    }
}

pub fn page_routes(site_for: impl Fn(Rights) -> Site + Send + Sync + 'static) -> Router {
    let page = |template: &'static str| {
        get(move |site: Site, path: RawPathParams, Query(query): Query<Parameters>| {
            let path = path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            respond(site, move |site| Ok(page(site, template, &path, &query)?.into_response()))
        })
    };
    (PAGES.into_iter())
        .fold(Router::new(), |routes, (route, template)| routes.route(route, page(template)))
        .route("/runs/{run_id}/tests/{test_id}/packet.zip", get(packet))
        .route("/reports/{format}", get(report))
        .route("/diff/{one}/{other}", get(difference))
        .route("/assets/{name}", get(asset))
        .route("/{*path}", any(unknown))
        .with_state(Arc::new(site_for) as SiteFor)
}

fn page(
    site: &Site,
    template: &str,
    path: &Parameters,
    query: &Parameters,
) -> Result<impl IntoResponse + use<>, Problem> {
    let mut html = Vec::new();
    site.render(template, path, query, &mut html).map(|()| guarded(html))
}

fn guarded(html: Vec<u8>) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, Html(html))
}

/// `next` is where to go afterwards, and `detail` why the last try failed.
pub fn sign_in_page(next: &str, detail: &str, oidc: bool) -> Response {
    let mut html = Vec::new();
    let context = minijinja::context! { path => minijinja::context! { next, detail, oidc } };
    site::render("sign-in.html", context, &mut html).map(|()| guarded(html)).into_response()
}

impl Site {
    /// As a page.
    fn problem(&self, problem: Problem) -> Response {
        let (status, title) = (problem.kind.status(), problem.kind.status().canonical_reason().unwrap_or_default());
        let path = [("title".into(), title.into()), ("detail".into(), problem.detail.clone())].into();
        page(self, "problem.html", &path, &Parameters::new())
            .map_or_else(|_| problem.into_response(), |page| (status, page).into_response())
    }
}

async fn respond(site: Site, work: impl FnOnce(&Site) -> Result<Response, Problem> + Send + 'static) -> Response {
    let response = tokio::task::spawn_blocking(move || work(&site).unwrap_or_else(|problem| site.problem(problem)));
    response.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn download(name: &str, content: Vec<u8>) -> Response {
    let media_type = mime_guess::from_path(name).first_or_text_plain().to_string();
    (
        [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", file_name(name))),
        ],
        content,
    )
        .into_response()
}

async fn packet(
    site: Site,
    Path((run_id, test_id)): Path<(String, String)>,
    Query(place): Query<Parameters>,
) -> Response {
    respond(site, move |site| {
        Ok(download(&format!("evidence-{run_id}-{test_id}.zip"), site.packet(&run_id, &test_id, &place)?))
    })
    .await
}

async fn report(site: Site, Path(format): Path<String>, Query(query): Query<Parameters>) -> Response {
    respond(site, move |site| {
        let (name, mut report) = (format!("report.{format}"), Vec::new());
        files::template(&name).ok_or_else(|| ProblemKind::NotFound.because("a report is html, md or jira"))?;
        site.render(&name, &Parameters::new(), &query, &mut report).map(|()| download(&name, report))
    })
    .await
}

/// The query names the `project`, and the runs as `one` and `other`.
async fn difference(
    site: Site,
    Path((one, other)): Path<(String, String)>,
    Query(query): Query<Parameters>,
) -> Response {
    respond(site, move |site| {
        let given = |name: &str| query.get(name).map_or("", String::as_str);
        let [one, other] = [(one, "one"), (other, "other")]
            .map(|(digest, run)| site.api.capture(&digest, given("project"), given(run)));
        let png = pixels::compare(&one?, &other?)?.png().map_err(|cause| ProblemKind::Internal.because(cause))?;
        Ok(([(header::CONTENT_TYPE, "image/png")], png).into_response())
    })
    .await
}

async fn unknown(site: Site, Path(path): Path<String>) -> Response {
    let problem = ProblemKind::NotFound.because(
        "there is no such route in this server's roles; try /, /v1/runs, /v1/search?q=, /v1/flaky or /v1/coverage",
    );
    if path.starts_with("v1/") { problem.into_response() } else { site.problem(problem) }
}

async fn asset(Path(name): Path<String>) -> Result<Response, Problem> {
    let content = files::asset(&name).ok_or_else(|| ProblemKind::NotFound.because("there is no such asset"))?;
    Ok(([(header::CONTENT_TYPE, mime_guess::from_path(name).first_or_text_plain().to_string())], content)
        .into_response())
}
