//! The Parquet files of the table, written and read a batch at a time.

use std::collections::BTreeSet;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use chrono::{DateTime, Days};
use object_store::path::Path;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowFilter,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::json;
use testlake_proto::FAILED;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::blocking;
use crate::footer::Layout;
use crate::keys::{self, Scope};
use crate::log::{self, Add};
use crate::seals::Seals;
use crate::tags::{Tags, project_tag};
use crate::texts::{Texts, decoded_bytes};
use crate::{DataFile, Kind, LakeError, PRUNED_BY, Store};

/// Zstandard shrinks these much more than Snappy does. For the others, setting it up costs every reader more than it saves.
const PACKED_TIGHTLY: [&str; 19] = [
    "commit",
    "step_index",
    "started_at",
    "duration_ms",
    "test_id",
    "suite",
    "test_name",
    "label",
    "locator",
    "value",
    "url",
    "error",
    "stack",
    "stdout",
    "stderr",
    "attributes",
    "parameters",
    "environment",
    "text",
];
const ZSTD_LEVEL: i32 = 5;
/// Of decoded rows, which are not worth packing tightly.
const SMALL_BYTES: u64 = 64 << 10;
/// A question about one attempt reads one row group.
pub const MAX_GROUP_ROWS: usize = 32 << 10;
const BATCH_ROWS: usize = 8192;

pub(crate) fn path_of(add: &Add) -> Path {
    Path::from(format!("{}/{}", log::TABLE_FOLDER, add.path))
}

/// What some rows hold, for their file's entry in the log.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) rows: usize,
    pub(crate) tags: Tags,
}

impl Contents {
    pub(crate) fn add(&mut self, kind: Kind, rows: &RecordBatch) {
        self.rows += rows.num_rows();
        self.tags.decoded_bytes += rows.columns().iter().map(|column| decoded_bytes(column) as u64).sum::<u64>();
        if let Some(statuses) = rows.column_by_name("status").map(|statuses| Texts::of(statuses)) {
            self.tags.failures += (0..rows.num_rows()).filter(|row| statuses.at(*row) == FAILED).count() as u64;
        }
        if kind == Kind::Seal {
            self.tags.runs.extend(Seals::read(rows).0.keys().map(|(scope, _)| keys::tag(*scope)));
        }
        let mut projects = BTreeSet::new();
        for stretch in keys::stretches(kind, rows) {
            self.tags.runs.extend([stretch.scope, stretch.run_scope].map(keys::tag));
            projects.insert(Texts::of(&rows["project"]).at(stretch.rows.start));
        }
        self.tags.projects.extend(projects.into_iter().map(project_tag));
    }
}

/// A file that is still being written.
pub(crate) struct Draft {
    kind: Kind,
    /// From 1970.
    day: i32,
    parquet: ArrowWriter<Vec<u8>>,
    pub(crate) contents: Contents,
}

impl Draft {
    /// For a commit's rows, which compaction soon writes again.
    pub(crate) fn new(kind: Kind, day: i32) -> Result<Self, LakeError> {
        Self::with(kind, day, &[])
    }

    fn with(kind: Kind, day: i32, packed_tightly: &[&str]) -> Result<Self, LakeError> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(MAX_GROUP_ROWS))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_dictionary_enabled("started_at".into(), false)
            .set_column_encoding("started_at".into(), Encoding::DELTA_BINARY_PACKED);
        for column in packed_tightly {
            properties = properties.set_column_compression(
                (*column).into(),
                Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).map_err(LakeError::encoding)?),
            );
        }
        for column in PRUNED_BY.into_iter().chain(["started_at", "duration_ms"]) {
            properties = properties.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
        }
        // Arrow's own copy of the schema would be a third of a small file.
        let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
        let options = options.with_properties(properties.set_offset_index_disabled(true).build());
        let parquet = ArrowWriter::try_new_with_options(Vec::new(), kind.schema(), options);
        Ok(Self { kind, day, parquet: parquet.map_err(LakeError::encoding)?, contents: Contents::default() })
    }

    /// For rows that are all in `files` already.
    pub(crate) fn after(files: &[impl AsRef<DataFile>]) -> Result<Self, LakeError> {
        let is_small =
            files.iter().filter_map(|file| file.as_ref().tags.as_ref()).map(|tags| tags.decoded_bytes).sum::<u64>()
                < SMALL_BYTES;
        let mut draft = Self::with(
            files[0].as_ref().kind,
            files[0].as_ref().day_number(),
            if is_small { &[] } else { &PACKED_TIGHTLY },
        )?;
        draft.contents.tags.inherited_from = files.iter().map(|file| file.as_ref().version).max();
        Ok(draft)
    }

    pub(crate) fn add(&mut self, rows: &RecordBatch) -> Result<(), LakeError> {
        blocking(|| {
            self.contents.add(self.kind, rows);
            self.parquet.write(rows).map_err(LakeError::encoding)
        })
    }

    /// Frees the memory of the columns' encoders.
    pub(crate) fn end_row_group(&mut self) -> Result<(), LakeError> {
        blocking(|| self.parquet.flush().map_err(LakeError::encoding))
    }

    /// To be read again, and never stored.
    pub(crate) fn into_file(self) -> Result<Fetched, LakeError> {
        let content = blocking(|| self.parquet.into_inner()).map_err(LakeError::encoding)?.into();
        Ok(Fetched { path: Path::default(), kind: self.kind, schema: self.kind.schema(), content })
    }

    pub(crate) async fn write(self, store: &Store) -> Result<Add, LakeError> {
        let Self { kind, day, parquet, contents: Contents { rows, tags } } = self;
        let content = blocking(|| parquet.into_inner()).map_err(LakeError::encoding)?;
        let day = (DateTime::UNIX_EPOCH.date_naive() + Days::new(day.unsigned_abs().into())).to_string();
        let add = Add {
            path: format!("kind={}/day={day}/{}.parquet", kind.name(), Uuid::now_v7()),
            partition_values: [("kind".into(), kind.name().into()), ("day".into(), day)].into(),
            size: content.len() as u64,
            modification_time: store.now_ms(),
            data_change: true,
            stats: Some(json!({"numRecords": rows}).to_string()),
            tags: Some(Tags { checksum: xxh3_64(&content), ..tags }.to_texts()),
        };
        store.overwrite(&path_of(&add), content.into()).await?;
        Ok(add)
    }
}

/// A file's bytes, as they were written.
#[derive(Clone)]
pub(crate) struct Fetched {
    path: Path,
    kind: Kind,
    schema: SchemaRef,
    content: Bytes,
}

impl Fetched {
    pub(crate) async fn from(store: &Store, file: &DataFile) -> Result<Self, LakeError> {
        let content = store.read(&file.path).await?.ok_or_else(|| LakeError::Missing(file.path.clone()))?;
        if file.tags.as_ref().is_some_and(|tags| tags.checksum != xxh3_64(&content)) {
            return Err(LakeError::damaged(&file.path, "its checksum is not the one in the log"));
        }
        Ok(Self { path: file.path.clone(), kind: file.kind, schema: file.kind.schema(), content })
    }

    /// With each text column as a dictionary.
    pub(crate) fn coded(self) -> Self {
        Self { schema: Layout::of(self.kind).coded.clone(), ..self }
    }

    /// No batch lies across two row groups, and each says whether it ends one.
    pub(crate) fn by_group(&self) -> Result<Batches<(RecordBatch, bool)>, LakeError> {
        let (fetched, metadata) = (self.clone(), self.metadata()?);
        let sizes: Vec<i64> = metadata.metadata().row_groups().iter().map(|group| group.num_rows()).collect();
        let group = move |(number, mut left): (usize, i64)| {
            let reader =
                Reader::new_with_metadata(fetched.content.clone(), metadata.clone()).with_row_groups(vec![number]);
            fetched.read(reader, None).unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))).map(move |rows| {
                let rows = rows?;
                left -= rows.num_rows() as i64;
                Ok((rows, left == 0))
            })
        };
        Ok(Box::new(sizes.into_iter().enumerate().flat_map(group)))
    }

    pub(crate) fn all(&self) -> Result<Batches, LakeError> {
        self.read(self.open()?, None)
    }

    pub(crate) fn columns(&self, columns: &[&str]) -> Result<Batches, LakeError> {
        self.read(self.open()?, Some(columns))
    }

    pub(crate) fn columns_in(&self, columns: &[&str], scopes: &BTreeSet<Scope>) -> Result<Batches, LakeError> {
        let (reader, kind, scopes) = (self.open()?, self.kind, scopes.clone());
        let in_scope = ArrowPredicateFn::new(mask(&reader, &["run_id", "source"]), move |rows| {
            let mut chosen = vec![false; rows.num_rows()];
            for stretch in keys::stretches(kind, &rows) {
                chosen[stretch.rows].fill(scopes.contains(&stretch.scope) || scopes.contains(&stretch.run_scope));
            }
            Ok(BooleanArray::from(chosen))
        });
        self.read(reader.with_row_filter(RowFilter::new(vec![Box::new(in_scope)])), Some(columns))
    }

    fn metadata(&self) -> Result<ArrowReaderMetadata, LakeError> {
        ArrowReaderMetadata::load(&self.content, ArrowReaderOptions::new().with_schema(self.schema.clone()))
            .map_err(|cause| LakeError::damaged(&self.path, cause))
    }

    fn open(&self) -> Result<Reader, LakeError> {
        Ok(Reader::new_with_metadata(self.content.clone(), self.metadata()?))
    }

    fn read(&self, reader: Reader, columns: Option<&[&str]>) -> Result<Batches, LakeError> {
        let (path, projection) =
            (self.path.clone(), columns.map_or_else(ProjectionMask::all, |columns| mask(&reader, columns)));
        let reader = blocking(|| reader.with_projection(projection).with_batch_size(BATCH_ROWS).build());
        let mut reader = reader.map_err(|cause| LakeError::damaged(&path, cause))?;
        Ok(Box::new(std::iter::from_fn(move || {
            Some(blocking(|| reader.next())?.map_err(|cause| LakeError::damaged(&path, cause)))
        })))
    }
}

type Reader = ParquetRecordBatchReaderBuilder<Bytes>;

fn mask(reader: &Reader, columns: &[&str]) -> ProjectionMask {
    ProjectionMask::columns(reader.parquet_schema(), columns.iter().copied())
}

pub(crate) type Batches<T = RecordBatch> = Box<dyn Iterator<Item = Result<T, LakeError>> + Send>;
