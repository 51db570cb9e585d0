//! What a reader keeps of a file's footer. Parquet's own form of it takes twenty times the memory.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescriptor;

use crate::{DataFile, Kind, LakeError, Store};

/// The text columns that a footer has the range of. Free text stays out of footers.
pub const PRUNED_BY: [&str; 5] = ["project", "package", "run_id", "test_id", "status"];
/// Most footers fit, and so do the files of small commits.
const TAIL_BYTES: u64 = 48 << 10;

/// What all files of one kind have in common. Each field is one column of a file: a list holds only texts.
pub(crate) struct Layout {
    /// With each text column as a dictionary.
    pub(crate) coded: SchemaRef,
    pub(crate) empty_footer: ParquetMetaData,
}

pub(crate) struct GroupFooter {
    pub(crate) rows: usize,
    /// Of `started_at`, in microseconds.
    pub(crate) times: Range<i64>,
    /// The least and the greatest `duration_ms`, if each row has one.
    pub(crate) durations: Option<[f64; 2]>,
    /// For each column.
    pub(crate) chunks: Box<[Chunk]>,
    /// By [`PRUNED_BY`].
    bounds: [Option<Bounds>; PRUNED_BY.len()],
}

/// One column of one row group.
pub(crate) struct Chunk {
    pub(crate) bytes: Range<u64>,
    pub(crate) unpacked_bytes: usize,
    pub(crate) codec: Compression,
}

pub(crate) struct Bounds {
    pub(crate) least: Box<str>,
    pub(crate) most: Box<[u8]>,
    /// All rows have the one text.
    pub(crate) is_single: bool,
}

impl Layout {
    pub(crate) fn of(kind: Kind) -> &'static Self {
        static LAYOUTS: LazyLock<[Layout; Kind::ALL.len()]> = LazyLock::new(|| Kind::ALL.map(Layout::new));
        &LAYOUTS[kind as usize]
    }

    fn new(kind: Kind) -> Self {
        let coded = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, true).into(),
            _ => field.clone(),
        };
        let stored = ArrowSchemaConverter::new().convert(&kind.schema()).expect("Parquet has these types");
        Self {
            coded: Schema::new(Vec::from_iter(kind.schema().fields().iter().map(coded))).into(),
            empty_footer: ParquetMetaData::new(FileMetaData::new(1, 0, None, None, stored.into(), None), Vec::new()),
        }
    }

    pub(crate) fn stored(&self) -> &SchemaDescriptor {
        self.empty_footer.file_metadata().schema_descr()
    }
}

pub(crate) async fn read(store: &Store, file: &DataFile) -> Result<Vec<GroupFooter>, LakeError> {
    let (mut reader, mut wanted) = (ParquetMetaDataReader::new(), TAIL_BYTES);
    let damaged = |cause| LakeError::damaged(&file.path, cause);
    loop {
        let tail = store.read_range(&file.path, file.size_bytes.saturating_sub(wanted)..file.size_bytes).await?;
        match reader.try_parse_sized(&tail, file.size_bytes) {
            Err(ParquetError::NeedMoreData(bytes)) if bytes as u64 > wanted => wanted = bytes as u64,
            outcome => break outcome.map_err(damaged)?,
        }
    }
    let (footer, layout) = (reader.finish().map_err(damaged)?, Layout::of(file.kind));
    if footer.file_metadata().schema().get_fields() != layout.stored().root_schema().get_fields() {
        return Err(LakeError::damaged(&file.path, "its columns are not those of its kind"));
    }
    let groups = footer.row_groups().iter().map(|group| GroupFooter::of(group, layout, file.size_bytes));
    groups.collect::<Option<_>>().ok_or_else(|| LakeError::damaged(&file.path, "a column lies outside it"))
}

impl GroupFooter {
    fn of(group: &RowGroupMetaData, layout: &Layout, file_bytes: u64) -> Option<Self> {
        let statistics = |column: &str| group.column(layout.coded.fields().find(column)?.0).statistics();
        let times = || match statistics("started_at")? {
            Statistics::Int64(times) => Some(*times.min_opt()?..times.max_opt()?.saturating_add(1)),
            _ => None,
        };
        let durations = || match statistics("duration_ms").filter(|known| known.null_count_opt() == Some(0))? {
            Statistics::Double(durations) => Some([*durations.min_opt()?, *durations.max_opt()?]),
            _ => None,
        };
        let bounds = |column: &str| {
            let known = statistics(column)?;
            let (least, most) = (known.min_bytes_opt()?, known.max_bytes_opt()?);
            let is_single = least == most && known.max_is_exact() && known.null_count_opt() == Some(0);
            Some(Bounds { least: str::from_utf8(least).ok()?.into(), most: most.into(), is_single })
        };
        let chunk = |column: &ColumnChunkMetaData| {
            let start = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset())).ok()?;
            let end = Some(start + u64::try_from(column.compressed_size()).ok()?).filter(|end| *end <= file_bytes)?;
            let unpacked_bytes = column.uncompressed_size().try_into().ok()?;
            Some(Chunk { bytes: start..end, unpacked_bytes, codec: column.compression() })
        };
        Some(Self {
            rows: group.num_rows() as usize,
            times: times().unwrap_or(i64::MIN..i64::MAX),
            durations: durations(),
            chunks: group.columns().iter().map(chunk).collect::<Option<_>>()?,
            bounds: PRUNED_BY.map(bounds),
        })
    }

    pub(crate) fn only_text(&self, column: &str) -> Option<&str> {
        self.bounds(column).filter(|bounds| bounds.is_single).map(|bounds| &*bounds.least)
    }

    pub(crate) fn bounds(&self, column: &str) -> Option<&Bounds> {
        self.bounds[PRUNED_BY.iter().position(|own| *own == column)?].as_ref()
    }
}
