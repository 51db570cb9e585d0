//! Reading one row group of a file at a time, for a reader that knows which ones it wants.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowGroups, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::PageIterator;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use testlake_proto::Projects;

use crate::visibility::{Visible, without_unused_texts};
use crate::{DataFile, Lake, LakeError, Store, pages};

/// Most footers fit, and so do the files of small commits.
const TAIL_BYTES: u64 = 48 << 10;
const MAX_NULL_COLUMN_BYTES: i64 = 100;

/// A file whose footer has been read.
pub struct OpenFile {
    pub file: Arc<DataFile>,
    store: Store,
    /// With each text column as a dictionary.
    metadata: ArrowReaderMetadata,
    groups: Vec<Group>,
}

/// A row group that its reader may see some of.
struct Group {
    /// In the file.
    place: usize,
    times: Range<i64>,
    rows: usize,
    /// `None` is all.
    visible: Option<BooleanBuffer>,
}

#[derive(Clone)]
pub struct RowGroup {
    pub file: Arc<OpenFile>,
    /// Among those that can be seen.
    pub number: usize,
}

/// A row group's bytes.
#[derive(Clone)]
pub struct FetchedGroup {
    group: RowGroup,
    start: u64,
    content: Bytes,
}

impl Lake {
    /// It shows the rows of these projects, as if there were no others.
    pub async fn open_file(&self, file: Arc<DataFile>, projects: &Projects) -> Result<Arc<OpenFile>, LakeError> {
        let whole = Arc::new(self.read_footer(file).await?);
        let Projects::Only(projects) = projects else { return Ok(whole) };
        let mut groups = Vec::new();
        for group in whole.groups() {
            let (rows, times, visible) = match Visible::of(&group, projects).await? {
                Visible::Nothing => continue,
                Visible::All => (group.rows(), group.times(), None),
                Visible::Rows(visible, times) => (visible.count_set_bits(), times, Some(visible)),
            };
            groups.push(Group { place: group.number, times, rows, visible });
        }
        Ok(OpenFile { file: whole.file.clone(), store: self.store.clone(), metadata: whole.metadata.clone(), groups }
            .into())
    }

    async fn read_footer(&self, file: Arc<DataFile>) -> Result<OpenFile, LakeError> {
        let (mut reader, mut wanted) = (ParquetMetaDataReader::new(), TAIL_BYTES);
        let damaged = |cause| LakeError::damaged(&file.path, cause);
        loop {
            let tail =
                self.store.read_range(&file.path, file.size_bytes.saturating_sub(wanted)..file.size_bytes).await?;
            match reader.try_parse_sized(&tail, file.size_bytes) {
                Err(ParquetError::NeedMoreData(bytes)) if bytes as u64 > wanted => wanted = bytes as u64,
                outcome => break outcome.map_err(damaged)?,
            }
        }
        let footer = Arc::new(reader.finish().map_err(damaged)?);
        let coded = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, true).into(),
            _ => field.clone(),
        };
        let schema = Schema::new(file.kind.schema().fields().iter().map(coded).collect::<Vec<_>>());
        let metadata = ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(schema.into()))
            .map_err(damaged)?;
        let times = |group: &RowGroupMetaData| match statistics(&metadata, group, "started_at")? {
            Statistics::Int64(times) => Some(*times.min_opt()?..times.max_opt()?.saturating_add(1)),
            _ => None,
        };
        let group = |(place, group): (usize, &RowGroupMetaData)| Group {
            place,
            times: times(group).unwrap_or(i64::MIN..i64::MAX),
            rows: group.num_rows() as usize,
            visible: None,
        };
        let groups = metadata.metadata().row_groups().iter().enumerate().map(group).collect();
        Ok(OpenFile { file, store: self.store.clone(), metadata, groups })
    }
}

/// Each field is one column of the file: a list holds only texts.
fn statistics<'a>(metadata: &ArrowReaderMetadata, group: &'a RowGroupMetaData, column: &str) -> Option<&'a Statistics> {
    group.column(metadata.schema().fields().find(column)?.0).statistics()
}

impl OpenFile {
    pub fn groups(self: &Arc<Self>) -> impl Iterator<Item = RowGroup> {
        (0..self.groups.len()).map(|number| RowGroup { file: self.clone(), number })
    }
}

impl RowGroup {
    fn entry(&self) -> &Group {
        &self.file.groups[self.number]
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.file.metadata.metadata().row_group(self.entry().place)
    }

    pub fn rows(&self) -> usize {
        self.entry().rows
    }

    /// Of `started_at`, in microseconds.
    pub fn times(&self) -> Range<i64> {
        self.entry().times.clone()
    }

    /// Whether all rows have this text in the column, or none has. `None` when the footer does not tell.
    pub fn has(&self, column: &str, text: &str) -> Option<bool> {
        self.has_from(column, |_| Some(text))
    }

    /// As [`RowGroup::has`], for any of these.
    pub fn has_one_of(&self, column: &str, texts: &BTreeSet<String>) -> Option<bool> {
        self.has_from(column, |least| {
            texts.range::<str, _>((Bound::Included(least), Bound::Unbounded)).next().map(String::as_str)
        })
    }

    /// `first_from` gives the first text that may be at or after the column's least.
    fn has_from<'a>(&self, column: &str, first_from: impl FnOnce(&str) -> Option<&'a str>) -> Option<bool> {
        let known =
            statistics(&self.file.metadata, self.metadata(), column).filter(|_| self.entry().visible.is_none())?;
        let (least, most) = (known.min_bytes_opt()?, known.max_bytes_opt()?);
        if first_from(str::from_utf8(least).ok()?).is_none_or(|text| !(least..=most).contains(&text.as_bytes())) {
            return Some(false);
        }
        (least == most && known.max_is_exact() && known.null_count_opt() == Some(0)).then_some(true)
    }

    pub async fn fetch(&self) -> Result<FetchedGroup, LakeError> {
        let mut fetched = Self::fetch_all(std::slice::from_ref(self)).await?;
        Ok(fetched.swap_remove(0))
    }

    /// In one request. They must be of one file, in order.
    pub async fn fetch_all(groups: &[Self]) -> Result<Vec<FetchedGroup>, LakeError> {
        let (first, last) = (&groups[0], &groups[groups.len() - 1]);
        let [(start, _), (last_start, last_length)] =
            [first.metadata().column(0), last.metadata().column(last.metadata().num_columns() - 1)]
                .map(|column| column.byte_range());
        let content = first.file.store.read_range(&first.file.file.path, start..last_start + last_length).await?;
        Ok(groups.iter().map(|group| FetchedGroup { group: group.clone(), start, content: content.clone() }).collect())
    }
}

impl FetchedGroup {
    pub fn group(&self) -> &RowGroup {
        &self.group
    }

    /// These columns of the `chosen` rows, or of all. A text column is a dictionary.
    pub fn read(&self, columns: &[&str], chosen: Option<&BooleanBuffer>) -> Result<RecordBatch, LakeError> {
        self.decode(columns, chosen).map_err(|cause| LakeError::damaged(&self.group.file.file.path, cause))
    }

    fn decode(&self, columns: &[&str], chosen: Option<&BooleanBuffer>) -> Result<RecordBatch, ArrowError> {
        let (metadata, rows) =
            (&self.group.file.metadata, chosen.map_or(self.group.rows(), BooleanBuffer::count_set_bits));
        let (schema, places) = (metadata.schema(), columns.iter().map(|column| metadata.schema().index_of(column)));
        let places: Vec<usize> = places.collect::<Result<_, _>>()?;
        let mask = ProjectionMask::roots(
            metadata.parquet_schema(),
            places.iter().copied().filter(|place| !self.is_all_null(*place)),
        );
        let levels = parquet_to_arrow_field_levels(metadata.parquet_schema(), mask, Some(schema.fields()))?;
        let visible = self.group.entry().visible.as_ref();
        let selection = [visible, chosen.filter(|chosen| rows < chosen.len())]
            .into_iter()
            .flatten()
            .map(|rows| RowSelection::from_filters(&[rows.clone().into()]))
            .reduce(|visible, chosen| visible.and_then(&chosen));
        let decoded = ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, rows.max(1), selection)?
            .next()
            .transpose()?;
        let column = |place: &usize| {
            let field = schema.field(*place);
            decoded
                .as_ref()
                .and_then(|decoded| decoded.column_by_name(field.name()))
                .cloned()
                .unwrap_or_else(|| new_null_array(field.data_type(), rows))
        };
        let rows = RecordBatch::try_new(schema.project(&places)?.into(), places.iter().map(column).collect())?;
        if visible.is_some() { without_unused_texts(rows) } else { Ok(rows) }
    }

    /// Most columns of most suites are. Their dictionary is empty.
    fn is_all_null(&self, column: usize) -> bool {
        let first_page = || self.column_chunks(column).ok()?.next()?.ok()?.get_next_page().ok()?;
        self.group.metadata().column(column).compressed_size() < MAX_NULL_COLUMN_BYTES
            && first_page().is_some_and(|page| page.is_dictionary_page() && page.num_values() == 0)
    }
}

impl RowGroups for FetchedGroup {
    fn num_rows(&self) -> usize {
        self.group.metadata().num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        pages::of(self.clone(), self.group.metadata().column(column), self.num_rows())
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group.metadata()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.group.file.metadata.metadata()
    }
}

impl Length for FetchedGroup {
    fn len(&self) -> u64 {
        self.start + self.content.len() as u64
    }
}

impl ChunkReader for FetchedGroup {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.content.get_bytes(start.wrapping_sub(self.start), length)
    }
}
