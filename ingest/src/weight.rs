//! About how much memory a body of batches takes once it is decoded, found without decoding it.

use std::io::{self, BufRead, Cursor};

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::formats;

/// Of an attempt or a step, however short it is on the wire.
const PART_BYTES: usize = 500;

/// It stops counting past `limit`. What cannot be read weighs nothing: decoding will say why.
pub(crate) fn of_json(body: Bytes, limit: usize) -> usize {
    let at_most = weigh(body.clone(), limit, |piece| memchr::memchr_iter(b'{', piece).count());
    // A capture's text can be full of braces.
    let (mut is_in_text, mut is_escaped) = (false, false);
    let mut opens_object = move |byte: &&u8| {
        is_in_text = (is_in_text ^ (**byte == b'"' && !is_escaped)) && **byte != b'\n';
        is_escaped = **byte == b'\\' && !is_escaped;
        **byte == b'{' && !is_in_text
    };
    if at_most <= limit { at_most } else { weigh(body, limit, |piece| piece.iter().filter(&mut opens_object).count()) }
}

fn weigh(body: Bytes, limit: usize, mut objects: impl FnMut(&[u8]) -> usize) -> usize {
    let Ok(text) = formats::decompressed(Cursor::new(body)) else { return 0 };
    let (mut text, mut weight) = (io::BufReader::new(text), 0);
    while weight <= limit
        && let Ok(piece @ [_, ..]) = text.fill_buf()
    {
        let length = piece.len();
        weight += length + PART_BYTES * objects(piece);
        text.consume(length);
    }
    weight
}

pub(crate) fn of_protobuf(body: &[u8]) -> usize {
    body.len() + PART_BYTES * parts(body).map(|attempt| 1 + parts(attempt).count()).sum::<usize>()
}

/// The fields that may be messages.
fn parts(mut message: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            match decode_key(&mut message).ok()? {
                (_, WireType::LengthDelimited) => {
                    let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                    return message.split_off(..length);
                }
                (tag, wire_type) => skip_field(wire_type, tag, &mut message, DecodeContext::default()).ok()?,
            }
        }
    })
}
