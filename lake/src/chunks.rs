//! Decoding some columns of one row group.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray, new_null_array};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::PageIterator;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use crate::footer::{GroupFooter, Layout};
use crate::pages;

const MAX_NULL_COLUMN_BYTES: usize = 100;

pub(crate) struct Chunks<'a> {
    pub(crate) layout: &'static Layout,
    pub(crate) footer: &'a GroupFooter,
    /// For each column.
    pub(crate) contents: Vec<Bytes>,
}

fn repeated(text: &str, rows: usize) -> ArrayRef {
    Arc::new(DictionaryArray::new(Int32Array::from(vec![0; rows]), Arc::new(StringArray::from(vec![text]))))
}

impl Chunks<'_> {
    /// The selection has so many `rows`.
    pub(crate) fn decode(
        &self,
        places: &[usize],
        selection: Option<RowSelection>,
        rows: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let (schema, stored) = (&self.layout.coded, self.layout.stored());
        let only_text = |place: usize| self.footer.only_text(schema.field(place).name());
        let varies = |place: &usize| only_text(*place).is_none() && !self.is_all_null(*place);
        let mask = ProjectionMask::roots(stored, places.iter().copied().filter(varies));
        let levels = parquet_to_arrow_field_levels(stored, mask, Some(schema.fields()))?;
        let decoded = ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, rows.max(1), selection)?
            .next()
            .transpose()?;
        let column = |place: &usize| {
            let field = schema.field(*place);
            decoded
                .as_ref()
                .and_then(|decoded| decoded.column_by_name(field.name()))
                .cloned()
                .or_else(|| only_text(*place).map(|text| repeated(text, rows)))
                .unwrap_or_else(|| new_null_array(field.data_type(), rows))
        };
        RecordBatch::try_new(schema.project(places)?.into(), places.iter().map(column).collect())
    }

    /// Most columns of most suites are. Their dictionary is empty.
    fn is_all_null(&self, column: usize) -> bool {
        let first_page = || self.column_chunks(column).ok()?.next()?.ok()?.get_next_page().ok()?;
        self.contents[column].len() < MAX_NULL_COLUMN_BYTES
            && first_page().is_some_and(|page| page.is_dictionary_page() && page.num_values() == 0)
    }
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.footer.rows
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let (content, stored) = (self.contents[column].clone(), self.layout.stored().column(column));
        pages::of(content, stored, &self.footer.chunks[column], self.num_rows())
    }

    /// This and the next serve only virtual columns, such as a row's number.
    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.layout.empty_footer
    }
}
