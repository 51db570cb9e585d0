//! How a browser signs in. Its cookie holds the token itself, so any server of the lake can check it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cookie::{Cookie, SameSite};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet, Nonce,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use testlake_proto::{Problem, ProblemKind, given, read_body, with_causes};

use crate::Guard;
use crate::oidc::Provider;

pub(crate) const NO_TOKEN: &str = "send a token: --token, TESTLAKE_TOKEN, or the header `Authorization: Bearer TOKEN`";
const SESSION: &str = "testlake_session";
const UNDER_WAY: &str = "testlake_sign_in";
const CALLBACK: &str = "/sign-in/callback";
/// Browsers drop a larger cookie.
const MAX_COOKIE_BYTES: usize = 4000;
const MAX_FORM_BYTES: usize = 1 << 20;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    next: String,
    code: String,
    state: String,
    error: String,
}

/// What ties the provider's answer to the browser that set out.
#[derive(Deserialize, Serialize)]
struct UnderWay {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    next: String,
}

pub(crate) fn routes(guard: Arc<Guard>) -> Result<Router, Problem> {
    if guard.provider().is_ok() && guard.policy.public_url.is_none() {
        return Err(ProblemKind::BadInput.because("`sign_in = true` needs --public-url, the address that people open"));
    }
    let page = async |State(guard): State<Arc<Guard>>, query| guard.sign_in_page(&fields(query).next, None);
    let sign_out = async |State(guard): State<Arc<Guard>>, request: Parts| guard.with_session("", "/sign-in", &request);
    Ok(Router::new()
        .route("/sign-in", get(page).post(by_token))
        .route("/sign-in/oidc", get(set_out))
        .route(CALLBACK, get(come_back))
        .route("/sign-out", post(sign_out))
        .with_state(guard))
}

fn fields(query: Result<Query<Fields>, QueryRejection>) -> Fields {
    query.map(|query| query.0).unwrap_or_default()
}

fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().into())
}

pub(crate) fn session(headers: &HeaderMap) -> Option<String> {
    cookie(headers, SESSION)
}

/// A link must not lead from the sign-in to another site.
fn local(next: &str) -> &str {
    let is_path = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_path && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

impl Guard {
    fn provider(&self) -> Result<&Provider, Problem> {
        let provider = self.providers.iter().find(|provider| provider.settings.sign_in);
        provider.ok_or_else(|| ProblemKind::NotFound.because("this server has no identity provider to sign in with"))
    }

    pub(crate) fn sign_in_page(&self, next: &str, refusal: Option<Problem>) -> Response {
        let detail = refusal.as_ref().map(|problem| problem.detail.as_str()).filter(|detail| *detail != NO_TOKEN);
        let mut page = testlake_web::sign_in_page(local(next), detail.unwrap_or_default(), self.provider().is_ok());
        if let Some((refused, _)) = refusal.map(|problem| problem.into_response().into_parts()) {
            *page.status_mut() = refused.status;
            page.headers_mut().extend(
                refused.headers.get(header::WWW_AUTHENTICATE).map(|how| (header::WWW_AUTHENTICATE, how.clone())),
            );
        }
        page
    }

    /// An empty value removes it.
    fn set_cookie(&self, name: &str, value: &str, request: &Parts) -> (header::HeaderName, String) {
        // Behind a proxy, only the browser or the operator knows that the connection is encrypted.
        let is_secure = self.policy.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
            || request.headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax).secure(is_secure);
        (header::SET_COOKIE, if value.is_empty() { cookie.removal() } else { cookie }.to_string())
    }

    fn with_session(&self, token: &str, next: &str, request: &Parts) -> Response {
        if token.len() > MAX_COOKIE_BYTES {
            let detail =
                format!("the ID token is over {MAX_COOKIE_BYTES} bytes; have the provider put fewer groups in it");
            return self.sign_in_page(next, Some(ProblemKind::TooLarge.because(detail)));
        }
        let cookies = [self.set_cookie(SESSION, token, request), self.set_cookie(UNDER_WAY, "", request)];
        (AppendHeaders(cookies), Redirect::to(local(next))).into_response()
    }

    async fn client(&self) -> Result<Client, Problem> {
        let provider = self.provider()?;
        let metadata = CoreProviderMetadata::deserialize(&provider.published().await?.configuration)
            .map_err(|cause| provider.unavailable(cause))?;
        let secret = given(&self.policy.oidc_client_secret).map(|secret| ClientSecret::new(secret.into()));
        let back = self.policy.public_url.as_ref().and_then(|url| url.join(CALLBACK).ok());
        let back = back.ok_or_else(|| ProblemKind::Internal.because("--public-url is no address of a site"))?;
        Ok(CoreClient::from_provider_metadata(metadata, provider.settings.client_id.clone(), secret)
            .set_redirect_uri(RedirectUrl::from_url(back)))
    }

    async fn redeem(&self, answer: Fields, under_way: UnderWay) -> Result<String, Problem> {
        let (provider, client) = (self.provider()?, self.client().await?);
        let refused =
            |cause: String| ProblemKind::Unauthenticated.because(format!("the identity provider refused: {cause}"));
        if !answer.error.is_empty() {
            return Err(refused(answer.error));
        }
        let exchange =
            client.exchange_code(AuthorizationCode::new(answer.code)).map_err(|cause| provider.unavailable(cause))?;
        let tokens = exchange.set_pkce_verifier(under_way.verifier).request_async(provider).await;
        let tokens = tokens.map_err(|cause| refused(with_causes(&cause)))?;
        let id_token = tokens.id_token().ok_or_else(|| provider.unavailable("it gave no ID token"))?.to_string();
        provider.rights(&id_token, Some(&under_way.nonce)).await.map(|_| id_token)
    }
}

async fn by_token(State(guard): State<Arc<Guard>>, request: Parts, body: Body) -> Response {
    let form = match read_body(&request.headers, body, MAX_FORM_BYTES).await {
        Ok(form) => form,
        Err(problem) => return problem.into_response(),
    };
    let field =
        |wanted: &str| url::form_urlencoded::parse(&form).find(|(name, _)| name == wanted).unwrap_or_default().1;
    let (token, next) = (field("token"), field("next"));
    match guard.identify(token.trim(), &request).await {
        Ok(_) => guard.with_session(token.trim(), &next, &request),
        Err(problem) => guard.sign_in_page(&next, Some(problem)),
    }
}

async fn set_out(
    State(guard): State<Arc<Guard>>,
    request: Parts,
    query: Result<Query<Fields>, QueryRejection>,
) -> Result<impl IntoResponse, Response> {
    let (next, (challenge, verifier)) = (fields(query).next, PkceCodeChallenge::new_random_sha256());
    let refused = |problem| guard.sign_in_page(&next, Some(problem));
    let (provider, client) = (guard.provider().map_err(refused)?, guard.client().await.map_err(refused)?);
    let (url, state, nonce) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(provider.settings.scopes.iter().cloned().map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let under_way = serde_json::json!(UnderWay { state, nonce, verifier, next }).to_string();
    Ok(([guard.set_cookie(UNDER_WAY, &URL_SAFE_NO_PAD.encode(under_way), &request)], Redirect::to(url.as_str())))
}

async fn come_back(
    State(guard): State<Arc<Guard>>,
    request: Parts,
    query: Result<Query<Fields>, QueryRejection>,
) -> Response {
    let (answer, kept) = (fields(query), cookie(&request.headers, UNDER_WAY));
    let under_way = kept.and_then(|kept| serde_json::from_slice::<UnderWay>(&URL_SAFE_NO_PAD.decode(kept).ok()?).ok());
    let Some(under_way) = under_way.filter(|under_way| *under_way.state.secret() == answer.state) else {
        let refusal = ProblemKind::Unauthenticated.because("this sign-in was not begun in this browser; try again");
        return guard.sign_in_page("/", Some(refusal));
    };
    let next = under_way.next.clone();
    match guard.redeem(answer, under_way).await {
        Ok(id_token) => guard.with_session(&id_token, &next, &request),
        Err(problem) => guard.sign_in_page(&next, Some(problem)),
    }
}
