//! Captures, told apart by their content: a declared media type proves nothing.

use std::borrow::Cow;

use bytes::Bytes;
use testlake_proto::Capture;

use crate::masker::Masker;
use crate::{archive, json};

const ON_SCREEN: &str = "a secret may have been on screen";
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
    pub(crate) fn of(data: &'a [u8]) -> Self {
        match data {
            [0x89, b'P', b'N', b'G', ..]
            | [0xff, 0xd8, 0xff, ..]
            | [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..]
            | [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..]
            | [0x1a, 0x45, 0xdf, 0xa3, ..]
            | [0, _, _, _, b'f', b't', b'y', b'p', ..] => Self::Pixels,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'%', b'P', b'D', b'F', ..] => Self::Unknown,
            _ => {
                let (text, _, _) = encoding_rs::UTF_8.decode(data);
                let unreadable = text.matches(['\0', char::REPLACEMENT_CHARACTER]).count();
                if unreadable * 10 > text.len() { Self::Unknown } else { Self::Text(text) }
            }
        }
    }
}

pub(crate) fn mask(masker: &mut Masker<'_>, capture: &mut Capture, is_secret_on_screen: bool) {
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
        covered,
        // Numbers, and a digest that validation has checked.
        step: _,
        size_bytes: _,
        digest: _,
    } = capture;
    let is_message = kind.starts_with("api_");
    for field in [kind, phase, name, media_type, &mut *withheld].into_iter().chain(redactions.iter_mut()) {
        masker.text(field);
    }
    masker.record.clear();
    if let Some(masked) = masked_document(masker, text, is_message) {
        *text = masked;
    }
    match masked_content(masker, data, is_message, is_secret_on_screen && !*covered, 0) {
        Ok(Some(masked)) => *data = masked.into(),
        Ok(None) => {}
        Err(why) => (*data, *withheld) = (Bytes::new(), why.to_owned()),
    }
    if *covered {
        masker.record.remove("unscanned");
    }
    masker.record.extend(redactions.drain(..));
    redactions.extend(std::mem::take(&mut masker.record));
}

/// The masked content, `None` when there is nothing to mask, or why it must be withheld.
pub(crate) fn masked_content(
    masker: &mut Masker<'_>,
    data: &[u8],
    is_message: bool,
    is_secret_on_screen: bool,
    nesting: usize,
) -> Result<Option<Vec<u8>>, &'static str> {
    match Content::of(data) {
        Content::Text(text) => Ok(masked_document(masker, &text, is_message).map(String::into_bytes)),
        Content::Pixels if is_secret_on_screen => Err(ON_SCREEN),
        Content::Pixels => {
            masker.record.insert("unscanned".into());
            Ok(None)
        }
        Content::Zip => archive::masked_zip(masker, data, is_secret_on_screen, nesting),
        Content::Gzip => archive::masked_gzip(masker, data, is_secret_on_screen, nesting),
        Content::Unknown => Err(UNSCANNABLE),
    }
}

/// A body inside a HAR. One that must be withheld is emptied, so that the rest of the HAR is kept.
pub(crate) fn masked_body(masker: &mut Masker<'_>, body: &[u8], depth: usize) -> Option<Vec<u8>> {
    if let Content::Text(text) = Content::of(body) {
        return masker.masked(&text, depth).map(String::into_bytes);
    }
    masked_content(masker, body, false, false, archive::MAX_NESTING - 1).unwrap_or_else(|_| {
        masker.record.insert("withheld_part".into());
        Some(Vec::new())
    })
}

fn masked_document(masker: &mut Masker<'_>, text: &str, is_message: bool) -> Option<String> {
    match json::parse(text) {
        Some(document) if is_message => json::mask_message(masker, document),
        Some(document) => json::mask(masker, document, 0),
        None if text.starts_with('{') && text.lines().all(|line| line.is_empty() || json::parse(line).is_some()) => {
            let lines: Vec<_> =
                text.split('\n').map(|line| masker.masked(line, 0).map_or(line.into(), Cow::Owned)).collect();
            lines.iter().any(|line| matches!(line, Cow::Owned(_))).then(|| lines.join("\n"))
        }
        None => masker.masked(text, 0),
    }
}
