//! Times as counts since 1970, in the statement's time zone.

use quayside_types::calendar::{self, SECOND};
use quayside_types::{ColumnType, error};

use crate::definition::{Behavior, Definition, INT, Row, TIME, Value, define, int, text};
use crate::{Env, date_format};

/// Seconds since 1970 with as many digits of fraction as the time has.
pub(super) fn epoch_type(time: &ColumnType) -> ColumnType {
    match time {
        ColumnType::DateTime(Some(digits @ 1..)) | ColumnType::TimestampTz(Some(digits @ 1..)) => {
            ColumnType::Decimal(12 + digits, *digits)
        }
        unknown if unknown.is_text() || [TIME, ColumnType::TimestampTz(None)].contains(unknown) => {
            ColumnType::Decimal(18, 6)
        }
        _ => INT,
    }
}

pub(super) fn unix_timestamp(row: Row<'_>) -> Option<Value<'_>> {
    let Env { zone, checked, .. } = row.env();
    let instant = match row.len() {
        0 => row.env().instant(),
        1 if matches!(row.arguments.types[0], ColumnType::TimestampTz(_)) => row.time(0),
        1 => zone.to_instant(row.time(0)),
        _ => match date_format::parse(row.text(0), row.text(1), checked) {
            Some(at) => zone.to_instant(at),
            None => return unconverted(row, 0),
        },
    };
    int(instant.max(0) / calendar::tick(row.arguments.returns.digits()?.1))
}

/// NULL, or in a strict load an error, for text that does not match its format.
pub(super) fn unconverted(row: Row<'_>, argument: usize) -> Option<Value<'_>> {
    let written = row.text(argument);
    (row.env().checked && !written.is_empty()).then(|| {
        Value::Error(error!(
            DataQuality,
            "cannot convert '{}'",
            quayside_types::excerpt(written.as_bytes(), 256)
        ))
    })
}

pub(super) fn from_unixtime(row: Row<'_>) -> Option<Value<'_>> {
    let micros_each = if row.arguments.types[0] == INT { SECOND } else { 1 };
    let at = local(row, row.exact(0).try_into().ok()?, micros_each)?;
    let standard = if at % SECOND == 0 { "%Y-%m-%d %T" } else { "%Y-%m-%d %T.%f" };
    text(date_format::print(at, row.text_or(1, standard))?)
}

pub(super) fn local(row: Row, count: i64, micros_each: i64) -> Option<i64> {
    calendar::in_range(
        row.env().zone.to_local(count.checked_mul(micros_each).filter(|instant| *instant >= 0)?),
    )
}

pub(super) fn from_epoch(name: &'static str, micros_each: i64, digits: u8) -> Definition {
    define(name, &[INT], ColumnType::DateTime(Some(digits)))
        .behavior(Behavior::Conversion)
        .by_row(move |row| int(local(row, row.int(0), micros_each)?))
}
