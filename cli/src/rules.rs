//! The projects' redaction rules: from `testlake.toml`, to the lake, and back to publishers.

use std::fs;
use std::sync::Arc;

use reqwest::Method;
use testlake_lake::Lake;
use testlake_proto::{Problem, ProblemKind};
use testlake_redact::Rulebook;

use crate::cache;
use crate::place::Place;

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
    match (fetch.await, source.and_then(|source| cache::file("rules", source))) {
        (Ok(rules), Some(cache)) if !rules.written().is_empty() || cache.exists() => {
            // Without a cache, only an outage is harder.
            cache::write(&cache, rules.written()).ok();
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
    Rulebook::new(known.written_with(stated)).map(Arc::new).map_err(|cause| ProblemKind::BadInput.because(cause))
}
