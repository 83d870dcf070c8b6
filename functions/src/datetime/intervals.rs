//! Adding intervals to times, and counting those between two.

use quayside_types::calendar::{self, SECOND};
use quayside_types::{ColumnType, TimeUnit, error, format};

use super::{EXAMPLE, declared, keeps_type, written_type};
use crate::definition::{Definition, INT, Row, TIME, Value, define_typed, expect_count, int, parameters};

pub(super) fn is_in_days(unit: TimeUnit) -> bool {
    matches!(unit, TimeUnit::Day | TimeUnit::Week | TimeUnit::Month | TimeUnit::Quarter | TimeUnit::Year)
}

pub(super) fn are_instants(types: &[ColumnType]) -> bool {
    types.iter().all(|of| matches!(of, ColumnType::TimestampTz(_)))
}

/// `<unit>s_add`, `<unit>s_sub` and `<unit>s_diff`. `later` is one unit after [`EXAMPLE`].
pub(super) fn arithmetic(
    [add, subtract, difference]: [&'static str; 3],
    unit: TimeUnit,
    later: &str,
) -> [Definition; 3] {
    let has_fraction = matches!(unit, TimeUnit::Microsecond | TimeUnit::Millisecond);
    let whole_days = is_in_days(unit);
    let typing = move |types: &[ColumnType], variant: &str| {
        expect_count(types, 2, 2)?;
        let time = declared(variant, types[0].clone())?;
        // An hour that the clocks repeat or skip still lasts an hour.
        if !whole_days && let ColumnType::TimestampTz(digits) = time {
            return Ok((
                vec![time, INT],
                ColumnType::TimestampTz(if has_fraction { Some(6) } else { digits }),
            ));
        }
        let (wanted, result) = keeps_type(&[INT], whole_days)(&[time, INT], "")?;
        Ok((wanted, if has_fraction { ColumnType::DateTime(Some(6)) } else { result }))
    };
    let shift = |name, sign: i64| {
        let shifted = move |row: Row| calendar::add(row.time(0), row.int(1).checked_mul(sign)?, unit);
        define_typed(name, typing)
            .by_row(move |row| {
                Some(shifted(row).map_or_else(|| out_of_range(row), |at| Value::Int(at.into())))
            })
            .by_literals(|literals| Some(written_type(literals.first()?.as_ref()?).to_string()))
    };
    let units = format!("{}s", unit.keyword().to_lowercase());
    let note = if whole_days { ". A DATE stays a DATE" } else { "" };
    let start = format!("{EXAMPLE}{}", if has_fraction { ".000000" } else { "" });
    let aliases: [&[&str]; 2] = match unit {
        TimeUnit::Day => [&["date_add", "adddate"], &["date_sub", "subdate"]],
        TimeUnit::Month => [&["add_months"], &[]],
        _ => [&[], &[]],
    };
    let interval = if unit == TimeUnit::Day { ", or an `INTERVAL`" } else { "" };
    [
        shift(add, 1).aliases(aliases[0]).doc(
            &format!("Adds {units}{interval}{note}. Leaving the years 0 to 9999 is an error"),
            &format!("{add}('{EXAMPLE}', 1)"),
            later,
        ),
        shift(subtract, -1).aliases(aliases[1]).doc(
            &format!("Subtracts {units}{interval}"),
            &format!("{subtract}('{later}', 1)"),
            &start,
        ),
        define_typed(difference, move |types: &[ColumnType], _: &str| {
            expect_count(types, 2, 2)?;
            Ok((
                if !whole_days && are_instants(types) {
                    types.to_vec()
                } else {
                    parameters(types, &[TIME, TIME])
                },
                INT,
            ))
        })
        .by_row(move |row| int(calendar::between(row.time(1), row.time(0), unit)))
        .doc(
            &format!("The whole {units} from the second time to the first"),
            &format!("{difference}('{later}', '{EXAMPLE}')"),
            "1",
        ),
    ]
}

pub(super) fn out_of_range<'a>(row: Row) -> Value<'a> {
    let start = format::datetime(row.time(0), 0);
    Value::Error(error!(DataQuality, "the result for {start} and {} is out of range", row.int(1)))
}

/// The whole units from `start` to `end`. A month is whole on its last day too, if it lacks the day of `start`.
pub(super) fn elapsed(start: i64, end: i64, unit: TimeUnit) -> i64 {
    if end < start {
        return -elapsed(end, start, unit);
    }
    let whole = calendar::between(start, end, unit);
    whole + i64::from(calendar::add(start, whole + 1, unit).is_some_and(|next| next <= end))
}

pub(super) fn compound_interval(row: Row<'_>) -> Option<Value<'_>> {
    const UNITS: [(&str, i64); 7] = [
        ("YEAR", 12),
        ("MONTH", 1),
        ("DAY", 86_400),
        ("HOUR", 3600),
        ("MINUTE", 60),
        ("SECOND", 1),
        ("MICROSECOND", 1),
    ];
    let (largest, smallest) = row.arguments.variant.split_once('_')?;
    let [first, last] = [largest, smallest].map(|unit| UNITS.iter().position(|(name, _)| *name == unit));
    let (written, units) = (row.text(0).trim(), UNITS.get(first?..=last?)?);
    let numbers = Vec::from_iter(
        written.split(|character: char| !character.is_ascii_digit()).filter(|part| !part.is_empty()),
    );
    // Where parts are left out, they are the largest.
    let term = |(digits, (unit, size)): (&&str, &(&str, i64))| match *unit {
        "MICROSECOND" => format!("{digits:0<6.6}").parse().ok(),
        _ => {
            digits.parse::<i64>().ok()?.checked_mul(size * if smallest == "MICROSECOND" { SECOND } else { 1 })
        }
    };
    let total = numbers
        .iter()
        .rev()
        .zip(units.iter().rev())
        .try_fold(0_i64, |total, part| total.checked_add(term(part)?));
    match total.filter(|_| (1..=units.len()).contains(&numbers.len())) {
        Some(total) => int(if written.starts_with('-') { -total } else { total }),
        None => crate::definition::fail(format!(
            "'{}' is not an interval of {}",
            quayside_types::excerpt(written.as_bytes(), 80),
            row.arguments.variant
        )),
    }
}
