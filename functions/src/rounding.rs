//! `round`, `truncate`, `floor` and `ceil`, which stay exact for integers and decimals.

use quayside_types::convert::{exact_values, from_exact_values};
use quayside_types::{ColumnType, MAX_PRECISION, Result, bail, error, wide};

use crate::conditional::as_number;
use crate::definition::{Arguments, Definition, INT, Row, Typing, Value, define_typed, expect_count};

/// `variant` is the number of places, if the statement gave it as a literal or not at all.
fn typing(types: &[ColumnType], variant: &str) -> Result<Typing> {
    expect_count(types, 1, 2)?;
    let given = as_number(&types[0]);
    let places = if types.len() == 1 { Some(0) } else { variant.parse::<i64>().ok() };
    let (value, result) = match given {
        ColumnType::Float | ColumnType::Double => (ColumnType::Double, ColumnType::Double),
        ColumnType::Decimal(precision, scale) | ColumnType::WideDecimal(precision, scale) => {
            let most = if given.is_wide() { wide::MAX_PRECISION } else { MAX_PRECISION };
            let kept = places.map_or(scale, |places| places.clamp(0, scale.into()) as u8);
            (given, ColumnType::decimal((precision - scale + kept + 1).min(most), kept))
        }
        ColumnType::LargeInt => (given.clone(), given),
        _ => (given, INT),
    };
    Ok(([value, INT][..types.len()].to_vec(), result))
}

/// It gets the quotient, the remainder and the divisor, and says what to add to the quotient.
pub(crate) type Step = fn(i128, i128, i128) -> i128;

fn exact(arguments: &Arguments, step: Step) -> Result<datafusion::arrow::array::ArrayRef> {
    let [from, to] = [&arguments.types[0], &arguments.returns]
        .map(|of| of.digits().map_or(0, |(_, scale)| i64::from(scale)));
    let overflow = || error!(Invalid, "the result overflows {}", arguments.returns);
    let mut rounded = Vec::with_capacity(arguments.rows);
    for (index, value) in exact_values(&arguments.full(0)?)?.iter().enumerate() {
        let row = Row { arguments, index };
        let Some(value) = value.filter(|_| !row.is_null(row.len() - 1)) else {
            rounded.push(None);
            continue;
        };
        let places = row.int_or(1, 0).clamp(from - 38, to);
        let divisor = 10_i128.pow((from - places) as u32);
        let whole = value / divisor + step(value / divisor, value % divisor, divisor);
        rounded.push(Some(whole.checked_mul(10_i128.pow((to - places) as u32)).ok_or_else(overflow)?));
    }
    let rounded = from_exact_values(rounded.into_iter(), &arguments.returns);
    if !rounded.faults.is_empty() {
        bail!(Invalid, "{}", overflow());
    }
    Ok(rounded.array)
}

fn rounding(name: &'static str, float: fn(f64) -> f64, step: Step) -> Definition {
    let rounded_float = move |row: Row| {
        let places = row.int_or(1, 0).clamp(-308, 308) as i32;
        let (value, factor) = (row.float(0), 10_f64.powi(places.abs()));
        let rounded =
            if places < 0 { float(value / factor) * factor } else { float(value * factor) / factor };
        if rounded.is_finite() { rounded } else { value }
    };
    define_typed(name, typing)
        .by_array(move |arguments| {
            if arguments.returns.is_float() {
                arguments.map_rows(|row| Some(Value::Float(rounded_float(row))))
            } else if arguments.types[0].is_wide() {
                crate::wide::round(arguments, step)
            } else {
                exact(arguments, step)
            }
        })
        .by_literals(|literals| Some(literals.get(1)?.as_ref()?.parse::<i64>().ok()?.to_string()))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        rounding(
            "round",
            f64::round,
            |_, rest, divisor| if rest.abs() >= divisor - rest.abs() { rest.signum() } else { 0 },
        )
        .aliases(&["dround"])
        .doc(
            "Rounds halves away from zero, to a number of places that may be negative or left out",
            "round(2.345, 2)",
            "2.35",
        ),
        rounding("round_bankers", f64::round_ties_even, |whole, rest, divisor| {
            if rest.abs() + (whole & 1) > divisor - rest.abs() { rest.signum() } else { 0 }
        })
        .doc("Rounds halves to the even neighbour", "round_bankers(2.345, 2)", "2.34"),
        rounding("truncate", f64::trunc, |_, _, _| 0).doc(
            "Rounds toward zero",
            "truncate(-2.349, 2)",
            "-2.34",
        ),
        rounding("floor", f64::floor, |_, rest, _| rest.signum().min(0)).aliases(&["dfloor"]).doc(
            "Rounds down",
            "floor(-2.5)",
            "-3",
        ),
        rounding("ceil", f64::ceil, |_, rest, _| rest.signum().max(0)).aliases(&["ceiling", "dceil"]).doc(
            "Rounds up",
            "ceil(2.1)",
            "3",
        ),
    ]
}
