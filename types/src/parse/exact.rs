//! Finds text that parses, but would not read back as it was written.
//!
//! Padding and the zeros that end a fraction do not count: `1.5` is exact in `DECIMAL(9,2)`, and midnight
//! in `DATE`. Rounding counts, and so does a spelling that may be a code, such as `02134` or `+49`.

use std::str::FromStr;

use super::{Fault, Problem, datetime};
use crate::calendar::DAY;
use crate::{ColumnType, Zone};

/// What it says of text that does not parse has no meaning.
pub(super) fn faults(cells: &[Option<&[u8]>], target: &ColumnType, zone: Zone) -> Vec<Fault> {
    let is_exact = |text: &[u8]| match target {
        ColumnType::Boolean => {
            ["true", "false", "1", "0"].iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
        }
        ColumnType::Float => is_plain_number(text) && float_keeps_digits::<f32>(text),
        ColumnType::Double => is_plain_number(text) && (is_short(text) || float_keeps_digits::<f64>(text)),
        ColumnType::Decimal(_, scale) | ColumnType::WideDecimal(_, scale) => {
            is_plain_number(text) && text != b"-0" && fits_scale(text, *scale)
        }
        ColumnType::Date => {
            let stored = datetime::date(text, zone).ok().map(|days| i64::from(days) * DAY);
            stored == written_time(text)
        }
        ColumnType::DateTime(digits) => {
            datetime::iso_datetime(text, digits.unwrap_or(6)).is_some()
                || datetime::datetime(text, digits.unwrap_or(6), zone).ok() == written_time(text)
        }
        _ if target.is_integer() => is_plain_number(text) && text != b"-0",
        _ => true,
    };
    let rows = cells.iter().enumerate();
    rows.filter(|(_, cell)| cell.is_some_and(|text| !is_exact(text.trim_ascii())))
        .map(|(row, _)| Fault { row, problem: Problem::Inexact })
        .collect()
}

fn is_plain_number(text: &[u8]) -> bool {
    !matches!(text, [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
}

/// A double holds any 15 digits.
fn is_short(text: &[u8]) -> bool {
    text.len() <= 15 && split_exponent(text).1.is_empty()
}

fn split_exponent(text: &[u8]) -> (&[u8], &[u8]) {
    match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text, &[]),
    }
}

fn parsed<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// Whether the nearest `T` prints with the same significant digits as `text`.
pub fn float_keeps_digits<T: FromStr + ryu::Float>(text: &[u8]) -> bool {
    fn significant(number: &[u8]) -> impl Iterator<Item = &u8> {
        let (mantissa, counts) = (split_exponent(number).0, |byte: &u8| matches!(byte, b'1'..=b'9'));
        let start = mantissa.iter().position(counts).unwrap_or(0);
        let end = mantissa.iter().rposition(counts).map_or(0, |last| last + 1);
        mantissa[start..end].iter().filter(|byte| byte.is_ascii_digit())
    }
    parsed::<T>(text).is_some_and(|value| {
        let mut buffer = ryu::Buffer::new();
        let printed = buffer.format(value).as_bytes();
        printed == text || significant(printed).eq(significant(text))
    })
}

fn fits_scale(text: &[u8], scale: u8) -> bool {
    let (mantissa, exponent) = split_exponent(text);
    let Some(last_digit) = mantissa.iter().rposition(|byte| matches!(byte, b'1'..=b'9')) else { return true };
    let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
    let places = last_digit as i64 - point as i64 + i64::from(last_digit < point);
    places - i64::from(parsed::<i32>(exponent).unwrap_or(0)) <= i64::from(scale)
}

/// The clock time that ISO 8601 text shows, whatever zone follows it. `None` for another spelling, or
/// for a time that is finer than a microsecond.
fn written_time(text: &[u8]) -> Option<i64> {
    let (date, rest) = text.split_at_checked(10)?;
    let midnight = i64::from(datetime::iso_date(date)?) * DAY;
    let clock = match rest {
        [] => return Some(midnight),
        [b' ' | b'T', clock @ ..] if clock.get(2) == Some(&b':') => clock,
        _ => return None,
    };
    let length = clock.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.')).count();
    let mut past_micros = clock[..length].iter().skip_while(|&&byte| byte != b'.').skip(7);
    let time = datetime::datetime(&text[..date.len() + 1 + length], 6, Zone::UTC).ok()?;
    past_micros.all(|&digit| digit == b'0').then_some(time)
}
