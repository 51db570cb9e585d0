//! Zip and gzip captures, such as Playwright's traces, rewritten entry by entry.

use std::io::{Cursor, Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::capture::{Content, masked_content};
use crate::exposure;
use crate::masker::Masker;

pub(crate) const MAX_NESTING: usize = 2;
const MAX_EXPANDED_BYTES: u64 = 512 << 20;
const DAMAGED: &str = "the archive is damaged or encrypted";
const TOO_LARGE: &str = "the archive expands to over 512 MiB, or holds archives within archives";

type Masked = Result<Option<Vec<u8>>, &'static str>;

pub(crate) fn masked_gzip(masker: &mut Masker<'_>, data: &[u8], nesting: usize) -> Masked {
    let content = expand(MultiGzDecoder::new(data), &mut budget(data, nesting)?)?;
    let masked = masked_content(masker, &content, false, nesting + 1)?;
    // Always written afresh: the header can carry a name and a comment.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&masked.unwrap_or(content)).and_then(|()| gzip.finish()).map(Some).map_err(|_| DAMAGED)
}

pub(crate) fn masked_zip(masker: &mut Masker<'_>, data: &[u8], nesting: usize) -> Masked {
    let mut budget = budget(data, nesting)?;
    let mut archive = ZipArchive::new(Cursor::new(data)).map_err(|_| DAMAGED)?;
    // Always written afresh, with fixed times: comments and stray bytes go, and equal content gives an equal digest.
    let mut rewritten = ZipWriter::new(Cursor::new(Vec::new()));
    // A trace's events first: they tell whether the frames may show a secret.
    let mut order: Vec<usize> = (0..archive.len()).collect();
    order.sort_by_key(|index| {
        archive.name_for_index(*index).is_some_and(|name| !name.is_ok_and(|name| name.ends_with(".trace")))
    });
    for index in order {
        let entry = archive.by_index(index).map_err(|_| DAMAGED)?;
        let mut name = entry.name().map_err(|_| DAMAGED)?.into_owned();
        masker.text(&mut name);
        let content = expand(entry, &mut budget)?;
        let Ok(masked) = masked_content(masker, &content, false, nesting + 1) else {
            masker.record.insert("withheld_part".into());
            continue;
        };
        let content = masked.unwrap_or(content);
        let is_text = if let Content::Text(text) = Content::of(&content) {
            masker.exposure = masker.exposure.max(exposure::of_text(&text));
            true
        } else {
            false
        };
        let options = SimpleFileOptions::default()
            .last_modified_time(zip::DateTime::default())
            .compression_method(if is_text { CompressionMethod::Deflated } else { CompressionMethod::Stored });
        rewritten.start_file(name, options).map_err(|_| DAMAGED)?;
        rewritten.write_all(&content).map_err(|_| DAMAGED)?;
    }
    Ok(Some(rewritten.finish().map_err(|_| DAMAGED)?.into_inner()))
}

/// An inner archive gets little room, or many of them would multiply the limit.
fn budget(data: &[u8], nesting: usize) -> Result<u64, &'static str> {
    match nesting {
        0 => Ok(MAX_EXPANDED_BYTES),
        _ if nesting < MAX_NESTING => Ok(MAX_EXPANDED_BYTES.min(data.len() as u64 * 50)),
        _ => Err(TOO_LARGE),
    }
}

fn expand(compressed: impl Read, budget: &mut u64) -> Result<Vec<u8>, &'static str> {
    let mut content = Vec::new();
    compressed.take(*budget + 1).read_to_end(&mut content).map_err(|_| DAMAGED)?;
    *budget = budget.checked_sub(content.len() as u64).ok_or(TOO_LARGE)?;
    Ok(content)
}
