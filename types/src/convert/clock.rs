//! Converts TIME and TIMESTAMPTZ values, other than from and to text.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, DurationMicrosecondType, Int64Type, TimestampMicrosecondType};

use super::temporal;
use crate::calendar::{self, DAY};
use crate::parse::{Converted, Options, Problem, primitive};
use crate::{ColumnType, Result, Zone, duration};

/// `None` if neither type is one of these, or the way is through text. `array` has the Arrow type of `source`.
pub(super) fn convert(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Option<Result<Converted>> {
    let then = |first: Result<Converted>, of: &ColumnType| {
        let first = first?;
        let mut converted = super::convert(&first.array, of, target, options)?;
        converted.add_faults(first.faults);
        Ok(converted)
    };
    Some(match (source, target) {
        _ if target.is_text() || target.is_document() => return None,
        (ColumnType::TimestampTz(_), ColumnType::TimestampTz(_)) => from_instants(array, target, options),
        (&ColumnType::TimestampTz(digits), _) => {
            let local = ColumnType::DateTime(digits);
            then(temporal(array, source, &local, options), &local)
        }
        (ColumnType::Time(_), &ColumnType::Time(digits)) => {
            change(array, target, |micros| duration::round(micros, digits))
        }
        (ColumnType::Time(_), _) if target.is_number() => {
            then(change(array, &ColumnType::BigInt, Some), &ColumnType::BigInt)
        }
        (ColumnType::Time(_), ColumnType::Date | ColumnType::DateTime(_) | ColumnType::TimestampTz(_)) => {
            let today =
                i64::from(calendar::date_of(options.zone.to_local(chrono::Utc::now().timestamp_micros())))
                    * DAY;
            let local = ColumnType::DateTime(None);
            then(change(array, &local, |micros| today.checked_add(micros)), &local)
        }
        (_, &ColumnType::Time(digits)) if source.is_temporal() => {
            change(array, target, |local| duration::round(local.rem_euclid(DAY), digits))
        }
        (_, ColumnType::TimestampTz(digits)) if source.is_temporal() => change(array, target, |local| {
            calendar::round(options.zone.to_instant(local), digits.unwrap_or(6))
        }),
        _ => return None,
    })
}

/// `array` has times with a zone, in any unit.
pub(super) fn from_instants(array: &ArrayRef, target: &ColumnType, options: Options) -> Result<Converted> {
    let in_utc =
        ColumnType::DateTime(if let ColumnType::TimestampTz(digits) = target { *digits } else { None });
    let Converted { array, faults } =
        temporal(array, &in_utc, &in_utc, Options { zone: Zone::UTC, ..options })?;
    Ok(Converted { array: change(&array, target, Some)?.array, faults })
}

/// Maps microseconds to those of `target`. `None` is out of range.
fn change(array: &ArrayRef, target: &ColumnType, change: impl Fn(i64) -> Option<i64>) -> Result<Converted> {
    let micros = match array.as_primitive_opt::<Date32Type>() {
        Some(days) => days.unary(|days| i64::from(days).saturating_mul(DAY)),
        None => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    };
    let change = |micros| change(micros).ok_or((None, Problem::OutOfRange));
    Ok(match target {
        ColumnType::Time(_) => primitive::<DurationMicrosecondType, _>(micros.iter(), target, change),
        ColumnType::BigInt => primitive::<Int64Type, _>(micros.iter(), target, change),
        _ => primitive::<TimestampMicrosecondType, _>(micros.iter(), target, change),
    })
}
