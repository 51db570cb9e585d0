//! The Parquet files of the table.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use bytes::Bytes;
use chrono::{DateTime, Days};
use object_store::path::Path;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::json;
use uuid::Uuid;

use crate::log::{self, Add};
use crate::snapshot::{RUNS_TAG, runs_tag_text};
use crate::{DataFile, Kind, LakeError, Store};

/// The columns that queries prune by. Free text stays out of footers.
const WITH_STATISTICS: [&str; 6] = ["project", "package", "run_id", "test_id", "status", "started_at"];

/// The rows of a file that is still to be written.
pub(crate) struct Draft {
    pub(crate) kind: Kind,
    /// From 1970.
    pub(crate) day: i32,
    pub(crate) batches: Vec<RecordBatch>,
    pub(crate) tags: BTreeSet<u32>,
}

pub(crate) fn path_of(add: &Add) -> Path {
    Path::from(format!("{}/{}", log::TABLE_FOLDER, add.path))
}

pub(crate) async fn write(store: &Store, draft: Draft) -> Result<Add, LakeError> {
    let Draft { kind, day, batches, tags } = draft;
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let encoded = tokio::task::spawn_blocking(move || encode(kind, &batches)).await;
    let content = encoded.map_err(LakeError::encoding)?.map_err(LakeError::encoding)?;

    let day = (DateTime::UNIX_EPOCH.date_naive() + Days::new(day.unsigned_abs().into())).to_string();
    let add = Add {
        path: format!("kind={}/day={day}/{}.parquet", kind.name(), Uuid::now_v7()),
        partition_values: [("kind".into(), kind.name().into()), ("day".into(), day)].into(),
        size: content.len() as u64,
        modification_time: log::now_ms(),
        data_change: true,
        stats: Some(json!({"numRecords": rows}).to_string()),
        tags: Some([(RUNS_TAG.into(), runs_tag_text(tags.into_iter()))].into()),
    };
    store.overwrite(&path_of(&add), content.into()).await?;
    Ok(add)
}

fn encode(kind: Kind, batches: &[RecordBatch]) -> Result<Vec<u8>, ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_dictionary_enabled("started_at".into(), false)
        .set_column_encoding("started_at".into(), Encoding::DELTA_BINARY_PACKED);
    for column in WITH_STATISTICS {
        properties = properties.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
    }
    let mut parquet = ArrowWriter::try_new(Vec::new(), kind.schema(), Some(properties.build()))?;
    batches.iter().try_for_each(|rows| parquet.write(rows))?;
    parquet.into_inner()
}

/// These columns, or all.
pub(crate) async fn read(
    store: &Store,
    file: &DataFile,
    columns: Option<Vec<&'static str>>,
) -> Result<Vec<RecordBatch>, LakeError> {
    let content = store.read(&file.path).await?.ok_or_else(|| LakeError::Missing(file.path.clone()))?;
    let batches = tokio::task::spawn_blocking(move || decode(content, columns)).await;
    batches
        .map_err(|cause| LakeError::damaged(&file.path, cause))?
        .map_err(|cause| LakeError::damaged(&file.path, cause))
}

fn decode(content: Bytes, columns: Option<Vec<&str>>) -> Result<Vec<RecordBatch>, ParquetError> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(content)?;
    let columns =
        columns.map_or_else(ProjectionMask::all, |columns| ProjectionMask::columns(reader.parquet_schema(), columns));
    reader.with_projection(columns).with_batch_size(8192).build()?.map(|rows| Ok(rows?)).collect()
}
