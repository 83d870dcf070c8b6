//! Functions that make and cut VARBINARY values.

use std::cell::RefCell;
use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use rand::RngCore;

use crate::definition::{
    BYTES, Behavior, Definition, INT, Row, TEXT, Value, bytes, define, define_varying, fail, large, text,
};

/// The length in four bytes, and then zlib's stream, as in MySQL.
fn compress(row: Row<'_>) -> Option<Value<'_>> {
    let plain = row.bytes(0);
    if plain.is_empty() {
        return bytes([]);
    }
    thread_local! {
        /// Making one takes far longer than compressing a short value.
        static ENCODER: RefCell<ZlibEncoder<Vec<u8>>> = ZlibEncoder::new(Vec::new(), Compression::default()).into();
    }
    let packed =
        ENCODER.with_borrow_mut(|encoder| encoder.write_all(plain).and_then(|()| encoder.reset(Vec::new())));
    bytes([&(plain.len() as u32).to_le_bytes()[..], &packed.ok()?].concat())
}

fn uncompress(row: Row<'_>) -> Option<Value<'_>> {
    /// Deflate never shrinks anything further.
    const MOST_RATIO: usize = 1032;
    let Some((length, packed)) = row.bytes(0).split_first_chunk() else {
        return row.bytes(0).is_empty().then(|| text(""))?;
    };
    let length =
        Some(u32::from_le_bytes(*length) as usize).filter(|length| *length <= packed.len() * MOST_RATIO)?;
    large(length, || {
        let mut plain = String::new();
        ZlibDecoder::new(packed)
            .take(length as u64 + 1)
            .read_to_string(&mut plain)
            .ok()
            .filter(|read| *read <= length)?;
        text(plain)
    })
}

fn part(row: Row<'_>) -> Option<Value<'_>> {
    let (whole, place) = (row.bytes(0), row.int(1));
    let start = usize::try_from(if place < 0 { whole.len() as i64 + place } else { place - 1 });
    let rest = start.ok().and_then(|start| whole.get(start..)).unwrap_or_default();
    bytes(&rest[..row.int_or(2, i64::MAX).clamp(0, rest.len() as i64) as usize])
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("to_hex", &[TEXT], BYTES)
            .behavior(Behavior::Conversion)
            .by_row(|row| bytes(hex::decode(row.text(0)).ok().filter(|decoded| !decoded.is_empty())?))
            .aliases(&["to_binary"])
            .doc("Bytes from hexadecimal digits, or NULL. Also written `x'00ff'`", "to_hex('00ff')", "0x00FF"),
        define("from_hex", &[BYTES], TEXT).by_row(|row| text(hex::encode_upper(row.bytes(0)))).aliases(&["from_binary"]).doc("The reverse", "from_hex(x'00ff')", "00FF"),
        define("unhex_null", &[TEXT], TEXT)
            .behavior(Behavior::Conversion)
            .by_row(|row| text(String::from_utf8(hex::decode(row.text(0)).ok().filter(|decoded| !decoded.is_empty())?).ok()?))
            .doc("`unhex`, with NULL for bad digits", "unhex_null('@')", "NULL"),
        define("from_base64_binary", &[TEXT], BYTES)
            .behavior(Behavior::Conversion)
            .by_row(|row| bytes(BASE64_STANDARD.decode(row.text(0)).ok()?))
            .doc(
                "Bytes from Base64, or NULL. `from_base64` and `unhex` give bytes too, directly inside a function that takes them",
                "from_base64_binary('AP8=')",
                "0x00FF",
            ),
        // `unhex` where bytes are wanted.
        define("__unhex", &[TEXT], BYTES).by_row(|row| bytes(hex::decode(row.text(0)).unwrap_or_default())),
        define_varying("sub_binary", 2, 3, &[BYTES, INT], BYTES).by_row(part).doc("`substr` for bytes", "sub_binary(x'010203', 2, 1)", "0x02"),
        define("compress", &[BYTES], BYTES).by_row(compress).doc("The bytes compressed by zlib", "length(compress(repeat('a', 1000))) < 50", "1"),
        define("uncompress", &[BYTES], TEXT).by_row(uncompress).doc("The text that they were, or NULL", "uncompress(compress('tug'))", "tug"),
        define("convert_to", &[TEXT, TEXT], BYTES)
            .by_row(|row| match encoding_rs::Encoding::for_label(row.text(1).as_bytes()) {
                Some(encoding) => bytes(encoding.encode(row.text(0)).0),
                None => fail(format!("the character set {} is unknown", quayside_types::excerpt(row.text(1).as_bytes(), 80))),
            })
            .doc("Text's bytes in a character set, to sort by. Also written `convert(x USING gbk)`", "convert_to('中', 'gbk')", "0xD6D0"),
        define("random_bytes", &[INT], TEXT)
            .behavior(Behavior::Volatile)
            .by_row(|row| {
                let Ok(count @ 1..) = usize::try_from(row.int(0)) else { return fail("the count must be positive") };
                large(count.saturating_mul(3), || {
                    let mut random = vec![0; count];
                    rand::rng().fill_bytes(&mut random);
                    text(format!("0x{}", hex::encode(random)))
                })
            })
            .doc("So many random bytes, as text after `0x`", "length(random_bytes(4))", "10"),
    ]
}
