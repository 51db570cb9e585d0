//! The projects' redaction rules: from `testlake.toml`, to the lake, and back to publishers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use reqwest::Method;
use serde::Deserialize;
use testlake_lake::Lake;
use testlake_proto::{Problem, ProblemKind, content_digest};
use testlake_redact::{ProjectRules, Rulebook};

use crate::place::Place;

const DEFAULT_FILE: &str = "testlake.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    projects: BTreeMap<String, ProjectSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProjectSettings {
    redaction: Option<ProjectRules>,
}

/// What the settings file says. Only one that is named must exist.
pub(crate) fn stated(place: &Place) -> Result<Rulebook, Problem> {
    let path = place.config.clone().unwrap_or_else(|| DEFAULT_FILE.into());
    let refused = |cause: String| ProblemKind::BadInput.because(format!("{}: {cause}", path.display()));
    let text = match fs::read_to_string(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && place.config.is_none() => {
            return Ok(Rulebook::default());
        }
        text => text.map_err(|cause| refused(cause.to_string()))?,
    };
    let settings: Settings = toml::from_str(&text).map_err(|error| {
        let lines: Vec<&str> = text[..error.span().map_or(0, |span| span.start)].split('\n').collect();
        let key = lines.last().and_then(|line| line.split_once('=')).map(|(key, _)| format!("{}: ", key.trim()));
        refused(format!("line {}: {}{}", lines.len(), key.unwrap_or_default(), error.message()))
    })?;
    Rulebook::new(
        settings.projects.into_iter().filter_map(|(name, project)| Some((name, project.redaction?))).collect(),
    )
    .map_err(refused)
}

/// For a process that writes to the lake itself.
pub(crate) async fn adopt(lake: &Lake, stated: &Rulebook) -> Result<(), Problem> {
    if !stated.written().is_empty()
        && let Some(version) = lake.adopt_rules(stated).await?
    {
        eprintln!("stored version {version} of the redaction rules");
    }
    Ok(())
}

/// The rules of the server or the lake. While that is down, they are the ones that it last gave.
pub(crate) async fn fetched(place: &Place) -> Result<Arc<Rulebook>, Problem> {
    let server = place.client()?;
    let fetch = async {
        let Some(server) = &server else { return Ok(place.open_lake().await?.rules().await?) };
        let answer = server.send(server.request(Method::GET, &["v1", "rules"]).timeout(place.timeout)).await?;
        let json = answer.bytes().await.map_err(|cause| server.unavailable(cause))?;
        Rulebook::from_json(&json)
            .map(Arc::new)
            .map_err(|cause| ProblemKind::Unavailable.because(format!("cannot use the server's rules: {cause}")))
    };
    let source =
        if server.is_some() { place.server.as_deref() } else { place.named_lake().filter(|lake| lake.contains("://")) };
    match (fetch.await, source.and_then(cache_file)) {
        (Ok(rules), Some(cache)) if !rules.written().is_empty() || cache.exists() => {
            // Without a cache, only an outage is harder.
            remember(&rules, &cache).ok();
            Ok(rules)
        }
        (Err(problem), Some(cache)) if problem.kind == ProblemKind::Unavailable => {
            fs::read(cache).ok().and_then(|json| Rulebook::from_json(&json).ok()).map(Arc::new).ok_or(problem)
        }
        (outcome, _) => outcome,
    }
}

/// What a lake would have after adopting `stated`.
pub(crate) fn merged(known: &Rulebook, stated: &Rulebook) -> Result<Arc<Rulebook>, Problem> {
    let written = known.written().clone().into_iter().chain(stated.written().clone()).collect();
    Rulebook::new(written).map(Arc::new).map_err(|cause| ProblemKind::BadInput.because(cause))
}

fn cache_file(source: &str) -> Option<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(folder.join("testlake").join(format!("rules-{}.json", &content_digest(source.as_bytes())[..16])))
}

fn remember(rules: &Rulebook, cache: &Path) -> io::Result<()> {
    let folder = cache.parent().unwrap_or(cache);
    fs::create_dir_all(folder)?;
    let staged = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer(&staged, rules.written())?;
    staged.persist(cache).map(drop).map_err(io::Error::from)
}
