//! The checks that every request passes, in order.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use testlake_lake::Lake;
use testlake_proto::{Problem, ProblemKind, Rights, credential};
use url::Url;

use crate::oidc::{Provider, claims_of};
use crate::pace::{Rate, unless_slow};
use crate::{ProviderSettings, origin, sign_in, tokens};

const PUBLIC: [&str; 6] = ["healthz", "readyz", "openapi.json", "assets", "sign-in", "sign-out"];
/// A refusal elsewhere is shown as the sign-in page.
const FOR_PROGRAMS: [&str; 2] = ["v1", METRICS];
const METRICS: &str = "metrics";
const METRICS_WAIT: Duration = Duration::from_secs(1);
const NEW_TOKENS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).expect("it is not zero");

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct Policy {
    /// Ask for a token even before the lake has one
    #[arg(long, env = "TESTLAKE_REQUIRE_AUTH")]
    require_auth: bool,
    /// The address that people open, which sign-in by OIDC returns to
    #[arg(long, env = "TESTLAKE_PUBLIC_URL", value_name = "URL")]
    pub(crate) public_url: Option<Url>,
    /// The secret of the provider that has `sign_in = true`
    #[arg(long, env = "TESTLAKE_OIDC_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    pub(crate) oidc_client_secret: Option<String>,
    /// Requests a second, for each token or person
    #[arg(long, env = "TESTLAKE_RATE_LIMIT", default_value = "1000", value_name = "N")]
    rate_limit: NonZeroU32,
}

pub struct Guard {
    lake: Lake,
    pub(crate) policy: Policy,
    pub(crate) providers: Vec<Provider>,
    patience: Duration,
    openness: Mutex<Openness>,
    tokens: tokens::Known,
    requests: Rate<Option<String>>,
    look_ups: Rate<Option<IpAddr>>,
}

#[derive(Clone, Copy)]
enum Openness {
    Unknown,
    /// The lake had no token then.
    OpenAt(Instant),
    /// For as long as the server runs.
    Closed,
}

impl Guard {
    pub fn new(lake: Lake, policy: Policy, oidc: Vec<ProviderSettings>, patience: Duration) -> Result<Self, Problem> {
        if oidc.iter().filter(|provider| provider.sign_in).count() > 1 {
            return Err(ProblemKind::BadInput.because("only one [[oidc]] can have `sign_in = true`"));
        }
        let providers: Vec<Provider> =
            oidc.into_iter().map(|settings| Provider::new(settings, patience)).collect::<Result<_, _>>()?;
        let openness = if policy.require_auth || !providers.is_empty() { Openness::Closed } else { Openness::Unknown };
        Ok(Self {
            requests: Rate::new(policy.rate_limit, "requests"),
            look_ups: Rate::new(NEW_TOKENS_PER_SECOND, "unknown tokens"),
            tokens: tokens::Known::default(),
            openness: openness.into(),
            lake,
            policy,
            providers,
            patience,
        })
    }

    pub async fn requires_authentication(&self) -> Result<bool, Problem> {
        let asked_at = Instant::now();
        match self.openness() {
            Openness::Closed => return Ok(true),
            Openness::OpenAt(time) if time.elapsed() < tokens::TRUSTED_FOR => return Ok(false),
            _ => {}
        }
        let has_had_tokens = self.lake.has_had_tokens().await?;
        let mut known = self.openness.lock().unwrap_or_else(PoisonError::into_inner);
        let is_closed = has_had_tokens || matches!(*known, Openness::Closed);
        *known = if is_closed { Openness::Closed } else { Openness::OpenAt(asked_at) };
        Ok(is_closed)
    }

    /// Puts it before all of `routes`, and adds those that people sign in by if there are pages.
    pub fn protect(self, routes: Router, has_pages: bool) -> Result<Router, Problem> {
        let guard = Arc::new(self);
        let routes = if has_pages { routes.merge(sign_in::routes(guard.clone())?) } else { routes };
        Ok(routes.layer(middleware::from_fn_with_state((guard, has_pages), admit)))
    }

    pub(crate) async fn identify(&self, text: &str, request: &Parts) -> Result<Rights, Problem> {
        if text.starts_with(tokens::PREFIX) {
            return self.tokens.rights(&self.lake, text, || self.look_ups.check(&peer(request))).await;
        }
        let claims = claims_of(text).unwrap_or_default();
        let mut outcome = Err(tokens::unknown());
        for provider in self.providers.iter().filter(|provider| claims["iss"] == provider.settings.issuer.as_str()) {
            outcome = provider.rights(text, None).await;
            if !outcome.as_ref().is_err_and(|problem| problem.kind == ProblemKind::Unauthenticated) {
                break;
            }
        }
        outcome
    }

    async fn rights(&self, request: &Parts) -> Result<Rights, Problem> {
        if !self.requires_authentication().await? {
            return origin::check_host(request).map(|()| Rights::ALL);
        }
        let missing = || ProblemKind::Unauthenticated.because(sign_in::NO_TOKEN);
        let text = credential(&request.headers).or_else(|| sign_in::session(&request.headers)).ok_or_else(missing)?;
        let rights = self.identify(&text, request).await?;
        self.requests.check(&rights.key).map(|()| rights)
    }

    /// Metrics matter most while the store is down, so then what it last said is enough.
    async fn rights_to_metrics(&self, request: &Parts) -> Result<Rights, Problem> {
        let mut asked = pin!(self.rights(request));
        let early = tokio::time::timeout(METRICS_WAIT, &mut asked).await.ok();
        let last_known = || match self.openness() {
            Openness::Closed => self.tokens.last_rights(&credential(&request.headers)?),
            _ => Some(origin::check_host(request).map(|()| Rights::ALL)),
        };
        let has_no_answer = early
            .as_ref()
            .is_none_or(|early| early.as_ref().is_err_and(|problem| problem.kind == ProblemKind::Unavailable));
        match has_no_answer.then(last_known).flatten().or(early) {
            Some(outcome) => outcome,
            None => asked.await,
        }
    }

    fn openness(&self) -> Openness {
        *self.openness.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It does not ask the lake, so that a health check answers while the store is down.
    fn check_public(&self, request: &Parts) -> Result<(), Problem> {
        if matches!(self.openness(), Openness::Closed) { Ok(()) } else { origin::check_host(request) }
    }
}

fn peer(request: &Parts) -> Option<IpAddr> {
    request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip())
}

async fn admit(
    State((guard, has_pages)): State<(Arc<Guard>, bool)>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (mut request, body) = request.into_parts();
    let section = request.uri.path().split('/').nth(1).unwrap_or_default();
    let is_page = has_pages && request.method == Method::GET && !FOR_PROGRAMS.contains(&section);
    origin::check_site(&request)?;
    if PUBLIC.contains(&section) {
        guard.check_public(&request)?;
    } else {
        let rights =
            if section == METRICS { guard.rights_to_metrics(&request).await } else { guard.rights(&request).await };
        match rights {
            Ok(rights) => drop(request.extensions.insert(rights)),
            Err(problem) if is_page && problem.kind == ProblemKind::Unauthenticated => {
                let wanted = request.uri.path_and_query().map_or("/", |wanted| wanted.as_str());
                return Ok(guard.sign_in_page(wanted, Some(problem)));
            }
            Err(problem) => return Ok(problem.into_response()),
        }
    }
    unless_slow(Request::from_parts(request, body), guard.patience, next).await
}
