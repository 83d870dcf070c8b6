//! How MySQL's values are spelt, and the packed forms that both rows and JSON documents have.

use quayside_types::{Result, Zone};

use super::catalog::Field;
use super::charset::Charset;
use super::types::SourceType;
use crate::SourceTable;
use crate::cursor::big_endian;
use crate::errors::malformed;
use crate::spelling::{self, Civil};

/// The bytes that hold up to nine decimal digits.
const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// Spells the values of one column, for the copy, the log and a new column's default.
#[derive(Clone)]
pub(super) struct Format {
    pub source_type: SourceType,
    pub charset: Charset,
    pub is_key: bool,
    pub zone: Zone,
}

impl Format {
    pub(super) fn new(field: &Field, table: &SourceTable, charset: Charset, zone: Zone) -> Self {
        Self {
            source_type: field.source_type.clone(),
            charset,
            is_key: table.key.contains(&field.name),
            zone,
        }
    }

    /// A TIMESTAMP is given in UTC. A date with zeros keeps them, and so the load rejects it.
    pub(super) fn write_civil(&self, civil: Civil, out: &mut Vec<u8>) {
        match self.source_type {
            SourceType::Date => civil.write_date(out),
            SourceType::Time(digits) => civil.write_time(digits, out),
            SourceType::Timestamp(_) if let Some(micros) = civil.to_micros() => {
                self.write_instant(micros, out)
            }
            _ => civil.write(out),
        }
    }

    pub(super) fn write_instant(&self, micros: i64, out: &mut Vec<u8>) {
        if micros == 0 {
            Civil::default().write(out);
        } else {
            spelling::instant(micros, self.is_key, self.zone, out);
        }
    }

    #[inline]
    pub(super) fn write_bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self.source_type {
            SourceType::Bit(1) => spelling::integer(big_endian(bytes), out),
            // The log leaves out the zeros that pad a BINARY.
            SourceType::Binary { length, is_fixed: true } if bytes.len() < length as usize => {
                let mut padded = [0; 255];
                let padded = padded.get_mut(..length as usize).ok_or_else(|| malformed("value"))?;
                padded[..bytes.len()].copy_from_slice(bytes);
                spelling::base64(padded, out);
            }
            SourceType::Bit(_) | SourceType::Binary { .. } => spelling::base64(bytes, out),
            _ => self.charset.write(bytes, out)?,
        }
        Ok(())
    }
}

pub(super) fn decimal_bytes(precision: usize, scale: usize) -> usize {
    [precision.saturating_sub(scale), scale]
        .iter()
        .map(|digits| digits / 9 * 4 + DIGIT_BYTES[digits % 9])
        .sum()
}

/// A DECIMAL is big-endian groups of nine digits, with a shorter one at each end. Its first bit is set unless it is
/// negative, and then all its bits are inverted.
pub(super) fn write_decimal(bytes: &[u8], precision: usize, scale: usize, out: &mut Vec<u8>) -> Result<()> {
    if bytes.is_empty() || bytes.len() != decimal_bytes(precision, scale) {
        return Err(malformed("decimal"));
    }
    let is_negative = bytes[0] & 0x80 == 0;
    let mask = if is_negative { 0xFF } else { 0 };
    let mut plain = bytes.iter().enumerate().map(|(at, byte)| byte ^ mask ^ if at == 0 { 0x80 } else { 0 });
    let mut group = |digits: usize| {
        plain.by_ref().take(DIGIT_BYTES[digits]).fold(0, |high, low| high << 8 | u32::from(low))
    };
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    let whole = precision.saturating_sub(scale);
    for digits in [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9)) {
        match group(digits) {
            value if out.len() > start => spelling::padded(value, digits, out),
            0 => {}
            value => spelling::integer(value, out),
        }
    }
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    for digits in std::iter::repeat_n(9, scale / 9).chain([scale % 9]).filter(|&digits| digits > 0) {
        spelling::padded(group(digits), digits, out);
    }
    Ok(())
}

/// From high to low bits: the year times 13 plus the month, then 5 for the day, 5 for the hour, 6, 6 and 24.
pub(super) fn unpack_datetime(packed: u64) -> Civil {
    let months = (packed >> 46) as u32;
    let mut civil = unpack_time(packed & ((1 << 41) - 1));
    civil.date = [months / 13, months % 13, (packed >> 41) as u32 & 31];
    civil
}

pub(super) fn unpack_time(packed: u64) -> Civil {
    let clock = (packed >> 24) as u32;
    Civil {
        date: [0; 3],
        time: [clock >> 12 & 1023, clock >> 6 & 63, clock & 63],
        micros: packed as u32 & 0xFF_FFFF,
    }
}
