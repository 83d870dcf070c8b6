//! Doris's encoding of a bitmap: a byte for its kind, and then its members, with numbers in little-endian order.

use std::io::{self, Read};

use quayside_types::Result;
use quayside_types::bitmap::Bitmap;
use roaring::RoaringBitmap;

const EMPTY: u8 = 0;
const ONE_OF_32_BITS: u8 = 1;
/// A Roaring bitmap in its portable form.
const ROARING: u8 = 2;
const ONE_OF_64_BITS: u8 = 3;
/// A varint that counts the parts, and for each the high 32 bits and a Roaring bitmap of the low ones.
const ROARING_PARTS: u8 = 4;
/// A count of one byte or of four, and that many members.
const SHORT_LIST: u8 = 5;
const LIST: u8 = 10;
/// As above, but each Roaring bitmap is in CRoaring's own form.
const NATIVE: u8 = 12;
const NATIVE_PARTS: u8 = 13;

pub(super) fn write(set: Bitmap) -> Result<Vec<u8>> {
    let is_narrow = set.max() <= Some(u32::MAX.into());
    let mut bytes = match (set.len(), set.min()) {
        (_, None) => return Ok(vec![EMPTY]),
        (1, Some(member)) if is_narrow => return Ok([&[ONE_OF_32_BITS], &member.to_le_bytes()[..4]].concat()),
        (1, Some(member)) => return Ok([&[ONE_OF_64_BITS], &member.to_le_bytes()[..]].concat()),
        _ if is_narrow => vec![ROARING],
        _ => vec![ROARING_PARTS],
    };
    let parts = Vec::from_iter(set.bitmaps().filter(|(_, low)| !low.is_empty()));
    if !is_narrow {
        prost::encoding::encode_varint(parts.len() as u64, &mut bytes);
    }
    for (high, low) in parts {
        bytes.extend((!is_narrow).then(|| high.to_le_bytes()).into_iter().flatten());
        let mut low = low.clone();
        low.optimize();
        low.serialize_into(&mut bytes)?;
    }
    Ok(bytes)
}

fn number(input: &mut &[u8], width: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[..width]).map(|()| u64::from_le_bytes(bytes))
}

fn roaring(input: &mut &[u8], is_native: bool) -> io::Result<RoaringBitmap> {
    const PLAIN_LIST: u64 = 1;
    if is_native && number(input, 1)? == PLAIN_LIST {
        return (0..number(input, 4)?).map(|_| Ok(number(input, 4)? as u32)).collect();
    }
    RoaringBitmap::deserialize_from(input)
}

pub(super) fn read(mut input: &[u8]) -> io::Result<Bitmap> {
    let input = &mut input;
    match number(input, 1)? as u8 {
        EMPTY => Ok(Bitmap::new()),
        ONE_OF_32_BITS => Ok(Bitmap::from([number(input, 4)?])),
        ONE_OF_64_BITS => Ok(Bitmap::from([number(input, 8)?])),
        kind @ (SHORT_LIST | LIST) => {
            (0..number(input, if kind == LIST { 4 } else { 1 })?).map(|_| number(input, 8)).collect()
        }
        kind @ (ROARING | NATIVE) => Ok(Bitmap::from_bitmaps([(0, roaring(input, kind == NATIVE)?)])),
        kind @ (ROARING_PARTS | NATIVE_PARTS) => {
            let count = prost::encoding::decode_varint(input)?;
            let parts =
                (0..count).map(|_| Ok((number(input, 4)? as u32, roaring(input, kind == NATIVE_PARTS)?)));
            parts.collect::<io::Result<Vec<_>>>().map(Bitmap::from_bitmaps)
        }
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
