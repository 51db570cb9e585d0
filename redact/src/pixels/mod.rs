//! Images and clips: metadata dropped, regions and readable secrets painted over, or the whole withheld.

mod matching;
mod metadata;
mod ocr;
mod paint;

use std::collections::BTreeSet;

use bytes::Bytes;
use testlake_proto::{Batch, Capture};

pub(crate) use metadata::without_metadata;
pub(crate) use ocr::Readings;
pub use ocr::pool_size;

use crate::capture::Content;
use crate::exposure::Exposure;
use crate::project::Project;

pub(crate) const ON_SCREEN: &str = "a secret may have been on screen";
pub(crate) const UNSCANNED: &str = "unscanned";
const SCANNED: &str = "scanned";
const DAMAGED: &str = "the image is damaged";

/// What is known about the screen of one attempt.
pub(crate) struct Screen<'a> {
    pub(crate) project: &'a Project,
    pub(crate) exposure: Exposure,
    pub(crate) secrets: &'a [&'a str],
    pub(crate) readings: &'a Readings,
}

pub(crate) fn has_pixels(capture: &Capture) -> bool {
    Content::is_pixels(&capture.data)
}

pub(crate) fn awaits_scan(capture: &Capture) -> bool {
    has_pixels(capture) && !capture.redactions.iter().any(|record| record == SCANNED)
}

/// Whether redacting this batch may take seconds.
pub fn is_slow_to_redact(batch: &Batch) -> bool {
    let mut captures = batch.attempts.iter().flat_map(|attempt| &attempt.captures);
    captures.any(|capture| !capture.regions.is_empty() || (awaits_scan(capture) && ocr::is_installed()))
}

/// Whether an image that was read earlier shows one of these values.
pub(crate) fn shows_any(captures: &[Capture], secrets: &[&str]) -> bool {
    let mut pages =
        captures.iter().filter(|capture| has_pixels(capture)).filter_map(|capture| ocr::remembered(&capture.data));
    pages.any(|page| page.iter().any(|line| !matching::known_values(line, secrets).is_empty()))
}

pub(crate) fn protect(capture: &mut Capture, screen: &Screen<'_>) {
    let mut record = BTreeSet::from_iter(std::mem::take(&mut capture.redactions));
    match protected(capture, screen, &mut record) {
        Ok(data) => capture.data = data,
        Err(why) => (capture.data, capture.withheld) = (Bytes::new(), why.to_owned()),
    }
    if record.contains(SCANNED) || capture.covered || capture.data.is_empty() {
        record.remove(UNSCANNED);
    } else {
        record.insert(UNSCANNED.into());
    }
    capture.redactions.extend(record);
}

fn protected(capture: &mut Capture, screen: &Screen<'_>, record: &mut BTreeSet<String>) -> Result<Bytes, &'static str> {
    let mut boxes = std::mem::take(&mut capture.regions);
    boxes.extend(screen.project.regions(&capture.name));
    let is_still = paint::is_still(&capture.data)?;
    if !boxes.is_empty() {
        if !is_still {
            return Err("a region cannot be painted over in a clip");
        }
        record.insert("region".into());
    }
    let mut unpainted = None;
    if let Some(page) = screen.readings.of(&capture.data).filter(|_| is_still) {
        let (secret, rest) = matching::divide(&page, screen.secrets, screen.project);
        record.extend([SCANNED.to_owned()].into_iter().chain((!secret.is_empty()).then(|| "painted".into())));
        boxes.extend(secret);
        unpainted = Some(rest);
    }
    let tolerated = if capture.covered { Exposure::Typed } else { Exposure::None };
    if screen.exposure > tolerated && !record.contains(SCANNED) {
        return Err(ON_SCREEN);
    }
    let data = match paint::paint(&capture.data, &boxes)? {
        Some(painted) => painted.into(),
        None => without_metadata(capture.data.clone())?,
    };
    unpainted.into_iter().for_each(|page| ocr::remember(&data, page.into()));
    Ok(data)
}
