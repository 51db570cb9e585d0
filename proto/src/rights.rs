//! What a caller may do, and in which projects.

use std::collections::BTreeSet;
use std::fmt;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{Problem, ProblemKind};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Projects {
    All,
    Only(BTreeSet<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Questions, pages, exports and SQL
    Read,
    /// Publishing results
    Write,
    /// Both, and changing the plan, owners, quarantine, aliases and baselines
    Admin,
}

/// A request carries them as an extension. One that has none is refused.
#[derive(Clone, Debug)]
pub struct Rights {
    /// `None` where nobody signs in.
    pub holder: Option<String>,
    /// Tells holders apart, as their names need not.
    pub key: Option<String>,
    /// By [`Access`].
    projects: [Projects; 3],
}

impl Projects {
    pub const NONE: Self = Self::Only(BTreeSet::new());

    pub fn one(project: &str) -> Self {
        Self::Only([project.into()].into())
    }

    pub fn has(&self, project: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(projects) => projects.contains(project),
        }
    }

    /// The refusal is the same whether or not there is such a project.
    pub fn check(&self, project: &str) -> Result<(), Problem> {
        self.has(project).then_some(()).ok_or_else(|| self.refusal())
    }

    /// Those that are among `others` too. It fails if there are none.
    pub fn among(&self, others: &Self) -> Result<Self, Problem> {
        let Self::Only(own) = self else { return Ok(others.clone()) };
        let both = BTreeSet::from_iter(own.iter().filter(|project| others.has(project)).cloned());
        if both.is_empty() { Err(others.refusal()) } else { Ok(Self::Only(both)) }
    }

    fn refusal(&self) -> Problem {
        ProblemKind::Forbidden.because(format!("this is allowed only with the project {self}"))
    }

    fn add(&mut self, more: &Self) {
        match (&mut *self, more) {
            (Self::Only(own), Self::Only(more)) => own.extend(more.iter().cloned()),
            _ => *self = Self::All,
        }
    }
}

impl fmt::Display for Projects {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => out.write_str("*"),
            Self::Only(projects) => out.write_str(&Vec::from_iter(projects.iter().cloned()).join(" or ")),
        }
    }
}

impl Access {
    pub fn name(self) -> &'static str {
        ["read", "write", "admin"][self as usize]
    }
}

impl Rights {
    pub const ALL: Self = Self { holder: None, key: None, projects: [Projects::All, Projects::All, Projects::All] };

    pub fn none(holder: String, key: String) -> Self {
        Self { holder: Some(holder), key: Some(key), projects: [Projects::NONE; 3] }
    }

    pub fn grant(&mut self, levels: &[Access], projects: &Projects) {
        for level in [Access::Read, Access::Write, Access::Admin] {
            if levels.contains(&level) || levels.contains(&Access::Admin) {
                self.projects[level as usize].add(projects);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.projects.iter().all(|projects| *projects == Projects::NONE)
    }

    pub fn to(&self, access: Access) -> Result<&Projects, Problem> {
        let refusal = || ProblemKind::Forbidden.because(format!("this needs {} access", access.name()));
        Some(&self.projects[access as usize]).filter(|projects| **projects != Projects::NONE).ok_or_else(refusal)
    }
}

impl<State: Sync> FromRequestParts<State> for Rights {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &State) -> Result<Self, Problem> {
        request.extensions.get().cloned().ok_or_else(|| ProblemKind::Unauthenticated.because("send a token"))
    }
}

/// A bearer token, or the password of Basic authentication, which is all that some drivers can send.
pub fn credential(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into());
    }
    let pair = String::from_utf8(STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?).ok()?;
    Some(pair.split_once(':')?.1.into())
}
