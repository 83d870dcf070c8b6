//! Bound parameters, from either of Postgres's forms to text and a type.

use std::net::IpAddr;

use bytes::{Buf, Bytes};
use pgwire::api::Type;
use pgwire::api::portal::Format;
use pgwire::api::results::FieldFormat;
use postgres_types::Kind;
use quayside::datafusion::arrow::array::AsArray;
use quayside::datafusion::arrow::datatypes::DurationMicrosecondType;
use quayside::{ColumnType, Parameter, Result};
use quayside_types::calendar::{self, DAY};
use quayside_types::convert::uuid_text;
use quayside_types::{bail, error, format, parse};

use super::numeric;
use super::results::{EPOCH_DAYS, format_of, pg_type};

/// The arrays that a parameter may be.
pub(super) const ARRAYS: [Type; 13] = [
    Type::BOOL_ARRAY,
    Type::INT2_ARRAY,
    Type::INT4_ARRAY,
    Type::INT8_ARRAY,
    Type::OID_ARRAY,
    Type::FLOAT4_ARRAY,
    Type::FLOAT8_ARRAY,
    Type::NUMERIC_ARRAY,
    Type::DATE_ARRAY,
    Type::TIMESTAMP_ARRAY,
    Type::TEXT_ARRAY,
    Type::VARCHAR_ARRAY,
    Type::UUID_ARRAY,
];

pub(super) fn element_of(of: &Type) -> Option<&Type> {
    match of.kind() {
        Kind::Array(element) if ARRAYS.contains(of) => Some(element),
        _ => None,
    }
}

/// What the client is asked to send. Unlike a result, an array is one of Postgres's.
pub(super) fn asked_type(of: &ColumnType) -> Type {
    let array = match of {
        ColumnType::Array(element) if !element.is_nested() => {
            ARRAYS.into_iter().find(|array| element_of(array) == Some(&pg_type(element)))
        }
        _ => None,
    };
    array.unwrap_or_else(|| pg_type(of))
}

pub(super) fn column_type(of: &Type) -> ColumnType {
    match *of {
        Type::BOOL => ColumnType::Boolean,
        Type::INT2 => ColumnType::SmallInt,
        Type::INT4 => ColumnType::Int,
        Type::INT8 | Type::OID => ColumnType::BigInt,
        Type::NUMERIC => ColumnType::Decimal(38, 0),
        Type::FLOAT4 => ColumnType::Float,
        Type::FLOAT8 => ColumnType::Double,
        Type::DATE => ColumnType::Date,
        Type::TIMESTAMP => ColumnType::DateTime(Some(6)),
        Type::TIMESTAMPTZ => ColumnType::TimestampTz(Some(6)),
        Type::TIME | Type::INTERVAL => ColumnType::Time(Some(6)),
        Type::BYTEA => ColumnType::Varbinary,
        _ if let Some(element) = element_of(of) => ColumnType::Array(Box::new(column_type(element))),
        _ => ColumnType::String,
    }
}

/// An interval as a TIME is written.
fn clock(days: i32, micros: i64) -> Option<String> {
    let micros = i64::from(days).checked_mul(DAY)?.checked_add(micros)?;
    let (sign, size) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (size / 1_000_000, size % 1_000_000);
    Some(format!("{sign}{}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60))
}

/// JDBC writes a zone after a date or a time of day, as in `2031-02-16 +08`. Postgres ignores it.
fn without_zone(text: &str) -> &str {
    let Some((value, zone)) = text.rsplit_once(['+', '-']) else { return text };
    let is_whole = value.contains(':') || value.matches('-').count() == 2;
    let is_zone = !zone.is_empty() && zone.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    if is_whole && is_zone { value.trim_end() } else { text }
}

/// Drivers write a long interval as `2 days 1:00:00`.
fn interval_from_text(text: &str) -> Option<String> {
    let Some((days, time)) = text.split_once(" day") else { return Some(text.to_owned()) };
    let time =
        parse::literal(Some(time.trim_start_matches(['s', ',', ' '])), &ColumnType::Time(Some(6))).ok()?;
    clock(days.trim().parse().ok()?, time.as_primitive::<DurationMicrosecondType>().value(0))
}

pub(super) fn from_binary(bytes: &[u8], of: &Type) -> Option<String> {
    let time = |micros: i64| {
        Some(format::datetime(calendar::in_range(micros.checked_add(i64::from(EPOCH_DAYS) * DAY)?)?, 6))
    };
    Some(match *of {
        Type::BOOL => (u8::from_be_bytes(bytes.try_into().ok()?) != 0).to_string(),
        Type::INT2 => i16::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::INT4 => i32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::INT8 => i64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::OID => u32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::FLOAT4 => f32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::FLOAT8 => f64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Type::NUMERIC => numeric::decode(bytes)?,
        Type::DATE => time(i64::from(i32::from_be_bytes(bytes.try_into().ok()?)).checked_mul(DAY)?)?,
        Type::TIMESTAMP => time(i64::from_be_bytes(bytes.try_into().ok()?))?,
        Type::TIMESTAMPTZ => time(i64::from_be_bytes(bytes.try_into().ok()?))? + "Z",
        Type::TIME | Type::INTERVAL => {
            let (micros, rest) = bytes.split_first_chunk()?;
            let days = match rest.split_first_chunk() {
                Some((days, [0, 0, 0, 0])) => i32::from_be_bytes(*days),
                _ => rest.is_empty().then_some(0)?,
            };
            clock(days, i64::from_be_bytes(*micros))?
        }
        Type::BYTEA => hex::encode(bytes),
        Type::INET => match bytes.split_first_chunk()? {
            ([2, 32, _, 4], address) => IpAddr::from(<[u8; 4]>::try_from(address).ok()?).to_string(),
            ([3, 128, _, 16], address) => IpAddr::from(<[u8; 16]>::try_from(address).ok()?).to_string(),
            _ => return None,
        },
        Type::UUID => uuid_text(&<[u8; 16]>::try_from(bytes).ok()?),
        _ if let Some(element) = element_of(of) => {
            serde_json::to_string(&binary_elements(bytes, element)?).ok()?
        }
        Type::JSONB => String::from_utf8(bytes.strip_prefix(&[1])?.to_vec()).ok()?,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => {
            String::from_utf8(bytes.to_vec()).ok()?
        }
        _ => return None,
    })
}

/// `None` unless it has one dimension, or is empty.
fn binary_elements(mut bytes: &[u8], of: &Type) -> Option<Vec<Option<String>>> {
    let dimensions = bytes.try_get_u32().ok().filter(|count| *count <= 1)?;
    // Flags and the elements' type, and then the dimension's length and first index.
    bytes = bytes.get(8 + 8 * dimensions as usize..)?;
    let mut elements = Vec::new();
    while !bytes.is_empty() {
        elements.push(match usize::try_from(bytes.try_get_i32().ok()?) {
            Ok(length) => Some(from_binary(bytes.split_off(..length)?, of)?),
            Err(_) => None,
        });
    }
    Some(elements)
}

/// A decimal type with just the scale that the value needs, so that nothing is rounded.
fn decimal_for(text: &str) -> ColumnType {
    let (mantissa, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = exponent.parse::<i16>().map_or(0, i64::from);
    let scale = (fraction.len() as i64 - exponent).clamp(0, 76);
    match (whole.trim_start_matches(['-', '+', '0']).len() as i64 + exponent).max(0) + scale {
        39 if scale == 0 && text.trim().parse::<i128>().is_ok() => ColumnType::LargeInt,
        digits @ 39.. => ColumnType::WideDecimal(digits.min(76) as u8, scale as u8),
        digits => ColumnType::Decimal(digits.clamp(1, 38) as u8, scale as u8),
    }
}

/// `are_plain_values` is as in a [`quayside::Description`].
pub(super) fn decode(
    values: &[Option<Bytes>],
    types: &[Type],
    formats: &Format,
    are_plain_values: bool,
) -> Result<Vec<Parameter>> {
    if values.len() != types.len() {
        bail!(
            Invalid,
            "the bind message supplies {} parameters, but the statement takes {}",
            values.len(),
            types.len()
        );
    }
    let decode = |(index, (value, of)): (usize, (&Option<Bytes>, &Type))| {
        let read = |bytes: &Bytes| {
            let text = match format_of(formats, index, values.len())? {
                FieldFormat::Text if *of == Type::BYTEA => match bytes.strip_prefix(b"\\x") {
                    Some(digits) => hex::decode(digits).ok().map(hex::encode),
                    None => (!bytes.contains(&b'\\')).then(|| hex::encode(bytes)),
                },
                FieldFormat::Text if matches!(*of, Type::DATE | Type::TIME) => {
                    str::from_utf8(bytes).ok().map(|text| without_zone(text).to_owned())
                }
                FieldFormat::Text if *of == Type::INTERVAL => {
                    str::from_utf8(bytes).ok().map(without_zone).and_then(interval_from_text)
                }
                FieldFormat::Text if element_of(of).is_some() && bytes.starts_with(b"{") => {
                    let elements = str::from_utf8(bytes).ok().and_then(quayside_sql::postgres_elements);
                    elements.and_then(|elements| serde_json::to_string(&elements).ok())
                }
                FieldFormat::Text => String::from_utf8(bytes.to_vec()).ok(),
                FieldFormat::Binary => from_binary(bytes, of),
            };
            text.ok_or_else(|| {
                error!(Invalid, "parameter ${} is not a {of} that Quayside can read", index + 1)
            })
        };
        let text = value.as_ref().map(read).transpose()?;
        // A binary value is valid, so nothing is lost without the check that its type would bring.
        let is_plain = are_plain_values && format_of(formats, index, values.len())? == FieldFormat::Binary;
        let column_type = match (&text, of) {
            (Some(_), &(Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT8 | Type::TIMESTAMP))
                if is_plain =>
            {
                ColumnType::String
            }
            (Some(text), &Type::NUMERIC) => decimal_for(text),
            (Some(text), &Type::NUMERIC_ARRAY) => {
                let scales =
                    text.split(['[', ']', '"', ',']).filter_map(|element| decimal_for(element).any_digits());
                ColumnType::Array(Box::new(ColumnType::Decimal(
                    38,
                    scales.map(|(_, scale)| scale).max().unwrap_or(0).min(38),
                )))
            }
            _ => column_type(of),
        };
        Ok(Parameter { text, column_type })
    };
    values.iter().zip(types).enumerate().map(decode).collect()
}
