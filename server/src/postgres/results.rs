//! Result columns and rows in Postgres's types, as text or binary.

use std::net::IpAddr;

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use pgwire::api::portal::Format;
use pgwire::api::results::{FieldFormat, FieldInfo};
use pgwire::messages::data::DataRow;
use quayside::datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use quayside::datafusion::arrow::datatypes::{
    Date32Type, DurationMicrosecondType, Float32Type, Float64Type, TimestampMicrosecondType,
};
use quayside::{ColumnType, Heading, Result};
use quayside_types::calendar::DAY;
use quayside_types::{bail, error};

use super::numeric;

/// Postgres counts from 2000-01-01.
pub(super) const EPOCH_DAYS: i32 = 10_957;

pub(super) fn pg_type(of: &ColumnType) -> Type {
    match of {
        ColumnType::Boolean => Type::BOOL,
        ColumnType::TinyInt | ColumnType::SmallInt => Type::INT2,
        ColumnType::Int => Type::INT4,
        ColumnType::BigInt => Type::INT8,
        ColumnType::LargeInt | ColumnType::Decimal(..) | ColumnType::WideDecimal(..) => Type::NUMERIC,
        ColumnType::Float => Type::FLOAT4,
        ColumnType::Double => Type::FLOAT8,
        ColumnType::Date => Type::DATE,
        ColumnType::DateTime(_) => Type::TIMESTAMP,
        ColumnType::TimestampTz(_) => Type::TIMESTAMPTZ,
        // Postgres's TIME cannot be negative or pass 24 hours.
        ColumnType::Time(_) => Type::INTERVAL,
        ColumnType::Varbinary => Type::BYTEA,
        ColumnType::Ipv4 | ColumnType::Ipv6 => Type::INET,
        ColumnType::Json => Type::JSON,
        _ => Type::TEXT,
    }
}

pub(super) fn format_of(formats: &Format, index: usize, count: usize) -> Result<FieldFormat> {
    match formats {
        Format::Individual(codes) if codes.len() != count => {
            bail!(Invalid, "the bind message has {} formats for {count} values", codes.len())
        }
        _ => Ok(formats.format_for(index)),
    }
}

pub(super) fn fields(headings: &[Heading], formats: &Format) -> Result<Vec<FieldInfo>> {
    let field = |(index, heading): (usize, &Heading)| {
        Ok(FieldInfo::new(
            heading.name.replace('\0', ""),
            None,
            None,
            pg_type(&heading.column_type),
            format_of(formats, index, headings.len())?,
        ))
    };
    headings.iter().enumerate().map(field).collect()
}

/// `text` is the value as Doris prints it.
fn put_binary(values: &ArrayRef, of: &ColumnType, row: usize, text: &str, out: &mut BytesMut) {
    let integer = || text.parse::<i64>().unwrap_or_default();
    match of {
        ColumnType::Boolean => out.put_u8(integer() as u8),
        ColumnType::TinyInt | ColumnType::SmallInt => out.put_i16(integer() as i16),
        ColumnType::Int => out.put_i32(integer() as i32),
        ColumnType::BigInt => out.put_i64(integer()),
        ColumnType::LargeInt | ColumnType::Decimal(..) | ColumnType::WideDecimal(..) => {
            numeric::encode(text, out)
        }
        ColumnType::Float => out.put_f32(values.as_primitive::<Float32Type>().value(row)),
        ColumnType::Double => out.put_f64(values.as_primitive::<Float64Type>().value(row)),
        ColumnType::Date => {
            out.put_i32(values.as_primitive::<Date32Type>().value(row).saturating_sub(EPOCH_DAYS))
        }
        ColumnType::DateTime(_) | ColumnType::TimestampTz(_) => out.put_i64(
            values
                .as_primitive::<TimestampMicrosecondType>()
                .value(row)
                .saturating_sub(i64::from(EPOCH_DAYS) * DAY),
        ),
        ColumnType::Time(_) => {
            out.put_i64(values.as_primitive::<DurationMicrosecondType>().value(row));
            // Days and months.
            out.put_i64(0);
        }
        ColumnType::Varbinary => out.put_slice(values.as_binary_view().value(row)),
        // The family, the bits of the mask, whether it is a network, and the length.
        ColumnType::Ipv4 | ColumnType::Ipv6 if let Ok(address) = text.parse() => match address {
            IpAddr::V4(address) => out.put_slice(&[[2, 32, 0, 4], address.octets()].concat()),
            IpAddr::V6(address) => out.put_slice(&[&[3, 128, 0, 16], &address.octets()[..]].concat()),
        },
        _ => out.put_slice(text.as_bytes()),
    }
}

/// `text` is the value as Doris prints it.
fn put_text(of: &ColumnType, text: &str, out: &mut BytesMut) {
    match of {
        ColumnType::Boolean => out.put_u8(if text == "1" { b't' } else { b'f' }),
        ColumnType::Varbinary => out.put_slice(text.replacen("0x", "\\x", 1).to_lowercase().as_bytes()),
        ColumnType::TimestampTz(_) if let Some((time, offset)) = text.rsplit_once(' ') => {
            out.put_slice([time, offset].concat().as_bytes())
        }
        _ => out.put_slice(text.as_bytes()),
    }
}

pub(super) fn rows(headings: &[Heading], fields: &[FieldInfo], batch: &RecordBatch) -> Result<Vec<DataRow>> {
    let count = i16::try_from(fields.len())
        .map_err(|_| error!(Limit, "the Postgres protocol carries at most {} columns", i16::MAX))?;
    let formatters = Heading::formatters(headings, batch)?;
    let (mut out, mut text) = (BytesMut::new(), String::new());
    let encode = |row| {
        for (column, formatter) in formatters.iter().enumerate() {
            text.clear();
            let (start, of) = (out.len(), &headings[column].column_type);
            out.put_i32(-1);
            if !formatter.write(row, &mut text) {
                continue;
            }
            match fields[column].format() {
                FieldFormat::Binary => put_binary(batch.column(column), of, row, &text, &mut out),
                FieldFormat::Text => put_text(of, &text, &mut out),
            }
            let length = (out.len() - start - 4) as i32;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        DataRow::new(out.split(), count)
    };
    Ok((0..batch.num_rows()).map(encode).collect())
}
