//! Numbers as people write them, and in other bases.

use quayside_types::{ColumnType, Result, format};

use crate::conditional::as_narrow_number;
use crate::definition::{
    Definition, INT, Row, TEXT, Typing, Value, define, define_typed, expect_count, fail, int, parameters,
    text,
};

fn number_first(count: usize) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, count, count)?;
        let number = match as_narrow_number(&types[0])? {
            ColumnType::Float => ColumnType::Double,
            integer if integer.is_integer() => ColumnType::LargeInt,
            other => other,
        };
        Ok((parameters(types, &[number, INT]), TEXT))
    }
}

/// The first argument, rounded half away from zero.
fn with_places(row: Row, places: usize) -> String {
    let Some((_, scale)) = row.arguments.types[0].digits() else {
        let factor = 10_f64.powi(places.min(308) as i32);
        let rounded = Some((row.float(0) * factor).round() / factor).filter(|rounded| rounded.is_finite());
        return format!("{:.places$}", rounded.unwrap_or(row.float(0)) + 0.0);
    };
    let kept = places.min(scale.into());
    let (value, divisor) = (row.exact(0), 10_i128.pow(u32::from(scale) - kept as u32));
    let carry = if (value % divisor).abs() >= divisor - divisor / 2 { value.signum() } else { 0 };
    let mut digits = String::new();
    format::write_decimal(value / divisor + carry, kept as u8, &mut digits);
    digits + if kept == 0 && places > 0 { "." } else { "" } + &"0".repeat(places - kept)
}

fn with_commas(row: Row<'_>, places: i64) -> Option<Value<'_>> {
    let Ok(places @ 0..=1024) = usize::try_from(places) else { return fail("it takes 0 to 1024 places") };
    let mut number = with_places(row, places);
    let (start, end) = (usize::from(number.starts_with('-')), number.find('.').unwrap_or(number.len()));
    (start + 1..=end).rev().step_by(3).skip(1).for_each(|at| number.insert(at, ','));
    text(number)
}

fn abbreviated(row: Row<'_>) -> Option<Value<'_>> {
    let (mut value, mut units) = (row.float(0), ["", "K", "M", "B", "T", "Q"].as_slice());
    while value.abs() >= 1000.0 && units.len() > 1 {
        (value, units) = (value / 1000.0, &units[1..]);
    }
    let places = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    text(format!("{value:.places$}{}", units[0]))
}

fn data_size(row: Row<'_>) -> Option<Value<'_>> {
    let (count, unit) = row.text(0).split_at(row.text(0).find(char::is_alphabetic).unwrap_or(0));
    let power = ["B", "kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"].iter().position(|known| *known == unit);
    match count.parse::<f64>().ok().zip(power).map(|(count, power)| count * 1024_f64.powi(power as i32)) {
        Some(bytes) if (0.0..i128::MAX as f64).contains(&bytes) => int(bytes as i128),
        _ => fail("write a number and then B, kB, MB, GB, TB, PB, EB, ZB or YB"),
    }
}

/// Numbers have 64 bits, and a sign only in a negative base.
fn convert_base(row: Row<'_>) -> Option<Value<'_>> {
    let [from, to] = [1, 2].map(|at| Some(row.int(at).unsigned_abs()).filter(|base| (2..=36).contains(base)));
    let (from, to, written) = (from?, to?, row.text(0).trim());
    let digits =
        written.trim_start_matches(['-', '+']).chars().map_while(|digit| digit.to_digit(from as u32));
    let size = digits.fold(0_u64, |size, digit| size.saturating_mul(from).saturating_add(digit.into()));
    let bits = if written.starts_with('-') { size.wrapping_neg() } else { size };
    let is_negative = row.int(2) < 0 && (bits as i64) < 0;
    let rests = std::iter::successors(Some(if is_negative { bits.wrapping_neg() } else { bits }), |rest| {
        Some(rest / to).filter(|rest| *rest > 0)
    });
    let digits = Vec::from_iter(
        rests.filter_map(|rest| char::from_digit((rest % to) as u32, 36)).chain(is_negative.then_some('-')),
    );
    text(digits.iter().rev().map(char::to_ascii_uppercase).collect::<String>())
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define_typed("format_round", number_first(2)).by_row(|row| with_commas(row, row.int(1))).doc(
            "A number with commas, rounded to a number of places", "format_round(-1234567.25, 1)", "-1,234,567.3"),
        define_typed("money_format", number_first(1)).by_row(|row| with_commas(row, 2)).doc(
            "The same with two places", "money_format(123456)", "123,456.00"),
        define("format_number", &[ColumnType::Double], TEXT).by_row(abbreviated).doc(
            "Three digits, and K, M, B, T or Q", "format_number(45600)", "45.6K"),
        define("parse_data_size", &[TEXT], ColumnType::LargeInt).by_row(data_size).doc(
            "The bytes in a size, in powers of 1024", "parse_data_size('1.5kB')", "1536"),
        define("bin", &[INT], TEXT).by_row(|row| text(format!("{:b}", row.int(0)))).doc("A BIGINT's bits", "bin(12)", "1100"),
        define("conv", &[TEXT, INT, INT], TEXT).by_row(convert_base).doc(
            "A number of 64 bits from one base in another, or NULL for a base outside 2 to 36. A negative base has a sign", "conv('-ff', 16, -2)", "-11111111"),
    ]
}
