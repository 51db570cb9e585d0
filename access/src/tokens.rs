//! testlake's own tokens. The lake keeps only their hashes.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use testlake_lake::Lake;
use testlake_proto::{Access, Problem, ProblemKind, Projects, Rights, Timestamp, content_digest};

pub(crate) const PREFIX: &str = "tlk_";
const ID_LENGTH: usize = 12;
const RANDOM_BYTES: usize = 32;
/// How long a server goes on without asking the lake again.
pub(crate) const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Token {
    /// The start of its text, so that a leaked one can be found.
    pub id: String,
    pub name: String,
    pub projects: Projects,
    pub access: Vec<Access>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// The text is random, so a slow hash would add nothing.
    sha256: String,
}

fn internal(cause: impl ToString) -> Problem {
    ProblemKind::Internal.because(cause)
}

impl Token {
    /// Returns its text, which is not kept.
    pub async fn create(
        lake: &Lake,
        name: String,
        projects: Projects,
        access: Vec<Access>,
        expires_at: Option<Timestamp>,
    ) -> Result<String, Problem> {
        let mut random = [0; RANDOM_BYTES];
        getrandom::fill(&mut random).map_err(internal)?;
        let digits = hex::encode(random);
        let (id, text) = (digits[..ID_LENGTH].to_owned(), format!("{PREFIX}{digits}"));
        let (created_at, sha256) = (Timestamp::now(), content_digest(text.as_bytes()));
        Self { id, name, projects, access, created_at, expires_at, revoked_at: None, sha256 }.store(lake).await?;
        Ok(text)
    }

    /// Oldest first.
    pub async fn list(lake: &Lake) -> Result<Vec<Self>, Problem> {
        let records = lake.read_tokens().await?;
        let mut tokens: Vec<Self> =
            records.iter().map(|record| serde_json::from_slice(record).map_err(internal)).collect::<Result<_, _>>()?;
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    }

    pub async fn revoke(lake: &Lake, id_or_name: &str) -> Result<Self, Problem> {
        let mut named = Self::list(lake).await?;
        named.retain(|token| token.id == id_or_name || token.name == id_or_name);
        if named.iter().any(|token| token.revoked_at.is_none()) {
            named.retain(|token| token.revoked_at.is_none());
            if named.len() > 1 {
                let ids = Vec::from_iter(named.iter().map(|token| token.id.as_str())).join(", ");
                return Err(ProblemKind::Ambiguous.because(format!("several tokens have that name; give one of {ids}")));
            }
        }
        let unknown =
            || ProblemKind::NotFound.because("no token has that id or name; `testlake token list` shows them");
        let mut token = named.pop().ok_or_else(unknown)?;
        token.revoked_at.get_or_insert_with(Timestamp::now);
        token.store(lake).await.map(|()| token)
    }

    /// `revoked` or `expired`, unless it is still good.
    pub fn end(&self) -> Option<&'static str> {
        let has_expired = self.expires_at.is_some_and(|time| time <= Timestamp::now());
        self.revoked_at.map(|_| "revoked").or(has_expired.then_some("expired"))
    }

    async fn store(&self, lake: &Lake) -> Result<(), Problem> {
        Ok(lake.write_token(&self.id, serde_json::to_vec_pretty(self).map_err(internal)?).await?)
    }
}

/// The tokens that this server has been shown.
#[derive(Default)]
pub(crate) struct Shown(Mutex<HashMap<String, (Instant, Token)>>);

impl Shown {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Instant, Token)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new text costs a request to the store, which `may_look_up` can refuse.
    pub(crate) async fn rights(
        &self,
        lake: &Lake,
        text: &str,
        may_look_up: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<(String, Rights), Problem> {
        let (sha256, unknown) =
            (content_digest(text.as_bytes()), || ProblemKind::Unauthenticated.because("the token is unknown"));
        let known = self.lock().get(&sha256).cloned();
        let token = match known {
            Some((read_at, token)) if read_at.elapsed() < TRUSTED_FOR => token,
            known => {
                known.map_or_else(may_look_up, |_| Ok(()))?;
                let id = text.get(PREFIX.len()..PREFIX.len() + ID_LENGTH).ok_or_else(unknown)?;
                let asked_at = Instant::now();
                let record = lake.read_token(id).await?.ok_or_else(unknown)?;
                let token: Token = serde_json::from_slice(&record).map_err(internal)?;
                if token.sha256 != sha256 {
                    return Err(unknown());
                }
                self.lock().insert(sha256, (asked_at, token.clone()));
                token
            }
        };
        if let Some(end) = token.end() {
            return Err(ProblemKind::Unauthenticated.because(format!("the token is {end}")));
        }
        let mut rights = Rights::none(token.name);
        rights.grant(&token.access, &token.projects);
        Ok((token.id, rights))
    }
}
