//! OpenID Connect providers, and what their ID tokens are granted.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openidconnect::core::{CoreIdToken, CoreIdTokenVerifier, CoreJsonWebKeySet, CoreJwsSigningAlgorithm};
use openidconnect::{AsyncHttpClient, ClaimsVerificationError, ClientId, HttpRequest, HttpResponse, IssuerUrl, Nonce};
use serde::Deserialize;
use serde_json::Value;
use testlake_proto::{Access, Problem, ProblemKind, Projects, Rights, Timestamp, with_causes};
use tokio::sync::Mutex;

use crate::origin::is_loopback;

/// After this, a key that the provider has withdrawn is refused.
const KEYS_TRUSTED_FOR: Duration = Duration::from_secs(600);
/// A token with an unknown key makes the server ask the provider, but no more often than this.
const KEYS_ASKED_EVERY: Duration = Duration::from_secs(2);
const CLOCK_SKEW_SECONDS: i64 = 60;
const ALGORITHMS: [CoreJwsSigningAlgorithm; 7] = {
    use CoreJwsSigningAlgorithm::*;
    [
        RsaSsaPkcs1V15Sha256,
        RsaSsaPkcs1V15Sha384,
        RsaSsaPkcs1V15Sha512,
        RsaSsaPssSha256,
        EcdsaP256Sha256,
        EcdsaP384Sha384,
        EdDsa,
    ]
};

/// One `[[oidc]]` of `testlake.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderSettings {
    pub(crate) issuer: IssuerUrl,
    pub(crate) client_id: ClientId,
    #[serde(default)]
    pub(crate) sign_in: bool,
    /// Asked for beside `openid`.
    #[serde(default = "usual_scopes")]
    pub(crate) scopes: Vec<String>,
    grants: Vec<Grant>,
}

fn usual_scopes() -> Vec<String> {
    vec!["email".into(), "profile".into()]
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Grant {
    claims: BTreeMap<String, Value>,
    #[serde(default)]
    projects: BTreeSet<String>,
    #[serde(default)]
    all_projects: bool,
    access: Vec<Access>,
}

pub(crate) struct Provider {
    pub(crate) settings: ProviderSettings,
    http: reqwest::Client,
    known: std::sync::Mutex<Option<(Instant, Arc<Published>)>>,
    /// Held while the provider is asked.
    last_failure: Mutex<Option<(Instant, Problem)>>,
}

pub(crate) struct Published {
    pub(crate) configuration: Value,
    keys: CoreJsonWebKeySet,
}

impl Grant {
    fn is_for(&self, claims: &Value) -> bool {
        let is_verified = claims["email_verified"] == true || claims["email_verified"] == "true";
        self.claims.iter().all(|(name, wanted)| {
            let has = claims[name] == *wanted || claims[name].as_array().is_some_and(|values| values.contains(wanted));
            has && (name != "email" || is_verified)
        })
    }
}

/// Not yet verified.
pub(crate) fn claims_of(id_token: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(id_token.split('.').nth(1)?).ok()?).ok()
}

impl Provider {
    pub(crate) fn new(settings: ProviderSettings, timeout: Duration) -> Result<Self, Problem> {
        let refused = |cause: &str| Err(ProblemKind::BadInput.because(format!("oidc {}: {cause}", *settings.issuer)));
        let url = settings.issuer.url();
        if url.scheme() != "https" && !url.host_str().is_some_and(is_loopback) {
            return refused("the issuer must be an https URL");
        } else if settings.grants.iter().any(|grant| grant.claims.is_empty()) {
            return refused("a grant needs `claims`, or it would be for everyone that the issuer knows");
        } else if settings.grants.iter().any(|grant| grant.all_projects != grant.projects.is_empty()) {
            return refused("a grant needs either `projects` or `all_projects = true`");
        }
        let http = reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none()).build();
        let http = http.map_err(|cause| ProblemKind::Internal.because(with_causes(&cause)))?;
        Ok(Self { settings, http, known: Default::default(), last_failure: Mutex::default() })
    }

    pub(crate) fn unavailable(&self, cause: impl std::fmt::Display) -> Problem {
        ProblemKind::Unavailable.because(format!("cannot use the identity provider {}: {cause}", *self.settings.issuer))
    }

    pub(crate) async fn published(&self) -> Result<Arc<Published>, Problem> {
        self.published_within(KEYS_TRUSTED_FOR).await
    }

    async fn published_within(&self, age: Duration) -> Result<Arc<Published>, Problem> {
        let fresh = |age: Duration| {
            let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
            known.as_ref().filter(|(at, _)| at.elapsed() < age).map(|(_, published)| published.clone())
        };
        if let Some(published) = fresh(age) {
            return Ok(published);
        }
        let mut failure = self.last_failure.lock().await;
        failure.take_if(|(at, _)| at.elapsed() >= KEYS_ASKED_EVERY);
        if failure.is_none() && fresh(age).is_none() {
            match self.discover().await {
                Ok(published) => {
                    *self.known.lock().unwrap_or_else(PoisonError::into_inner) =
                        Some((Instant::now(), published.into()))
                }
                Err(problem) => *failure = Some((Instant::now(), problem)),
            }
        }
        match &*failure {
            Some((_, problem)) => fresh(age).ok_or_else(|| problem.clone()),
            None => fresh(Duration::MAX).ok_or_else(|| self.unavailable("it has published nothing")),
        }
    }

    /// The library's discovery wants the fields of a sign-in, which the issuers of CI systems lack.
    async fn discover(&self) -> Result<Published, Problem> {
        let get = async |url: &str| {
            let answer = async { self.http.get(url).send().await?.error_for_status()?.json::<Value>().await };
            answer.await.map_err(|cause| self.unavailable(with_causes(&cause)))
        };
        let issuer = self.settings.issuer.as_str();
        let configuration = get(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
        if configuration["issuer"] != issuer {
            return Err(self.unavailable(format!("it calls itself {}", configuration["issuer"])));
        }
        let keys = get(configuration["jwks_uri"].as_str().unwrap_or_default()).await?;
        Ok(Published { configuration, keys: serde_json::from_value(keys).map_err(|cause| self.unavailable(cause))? })
    }

    pub(crate) async fn rights(&self, text: &str, nonce: Option<&Nonce>) -> Result<Rights, Problem> {
        let refused = |cause: &str| ProblemKind::Unauthenticated.because(format!("the ID token is refused: {cause}"));
        let id_token: CoreIdToken = text.parse().map_err(|_| refused("it cannot be read"))?;
        let verify = |published: Arc<Published>| {
            let ProviderSettings { client_id, issuer, .. } = self.settings.clone();
            let verifier = CoreIdTokenVerifier::new_public_client(client_id, issuer, published.keys.clone());
            let check_nonce = |own: Option<&Nonce>| {
                if nonce.is_none_or(|nonce| own.map(Nonce::secret) == Some(nonce.secret())) {
                    Ok(())
                } else {
                    Err("it is of another sign-in".into())
                }
            };
            id_token.claims(&verifier.set_allowed_algs(ALGORITHMS), check_nonce).map(drop)
        };
        match verify(self.published().await?) {
            Err(ClaimsVerificationError::SignatureVerification(_)) => {
                verify(self.published_within(KEYS_ASKED_EVERY).await?)
            }
            outcome => outcome,
        }
        .map_err(|cause| refused(&with_causes(&cause)))?;

        let claims = claims_of(text).unwrap_or_default();
        if claims["nbf"].as_i64().is_some_and(|start| start > Timestamp::now().seconds + CLOCK_SKEW_SECONDS) {
            return Err(refused("it is not valid yet"));
        }
        let name = ["email", "preferred_username", "sub"].into_iter().find_map(|name| claims[name].as_str());
        let name = name.unwrap_or_default();
        let mut rights = Rights::none(name.into(), format!("{} {}", claims["iss"], claims["sub"]));
        for grant in self.settings.grants.iter().filter(|grant| grant.is_for(&claims)) {
            let projects = if grant.all_projects { Projects::All } else { Projects::Only(grant.projects.clone()) };
            rights.grant(&grant.access, &projects);
        }
        if rights.is_empty() {
            return Err(ProblemKind::Forbidden.because(format!("no grant in the server's settings is for {name}")));
        }
        Ok(rights)
    }
}

/// `openidconnect` has this only for an older `reqwest`.
impl<'a> AsyncHttpClient<'a> for Provider {
    type Error = reqwest::Error;
    type Future = Pin<Box<dyn Future<Output = reqwest::Result<HttpResponse>> + Send + 'a>>;

    fn call(&'a self, request: HttpRequest) -> Self::Future {
        Box::pin(async {
            let (answer, mut response) = (self.http.execute(request.try_into()?).await?, HttpResponse::default());
            (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
            *response.body_mut() = answer.bytes().await?.into();
            Ok(response)
        })
    }
}
