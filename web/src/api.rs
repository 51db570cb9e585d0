//! Where answers come from: this process, or a server.

use std::collections::BTreeMap;

use axum::body::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use testlake_proto::{Problem, ProblemKind};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub type Parameters = BTreeMap<String, String>;

pub trait Api: Send + Sync + 'static {
    /// The body of a `GET` of this path and query. Blocks.
    fn get(&self, address: &str) -> Result<Bytes, Problem>;
}

impl dyn Api {
    pub fn json(&self, route: &[&str], parameters: &Parameters) -> Result<Value, Problem> {
        serde_json::from_slice(&self.get(&address(&[&["v1"], route].concat(), parameters))?)
            .map_err(|cause| ProblemKind::Internal.because(cause))
    }

    /// The content of a capture of this run. Naming the run spares a search of the others.
    pub fn capture(&self, digest: &str, project: &str, run_id: &str) -> Result<Bytes, Problem> {
        let place = [("project", project), ("run_id", run_id)].map(|(name, value)| (name.into(), value.into()));
        self.get(&address(&["v1", "captures", digest], &place.into()))
    }
}

/// Empty parameters are left out.
pub(crate) fn address(route: &[impl AsRef<str>], parameters: &Parameters) -> String {
    let path: Vec<String> =
        route.iter().map(|segment| utf8_percent_encode(segment.as_ref(), RESERVED).to_string()).collect();
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()))
        .finish();
    format!("/{}{}{query}", path.join("/"), if query.is_empty() { "" } else { "?" })
}
