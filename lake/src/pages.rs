//! A column's pages, decompressed by a context that its thread keeps.
//!
//! `parquet` makes two Zstandard contexts for each column that it reads. Each asks the processor for its features, which
//! in a virtual machine takes longer than decoding a small column.

use std::cell::RefCell;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;

thread_local! {
    static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default();
}

struct Pages<R: ChunkReader> {
    /// It takes the pages for uncompressed.
    raw: SerializedPageReader<R>,
    /// No page is larger.
    column_bytes: usize,
}

struct OneChunk(Option<Box<dyn PageReader>>);

pub(crate) fn of<R: ChunkReader + 'static>(
    content: R,
    column: &ColumnChunkMetaData,
    rows: usize,
) -> Result<Box<dyn PageIterator>> {
    let reader = |column: &ColumnChunkMetaData| SerializedPageReader::new(Arc::new(content), column, rows, None);
    let pages: Box<dyn PageReader> = if matches!(column.compression(), Compression::ZSTD(_)) {
        let raw = reader(&column.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?;
        Box::new(Pages { raw, column_bytes: column.uncompressed_size() as usize })
    } else {
        Box::new(reader(column)?)
    };
    Ok(Box::new(OneChunk(Some(pages))))
}

impl<R: ChunkReader> PageReader for Pages<R> {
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

impl<R: ChunkReader> Iterator for Pages<R> {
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
