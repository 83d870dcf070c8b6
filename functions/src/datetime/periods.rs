//! `day_floor`, `hour_ceil` and their kind, which round a time to a whole number of periods from an origin.

use quayside_types::calendar::{self, DAY};
use quayside_types::{ColumnType, Result, TimeUnit};

use super::{declared, written_type};
use crate::definition::{Definition, INT, Row, TIME, Typing, Value, define_typed, expect_count, fail, int};
use crate::registry::Kind;

/// 0001-01-01, which was a Monday.
const USUAL_ORIGIN: i64 = -719_162 * DAY;
const EXAMPLE: &str = "2024-05-15 10:20:30.5";

/// The arguments are a time, then a period, an origin or both. `variant` has the types of those that are literals.
fn typing(types: &[ColumnType], variant: &str, keeps_date: bool) -> Result<Typing> {
    expect_count(types, 1, 3)?;
    let is_period =
        |at: usize| at == 1 && (types.len() == 3 || !types[1].is_text() && !types[1].is_temporal());
    let mut result = if keeps_date { ColumnType::Date } else { ColumnType::DateTime(Some(0)) };
    for at in (0..types.len()).filter(|&at| !is_period(at)) {
        let given = declared(variant.split(';').nth(at).unwrap_or_default(), types[at].clone())?;
        result = result.common(if given.is_temporal() { &given } else { &TIME });
    }
    Ok(((0..types.len()).map(|at| if is_period(at) { INT } else { TIME }).collect(), result))
}

fn round(row: Row<'_>, unit: TimeUnit, is_up: bool) -> Option<Value<'_>> {
    let (time, types, last) = (row.time(0), &row.arguments.types, row.len() - 1);
    let period = if types.get(1) == Some(&INT) { row.int(1) } else { 1 };
    let origin = if last > 0 && types[last] != INT { row.time(last) } else { USUAL_ORIGIN };
    if period <= 0 {
        return fail("the period must be above 0");
    }
    let after = |periods: i64| calendar::add(origin, periods.checked_mul(period)?, unit);
    // Whole units are counted towards the origin, and a month may lack its day, so this can be one off.
    let near = calendar::between(origin, time, unit).div_euclid(period);
    let mut starts = (near - 1..=near + 2).filter_map(after);
    let found =
        if is_up { starts.find(|start| *start >= time) } else { starts.rfind(|start| *start <= time) };
    found.map_or_else(|| fail("the result is out of range"), int)
}

fn rounding(name: &'static str, unit: TimeUnit, is_up: bool, result: &str) -> Definition {
    let keeps_date = !matches!(unit, TimeUnit::Second | TimeUnit::Minute | TimeUnit::Hour);
    let summary = match (unit, is_up) {
        (TimeUnit::Second, false) => "Rounds a time down to whole seconds. A period, an origin or both may follow; they are 1 and the year 1 otherwise".to_owned(),
        _ => format!("Rounds {} to whole {}s", if is_up { "up" } else { "down" }, unit.keyword().to_lowercase()),
    };
    define_typed(name, move |types, variant| typing(types, variant, keeps_date))
        .by_row(move |row| round(row, unit, is_up))
        .by_literals(|literals| {
            let of = |literal: &Option<String>| {
                literal.as_deref().map_or_else(String::new, |time| written_type(time).to_string())
            };
            Some(Vec::from_iter(literals.iter().map(of)).join(";"))
        })
        .doc(&summary, &format!("{name}('{EXAMPLE}')"), &format!("{result}.0"))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let units = [
        ("second_floor", "second_ceil", TimeUnit::Second, "2024-05-15 10:20:30", "2024-05-15 10:20:31"),
        ("minute_floor", "minute_ceil", TimeUnit::Minute, "2024-05-15 10:20:00", "2024-05-15 10:21:00"),
        ("hour_floor", "hour_ceil", TimeUnit::Hour, "2024-05-15 10:00:00", "2024-05-15 11:00:00"),
        ("day_floor", "day_ceil", TimeUnit::Day, "2024-05-15 00:00:00", "2024-05-16 00:00:00"),
        ("week_floor", "week_ceil", TimeUnit::Week, "2024-05-13 00:00:00", "2024-05-20 00:00:00"),
        ("month_floor", "month_ceil", TimeUnit::Month, "2024-05-01 00:00:00", "2024-06-01 00:00:00"),
        ("quarter_floor", "quarter_ceil", TimeUnit::Quarter, "2024-04-01 00:00:00", "2024-07-01 00:00:00"),
        ("year_floor", "year_ceil", TimeUnit::Year, "2024-01-01 00:00:00", "2025-01-01 00:00:00"),
    ];
    let both = |(floor, ceil, unit, below, above)| {
        [rounding(floor, unit, false, below), rounding(ceil, unit, true, above)]
    };
    let by_interval = [
        Definition::new("date_floor", Kind::Syntax).doc(
            "Rounds down to an `INTERVAL`",
            "date_floor('2024-05-15 10:20:30', INTERVAL 15 MINUTE)",
            "2024-05-15 10:15:00",
        ),
        Definition::new("date_ceil", Kind::Syntax).doc(
            "Rounds up to one",
            "date_ceil('2024-05-15', INTERVAL 6 MONTH)",
            "2024-07-01",
        ),
    ];
    units.into_iter().flat_map(both).chain(by_interval).collect()
}
