//! Dates as counts of days, weeks and months, and in ISO's forms.

use chrono::{Datelike, NaiveDate, Weekday};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use quayside_types::calendar::{self, DAY, SECOND};
use quayside_types::convert::convert;
use quayside_types::{ColumnType, TimeUnit, format};

use super::daily;
use crate::date_format;
use crate::definition::{
    Behavior, Definition, INT, Row, TEXT, TIME, Value, define, define_varying, fail, float, int, text,
};

/// The number of 1970-01-01. MySQL counts from 1, and gives the year 0 no leap day.
const EPOCH: i64 = 719_528;
/// The number of 0000-03-01.
const FIRST_MARCH: i64 = 60;

fn day_number(time: i64) -> i64 {
    let number = i64::from(calendar::date_of(time)) + EPOCH;
    number + i64::from(number < FIRST_MARCH)
}

fn date<'a>(days: Option<i64>) -> Option<Value<'a>> {
    days.and_then(|days| calendar::in_range(days.checked_mul(DAY)?))
        .map_or_else(|| fail("the result is out of range"), int)
}

fn from_day_number(row: Row<'_>) -> Option<Value<'_>> {
    date(row.int(0).checked_sub(EPOCH + i64::from(row.int(0) < FIRST_MARCH)))
}

fn from_day_of_year(row: Row<'_>) -> Option<Value<'_>> {
    let first = u32::try_from(row.int(0)).ok().and_then(|year| calendar::days(year, 1, 1));
    date(first.filter(|_| row.int(1) > 0).and_then(|first| i64::from(first).checked_add(row.int(1) - 1)))
}

fn from_iso(written: &str) -> Option<NaiveDate> {
    let number = |digits: &str| {
        digits.parse::<u32>().ok().filter(|_| digits.bytes().all(|digit| digit.is_ascii_digit()))
    };
    let (year, rest) = written.trim().split_at_checked(4)?;
    let (year, has_hyphens) = (number(year)? as i32, rest.starts_with('-'));
    let parts = match rest.strip_prefix('-') {
        Some(rest) => Vec::from_iter(rest.split('-')),
        None if rest.len() == 4 => {
            <[&str; 2]>::from(rest.split_at_checked(2 + usize::from(rest.starts_with('W')))?).into()
        }
        None => vec![rest],
    };
    match parts[..] {
        [""] if !has_hyphens => NaiveDate::from_yo_opt(year, 1),
        [week] | [week, _] if let Some(week) = week.strip_prefix('W').filter(|week| week.len() == 2) => {
            let day = parts.get(1).map_or(Some(1), |day| number(day))?.checked_sub(1)?;
            NaiveDate::from_isoywd_opt(year, number(week)?, Weekday::try_from(u8::try_from(day).ok()?).ok()?)
        }
        [day] if day.len() == 3 => NaiveDate::from_yo_opt(year, number(day)?),
        [month] if month.len() == 2 && has_hyphens => NaiveDate::from_ymd_opt(year, number(month)?, 1),
        [month, day] if month.len() == 2 && day.len() == 2 => {
            NaiveDate::from_ymd_opt(year, number(month)?, number(day)?)
        }
        _ => None,
    }
}

fn months_between(row: Row<'_>) -> Option<Value<'_>> {
    let [end, start] = [0, 1].map(|at| calendar::civil(row.time(at)));
    let months = f64::from((end.year() - start.year()) * 12 + end.month() as i32 - start.month() as i32);
    let are_last = [end, start].iter().all(|at| at.day() == u32::from(at.num_days_in_month()));
    let exact =
        if are_last { months } else { months + (f64::from(end.day()) - f64::from(start.day())) / 31.0 };
    float(if row.len() == 3 && !row.is_true(2) { exact } else { (exact * 1e8).round() / 1e8 })
}

fn next_day(row: Row<'_>) -> Option<Value<'_>> {
    let names = ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];
    let is_meant = |name: &&str| {
        [&name[..2], &name[..3], name].iter().any(|form| form.eq_ignore_ascii_case(row.text(1)))
    };
    let Some(wanted) = names.iter().position(is_meant) else {
        return fail("it takes a day of the week, such as MO, MON or MONDAY");
    };
    let today = i64::from(calendar::civil(row.time(0)).weekday().num_days_from_monday());
    date(Some(i64::from(calendar::date_of(row.time(0))) + (wanted as i64 - today + 6) % 7 + 1))
}

/// The months since the year 0 of YYYYMM or YYMM.
fn months_of(period: i64) -> Option<i128> {
    let (year, month) = (i128::from(period / 100), i128::from(period % 100));
    let century = match year {
        ..70 => 2000,
        70..100 => 1900,
        _ => 0,
    };
    (1..=12).contains(&month).then_some((year + century) * 12 + month - 1)
}

fn on_periods(name: &'static str, compute: fn(i64, i64) -> Option<i128>) -> Definition {
    define(name, &[INT, INT], INT).by_row(move |row| {
        let result = compute(row.int(0), row.int(1)).and_then(|result| i64::try_from(result).ok());
        result.map_or_else(|| fail("a period is written YYYYMM or YYMM"), int)
    })
}

fn since_1970(name: &'static str, micros_each: i64) -> Definition {
    define(name, &[TIME], INT).by_row(move |row| int(row.env().zone.to_instant(row.time(0)) / micros_each))
}

fn stock_format(row: Row<'_>) -> Option<Value<'_>> {
    let formats = match row.text(0).to_uppercase().as_str() {
        "DATE" => ["%m.%d.%Y", "%Y-%m-%d", "%d.%m.%Y", "%Y%m%d"],
        "DATETIME" => ["%Y-%m-%d %H.%i.%s", "%Y-%m-%d %H:%i:%s", "%Y-%m-%d %H.%i.%s", "%Y%m%d%H%i%s"],
        "TIME" => ["%h:%i:%s %p", "%H:%i:%s", "%H.%i.%s", "%H%i%s"],
        _ => return fail("it takes DATE, DATETIME or TIME"),
    };
    let region = row.text(1).to_uppercase().replace("JIS", "ISO");
    text(formats[["USA", "ISO", "EUR", "INTERNAL"].iter().position(|known| *known == region)?])
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define("to_days", &[TIME], ColumnType::Int).by_row(|row| int(day_number(row.time(0)))).doc("The number of the day, counted from the year 0", "to_days('1970-01-01')", "719528"),
        define("from_days", &[INT], ColumnType::Date).by_row(from_day_number).doc("The reverse", "from_days(719529)", "1970-01-02"),
        define("to_seconds", &[TIME], INT)
            .by_row(|row| int(day_number(row.time(0)) * 86_400 + row.time(0).rem_euclid(DAY) / SECOND))
            .doc("The seconds, counted likewise", "to_seconds('0000-01-01 00:01:00')", "86460"),
        since_1970("second_timestamp", SECOND).doc("The seconds since 1970 of a time in the session's zone, negative before", "second_timestamp('1969-12-31 23:59:00')", "-60"),
        since_1970("millisecond_timestamp", 1000).doc("The same in milliseconds", "millisecond_timestamp('1970-01-01 00:00:01.5')", "1500"),
        since_1970("microsecond_timestamp", 1).doc("The same in microseconds", "microsecond_timestamp('1970-01-01 00:00:01.5')", "1500000"),
        define("makedate", &[INT, INT], ColumnType::Date).by_row(from_day_of_year).doc("The date from a year and its day, which may run into later years", "makedate(2024, 60)", "2024-02-29"),
        define_varying("yearweek", 1, 2, &[TIME, INT], ColumnType::Int)
            .by_period(daily, |row| {
                let (year, week) = date_format::week(calendar::civil(row.time(0)).date(), row.int_or(1, 0) & 7 | 2)?;
                int(i64::from(year) * 100 + week)
            })
            .doc("The week as in `week`, after the year that it belongs to", "yearweek('2022-01-01')", "202152"),
        define("to_monday", &[TIME], ColumnType::Date)
            .by_period(daily, |row| int(if (0..4 * DAY).contains(&row.time(0)) { 0 } else { calendar::truncate(row.time(0), TimeUnit::Week)? }))
            .doc("The Monday of the week. The first days of 1970 give 1970-01-01", "to_monday('2024-03-09')", "2024-03-04"),
        define("next_day", &[TIME, TEXT], ColumnType::Date).by_row(next_day).doc("The first later date on a day of the week", "next_day('2024-03-09', 'SAT')", "2024-03-16"),
        define_varying("months_between", 2, 3, &[TIME, TIME, ColumnType::Boolean], ColumnType::Double).by_row(months_between).doc(
            "The months from the second date to the first, with 31 days to a month, to 8 places unless a third argument is false", "months_between('2024-03-10', '2024-01-09')", "2.03225806"),
        on_periods("period_add", |period, count| months_of(period).map(|months| months + i128::from(count)).map(|months| months / 12 * 100 + months % 12 + 1))
            .doc("Adds months to YYYYMM or YYMM", "period_add(202411, 3)", "202502"),
        on_periods("period_diff", |end, start| Some(months_of(end)? - months_of(start)?)).doc("The months from the second such period to the first", "period_diff(202502, 2411)", "3"),
        define("from_iso8601_date", &[TEXT], ColumnType::Date)
            .behavior(Behavior::Conversion)
            .by_row(|row| int(i64::from(from_iso(row.text(0))?.to_epoch_days()) * DAY))
            .doc("Reads a date by its month, week or day of the year, or gives NULL", "from_iso8601_date('2024-W10-6')", "2024-03-09"),
        define("to_iso8601", &[TEXT], TEXT)
            .by_array(|arguments| {
                let times = convert(&arguments.full(0)?, &TEXT, &TIME, arguments.env.casting())?.array;
                let times = times.as_primitive::<TimestampMicrosecondType>();
                arguments.map_rows(|row| {
                    let written = format::datetime(times.is_valid(row.index).then(|| times.value(row.index))?, 6);
                    let is_date = super::written_type(row.text(0)) == ColumnType::Date;
                    text(if is_date { written[..10].to_owned() } else { written.replace(' ', "T") })
                })
            })
            .doc("A date, or a time with `T` and six digits of fraction", "to_iso8601('2024-03-09 10:20:30')", "2024-03-09T10:20:30.000000"),
        define("get_format", &[TEXT, TEXT], TEXT).by_row(stock_format).doc("MySQL's format of a `DATE`, `DATETIME` or `TIME` for a region, or NULL", "get_format(DATE, 'EUR')", "%d.%m.%Y"),
    ]
}
