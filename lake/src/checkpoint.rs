//! Delta checkpoints: the whole log up to a version, as one Parquet file.

use std::error::Error;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::{LineDelimitedWriter, ReaderBuilder};
use bytes::Bytes;
use object_store::path::Path;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::log::{self, Action};
use crate::{LakeError, Snapshot, Store};

/// The simulation has few commits, and must see the log cleaned.
pub(crate) const COMMITS_BETWEEN: u64 = if cfg!(test) { 4 } else { 100 };
const SUFFIX: &str = ".checkpoint.parquet";

pub(crate) fn path(version: u64) -> Path {
    log::folder().join(format!("{version:020}{SUFFIX}"))
}

pub(crate) fn version(path: &Path) -> Option<u64> {
    path.filename()?.strip_suffix(SUFFIX)?.parse().ok()
}

pub(crate) fn pointer_path() -> Path {
    log::folder().join("_last_checkpoint")
}

pub(crate) async fn write(store: &Store, snapshot: &Snapshot) -> Result<(), LakeError> {
    let (version, actions) = (snapshot.commits - 1, snapshot.actions());
    let content = encode(&actions).map_err(|cause| LakeError::encoding(&*cause))?;
    store.overwrite(&path(version), content.into()).await?;
    store.overwrite(&pointer_path(), json!({"version": version, "size": actions.len()}).to_string().into()).await
}

/// The version of a recent checkpoint. It only says where to begin looking.
pub(crate) async fn pointer(store: &Store) -> Result<Option<u64>, LakeError> {
    let pointer = store.read(&pointer_path()).await?;
    Ok(pointer.and_then(|pointer| serde_json::from_slice::<Value>(&pointer).ok()?["version"].as_u64()))
}

/// The snapshot of the last of `versions` that can be read.
pub(crate) async fn newest_sound(store: &Store, versions: &[u64]) -> Result<Option<Snapshot>, LakeError> {
    for version in versions.iter().rev() {
        let (path, mut snapshot) = (path(*version), Snapshot::default());
        let Some(content) = store.read(&path).await? else { continue };
        let lines = as_lines(content).map_err(|cause| LakeError::damaged(&path, cause));
        match lines.and_then(|lines| snapshot.apply(*version, log::decode(&path, &lines)?)) {
            Err(error @ LakeError::Damaged { .. }) => tracing::warn!("{error}"),
            outcome => return outcome.map(|()| Some(snapshot)),
        }
    }
    Ok(None)
}

fn encode(actions: &[Action]) -> Result<Vec<u8>, Box<dyn Error>> {
    let schema = Arc::new(schema());
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    let mut parquet = ArrowWriter::try_new(Vec::new(), schema, None)?;
    for actions in actions.chunks(1024) {
        decoder.serialize(actions)?;
        decoder.flush()?.iter().try_for_each(|rows| parquet.write(rows))?;
    }
    Ok(parquet.into_inner()?)
}

fn as_lines(parquet: Bytes) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut lines = LineDelimitedWriter::new(Vec::new());
    for rows in ParquetRecordBatchReaderBuilder::try_new(parquet)?.build()? {
        lines.write(&rows?)?;
    }
    lines.finish()?;
    Ok(lines.into_inner())
}

fn schema() -> Schema {
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let text = |name| field(name, DataType::Utf8);
    let long = |name| field(name, DataType::Int64);
    let map =
        |name| Field::new_map(name, "key_value", Field::new("key", DataType::Utf8, false), text("value"), false, true);
    let group = |name, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let data_change = || field("dataChange", DataType::Boolean);
    Schema::new(vec![
        group("protocol", vec![field("minReaderVersion", DataType::Int32), field("minWriterVersion", DataType::Int32)]),
        group(
            "metaData",
            vec![
                text("id"),
                text("name"),
                text("description"),
                group("format", vec![text("provider"), map("options")]),
                text("schemaString"),
                Field::new_list("partitionColumns", text("element"), true),
                map("configuration"),
                long("createdTime"),
            ],
        ),
        group("txn", vec![text("appId"), long("version")]),
        group(
            "add",
            vec![
                text("path"),
                map("partitionValues"),
                long("size"),
                long("modificationTime"),
                data_change(),
                text("stats"),
                map("tags"),
            ],
        ),
        group("remove", vec![text("path"), long("deletionTimestamp"), data_change()]),
    ])
}
