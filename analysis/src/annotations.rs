//! What a project's people have said about its tests, beside what the runners report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use testlake_proto::Timestamp;

use crate::{OwnerRule, Planned};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Annotations {
    pub project: String,
    pub plan: Vec<Planned>,
    /// From a former `test_id` to the present one, which is no key itself.
    pub aliases: BTreeMap<String, String>,
    pub quarantine: Vec<Quarantined>,
    /// The last that matches wins.
    pub owners: Vec<OwnerRule>,
    pub baselines: Vec<Baseline>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Quarantined {
    pub test_id: String,
    /// `None` is every variant.
    pub variant: Option<String>,
    pub reason: String,
    pub added_at: Timestamp,
    pub expires_at: Timestamp,
}

/// An accepted screenshot, which later ones of its test, variant and name are compared with.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Baseline {
    pub test_id: String,
    pub variant: String,
    pub name: Option<String>,
    pub run_id: String,
    pub digest: String,
}

impl Annotations {
    pub fn present_id<'a>(&'a self, test_id: &'a str) -> &'a str {
        self.aliases.get(test_id).map_or(test_id, String::as_str)
    }

    /// Joins the two tests' histories under `present`.
    pub fn add_alias(&mut self, former: &str, present: &str) {
        let former = self.present_id(former).to_owned();
        // A test can be given its old name back.
        let is_undone = self.present_id(present) == former;
        let present = if is_undone { present } else { self.present_id(present) }.to_owned();
        self.aliases.values_mut().filter(|id| **id == former).for_each(|id| id.clone_from(&present));
        self.aliases.insert(former, present.clone());
        self.aliases.remove(&present);
    }
}
