//! Taking one leaked value out of what is already stored.

use bytes::Bytes;
use testlake_proto::Capture;

use crate::capture::{self, Content};
use crate::exposure::Exposure;
use crate::learned::Learned;
use crate::masker::{CleanTexts, Masker};
use crate::names::is_no_secret;
use crate::pixels::{self, Readings, Screen};
use crate::project::BUILT_IN;
use crate::span::{Kind, PLACEHOLDER_START, placeholder};
use crate::views;

const MIN_BYTES: usize = 6;
/// No redactor gives out this number.
const NUMBER: usize = 9001;

/// It has no `Debug`, so that the value cannot reach a log.
pub struct Eraser {
    value: String,
    learned: Learned,
    clean: CleanTexts,
}

/// What becomes of a capture's content.
pub enum Erased {
    Untouched,
    Changed(Bytes),
    Withheld(&'static str),
    /// An image or a clip that could not be read.
    Unread,
}

impl Eraser {
    pub fn new(value: &str) -> Result<Self, String> {
        let value = value.trim();
        if value.len() < MIN_BYTES
            || is_no_secret(value)
            || value.contains(PLACEHOLDER_START)
            || placeholder(Kind::Secret, NUMBER).contains(value)
        {
            return Err(format!(
                "the value is under {MIN_BYTES} bytes, a common word or a placeholder, so purging it would ruin evidence"
            ));
        }
        let mut learned = Learned::default();
        learned.learn(value, Kind::Secret);
        Ok(Self { value: value.into(), learned, clean: CleanTexts::default() })
    }

    /// `None` when the value is not in the text, in any spelling.
    pub fn text(&mut self, text: &str) -> Option<String> {
        if !text.contains(&self.value) && !views::holds(text, &self.learned) {
            return None;
        }
        let masked = self.masker().masked(text, 0).unwrap_or_else(|| text.into());
        // A redactor leaves a value alone inside a longer word.
        Some(masked.replace(&self.value, &placeholder(Kind::Secret, NUMBER))).filter(|masked| masked != text)
    }

    pub fn content(&mut self, content: &Bytes, reads_images: bool) -> Erased {
        match Content::of(content) {
            Content::Text(text) => self.text(&text).map_or(Erased::Untouched, |text| Erased::Changed(text.into())),
            Content::Pixels if reads_images => self.image(content),
            Content::Pixels | Content::Unknown => Erased::Untouched,
            Content::Zip | Content::Gzip => {
                let mut masker = self.masker();
                match capture::masked_content(&mut masker, content, false, 0) {
                    Ok(Some(masked)) if masker.copies_found > 0 => Erased::Changed(masked.into()),
                    _ => Erased::Untouched,
                }
            }
        }
    }

    fn image(&self, content: &Bytes) -> Erased {
        let (readings, secrets) = (&Readings::read(std::iter::once(&**content)), &[self.value.as_str()]);
        let mut capture = Capture { data: content.clone(), ..Capture::default() };
        if !readings.has(content) {
            return Erased::Unread;
        } else if !pixels::shows_any(std::slice::from_ref(&capture), secrets) {
            return Erased::Untouched;
        }
        pixels::protect(&mut capture, &Screen { project: &BUILT_IN, exposure: Exposure::None, secrets, readings });
        if capture.data.is_empty() { Erased::Withheld(pixels::ON_SCREEN) } else { Erased::Changed(capture.data) }
    }

    fn masker(&mut self) -> Masker<'_> {
        let mut masker = Masker::new(&mut self.clean, &self.learned, &BUILT_IN);
        masker.first_number = NUMBER;
        masker
    }
}
