//! Short strings packed into integers that sort as they do.

use quayside_types::{ColumnType, Result, bail};

use crate::definition::{
    Definition, Row, TEXT, Typing, Value, define, define_typed, expect_count, fail, int, text,
};

fn width(of: &ColumnType) -> Option<usize> {
    match of {
        ColumnType::SmallInt => Some(2),
        ColumnType::Int => Some(4),
        ColumnType::BigInt => Some(8),
        ColumnType::LargeInt => Some(16),
        _ => None,
    }
}

/// From the top: a zero for the sign, the bytes, and the length in the last seven bits.
fn encode(row: Row<'_>) -> Option<Value<'_>> {
    let (given, width) = (row.text(0).as_bytes(), width(&row.arguments.returns)?);
    if given.len() >= width {
        return fail(format!(
            "the string is too long to encode: it has {} bytes, and at most {} fit",
            given.len(),
            width - 1
        ));
    }
    let mut packed = [0; 16];
    packed[16 - width..][..given.len()].copy_from_slice(given);
    int(u128::from_be_bytes(packed) >> 1 | given.len() as u128)
}

fn decode(row: Row<'_>) -> Option<Value<'_>> {
    let (value, width) = (row.exact(0), width(&row.arguments.types[0])?);
    let (packed, length) = ((value << 1).to_be_bytes(), (value & 0x7f) as usize);
    match packed[16 - width..15].get(..length).map(str::from_utf8) {
        Some(Ok(decoded)) => text(decoded.to_owned()),
        _ => fail(format!("{value} is not an encoded string")),
    }
}

fn decoded_types(types: &[ColumnType], _: &str) -> Result<Typing> {
    expect_count(types, 1, 1)?;
    match &types[0] {
        ColumnType::Null | ColumnType::TinyInt => Ok((vec![ColumnType::SmallInt], TEXT)),
        integer if width(integer).is_some() => Ok((types.to_vec(), TEXT)),
        other => bail!(Invalid, "it takes an integer, not {other}"),
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let encoder = |name, returns| define(name, &[TEXT], returns).by_row(encode);
    vec![
        encoder("encode_as_smallint", ColumnType::SmallInt).doc(
            "Text of up to 1 byte as a number that sorts as it does",
            "encode_as_smallint('A')",
            "8321",
        ),
        encoder("encode_as_int", ColumnType::Int).doc(
            "Likewise, 3 bytes",
            "encode_as_int('ab') < encode_as_int('b')",
            "1",
        ),
        encoder("encode_as_bigint", ColumnType::BigInt).doc("Likewise, 7 bytes", "encode_as_bigint('')", "0"),
        encoder("encode_as_largeint", ColumnType::LargeInt).doc(
            "Likewise, 15 bytes",
            "encode_as_largeint('tug') > 0",
            "1",
        ),
        define_typed("decode_as_varchar", decoded_types).by_row(decode).doc(
            "The text in such a number",
            "decode_as_varchar(encode_as_bigint('harbour'))",
            "harbour",
        ),
    ]
}
