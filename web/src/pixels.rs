//! What differs between two screenshots.

use std::io::Cursor;

use image::{ImageFormat, ImageResult, Rgb, RgbImage};
use testlake_proto::{Problem, ProblemKind};

/// A channel may differ by this much, as lossy encoding makes it.
const TOLERANCE: u8 = 16;
const CHANGED: Rgb<u8> = Rgb([220, 0, 90]);
const MAX_PIXELS: u64 = 100_000_000;

pub(crate) struct Difference {
    /// Of the pixels of both. Where only one image reaches, all have changed.
    pub(crate) share: f64,
    /// The second image, pale, with the changed pixels in colour.
    picture: RgbImage,
}

pub(crate) fn compare(one: &[u8], other: &[u8]) -> Result<Difference, Problem> {
    let decode = |content| image::load_from_memory(content).map(|image| image.into_rgb8());
    let (one, other) =
        decode(one).and_then(|one| Ok((one, decode(other)?))).map_err(|cause| ProblemKind::BadInput.because(cause))?;
    let (width, height, mut changed) = (one.width().max(other.width()), one.height().max(other.height()), 0_u64);
    let pixels = u64::from(width) * u64::from(height);
    if pixels > MAX_PIXELS {
        return Err(ProblemKind::TooLarge.because("together the images span over 100 million pixels"));
    }
    let picture =
        RgbImage::from_fn(width, height, |x, y| match one.get_pixel_checked(x, y).zip(other.get_pixel_checked(x, y)) {
            Some((one, other)) if one.0.iter().zip(other.0).all(|(one, other)| one.abs_diff(other) <= TOLERANCE) => {
                Rgb(other.0.map(|channel| 192 + channel / 4))
            }
            _ => {
                changed += 1;
                CHANGED
            }
        });
    Ok(Difference { share: changed as f64 / pixels.max(1) as f64, picture })
}

impl Difference {
    pub(crate) fn png(&self) -> ImageResult<Vec<u8>> {
        let mut png = Cursor::new(Vec::new());
        self.picture.write_to(&mut png, ImageFormat::Png).map(|()| png.into_inner())
    }
}
