//! Turns the log's inserts, updates and deletes into rows.

use std::ops::Range;

use quayside_types::calendar::SECOND;
use quayside_types::{Result, Zone};

use super::catalog::fields;
use super::charset::{Charset, Collations};
use super::json;
use super::table_map::{self, LoggedColumn, Size, code};
use super::types::SourceType;
use super::values::{Format, unpack_datetime, unpack_time, write_decimal};
use crate::SourceTable;
use crate::cursor::{Cursor, big_endian, little_endian};
use crate::errors::{cannot_follow, malformed};
use crate::rows::RowsBuilder;
use crate::spelling::{self, Civil};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Insert,
    Update,
    Delete,
}

/// Where each value of a row is in its event, unless it is NULL.
type Image = Vec<Option<Range<usize>>>;

/// Reads the changes to one table.
pub(super) struct RowDecoder {
    table: String,
    /// The table map that it was made from. The log repeats it for every statement.
    pub table_map: Vec<u8>,
    logged: Vec<LoggedColumn>,
    /// For each column that is copied, its place in `logged` and its format.
    columns: Vec<(usize, Format)>,
    before: Image,
    after: Image,
}

impl RowDecoder {
    /// Checks the log's account of the columns against the one that the table's DDL has led to.
    pub(super) fn new(
        table: &SourceTable,
        table_map: &[u8],
        collations: &Collations,
        zone: Zone,
    ) -> Result<Self> {
        let logged = table_map::parse(Cursor(table_map))?;
        let fields = fields(table)?;
        if logged.iter().any(|column| column.name.is_empty()) {
            return Err(cannot_follow(&table.name, "it was written while binlog_row_metadata was not FULL"));
        }
        if !logged
            .iter()
            .map(|column| column.name.to_lowercase())
            .eq(fields.iter().map(|field| field.name.to_lowercase()))
        {
            return Err(cannot_follow(
                &table.name,
                "its columns in the log are not those that the job knows",
            ));
        }
        let mut columns = Vec::new();
        for (place, (column, field)) in
            logged.iter().zip(fields).enumerate().filter(|(_, (_, field))| field.is_copied)
        {
            let charset = column.collation.map_or(Some(Charset::Binary), |id| collations.get(id));
            let Some(charset) = charset.filter(|&charset| is_stored_as(&field.source_type, column, charset))
            else {
                let change = format_args!("the type or character set of column '{}' changed", field.name);
                return Err(cannot_follow(&table.name, change));
            };
            columns.push((place, Format::new(field, table, charset, zone)));
        }
        let table = table.name.clone();
        Ok(Self {
            table,
            table_map: table_map.to_vec(),
            logged,
            columns,
            before: Vec::new(),
            after: Vec::new(),
        })
    }

    /// `event` begins with the count of columns.
    pub(super) fn decode(
        &mut self,
        operation: Operation,
        event: &[u8],
        rows: &mut RowsBuilder,
    ) -> Result<()> {
        let mut rest = Cursor(event);
        let width = self.logged.len();
        if rest.packed()? != width {
            return Err(malformed("row"));
        }
        for _ in 0..if operation == Operation::Update { 2 } else { 1 } {
            let present = rest.take(width.div_ceil(8))?;
            if !(0..width).all(|place| is_set(present, place)) {
                return Err(cannot_follow(
                    &self.table,
                    "a session wrote to it while binlog_row_image was not FULL",
                ));
            }
        }
        while !rest.is_empty() {
            if operation != Operation::Insert {
                read_image(&self.logged, event, &mut rest, &mut self.before)?;
            }
            if operation != Operation::Delete {
                read_image(&self.logged, event, &mut rest, &mut self.after)?;
            }
            // Keys are compared as bytes: 'a' and 'A' may be one key to MySQL, but they are two to us.
            let value = |image: &Image, place: usize| image[place].clone().map(|range| &event[range]);
            let is_changed_key = |(place, format): &(usize, Format)| {
                format.is_key && value(&self.before, *place) != value(&self.after, *place)
            };
            if operation == Operation::Delete
                || operation == Operation::Update && self.columns.iter().any(is_changed_key)
            {
                self.write(event, &self.before, true, rows)?;
            }
            if operation != Operation::Delete {
                self.write(event, &self.after, false, rows)?;
            }
        }
        Ok(())
    }

    fn write(&self, event: &[u8], image: &Image, is_deletion: bool, rows: &mut RowsBuilder) -> Result<()> {
        for (column, (place, format)) in rows.columns.iter_mut().zip(&self.columns) {
            match image[*place].clone().filter(|_| format.is_key || !is_deletion) {
                Some(range) => {
                    column.push(|out| write_value(&event[range], &self.logged[*place], format, out))?
                }
                None => column.push_null(),
            }
        }
        rows.end_row(is_deletion);
        Ok(())
    }
}

fn is_set(bitmap: &[u8], place: usize) -> bool {
    bitmap[place / 8] >> (place % 8) & 1 == 1
}

fn read_image(logged: &[LoggedColumn], event: &[u8], rest: &mut Cursor, image: &mut Image) -> Result<()> {
    let nulls = rest.take(logged.len().div_ceil(8))?;
    image.clear();
    for (place, column) in logged.iter().enumerate() {
        if is_set(nulls, place) {
            image.push(None);
            continue;
        }
        let value = match column.size {
            Size::Fixed(length) => rest.take(length)?,
            Size::Counted(width) => rest.counted(width)?,
        };
        let end = event.len() - rest.0.len();
        image.push(Some(end - value.len()..end));
    }
    Ok(())
}

fn is_stored_as(source_type: &SourceType, column: &LoggedColumn, charset: Charset) -> bool {
    let is_string = matches!(column.code, code::STRING | code::VARCHAR | code::BLOB);
    match (source_type, column.code) {
        (SourceType::Integer { bytes, .. }, _) => matches!(
            (bytes, column.code),
            (1, code::TINY) | (2, code::SHORT) | (3, code::MEDIUM) | (4, code::LONG) | (8, code::LONG_LONG)
        ),
        (SourceType::Decimal { precision, scale }, code::DECIMAL) => {
            [*precision, *scale] == column.digits.map(u32::from)
        }
        (SourceType::DateTime(digits), code::DATETIME)
        | (SourceType::Timestamp(digits), code::TIMESTAMP)
        | (SourceType::Time(digits), code::TIME) => *digits == column.digits[0],
        (SourceType::Text { .. }, _) => is_string && charset != Charset::Binary,
        (SourceType::Binary { .. }, _) => is_string && charset == Charset::Binary,
        (SourceType::Boolean, code::TINY)
        | (SourceType::Year, code::YEAR)
        | (SourceType::Float { is_double: false, .. }, code::FLOAT)
        | (SourceType::Float { is_double: true, .. }, code::DOUBLE)
        | (SourceType::Date, code::DATE)
        | (SourceType::Bit(_), code::BIT)
        | (SourceType::Enum(_), code::ENUM)
        | (SourceType::Set(_), code::SET)
        | (SourceType::Json, code::JSON) => true,
        _ => false,
    }
}

/// [`is_stored_as`] has checked the type, and so the length of a value that has a fixed one.
#[inline]
fn write_value(bytes: &[u8], column: &LoggedColumn, format: &Format, out: &mut Vec<u8>) -> Result<()> {
    let label = |index: usize| column.labels.get(index).ok_or_else(|| malformed("ENUM or SET"));
    match format.source_type {
        SourceType::Integer { is_unsigned: true, .. } => spelling::integer(little_endian(bytes), out),
        SourceType::Integer { .. } | SourceType::Boolean => {
            let spare = 64 - 8 * bytes.len();
            spelling::integer((little_endian(bytes) << spare) as i64 >> spare, out);
        }
        SourceType::Year => {
            spelling::integer(if bytes[0] == 0 { 0 } else { 1900 + u32::from(bytes[0]) }, out)
        }
        SourceType::Float { is_double: false, .. } => {
            spelling::float(f32::from_bits(little_endian(bytes) as u32), out)
        }
        SourceType::Float { .. } => spelling::float(f64::from_bits(little_endian(bytes)), out),
        SourceType::Decimal { precision, scale } => {
            write_decimal(bytes, precision as usize, scale as usize, out)?
        }
        SourceType::Date => {
            let packed = little_endian(bytes) as u32;
            Civil { date: [packed >> 9, packed >> 5 & 15, packed & 31], ..Civil::default() }.write_date(out);
        }
        SourceType::DateTime(_) => {
            let whole = big_endian(&bytes[..5]) & ((1 << 39) - 1);
            unpack_datetime(whole << 24 | micros(big_endian(&bytes[5..]), bytes.len() - 5)).write(out);
        }
        SourceType::Timestamp(_) => {
            let fraction = micros(big_endian(&bytes[4..]), bytes.len() - 4);
            format.write_instant(big_endian(&bytes[..4]) as i64 * SECOND + fraction as i64, out);
        }
        SourceType::Time(digits) => {
            // The whole and the fraction are one number, with a bias of half its range.
            let signed = big_endian(bytes) as i64 - (1 << (8 * bytes.len() - 1));
            let fraction_bits = 8 * (bytes.len() - 3);
            let size = signed.unsigned_abs();
            out.extend((signed < 0).then_some(b'-'));
            let fraction = micros(size & ((1 << fraction_bits) - 1), bytes.len() - 3);
            unpack_time(size >> fraction_bits << 24 | fraction).write_time(digits, out);
        }
        SourceType::Enum(_) => {
            // Zero is the empty text that MySQL stores for a wrong label.
            if let Some(index) = little_endian(bytes).checked_sub(1) {
                format.charset.write(label(index as usize)?, out)?;
            }
        }
        SourceType::Set(_) => {
            let start = out.len();
            for index in (0..8 * bytes.len()).filter(|&index| is_set(bytes, index)) {
                out.extend((out.len() > start).then_some(b','));
                format.charset.write(label(index)?, out)?;
            }
        }
        SourceType::Json => json::write(bytes, out)?,
        _ => format.write_bytes(bytes, out)?,
    }
    Ok(())
}

/// A fraction of a second has two digits in each byte.
fn micros(fraction: u64, bytes: usize) -> u64 {
    fraction * 100_u64.pow(3 - bytes as u32)
}
