//! The HTTP client of a `testlake serve`.

use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use testlake_proto::{Problem, ProblemKind, with_causes};

const HEALTH_CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct GatewayClient {
    http: Client,
    base: Url,
    timeout: Duration,
}

impl GatewayClient {
    pub fn new(url: &str, token: Option<&str>, timeout: Duration) -> Result<Self, Problem> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| ProblemKind::BadInput.because("--server takes a URL such as http://127.0.0.1:7357"))?;
        let mut headers = HeaderMap::new();
        if let Some(token) = token.map(str::trim).filter(|token| !token.is_empty()) {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| ProblemKind::BadInput.because("the token has characters that no token has"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let http = client_for(&base).connect_timeout(timeout).default_headers(headers).build();
        Ok(Self { http: http.map_err(|cause| ProblemKind::Internal.because(with_causes(&cause)))?, base, timeout })
    }

    /// A request to the route with these segments, each of which is escaped.
    pub fn request(&self, method: Method, route: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route);
        }
        self.http.request(method, url)
    }

    /// `address` is a path and a query that are escaped already.
    pub fn get(&self, address: &str) -> RequestBuilder {
        self.http.get(format!("{}{address}", self.base.as_str().trim_end_matches('/')))
    }

    /// The response, if it is a success. A request that comes too soon is sent again, until the timeout.
    pub async fn send(&self, mut request: RequestBuilder) -> Result<Response, Problem> {
        let deadline = Instant::now() + self.timeout;
        let response = loop {
            let again = request.try_clone().filter(|_| Instant::now() < deadline);
            let response = request.send().await.map_err(|cause| self.unavailable(cause))?;
            match again.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) {
                Some(again) => request = again,
                None => break response,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(Problem::from_response(status, &response.bytes().await.unwrap_or_default(), &self.origin()))
    }

    /// For a request that may rightly take long: it is given up only when the server stops answering health checks.
    pub async fn send_patiently(&self, request: RequestBuilder) -> Result<Response, Problem> {
        let silence = async {
            loop {
                tokio::time::sleep(HEALTH_CHECK_EVERY).await;
                if let Err(cause) = self.request(Method::GET, &["healthz"]).timeout(self.timeout).send().await {
                    return self.unavailable(cause);
                }
            }
        };
        tokio::select! { response = self.send(request) => response, problem = silence => Err(problem) }
    }

    pub fn unavailable(&self, cause: reqwest::Error) -> Problem {
        let cause = with_causes(&cause.without_url());
        let hint = if cause.contains("UnknownIssuer") {
            "; name a private authority's certificate in SSL_CERT_FILE"
        } else {
            ""
        };
        ProblemKind::Unavailable.because(format!("cannot use the server {}: {cause}{hint}", self.origin()))
    }

    /// Returns the number of duplicates.
    pub(super) async fn post_events(&self, lines: Vec<u8>) -> Result<u64, Problem> {
        // A large body gets longer: a second for each MiB.
        let timeout = self.timeout + Duration::from_secs(lines.len() as u64 >> 20);
        let request = self.request(Method::POST, &["v1", "events"]).header(CONTENT_TYPE, "application/x-ndjson");
        let summary: Value = self.send(request.timeout(timeout).body(lines)).await?.json().await.unwrap_or_default();
        // A proxy's sign-in page is a 200 too.
        let not_ours =
            || ProblemKind::Unavailable.because(format!("{} did not answer as testlake does", self.origin()));
        summary["duplicates"].as_u64().ok_or_else(not_ours)
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

/// Plain HTTP must also work where the system has no certificates, as in a slim CI image.
pub fn client_for(url: &Url) -> ClientBuilder {
    if url.scheme() == "http" { Client::builder().tls_certs_only([]) } else { Client::builder() }
}
