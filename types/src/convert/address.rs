//! Converts IPV4 and IPV6 values to each other, and from and to numbers and bytes.

use std::net::Ipv4Addr;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::{exact_values, from_exact_values, through_text};
use crate::parse::{Converted, Fault, Options, Problem};
use crate::{ColumnType, Result, address, bail};

pub(super) fn convert(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Result<Converted> {
    let v4 = || {
        let addresses = array.as_fixed_size_binary().iter();
        addresses.map(|bytes| Some(Ipv4Addr::from(*bytes?.first_chunk::<4>()?)))
    };
    let addresses: Vec<Option<Vec<u8>>> = match (source, target) {
        _ if source == target => return Ok(Converted { array: array.clone(), faults: Vec::new() }),
        _ if target.is_text() || target.is_document() => return through_text(array, source, target, options),
        (ColumnType::Ipv4, _) if target.is_integer() => {
            return Ok(from_exact_values(v4().map(|address| Some(address?.to_bits().into())), target));
        }
        (ColumnType::Ipv4, ColumnType::Ipv6) => {
            v4().map(|address| Some(address?.to_ipv6_mapped().octets().into())).collect()
        }
        (_, ColumnType::Ipv4) if source.is_integer() => {
            let numbers = exact_values(&super::canonical(array, source, options)?)?;
            numbers.iter().map(|number| Some(u32::try_from(number?).ok()?.to_be_bytes().into())).collect()
        }
        _ if source.is_address() || source.is_integer() => {
            bail!(Invalid, "{source} cannot be converted to {target}")
        }
        // Bytes are an address's text, or else the address itself.
        _ => {
            let width = if *target == ColumnType::Ipv4 { 4 } else { 16 };
            let read = |bytes: &[u8]| {
                address::parse(bytes, target).or_else(|| (bytes.len() == width).then(|| bytes.into()))
            };
            cast(array, &DataType::Binary)?.as_binary::<i32>().iter().map(|bytes| read(bytes?)).collect()
        }
    };
    let lost = (0..array.len()).filter(|&row| addresses[row].is_none() && array.is_valid(row));
    let faults = lost.map(|row| Fault { row, problem: Problem::Invalid }).collect();
    Ok(Converted { array: address::array(addresses.into_iter(), target)?, faults })
}
