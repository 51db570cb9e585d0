//! The actions of Delta's transaction log that testlake reads and writes: reader version 1, writer version 2.

use std::collections::BTreeMap;

use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testlake_proto::Timestamp;
use uuid::Uuid;

use crate::clock::MINUTE_MS;
use crate::{LakeError, Store, checkpoint, schema};

pub(crate) const TABLE_FOLDER: &str = "evidence";
/// How old a checkpoint is before the commits under it are deleted.
pub(crate) const KEPT_MS: i64 = 5 * MINUTE_MS;
const FORMAT_VERSION_KEY: &str = "testlake.formatVersion";
const FORMAT_VERSION: u32 = 1;
const PROTOCOL: Protocol = Protocol { min_reader_version: 1, min_writer_version: 2 };

pub(crate) type Texts = BTreeMap<String, String>;

/// One line of a commit, or one row of a checkpoint. Exactly one field is set.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) meta_data: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remove: Option<Remove>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    min_reader_version: i32,
    min_writer_version: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Txn {
    pub(crate) app_id: String,
    pub(crate) version: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    pub(crate) path: String,
    pub(crate) partition_values: Texts,
    pub(crate) size: u64,
    pub(crate) modification_time: i64,
    pub(crate) data_change: bool,
    pub(crate) stats: Option<String>,
    pub(crate) tags: Option<Texts>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remove {
    pub(crate) path: String,
    deletion_timestamp: Option<i64>,
    data_change: Option<bool>,
}

impl Remove {
    pub(crate) fn of(add: &Add, data_change: bool) -> Self {
        Self { path: add.path.clone(), deletion_timestamp: Some(now_ms()), data_change: Some(data_change) }
    }
}

impl Action {
    /// The random id makes a commit's bytes tell whose it is.
    pub(crate) fn commit_info() -> Self {
        let info = json!({"timestamp": now_ms(), "operation": "WRITE", "engineInfo": "testlake", "txnId": Uuid::now_v7().to_string()});
        Self { commit_info: Some(info), ..Self::default() }
    }

    /// What the first commit adds.
    pub(crate) fn new_table(created_ms: i64) -> [Self; 2] {
        let metadata = json!({
            "id": Uuid::now_v7().to_string(),
            "name": TABLE_FOLDER,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema::delta_schema().to_string(),
            "partitionColumns": ["kind", "day"],
            "configuration": {FORMAT_VERSION_KEY: FORMAT_VERSION.to_string()},
            "createdTime": created_ms,
        });
        [Self { protocol: Some(PROTOCOL), ..Self::default() }, Self { meta_data: Some(metadata), ..Self::default() }]
    }

    pub(crate) fn check_supported(&self) -> Result<(), LakeError> {
        if let Some(Protocol { min_reader_version: reader, min_writer_version: writer }) = self.protocol
            && (reader > PROTOCOL.min_reader_version || writer > PROTOCOL.min_writer_version)
        {
            return Err(LakeError::TooNew(format!("Delta reader version {reader} and writer version {writer}")));
        }
        let Some(metadata) = &self.meta_data else { return Ok(()) };
        match metadata["configuration"][FORMAT_VERSION_KEY].as_str().and_then(|version| version.parse::<u32>().ok()) {
            Some(..=FORMAT_VERSION) => Ok(()),
            Some(version) => {
                Err(LakeError::TooNew(format!("format version {version}, and this reads {FORMAT_VERSION}")))
            }
            None => Err(LakeError::Location(format!("the table `{TABLE_FOLDER}` there was not made by testlake"))),
        }
    }
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().micros() / 1000
}

pub(crate) fn folder() -> Path {
    Path::from_iter([TABLE_FOLDER, "_delta_log"])
}

pub(crate) fn commit_path(version: u64) -> Path {
    folder().join(format!("{version:020}.json"))
}

/// Of a commit or a checkpoint.
pub(crate) fn version(path: &Path) -> Option<u64> {
    path.filename()?.split('.').next()?.parse().ok()
}

/// The log's folder, from one version on.
pub(crate) struct Listing {
    pub(crate) objects: Vec<ObjectMeta>,
    /// In order.
    pub(crate) checkpoints: Vec<u64>,
    /// One more than the latest version.
    pub(crate) commits: u64,
}

impl Listing {
    pub(crate) async fn from(store: &Store, first: u64) -> Result<Self, LakeError> {
        let objects = match first {
            0 => store.list(&folder()).await?,
            _ => store.list_after(&folder(), &folder().join(format!("{first:020}"))).await?,
        };
        let paths = || objects.iter().map(|object| &object.location);
        let mut checkpoints: Vec<u64> = paths().filter_map(checkpoint::version).collect();
        checkpoints.sort_unstable();
        let commits = paths().filter_map(version).max().map_or(0, |latest| latest + 1);
        Ok(Self { objects, checkpoints, commits })
    }
}

pub(crate) fn encode(actions: &[Action]) -> Result<Vec<u8>, LakeError> {
    let mut lines = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut lines, action).map_err(LakeError::encoding)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

pub(crate) fn decode(path: &Path, lines: &[u8]) -> Result<Vec<Action>, LakeError> {
    let actions: Result<Vec<Action>, _> = serde_json::Deserializer::from_slice(lines).into_iter().collect();
    match actions {
        Ok(actions) if actions.is_empty() => Err(LakeError::damaged(path, "it is empty")),
        actions => actions.map_err(|cause| LakeError::damaged(path, cause)),
    }
}
