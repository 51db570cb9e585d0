//! `testlake.toml`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Deserializer, de};
use testlake_access::ProviderSettings;
use testlake_lake::Retention;
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::{ProjectRules, Rulebook};

use crate::place::Place;

const DEFAULT_FILE: &str = "testlake.toml";
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) rules: Arc<Rulebook>,
    pub(crate) retention: BTreeMap<String, Retention>,
    pub(crate) oidc: Vec<ProviderSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    projects: BTreeMap<String, Project>,
    #[serde(default)]
    oidc: Vec<ProviderSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Project {
    redaction: Option<ProjectRules>,
    retention: Option<Kept>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kept {
    #[serde(deserialize_with = "days")]
    attempts: Option<Duration>,
    #[serde(deserialize_with = "days")]
    steps: Option<Duration>,
    #[serde(deserialize_with = "days")]
    captures: Option<Duration>,
}

/// `6m` is six minutes, and whoever means months must not lose all but today.
fn days<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<Duration>, D::Error> {
    let age = String::deserialize(setting).ok().and_then(|text| humantime::parse_duration(&text.to_lowercase()).ok());
    age.filter(|age| *age >= DAY)
        .map(Some)
        .ok_or_else(|| de::Error::custom(r#"give a day or more, such as "90d", "6months" or "2y""#))
}

impl Settings {
    /// Only a file that is named must exist.
    pub(crate) fn read(place: &Place) -> Result<Self, Problem> {
        let path = place.config.clone().unwrap_or_else(|| DEFAULT_FILE.into());
        let refused = |cause: String| ProblemKind::BadInput.because(format!("{}: {cause}", path.display()));
        let text = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && place.config.is_none() => {
                return Ok(Self::default());
            }
            text => text.map_err(|cause| refused(cause.to_string()))?,
        };
        let File { projects, oidc } = toml::from_str(&text).map_err(|error| {
            let lines: Vec<&str> = text[..error.span().map_or(0, |span| span.start)].split('\n').collect();
            let key = lines.last().and_then(|line| line.split_once('=')).map(|(key, _)| format!("{}: ", key.trim()));
            refused(format!("line {}: {}{}", lines.len(), key.unwrap_or_default(), error.message()))
        })?;
        let retention = projects.iter().filter_map(|(name, project)| {
            let Kept { attempts, steps, captures } = project.retention?;
            Some((name.clone(), Retention { attempts, steps, captures }))
        });
        let retention = retention.collect();
        let rules = projects.into_iter().filter_map(|(name, project)| Some((name, project.redaction?))).collect();
        Ok(Self { rules: Rulebook::new(rules).map_err(refused)?.into(), retention, oidc })
    }
}
