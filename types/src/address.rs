//! IPV4 and IPV6 values, which are their bytes in network order and so sort as addresses do.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray};

use crate::{ColumnType, Result};

/// Unlike Rust's own parser, it takes leading zeros, as Doris does.
pub fn parse_v4(text: &str) -> Option<Ipv4Addr> {
    let mut parts = text.trim().split('.');
    let mut octets = [0; 4];
    for octet in &mut octets {
        *octet = parts.next().filter(|part| part.len() <= 3 && !part.starts_with('+'))?.parse().ok()?;
    }
    parts.next().is_none().then(|| octets.into())
}

pub fn parse_v6(text: &str) -> Option<Ipv6Addr> {
    text.trim().parse().ok()
}

pub(crate) fn parse(text: &[u8], of: &ColumnType) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(text).ok()?;
    Some(if *of == ColumnType::Ipv4 {
        parse_v4(text)?.octets().into()
    } else {
        parse_v6(text)?.octets().into()
    })
}

/// Writes an address of 4 or 16 bytes.
pub fn write(bytes: &[u8], out: &mut String) {
    _ = match (<[u8; 4]>::try_from(bytes), <[u8; 16]>::try_from(bytes).map(Ipv6Addr::from)) {
        (Ok(octets), _) => write!(out, "{}", Ipv4Addr::from(octets)),
        (_, Ok(address)) if (1 << 16..1 << 32).contains(&address.to_bits()) => {
            write!(out, "::{}", Ipv4Addr::from_bits(address.to_bits() as u32))
        }
        (_, Ok(address)) => write!(out, "{address}"),
        _ => Ok(()),
    };
}

pub fn array(addresses: impl Iterator<Item = Option<impl AsRef<[u8]>>>, of: &ColumnType) -> Result<ArrayRef> {
    let width = if *of == ColumnType::Ipv4 { 4 } else { 16 };
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(addresses, width)?))
}
