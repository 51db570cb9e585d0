//! Decoding within limits, and opaque boxes. A blur can be undone.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::{DynamicImage, ImageFormat, ImageReader, Rgba};
use testlake_proto::Region;

use super::DAMAGED;

/// A page 1280 pixels wide and 50,000 long.
const MAX_PIXELS: u64 = 64 << 20;

pub(super) fn checked_area((width, height): (u32, u32)) -> Result<u64, &'static str> {
    Some(u64::from(width) * u64::from(height))
        .filter(|pixels| *pixels <= MAX_PIXELS)
        .ok_or("the image has over 64 megapixels")
}

/// Whether it is one picture, and no clip. Only the header is read.
pub(super) fn is_still(data: &[u8]) -> Result<bool, &'static str> {
    let Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)) = image::guess_format(data) else {
        return Ok(false);
    };
    checked_area(ImageReader::with_format(Cursor::new(data), format).into_dimensions().map_err(|_| DAMAGED)?)?;
    let is_animated = match format {
        ImageFormat::Png => PngDecoder::new(Cursor::new(data)).and_then(|png| png.is_apng()),
        ImageFormat::WebP => WebPDecoder::new(Cursor::new(data)).map(|webp| webp.has_animation()),
        _ => Ok(false),
    };
    is_animated.map(|is_animated| !is_animated).map_err(|_| DAMAGED)
}

pub(super) fn decode(data: &[u8]) -> Result<DynamicImage, &'static str> {
    image::load_from_memory(data).map_err(|_| DAMAGED)
}

/// In the same format. `None` when the boxes are black already, so that a second redactor changes nothing.
pub(super) fn paint(data: &[u8], boxes: &[Region]) -> Result<Option<Vec<u8>>, &'static str> {
    if boxes.is_empty() {
        return Ok(None);
    }
    let (format, mut picture) = (image::guess_format(data).map_err(|_| DAMAGED)?, decode(data)?.into_rgba8());
    // JPEG gives black back only roughly.
    let darkest_ink = if format == ImageFormat::Jpeg { 24 } else { 0 };
    let mut has_changed = false;
    for Region { x, y, width, height } in boxes {
        for row in *y..y.saturating_add(*height).min(picture.height()) {
            for column in *x..x.saturating_add(*width).min(picture.width()) {
                let Rgba([red, green, blue, alpha]) =
                    std::mem::replace(picture.get_pixel_mut(column, row), Rgba([0, 0, 0, 255]));
                has_changed |= red.max(green).max(blue) > darkest_ink || alpha < 255;
            }
        }
    }
    let (mut painted, picture) = (Vec::new(), DynamicImage::from(picture));
    match format {
        _ if !has_changed => return Ok(None),
        ImageFormat::Jpeg => picture.into_rgb8().write_with_encoder(JpegEncoder::new_with_quality(&mut painted, 95)),
        _ => picture.write_to(Cursor::new(&mut painted), format),
    }
    .map_err(|_| DAMAGED)?;
    super::without_metadata(painted.into()).map(|bare| Some(bare.into()))
}
