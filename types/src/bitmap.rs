//! BITMAP values: a version byte, then a 64-bit Roaring bitmap in its portable form.

pub use roaring::RoaringTreemap as Bitmap;

use crate::{Result, error};

const VERSION: u8 = 1;

pub fn encode(bitmap: &Bitmap) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + bitmap.serialized_size());
    bytes.push(VERSION);
    bitmap.serialize_into(&mut bytes).expect("writing to a Vec cannot fail");
    bytes
}

pub fn decode(bytes: &[u8]) -> Result<Bitmap> {
    (bytes.strip_prefix(&[VERSION]))
        .and_then(|body| Bitmap::deserialize_from(body).ok())
        .ok_or_else(|| error!(Invalid, "the value is not a bitmap"))
}
