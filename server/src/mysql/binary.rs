//! Rows in the binary form that prepared statements use.

use chrono::{DateTime, Datelike, Timelike};
use quayside::datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use quayside::datafusion::arrow::datatypes::{
    Date32Type, DurationMicrosecondType, Float32Type, Float64Type, TimestampMicrosecondType,
};
use quayside::{ColumnType, Heading, Result};
use quayside_types::calendar::DAY;

use super::reply::push_text;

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
        ColumnType::Time(_) => {
            let micros = values.as_primitive::<DurationMicrosecondType>().value(row);
            let (days, rest) = (micros.abs() / DAY, micros.abs() % DAY);
            out.extend([12, u8::from(micros < 0)]);
            out.extend((days as u32).to_le_bytes());
            out.extend([3600, 60, 1].map(|seconds| (rest / 1_000_000 / seconds % 60) as u8));
            out.extend(((rest % 1_000_000) as u32).to_le_bytes());
        }
        ColumnType::Varbinary => push_text(values.as_binary_view().value(row), out),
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
