//! A report's bytes, decompressed and in UTF-8, within the limits on size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tempfile::TempDir;

use super::ReportError;

/// For one line, test case or other item that is held whole.
const MAX_ITEM_BYTES: u64 = 256 << 20;
const FREE_EXPANSION_BYTES: u64 = 256 << 20;
const MAX_EXPANSION_RATIO: u64 = 500;
const MAX_EXPANDED_BYTES: u64 = 16 << 30;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) fn max_expansion(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(MAX_EXPANSION_RATIO).clamp(FREE_EXPANSION_BYTES, MAX_EXPANDED_BYTES)
}

pub(crate) fn expands_too_far() -> ReportError {
    let most = MAX_EXPANDED_BYTES >> 30;
    ReportError::Limit(format!("it expands to over {MAX_EXPANSION_RATIO} times its size, or to over {most} GiB"))
}

/// For copies that are not redacted yet. It is deleted when dropped.
pub(crate) fn private_folder() -> io::Result<TempDir> {
    let mut private = tempfile::Builder::new();
    #[cfg(unix)]
    private.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    private.prefix("testlake-").tempdir()
}

pub(crate) fn open(path: &Path) -> Result<Input<'static>, ReportError> {
    Ok(text(decompressed(File::open(path)?)?))
}

/// A byte order mark decides the encoding.
pub(crate) fn text<'a>(bytes: impl Read + 'a) -> Input<'a> {
    Input::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

pub(crate) fn decompressed<'a>(mut bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    bytes.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == [0x1f, 0x8b];
    let bytes = Cursor::new(magic).chain(bytes);
    Ok(if is_gzip {
        Box::new(Expansion { gzip: MultiGzDecoder::new(bytes.take(u64::MAX)), bytes: 0 })
    } else {
        Box::new(bytes)
    })
}

struct Expansion<R> {
    /// What is gone from the `Take`'s limit is the packed size so far.
    gzip: MultiGzDecoder<io::Take<R>>,
    bytes: u64,
}

impl<R: Read> Read for Expansion<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.gzip.read(buffer)?;
        self.bytes += length as u64;
        if self.bytes > max_expansion(u64::MAX - self.gzip.get_ref().limit()) {
            return Err(io::Error::other(expands_too_far()));
        }
        Ok(length)
    }
}

/// Knows its line, and fails when one item grows past the limit.
pub(crate) struct Input<'a> {
    bytes: BufReader<Box<dyn Read + 'a>>,
    line: u64,
    item_bytes: u64,
}

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: impl Read + 'a) -> Self {
        Self { bytes: BufReader::with_capacity(BUFFER_BYTES, Box::new(bytes)), line: 1, item_bytes: 0 }
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(crate) fn start_item(&mut self) {
        self.item_bytes = 0;
    }

    /// Fills `line` with the next one that is not blank, and returns its number.
    pub(crate) fn next_line(&mut self, line: &mut Vec<u8>) -> Result<Option<u64>, ReportError> {
        loop {
            let number = self.line;
            line.clear();
            self.start_item();
            if self.read_until(b'\n', line)? == 0 {
                return Ok(None);
            } else if !line.trim_ascii().is_empty() {
                line.truncate(line.trim_ascii_end().len());
                return Ok(Some(number));
            }
        }
    }

    /// The first bytes, and the whole input again.
    pub(super) fn peek(mut self) -> io::Result<(Vec<u8>, Self)> {
        let mut head = Vec::new();
        self.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut head)?;
        Ok((head.clone(), Self::new(Cursor::new(head).chain(self.bytes))))
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.item_bytes > MAX_ITEM_BYTES {
            let limit = format!("line {}: one item is over {} MiB", self.line, MAX_ITEM_BYTES >> 20);
            return Err(io::Error::other(ReportError::Limit(limit)));
        }
        self.bytes.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.bytes.buffer()[..length]).count() as u64;
        self.item_bytes += length as u64;
        self.bytes.consume(length);
    }
}
