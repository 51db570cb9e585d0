//! Captures, told apart by their content: a declared media type proves nothing.

use std::borrow::Cow;

use bytes::Bytes;
use testlake_proto::Capture;

use crate::exposure::Exposure;
use crate::json_tree::Node;
use crate::masker::Masker;
use crate::{archive, json, pixels};

const UNSCANNABLE: &str = "its format cannot be scanned for secrets";

pub(crate) enum Content<'a> {
    Text(Cow<'a, str>),
    /// An image or a clip.
    Pixels,
    Zip,
    Gzip,
    Unknown,
}

impl<'a> Content<'a> {
    pub(crate) fn is_pixels(data: &[u8]) -> bool {
        matches!(
            data,
            [0x89, b'P', b'N', b'G', ..]
                | [0xff, 0xd8, 0xff, ..]
                | [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..]
                | [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..]
                | [0x1a, 0x45, 0xdf, 0xa3, ..]
                | [0, _, _, _, b'f', b't', b'y', b'p', ..]
        )
    }

    /// Whether it is an image or a clip, or can hold some.
    pub(crate) fn may_show_a_screen(data: &[u8]) -> bool {
        Self::is_pixels(data) || data.starts_with(b"PK") || data.starts_with(&[0x1f, 0x8b])
    }

    pub(crate) fn of(data: &'a [u8]) -> Self {
        match data {
            _ if Self::is_pixels(data) => Self::Pixels,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'%', b'P', b'D', b'F', ..] => Self::Unknown,
            _ => {
                let (text, _, has_errors) = encoding_rs::UTF_8.decode(data);
                let unreadable = memchr::memchr_iter(0, text.as_bytes()).count()
                    + if has_errors { text.matches(char::REPLACEMENT_CHARACTER).count() } else { 0 };
                if unreadable * 10 > text.len() { Self::Unknown } else { Self::Text(text) }
            }
        }
    }
}

pub(crate) fn mask(masker: &mut Masker<'_>, capture: &mut Capture, is_repeat: bool) {
    // No `..`: a new field does not compile until it is given a rule here.
    let Capture {
        kind,
        phase,
        name,
        media_type,
        data,
        text,
        withheld,
        redactions,
        // Numbers, and a digest that validation has checked.
        step: _,
        size_bytes: _,
        digest: _,
        // `pixels` sees to these, once all texts are masked.
        covered: _,
        regions: _,
    } = capture;
    let is_message = kind.starts_with("api_");
    for field in [kind, phase, name, media_type, &mut *withheld].into_iter().chain(redactions.iter_mut()) {
        masker.text(field);
    }
    let content = if data.is_empty() { text.as_bytes() } else { &data[..] };
    // A second pass is for the values learned since, which one search of the whole rules out sooner.
    if is_repeat && matches!(Content::of(content), Content::Text(text) if !masker.has_copies(&text)) {
        return;
    }
    masker.record.clear();
    if let Some(masked) = masked_document(masker, text, is_message) {
        *text = masked;
    }
    match masked_content(masker, data, is_message, 0) {
        Ok(Some(masked)) => *data = masked.into(),
        Ok(None) => {}
        Err(why) => (*data, *withheld) = (Bytes::new(), why.to_owned()),
    }
    masker.record.extend(redactions.drain(..));
    redactions.extend(std::mem::take(&mut masker.record));
}

/// The masked content, `None` when there is nothing to mask, or why it must be withheld.
pub(crate) fn masked_content(
    masker: &mut Masker<'_>,
    data: &[u8],
    is_message: bool,
    nesting: usize,
) -> Result<Option<Vec<u8>>, &'static str> {
    match Content::of(data) {
        Content::Text(text) => Ok(masked_document(masker, &text, is_message).map(String::into_bytes)),
        Content::Pixels if nesting == 0 => Ok(None),
        // A trace has hundreds of frames, too many to read and too small for a region to fit.
        Content::Pixels if masker.exposure > Exposure::None || masker.project.has_regions() => Err(pixels::ON_SCREEN),
        Content::Pixels => {
            masker.record.insert(pixels::UNSCANNED.into());
            bare_image(data)
        }
        Content::Zip => archive::masked_zip(masker, data, nesting),
        Content::Gzip => archive::masked_gzip(masker, data, nesting),
        Content::Unknown => Err(UNSCANNABLE),
    }
}

/// A body inside a HAR. One that must be withheld is emptied, so that the rest of the HAR is kept.
pub(crate) fn masked_body(masker: &mut Masker<'_>, body: &[u8], depth: usize) -> Option<Vec<u8>> {
    if let Content::Text(text) = Content::of(body) {
        return masker.masked(&text, depth).map(String::into_bytes);
    }
    // An image that a page loaded is no picture of the screen.
    let masked = if Content::is_pixels(body) {
        bare_image(body)
    } else {
        masked_content(masker, body, false, archive::MAX_NESTING - 1)
    };
    masked.unwrap_or_else(|_| {
        masker.record.insert("withheld_part".into());
        Some(Vec::new())
    })
}

fn bare_image(image: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
    pixels::without_metadata(Bytes::copy_from_slice(image)).map(|bare| (bare != image).then(|| bare.into()))
}

fn masked_document(masker: &mut Masker<'_>, text: &str, is_message: bool) -> Option<String> {
    match Node::parse(text) {
        Some(document) => json::mask(masker, text, &document, is_message, 0),
        None if text.starts_with('{') && text.lines().all(|line| line.is_empty() || Node::parse(line).is_some()) => {
            let lines: Vec<_> =
                text.split('\n').map(|line| masker.masked(line, 0).map_or(line.into(), Cow::Owned)).collect();
            lines.iter().any(|line| matches!(line, Cow::Owned(_))).then(|| lines.join("\n"))
        }
        None => masker.masked(text, 0),
    }
}
