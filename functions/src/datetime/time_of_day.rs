//! Times of day and durations. They are of the type TIME, which holds less than 839 hours.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use quayside_types::calendar::{self, DAY, SECOND};
use quayside_types::convert::convert;
use quayside_types::duration::{self, LONGEST};
use quayside_types::{ColumnType, Result, format};

use super::written_type;
use crate::definition::{
    Behavior, Builder, Definition, INT, Row, TEXT, TIME, Value, define_typed, expect_count, fail, int, text,
};

/// Its microseconds, and its digits of fraction. Bare digits are left to be read as a date.
pub(super) fn parse(written: &str) -> Option<(i64, u8)> {
    duration::parse(written).filter(|_| written.contains(':'))
}

/// A longer one is cut to the longest.
fn time<'a>(micros: i64) -> Option<Value<'a>> {
    int(micros.clamp(-LONGEST, LONGEST))
}

/// The digits of fraction that times have, given their types or, in `variant`, their literals'.
fn digits_of(types: &[ColumnType], variant: &str) -> Option<u8> {
    let digits = |of: &ColumnType| match of {
        ColumnType::DateTime(digits) | ColumnType::Time(digits) | ColumnType::TimestampTz(digits) => *digits,
        ColumnType::Date => Some(0),
        _ => variant.parse().ok(),
    };
    types.iter().try_fold(0, |most, of| Some(most.max(digits(of)?)))
}

fn written_digits(literals: &[Option<String>]) -> Option<String> {
    let digits = |text: &Option<String>| match (parse(text.as_ref()?), written_type(text.as_ref()?)) {
        (Some((_, digits)), _) | (_, ColumnType::DateTime(Some(digits))) => Some(digits),
        _ => Some(0),
    };
    literals.iter().try_fold(0, |most, text| Some(most.max(digits(text)?))).map(|most| most.to_string())
}

#[derive(Clone, Copy)]
struct Time {
    micros: i64,
    digits: u8,
    has_date: bool,
}

/// Each argument is a DATETIME or a duration, which only its text can tell.
fn of_times(
    name: &'static str,
    count: usize,
    returns: fn(Option<u8>) -> ColumnType,
    body: fn(&[Time]) -> Option<Value<'static>>,
) -> Definition {
    let typing = move |types: &[ColumnType], variant: &str| {
        expect_count(types, count, count).map(|()| (vec![TEXT; count], returns(digits_of(types, variant))))
    };
    define_typed(name, typing)
        .behavior(Behavior::Conversion)
        .by_array(move |arguments| {
            let dated = arguments
                .arrays
                .iter()
                .map(|texts| Ok(convert(texts, &TEXT, &TIME, arguments.env.casting())?.array));
            let dated = dated.collect::<Result<Vec<_>>>()?;
            let read = |row: Row, at: usize| {
                if let Some((micros, digits)) = parse(row.text(at)) {
                    return Some(Time { micros, digits, has_date: false });
                }
                let (times, index) =
                    (dated[at].as_primitive::<TimestampMicrosecondType>(), arguments.position(at, row.index));
                let digits = if let ColumnType::DateTime(Some(digits)) = written_type(row.text(at)) {
                    digits
                } else {
                    0
                };
                times.is_valid(index).then(|| Time { micros: times.value(index), digits, has_date: true })
            };
            arguments.map_rows(|row| body(&[read(row, 0)?, read(row, count - 1)?]))
        })
        .by_literals(written_digits)
}

impl Time {
    fn without_date(self) -> i64 {
        if self.has_date { self.micros.rem_euclid(DAY) } else { self.micros }
    }
}

fn difference<'a>(times: &[Time]) -> Option<Value<'a>> {
    (times[0].has_date == times[1].has_date).then(|| time(times[0].micros - times[1].micros))?
}

fn moved<'a>(times: &[Time], sign: i64) -> Option<Value<'a>> {
    let (micros, digits) =
        (times[0].micros + sign * times[1].without_date(), times[0].digits.max(times[1].digits));
    match calendar::in_range(micros) {
        _ if !times[0].has_date => {
            let mut written = String::new();
            duration::write(micros.clamp(-LONGEST, LONGEST), Some(digits), &mut written);
            text(written)
        }
        Some(at) => text(format::datetime(at, digits)),
        None => fail("the result is out of range"),
    }
}

/// Takes whole numbers and then seconds, which have six digits of fraction unless they are whole too.
fn ending_in_seconds(name: &'static str, count: usize) -> Builder {
    define_typed(name, move |types, _| {
        expect_count(types, count, count)?;
        let (seconds, digits) =
            if types[count - 1].is_integer() { (INT, 0) } else { (ColumnType::Decimal(24, 6), 6) };
        Ok(([vec![INT; count - 1], vec![seconds]].concat(), ColumnType::Time(Some(digits))))
    })
}

/// The last argument's microseconds.
fn seconds(row: Row) -> i64 {
    let digits = if row.arguments.types[row.len() - 1] == INT { 0 } else { 6 };
    let micros = row.exact(row.len() - 1) * i128::from(calendar::tick(digits));
    micros.clamp((-LONGEST).into(), LONGEST.into()) as i64
}

fn make(row: Row<'_>) -> Option<Value<'_>> {
    let micros = Some(seconds(row)).filter(|micros| (0..60 * SECOND).contains(micros))?;
    let minutes = Some(row.int(1)).filter(|minutes| (0..60).contains(minutes))?;
    let size = (row.int(0).clamp(-839, 839).abs() * 60 + minutes) * 60 * SECOND + micros;
    time(if row.int(0) < 0 { -size } else { size })
}

fn clock(name: &'static str, in_utc: bool) -> Definition {
    let typing = |types: &[ColumnType], digits: &str| {
        expect_count(types, 0, 1)?;
        Ok((
            vec![INT; types.len()],
            quayside_sql::parse_type(&format!("time({})", if digits.is_empty() { "0" } else { digits }))?,
        ))
    };
    define_typed(name, typing)
        .behavior(Behavior::Clock)
        .by_row(move |row| {
            let now = if in_utc { row.env().instant() } else { row.env().local_time() }.rem_euclid(DAY);
            time(now - now % calendar::tick(row.int_or(0, 0).clamp(0, 6) as u8))
        })
        .by_literals(|literals| Some(literals.first()?.clone().unwrap_or("6".to_owned())))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        clock("current_time", false).aliases(&["curtime"]).doc(
            "The time of day of `now`",
            "current_time() = date_format(now(), '%T')",
            "1",
        ),
        clock("utc_time", true).doc("The same in UTC", "utc_time() = time(utc_timestamp())", "1"),
        of_times("time", 1, ColumnType::Time, |times| time(times[0].without_date())).doc(
            "The time of day",
            "time('2024-03-09 10:20:30')",
            "10:20:30",
        ),
        of_times("timediff", 2, ColumnType::Time, difference).doc(
            "The first time less the second. It is cut to 838:59:59",
            "timediff('2024-03-09', '2024-03-10 01:30:00')",
            "-25:30:00",
        ),
        of_times("time_to_sec", 1, |_| ColumnType::Int, |times| int(times[0].without_date() / SECOND)).doc(
            "The whole seconds in a TIME",
            "time_to_sec('-25:30:00')",
            "-91800",
        ),
        ending_in_seconds("sec_to_time", 1).by_row(|row| time(seconds(row))).doc(
            "The reverse",
            "sec_to_time(3725)",
            "01:02:05",
        ),
        ending_in_seconds("maketime", 3).by_row(make).doc(
            "A TIME from hours, minutes and seconds, or NULL",
            "maketime(30, 2, 5)",
            "30:02:05",
        ),
        of_times("add_time", 2, |_| TEXT, |times| moved(times, 1)).doc(
            "A time, with or without a date, moved forward, as text",
            "add_time('2024-03-09 23:00:00', '01:30:00')",
            "2024-03-10 00:30:00",
        ),
        of_times("sub_time", 2, |_| TEXT, |times| moved(times, -1)).doc(
            "The same backward",
            "sub_time('01:00:00', '01:30:00')",
            "-00:30:00",
        ),
    ]
}
