//! Values in the binary form that prepared statements use.

use chrono::{DateTime, Datelike, Timelike};
use quayside::datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use quayside::datafusion::arrow::datatypes::{
    Date32Type, Float32Type, Float64Type, TimestampMicrosecondType,
};
use quayside::{ColumnType, Heading, Literal, Result};
use quayside_types::calendar::DAY;

use super::reply::push_text;

const UNSIGNED: u8 = 0x80;

/// What is left of a packet.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn unsigned(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their length.
    pub(super) fn counted(&mut self) -> Option<&'a [u8]> {
        let length = match self.unsigned(1)? {
            0xFC => self.unsigned(2)?,
            0xFD => self.unsigned(3)?,
            0xFE => self.unsigned(8)?,
            short => short,
        };
        self.take(length.try_into().ok()?)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.counted()?.to_vec()).ok()
    }
}

pub(super) fn parameter([kind, flags]: [u8; 2], fields: &mut Fields) -> Option<Literal> {
    let mut integer = |width: usize| {
        let (value, unused) = (fields.unsigned(width)?, 64 - 8 * width);
        Some(Literal::Number(if flags & UNSIGNED == 0 {
            ((value << unused) as i64 >> unused).to_string()
        } else {
            value.to_string()
        }))
    };
    match kind {
        0x01 => integer(1),
        0x02 | 0x0D => integer(2),
        0x03 | 0x09 => integer(4),
        0x08 => integer(8),
        0x04 => Some(Literal::Number(format!("{:e}", f32::from_le_bytes(fields.array()?)))),
        0x05 => Some(Literal::Number(format!("{:e}", f64::from_le_bytes(fields.array()?)))),
        0x00 | 0xF6 => fields.text().map(Literal::Number),
        0x06 => Some(Literal::Null),
        // Parts that are zero may be left off the end.
        0x07 | 0x0A | 0x0C => {
            let mut parts = Fields(fields.counted()?);
            let [year, month, day, hour, minute, second, micros] =
                [2, 1, 1, 1, 1, 1, 4].map(|width| parts.unsigned(width).unwrap_or(0));
            let time = match (kind, micros) {
                (0x0A, _) => String::new(),
                (_, 0) => format!(" {hour:02}:{minute:02}:{second:02}"),
                _ => format!(" {hour:02}:{minute:02}:{second:02}.{micros:06}"),
            };
            Some(Literal::Text(format!("{year:04}-{month:02}-{day:02}{time}")))
        }
        0x0B => {
            let mut parts = Fields(fields.counted()?);
            let [negative, days, hour, minute, second, micros] =
                [1, 4, 1, 1, 1, 4].map(|width| parts.unsigned(width).unwrap_or(0));
            let (sign, fraction) = (
                if negative == 1 { "-" } else { "" },
                if micros > 0 { format!(".{micros:06}") } else { String::new() },
            );
            Some(Literal::Text(format!("{sign}{:02}:{minute:02}:{second:02}{fraction}", days * 24 + hour)))
        }
        0x0F | 0xF5 | 0xF7..=0xFE => fields.text().map(Literal::Text),
        _ => None,
    }
}

fn push_time(micros: i64, length: usize, out: &mut Vec<u8>) {
    let time = DateTime::from_timestamp_micros(micros).unwrap_or_default();
    let clock = [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u8);
    out.push(length as u8);
    out.extend_from_slice(
        &[&(time.year() as u16).to_le_bytes()[..], &clock, &time.timestamp_subsec_micros().to_le_bytes()]
            .concat()[..length],
    );
}

/// `text` is the value as Doris prints it.
fn push_value(values: &ArrayRef, of: &ColumnType, row: usize, text: &str, out: &mut Vec<u8>) {
    let integer = || text.parse::<i64>().unwrap_or_default().to_le_bytes();
    match of {
        ColumnType::Boolean | ColumnType::TinyInt => out.extend_from_slice(&integer()[..1]),
        ColumnType::SmallInt => out.extend_from_slice(&integer()[..2]),
        ColumnType::Int => out.extend_from_slice(&integer()[..4]),
        ColumnType::BigInt => out.extend(integer()),
        ColumnType::Float => out.extend(values.as_primitive::<Float32Type>().value(row).to_le_bytes()),
        ColumnType::Double => out.extend(values.as_primitive::<Float64Type>().value(row).to_le_bytes()),
        ColumnType::Date => {
            push_time(i64::from(values.as_primitive::<Date32Type>().value(row)).saturating_mul(DAY), 4, out)
        }
        ColumnType::DateTime(_) => {
            push_time(values.as_primitive::<TimestampMicrosecondType>().value(row), 11, out)
        }
        _ => push_text(text, out),
    }
}

pub(super) fn rows(headings: &[Heading], batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
    let (formatters, mut text) = (Heading::formatters(headings, batch)?, String::new());
    let packet = |row| {
        // A zero, then a bit for each NULL, counted from the third bit.
        let mut packet = vec![0; 1 + (headings.len() + 2).div_ceil(8)];
        for (column, formatter) in formatters.iter().enumerate() {
            text.clear();
            if formatter.write(row, &mut text) {
                push_value(batch.column(column), &headings[column].column_type, row, &text, &mut packet);
            } else {
                packet[1 + (column + 2) / 8] |= 1 << ((column + 2) % 8);
            }
        }
        packet
    };
    Ok((0..batch.num_rows()).map(packet).collect())
}
