//! What a file's entry in the log tells of its rows. It holds no free text.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use testlake_proto::content_digest;

use crate::log::Texts;

const RUNS: &str = "testlake.runs";
const PROJECTS: &str = "testlake.projects";
const DECODED_BYTES: &str = "testlake.decodedBytes";
const FAILURES: &str = "testlake.failures";
const CHECKSUM: &str = "testlake.xxh3";
const INHERITED_FROM: &str = "testlake.inheritedFrom";

#[derive(Clone, Debug, Default)]
pub(crate) struct Tags {
    /// The [`run_tag`](crate::run_tag) of each run and report.
    pub(crate) runs: BTreeSet<u32>,
    /// The [`project_tag`] of each project.
    pub(crate) projects: BTreeSet<String>,
    pub(crate) decoded_bytes: u64,
    /// How many rows have the status `failed`.
    pub(crate) failures: u64,
    pub(crate) checksum: u64,
    /// For a file whose rows were moved here: the lake held all of them by this version.
    pub(crate) inherited_from: Option<u64>,
}

pub(crate) fn project_tag(project: &str) -> String {
    content_digest(project.as_bytes())[..16].to_owned()
}

impl Tags {
    pub(crate) fn to_texts(&self) -> Texts {
        let texts = [
            (RUNS, STANDARD.encode(self.runs.iter().flat_map(|tag| tag.to_le_bytes()).collect::<Vec<u8>>())),
            (PROJECTS, Vec::from_iter(self.projects.iter().cloned()).join(",")),
            (DECODED_BYTES, self.decoded_bytes.to_string()),
            (FAILURES, self.failures.to_string()),
            (CHECKSUM, self.checksum.to_string()),
        ];
        let inherited = self.inherited_from.map(|version| (INHERITED_FROM, version.to_string()));
        texts.into_iter().chain(inherited).map(|(name, text)| (name.to_owned(), text)).collect()
    }

    pub(crate) fn from_texts(texts: &Texts) -> Option<Self> {
        let number = |name| texts.get(name)?.parse().ok();
        Some(Self {
            runs: STANDARD
                .decode(texts.get(RUNS)?)
                .ok()?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_le_bytes)
                .collect(),
            projects: texts.get(PROJECTS)?.split_terminator(',').map(String::from).collect(),
            decoded_bytes: number(DECODED_BYTES)?,
            failures: number(FAILURES)?,
            checksum: number(CHECKSUM)?,
            inherited_from: number(INHERITED_FROM),
        })
    }
}
