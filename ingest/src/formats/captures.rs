//! Captures from the attachments of reports.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use testlake_proto::Capture;

use crate::labels::fill;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn named(name: &str, media_type: &str) -> Capture {
    Capture { name: name.into(), media_type: media_type.into(), ..Capture::default() }
}

/// Takes line breaks, and the prefix of a data URL.
pub(super) fn from_base64(text: &str) -> Option<Vec<u8>> {
    let text = text.split_once(";base64,").map_or(text, |(_, data)| data);
    BASE64.decode(text).or_else(|_| BASE64.decode(text.split_ascii_whitespace().collect::<String>())).ok()
}

/// `capture` with `body` as its content.
pub(super) fn inline(mut capture: Capture, body: &str, is_base64: bool) -> Capture {
    match is_base64.then(|| from_base64(body)) {
        Some(Some(data)) => capture.data = data.into(),
        Some(None) => capture.withheld = "the report's base64 is damaged".into(),
        None => capture.text = body.into(),
    }
    fill(&mut capture.name, "attachment");
    classify(&mut capture);
    capture
}

/// Fills in the kind and the phase from the media type and the name.
pub(crate) fn classify(capture: &mut Capture) {
    let (name, media_type) = (capture.name.to_ascii_lowercase(), capture.media_type.to_ascii_lowercase());
    let kind = match media_type.split('/').next() {
        Some("image") => "screenshot",
        Some("video") => "video",
        _ if name == "har" || name.ends_with(".har") => "har",
        _ if name.contains("trace") && media_type.contains("zip") => "trace",
        _ if name.contains("console") || media_type.ends_with("cucumber.log+plain") => "console",
        _ => "file",
    };
    fill(&mut capture.kind, kind);
    let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem);
    if let Some((_, phase @ ("expected" | "actual" | "diff"))) = stem.rsplit_once('-').filter(|_| kind == "screenshot")
    {
        fill(&mut capture.phase, phase);
    }
}
