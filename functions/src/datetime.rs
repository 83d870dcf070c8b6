//! Date and time functions. The clock and epoch ones depend on the statement's time zone.

pub(crate) mod day_numbers;
mod epoch;
mod intervals;
pub(crate) mod periods;
pub(crate) mod time_of_day;

use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use quayside_types::calendar::{self, DAY, SECOND};
use quayside_types::convert::convert;
use quayside_types::{ColumnType, Result, TimeUnit, Zone, bail, error};

use self::epoch::{epoch_type, from_epoch, from_unixtime, local, unconverted, unix_timestamp};
use self::intervals::{are_instants, arithmetic, compound_interval, elapsed, is_in_days};
use crate::definition::{
    Behavior, Definition, INT, Row, TEXT, TIME, Typing, define, define_typed, define_varying, expect_count,
    int, parameters, text,
};
use crate::registry::Kind;
use crate::{Env, call, date_format};

/// The time that the examples of adding and subtracting start from.
const EXAMPLE: &str = "2024-03-15 10:00:00";

fn unit(name: &str) -> Result<TimeUnit> {
    TimeUnit::from_keyword(name).ok_or_else(|| error!(Invalid, "'{name}' is not a unit of time"))
}

/// The type that a literal argument decided, or else `default`.
fn declared(variant: &str, default: ColumnType) -> Result<ColumnType> {
    if variant.is_empty() { Ok(default) } else { quayside_sql::parse_type(variant) }
}

/// Takes a time and then `others`, and gives a time of the same type.
fn keeps_type(
    others: &'static [ColumnType],
    keeps_date: bool,
) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, 1 + others.len(), 1 + others.len())?;
        let wanted = parameters(types, &[&[TIME], others].concat());
        let result =
            if keeps_date && types[0] == ColumnType::Date { ColumnType::Date } else { wanted[0].clone() };
        Ok((wanted, result))
    }
}

fn part(name: &'static str, extract: fn(NaiveDateTime) -> i64) -> Definition {
    let period = match name {
        "minute" => 60 * SECOND,
        "hour" => 3600 * SECOND,
        _ => DAY,
    };
    // A TIME's hours go past 23, and it has no sign in its parts.
    let is_duration = move |of: &ColumnType| period < DAY && matches!(of, ColumnType::Time(_));
    let typing = move |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        Ok((
            if is_duration(&types[0]) { types.to_vec() } else { parameters(types, &[TIME]) },
            ColumnType::Int,
        ))
    };
    define_typed(name, typing).by_period(
        move |_| Some(period),
        move |row| match is_duration(&row.arguments.types[0]) {
            true if name == "hour" => int(row.time(0).abs() / period),
            true => int(row.time(0).abs() / period % 60),
            false => int(extract(calendar::civil(row.time(0)))),
        },
    )
}

fn daily(_: Row) -> Option<i64> {
    Some(DAY)
}

/// How long `date_trunc` keeps giving one result, at the least.
fn period_of_truncation(row: Row) -> Option<i64> {
    match TimeUnit::from_keyword(row.text(usize::from(row.arguments.types[0] != TEXT)))? {
        TimeUnit::Microsecond | TimeUnit::Millisecond | TimeUnit::Second => None,
        TimeUnit::Minute => Some(60 * SECOND),
        TimeUnit::Hour => Some(3600 * SECOND),
        _ => Some(DAY),
    }
}

/// A day, if `date_format` has only codes that print a part of the date.
fn period_of_format(row: Row) -> Option<i64> {
    let is_of_date = |rest: &str| rest.starts_with(|code| "YymcMbdeDjWaw".contains(code));
    row.text(1).split('%').skip(1).all(is_of_date).then_some(DAY)
}

/// The type that a time written as a literal has: a DATE, or a DATETIME with the digits that it shows.
fn written_type(written: &str) -> ColumnType {
    let numbers: Vec<&str> =
        written.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    match numbers[..] {
        [packed] if packed.len() <= 8 => ColumnType::Date,
        [first, _, _] if first.len() <= 4 => ColumnType::Date,
        _ => {
            // A point can also separate the parts of a date.
            let follows_seconds = |whole: &str| whole.bytes().filter(u8::is_ascii_digit).count() > 6;
            let parts = written.rsplit_once('.').filter(|(whole, _)| follows_seconds(whole));
            let fraction = parts.map_or("", |(_, fraction)| fraction);
            ColumnType::DateTime(Some(fraction.bytes().take_while(u8::is_ascii_digit).count().min(6) as u8))
        }
    }
}

/// `extract` gets the microseconds past the minute. Unlike `hour` and `minute`, these also read text that is
/// only a time of day, as in Doris.
fn part_of_minute(name: &'static str, extract: fn(i64) -> i64) -> Definition {
    let typing = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        Ok((
            parameters(
                types,
                &[if types[0].is_text() || matches!(types[0], ColumnType::Time(_)) { TEXT } else { TIME }],
            ),
            ColumnType::Int,
        ))
    };
    define_typed(name, typing).behavior(Behavior::Conversion).by_array(move |arguments| {
        let times = convert(&arguments.full(0)?, &arguments.types[0], &TIME, arguments.env.casting())?.array;
        let times = times.as_primitive::<TimestampMicrosecondType>();
        arguments.map_rows(|row| {
            let written = if arguments.types[0] == TEXT {
                time_of_day::parse(row.text(0)).map(|(micros, _)| micros.abs() % (60 * SECOND))
            } else {
                None
            };
            let of_time =
                || times.is_valid(row.index).then(|| times.value(row.index).rem_euclid(60 * SECOND));
            int(extract(written.or_else(of_time)?))
        })
    })
}

/// Puts a call's type in its name. The type follows from a DATETIME's digits, which the optimizer may forget.
fn fix_type(expr: Expr, schema: &DFSchema, env: Env) -> Result<Expr> {
    Ok(match (expr.get_type(schema), expr) {
        (Ok(result), Expr::ScalarFunction(function)) if !function.name().contains(':') => {
            call(&format!("{}:{}", function.name(), ColumnType::of_arrow(&result)), function.args, env)
        }
        (_, expr) => expr,
    })
}

fn clock(name: &'static str, default: ColumnType, in_utc: bool) -> Definition {
    let typing = move |types: &[ColumnType], variant: &str| {
        expect_count(types, 0, usize::from(default != ColumnType::Date))?;
        Ok((parameters(types, &[INT]), declared(variant, default.clone())?))
    };
    define_typed(name, typing)
        .behavior(Behavior::Clock)
        .by_row(move |row| {
            let now = if in_utc { row.env().instant() } else { row.env().local_time() };
            let digits =
                if let ColumnType::DateTime(Some(digits)) = row.arguments.returns { digits } else { 0 };
            int(now - now % calendar::tick(digits))
        })
        .by_literals(|literals| Some(format!("datetime({})", literals.first()?.as_deref().unwrap_or("6"))))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let parsing = |types: &[ColumnType], variant: &str| {
        Ok((expect_count(types, 2, 2).map(|()| vec![TEXT; 2])?, declared(variant, TIME)?))
    };
    let epoch_types = |types: &[ColumnType], variant: &str| {
        let (wanted, result) = match types {
            [] => (TIME, INT),
            [instant @ ColumnType::TimestampTz(_)] => (instant.clone(), epoch_type(instant)),
            [time] => (TIME, epoch_type(time)),
            [_, _] => (TEXT, epoch_type(&TEXT)),
            _ => bail!(Invalid, "it takes 0 to 2 arguments, not {}", types.len()),
        };
        Ok((parameters(types, &[wanted]), declared(variant, result)?))
    };
    let seconds_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 2)?;
        let has_fraction = types[0].is_number() && !types[0].is_integer();
        Ok((parameters(types, &[if has_fraction { ColumnType::Decimal(18, 6) } else { INT }, TEXT]), TEXT))
    };
    let truncation = |types: &[ColumnType], variant: &str| match types {
        // Doris takes the unit first too.
        [first, second] if !variant.is_empty() || first.is_text() && second.is_temporal() => {
            keeps_type(&[TEXT], true)(&[second.clone(), first.clone()], variant)
                .map(|(wanted, result)| (vec![TEXT, wanted[0].clone()], result))
        }
        _ => keeps_type(&[TEXT], true)(types, variant),
    };
    let mut all = vec![
        clock("now", ColumnType::DateTime(Some(0)), false)
            .aliases(&["current_timestamp", "localtime", "localtimestamp"])
            .doc(
                "When the statement started, in the session's zone, with 0 to 6 digits of fraction",
                "length(now(3))",
                "23",
            ),
        clock("utc_timestamp", ColumnType::DateTime(Some(0)), true).doc(
            "`now` in UTC",
            "utc_timestamp() = now()",
            "1",
        ),
        clock("curdate", ColumnType::Date, false).aliases(&["current_date"]).doc(
            "The date of `now`",
            "curdate() = date(now())",
            "1",
        ),
        clock("utc_date", ColumnType::Date, true).doc(
            "The date of `now` in UTC",
            "utc_date() = date(utc_timestamp())",
            "1",
        ),
        define_typed("str_to_date", parsing)
            .behavior(Behavior::Conversion)
            .by_row(|row| int(date_format::parse(row.text(0), row.text(1), row.env().checked)?))
            .by_literals(|literals| {
                Some(date_format::result_of_parsing(literals.get(1)?.as_ref()?).to_string())
            })
            .doc(
                "Reads a time by MySQL's `%` codes, or gives NULL. A literal format with no time of \
                 day gives a DATE. Text after the format is ignored, but a strict load allows only a \
                 time after a date",
                "str_to_date('9 Mar 2024', '%e %b %Y')",
                "2024-03-09",
            ),
        define("date_format", &[TIME, TEXT], TEXT)
            .by_period(period_of_format, |row| text(date_format::print(row.time(0), row.text(1))?))
            .doc("Prints a time by MySQL's `%` codes", "date_format('2024-03-09', '%d/%m/%y')", "09/03/24"),
        define("date", &[ColumnType::Date], ColumnType::Date)
            .behavior(Behavior::Cast)
            .by_array(|arguments| arguments.full(0))
            .aliases(&["to_date", "datev2", "to_datev2"])
            .doc("The date of a time", "date('2024-03-09 10:20:30')", "2024-03-09"),
        define_typed("timestamp", keeps_type(&[], false)).by_array(|arguments| arguments.full(0)).doc(
            "The argument as a DATETIME",
            "timestamp('2024-03-09')",
            "2024-03-09 00:00:00",
        ),
        define_typed("from_unixtime", seconds_types)
            .behavior(Behavior::Conversion)
            .by_row(from_unixtime)
            .doc(
                "Seconds since 1970 as text in the session's zone, with an optional format. A \
                 number's fraction is kept",
                "from_unixtime(86400.5)",
                "1970-01-02 00:00:00.500000",
            ),
        define_typed("unix_timestamp", epoch_types)
            .behavior(Behavior::Clock)
            .by_row(unix_timestamp)
            .by_literals(|literals| match literals {
                [Some(time)] => Some(epoch_type(&written_type(time)).to_string()),
                _ => None,
            })
            .overloaded(fix_type)
            .doc(
                "The seconds since 1970, or 0 before, of now, a time, or text and its format. A \
                 DECIMAL where there can be a fraction",
                "unix_timestamp('1970-01-02 00:00:00.25')",
                "86400.25",
            ),
        from_epoch("from_second", SECOND, 0).doc(
            "Seconds since 1970 as a DATETIME in the session's zone",
            "from_second(90)",
            "1970-01-01 00:01:30",
        ),
        from_epoch("from_millisecond", 1000, 3).doc(
            "The same for milliseconds",
            "from_millisecond(1500)",
            "1970-01-01 00:00:01.500",
        ),
        from_epoch("from_microsecond", 1, 6).doc(
            "The same for microseconds",
            "from_microsecond(1500)",
            "1970-01-01 00:00:00.001500",
        ),
        part("year", |at| at.year().into()).doc("The year", "year('2024-03-09')", "2024"),
        part("quarter", |at| at.quarter().into()).doc("The quarter, from 1", "quarter('2024-03-09')", "1"),
        part("month", |at| at.month().into()).doc("The month, from 1", "month('2024-03-09')", "3"),
        part("day", |at| at.day().into()).aliases(&["dayofmonth"]).doc(
            "The day of the month",
            "day('2024-03-09')",
            "9",
        ),
        part("dayofyear", |at| at.ordinal().into()).doc(
            "The day of the year, from 1",
            "dayofyear('2024-03-09')",
            "69",
        ),
        part("dayofweek", |at| at.weekday().number_from_sunday().into()).doc(
            "The day of the week, with Sunday as 1",
            "dayofweek('2024-03-09')",
            "7",
        ),
        part("weekday", |at| at.weekday().num_days_from_monday().into()).doc(
            "The day of the week, with Monday as 0",
            "weekday('2024-03-09')",
            "5",
        ),
        part("weekofyear", |at| at.iso_week().week().into()).doc(
            "The ISO week",
            "weekofyear('2024-03-09')",
            "10",
        ),
        part("year_of_week", |at| at.iso_week().year().into()).aliases(&["yow"]).doc(
            "The year of the ISO week",
            "year_of_week('2021-01-02')",
            "2020",
        ),
        part("century", |at| ((at.year() + 99) / 100).into()).doc(
            "The century, which ends with its hundredth year",
            "century('2000-03-09')",
            "20",
        ),
        part("hour", |at| at.hour().into()).doc("The hour", "hour('2024-03-09 10:20:30')", "10"),
        part("minute", |at| at.minute().into()).doc("The minute", "minute('2024-03-09 10:20:30')", "20"),
        part_of_minute("second", |micros| micros / SECOND).doc(
            "The whole seconds of a time, or of text that is a time of day",
            "second('10:20:30.5')",
            "30",
        ),
        part_of_minute("microsecond", |micros| micros % SECOND).doc(
            "The fraction in microseconds, likewise",
            "microsecond('10:20:30.5')",
            "500000",
        ),
        Definition::new("extract", Kind::Syntax).doc(
            "The function that the unit names",
            "extract(MONTH FROM '2024-03-09')",
            "3",
        ),
        define("monthname", &[TIME], TEXT)
            .by_period(daily, |row| text(date_format::print(row.time(0), "%M")?))
            .doc("The month in English", "monthname('2024-03-09')", "March"),
        define("dayname", &[TIME], TEXT)
            .by_period(daily, |row| text(date_format::print(row.time(0), "%W")?))
            .doc("The day of the week in English", "dayname('2024-03-09')", "Saturday"),
        define_varying("week", 1, 2, &[TIME, INT], ColumnType::Int)
            .by_period(daily, |row| {
                int(date_format::week(calendar::civil(row.time(0)).date(), row.int_or(1, 0))?.1)
            })
            .doc("The week in one of MySQL's modes, by default 0", "week('2024-03-09')", "9"),
        define("last_day", &[TIME], ColumnType::Date)
            .by_period(daily, |row| {
                let at = calendar::civil(row.time(0));
                int(row.time(0) + (i64::from(at.num_days_in_month()) - i64::from(at.day())) * DAY)
            })
            .doc("The last date of the month", "last_day('2024-02-09')", "2024-02-29"),
        define_typed("date_trunc", truncation)
            .by_period(period_of_truncation, |row| {
                let (time, name) = if row.arguments.types[0] == TEXT { (1, 0) } else { (0, 1) };
                row.with_compiled(name, unit, |unit| int(calendar::truncate(row.time(time), *unit)?))
            })
            .by_literals(|literals| {
                TimeUnit::from_keyword(literals.first()?.as_ref()?).map(|_| "unit_first".to_owned())
            })
            .doc(
                "The start of the unit that holds a time, with the arguments in either order. Weeks \
                 start on Monday",
                "date_trunc('hour', '2024-03-09 10:20:30')",
                "2024-03-09 10:00:00",
            ),
        Definition::new("timestampadd", Kind::Syntax).doc(
            "Adds a number of units. A day that the month lacks becomes its last",
            "timestampadd(MONTH, 1, '2024-01-31')",
            "2024-02-29",
        ),
        define_typed("timestampdiff", |types: &[ColumnType], variant: &str| {
            expect_count(types, 3, 3)?;
            let of_instants = variant == "clock" && are_instants(&types[1..]);
            Ok((
                if of_instants {
                    [&[TEXT], &types[1..]].concat()
                } else {
                    parameters(types, &[TEXT, TIME, TIME])
                },
                INT,
            ))
        })
        .by_row(|row| row.with_compiled(0, unit, |unit| int(elapsed(row.time(1), row.time(2), *unit))))
        .by_literals(|literals| {
            let unit = TimeUnit::from_keyword(literals.first()?.as_ref()?)?;
            (!is_in_days(unit)).then(|| "clock".to_owned())
        })
        .doc(
            "The whole units from the first time to the second. A month that lacks the starting \
                 day is whole on its last",
            "timestampdiff(MONTH, '2024-01-31', '2024-02-29')",
            "1",
        ),
        define("datediff", &[TIME, TIME], ColumnType::Int)
            .by_row(|row| int(calendar::date_of(row.time(0)) - calendar::date_of(row.time(1))))
            .doc(
                "The days from the second date to the first",
                "datediff('2024-03-09', '2024-03-08 23:00:00')",
                "1",
            ),
        define_typed("convert_tz", keeps_type(&[TEXT, TEXT], false))
            .behavior(Behavior::Conversion)
            .by_row(|row| {
                let [from, to] = [1, 2].map(|at| Zone::from_bytes(row.text(at).as_bytes()));
                int(to?.to_local(from?.to_instant(row.time(0))))
            })
            .doc(
                "A time in one zone as it is in another, or NULL for an unknown zone",
                "convert_tz('2024-03-09 10:00:00', 'UTC', 'Asia/Tokyo')",
                "2024-03-09 19:00:00",
            ),
        // The seconds in a value such as `'1 02:30'` of the unit DAY_MINUTE, or else its months or microseconds.
        define("__interval", &[TEXT], INT).by_row(compound_interval),
        // These three are from Doris's oldest load syntax.
        define("strftime", &[TEXT, INT], TEXT)
            .by_row(|row| {
                let format = row.text(0).replace("%M", "%i");
                text(date_format::print(local(row, row.int(1), SECOND)?, &format)?)
            })
            .doc(
                "`from_unixtime` with the format first, where `%M` is minutes",
                "strftime('%H:%M', 3660)",
                "01:01",
            ),
        define("time_format", &[TEXT, TEXT, TEXT], TEXT)
            .by_row(|row| {
                let [output, input] = [0, 1].map(|at| row.text(at).replace("%M", "%i"));
                match date_format::parse(row.text(2), &input, row.env().checked) {
                    Some(at) => text(date_format::print(at, &output)?),
                    None => unconverted(row, 2),
                }
            })
            .doc(
                "Prints in the first format a time that is written in the second",
                "time_format('%Y', '%d.%m.%Y', '09.03.2024')",
                "2024",
            ),
        define("alignment_timestamp", &[TEXT, INT], INT)
            .by_row(|row| {
                row.with_compiled(0, unit, |unit| {
                    int(row
                        .env()
                        .zone
                        .to_instant(calendar::truncate(local(row, row.int(1), SECOND)?, *unit)?)
                        / SECOND)
                })
            })
            .doc(
                "Seconds since 1970, moved back to the start of a unit",
                "alignment_timestamp('hour', 3660)",
                "3600",
            ),
    ];
    let units = [
        (
            ["microseconds_add", "microseconds_sub", "microseconds_diff"],
            TimeUnit::Microsecond,
            "2024-03-15 10:00:00.000001",
        ),
        (
            ["milliseconds_add", "milliseconds_sub", "milliseconds_diff"],
            TimeUnit::Millisecond,
            "2024-03-15 10:00:00.001000",
        ),
        (["seconds_add", "seconds_sub", "seconds_diff"], TimeUnit::Second, "2024-03-15 10:00:01"),
        (["minutes_add", "minutes_sub", "minutes_diff"], TimeUnit::Minute, "2024-03-15 10:01:00"),
        (["hours_add", "hours_sub", "hours_diff"], TimeUnit::Hour, "2024-03-15 11:00:00"),
        (["days_add", "days_sub", "days_diff"], TimeUnit::Day, "2024-03-16 10:00:00"),
        (["weeks_add", "weeks_sub", "weeks_diff"], TimeUnit::Week, "2024-03-22 10:00:00"),
        (["months_add", "months_sub", "months_diff"], TimeUnit::Month, "2024-04-15 10:00:00"),
        (["quarters_add", "quarters_sub", "quarters_diff"], TimeUnit::Quarter, "2024-06-15 10:00:00"),
        (["years_add", "years_sub", "years_diff"], TimeUnit::Year, "2025-03-15 10:00:00"),
    ];
    all.extend(units.into_iter().flat_map(|(names, unit, later)| arithmetic(names, unit, later)));
    all
}
