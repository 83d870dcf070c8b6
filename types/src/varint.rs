//! Integers of seven bits a byte, as Parquet and ORC write them.

#[inline]
pub fn varint(value: impl Into<u128>, out: &mut Vec<u8>) {
    let mut value = value.into();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The sign goes into the lowest bit, so that a small negative number is short too.
#[inline]
pub fn zigzag(value: impl Into<i128>, out: &mut Vec<u8>) {
    let value = value.into();
    varint((value << 1 ^ value >> 127) as u128, out);
}
