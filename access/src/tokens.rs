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

pub(crate) fn unknown() -> Problem {
    ProblemKind::Unauthenticated.because("the token is unknown")
}

fn id_of(text: &str) -> Result<&str, Problem> {
    text.get(PREFIX.len()..PREFIX.len() + ID_LENGTH).ok_or_else(unknown)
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

    fn rights(&self, text: &str) -> Result<Rights, Problem> {
        // Only hashes are compared, so the time that it takes tells nothing of the text.
        if self.sha256 != content_digest(text.as_bytes()) {
            return Err(unknown());
        } else if let Some(end) = self.end() {
            return Err(ProblemKind::Unauthenticated.because(format!("the token is {end}")));
        }
        let mut rights = Rights::none(self.name.clone(), self.id.clone());
        rights.grant(&self.access, &self.projects);
        Ok(rights)
    }

    async fn store(&self, lake: &Lake) -> Result<(), Problem> {
        Ok(lake.write_token(&self.id, serde_json::to_vec_pretty(self).map_err(internal)?).await?)
    }
}

/// What this server knows of the lake's tokens.
#[derive(Default)]
pub(crate) struct Known {
    /// By id.
    records: Mutex<HashMap<String, (Instant, Token)>>,
    ids: tokio::sync::Mutex<Option<(Instant, Vec<String>)>>,
}

impl Known {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Instant, Token)>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn lists(&self, lake: &Lake, id: &str) -> Result<bool, Problem> {
        let mut ids = self.ids.lock().await;
        if ids.as_ref().is_none_or(|(listed_at, _)| listed_at.elapsed() >= TRUSTED_FOR) {
            *ids = Some((Instant::now(), lake.token_ids().await?));
        }
        Ok(ids.as_ref().is_some_and(|(_, ids)| ids.iter().any(|known| known == id)))
    }

    /// A new id costs a request to the store, which `may_look_up` can refuse. It is then sought in the list of all, since
    /// behind a proxy a guesser has everyone's address.
    pub(crate) async fn rights(
        &self,
        lake: &Lake,
        text: &str,
        may_look_up: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<Rights, Problem> {
        let id = id_of(text)?;
        let known = self.lock().get(id).cloned();
        let token = match known {
            Some((read_at, token)) if read_at.elapsed() < TRUSTED_FOR => token,
            known => {
                if let Err(refusal) = known.map_or_else(may_look_up, |_| Ok(()))
                    && !self.lists(lake, id).await?
                {
                    return Err(refusal);
                }
                let asked_at = Instant::now();
                let token: Token =
                    serde_json::from_slice(&lake.read_token(id).await?.ok_or_else(unknown)?).map_err(internal)?;
                self.lock().insert(id.into(), (asked_at, token.clone()));
                token
            }
        };
        token.rights(text)
    }

    /// However long ago the lake told of it.
    pub(crate) fn last_rights(&self, text: &str) -> Option<Result<Rights, Problem>> {
        Some(self.lock().get(id_of(text).ok()?)?.1.rights(text))
    }
}
