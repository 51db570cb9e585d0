//! A column's pages, decompressed by a context that its thread keeps.
//!
//! `parquet` makes two Zstandard contexts for each column that it reads. Each asks the processor for its features, which
//! in a virtual machine takes longer than decoding a small column.

use std::cell::RefCell;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Decompressor;

use crate::footer::Chunk;

thread_local! {
    static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default();
}

struct Pages {
    /// It takes the pages for uncompressed.
    raw: SerializedPageReader<Bytes>,
    /// No page is larger.
    column_bytes: usize,
}

struct OneChunk(Option<Box<dyn PageReader>>);

pub(crate) fn of(content: Bytes, column: ColumnDescPtr, chunk: &Chunk, rows: usize) -> Result<Box<dyn PageIterator>> {
    let is_zstd = matches!(chunk.codec, Compression::ZSTD(_));
    let described = ColumnChunkMetaData::builder(column)
        .set_compression(if is_zstd { Compression::UNCOMPRESSED } else { chunk.codec })
        .set_total_compressed_size(content.len() as i64)
        .build()?;
    let raw = SerializedPageReader::new(content.into(), &described, rows, None)?;
    let pages: Box<dyn PageReader> =
        if is_zstd { Box::new(Pages { raw, column_bytes: chunk.unpacked_bytes }) } else { Box::new(raw) };
    Ok(Box::new(OneChunk(Some(pages))))
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.raw.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => {
                *buf = CONTEXT.with_borrow_mut(|context| context.decompress(buf, self.column_bytes))?.into();
            }
            Some(Page::DataPageV2 { .. }) => {
                return Err(ParquetError::NYI("testlake writes no version 2 pages".into()));
            }
            None => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.raw.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.raw.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
