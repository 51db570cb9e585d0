//! Dropping all of an image that is not its picture: comments, EXIF, XMP, profiles, and bytes after its end.

use std::io::Cursor;

use bytes::Bytes;
use image::codecs::gif::{GifDecoder, GifEncoder, Repeat};
use image::{AnimationDecoder, ImageDecoder, ImageFormat};
use img_parts::jpeg::{Jpeg, markers};
use img_parts::png::Png;
use img_parts::webp::WebP;
use img_parts::{ImageEXIF, ImageICC};

use super::{DAMAGED, paint};

const PNG_PICTURE: [&[u8; 4]; 12] =
    [b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"acTL", b"fcTL", b"fdAT"];
const WEBP_PICTURE: [&[u8; 4]; 6] = [b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF"];
const MAX_GIF_PIXELS: u64 = 256 << 20;

/// A video is returned as it is.
pub(crate) fn without_metadata(data: Bytes) -> Result<Bytes, &'static str> {
    match image::guess_format(&data) {
        Ok(ImageFormat::Png) => {
            let end = memchr::memmem::find(&data, b"\0\0\0\0IEND\xae\x42\x60\x82").ok_or(DAMAGED)? + 12;
            let mut png = Png::from_bytes(data.slice(..end)).map_err(|_| DAMAGED)?;
            png.chunks_mut().retain(|chunk| PNG_PICTURE.contains(&&chunk.kind()));
            Ok(png.encoder().bytes())
        }
        Ok(ImageFormat::Jpeg) => {
            let mut jpeg = Jpeg::from_bytes(data).map_err(|_| DAMAGED)?;
            // APP14 says how the colours are coded.
            jpeg.segments_mut().retain(|segment| {
                !matches!(segment.marker(), markers::APP0..=markers::APP13 | markers::APP15 | markers::COM)
            });
            let bare = jpeg.encoder().bytes();
            let end = memchr::memmem::find(&bare, &[0xff, markers::SOS])
                .and_then(|scan| Some(scan + memchr::memmem::find(&bare[scan..], &[0xff, markers::EOI])?));
            Ok(bare.slice(..end.ok_or(DAMAGED)? + 2))
        }
        Ok(ImageFormat::WebP) => {
            let mut webp = WebP::from_bytes(data).map_err(|_| DAMAGED)?;
            webp.chunks_mut().retain(|chunk| WEBP_PICTURE.contains(&&chunk.id()));
            // These also bring the header's flags in line.
            if !webp.has_chunk(*b"ANIM") && !webp.has_chunk(*b"ALPH") {
                webp.set_icc_profile(None);
                webp.set_exif(None);
            }
            Ok(webp.encoder().bytes())
        }
        Ok(ImageFormat::Gif) => frames_alone(&data).map(Bytes::from),
        _ => Ok(data),
    }
}

fn frames_alone(gif: &[u8]) -> Result<Vec<u8>, &'static str> {
    let mut decoder = GifDecoder::new(Cursor::new(gif)).map_err(|_| DAMAGED)?;
    let pixels = paint::checked_area(decoder.dimensions())?;
    decoder.set_limits(image::Limits::default()).map_err(|_| DAMAGED)?;
    let mut bare = Vec::new();
    let mut encoder = GifEncoder::new_with_speed(&mut bare, 30);
    encoder.set_repeat(Repeat::Infinite).map_err(|_| DAMAGED)?;
    for (count, frame) in (1..).zip(decoder.into_frames()) {
        if count * pixels > MAX_GIF_PIXELS {
            return Err("the GIF's frames have over 256 megapixels");
        }
        frame.and_then(|frame| encoder.encode_frame(frame)).map_err(|_| DAMAGED)?;
    }
    drop(encoder);
    Ok(bare)
}
