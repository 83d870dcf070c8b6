//! Mathematics on doubles, and on whole numbers. An argument outside a function's domain gives NULL, while
//! NaN and the infinities pass through as in IEEE 754.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use quayside_types::{ColumnType, Result, bail, error};

use crate::bitwise::integers;
use crate::definition::{
    Behavior, Definition, INT, Row, Typing, Value, define, define_typed, define_varying, expect_count, fail,
    float, int,
};

const DOUBLE: ColumnType = ColumnType::Double;

fn total(name: &'static str, compute: fn(f64) -> f64) -> Definition {
    define(name, &[DOUBLE], DOUBLE).by_array(move |arguments| {
        Ok(Arc::new(arguments.full(0)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(compute)))
    })
}

fn partial(name: &'static str, compute: fn(f64) -> f64, is_outside: fn(f64) -> bool) -> Definition {
    define(name, &[DOUBLE], DOUBLE).by_array(move |arguments| {
        let compute = |value| (!is_outside(value)).then(|| compute(value));
        Ok(Arc::new(arguments.full(0)?.as_primitive::<Float64Type>().unary_opt::<_, Float64Type>(compute)))
    })
}

fn logarithm(row: Row<'_>) -> Option<Value<'_>> {
    let base = if row.len() == 2 { row.float(0) } else { std::f64::consts::E };
    match row.float(row.len() - 1) {
        value if value <= 0.0 || base <= 0.0 || base == 1.0 => None,
        value => float(value.ln() / base.ln()),
    }
}

fn greatest_divisor(row: Row) -> u128 {
    let mut pair = [0, 1].map(|at| row.exact(at).unsigned_abs());
    while pair[1] != 0 {
        pair = [pair[1], pair[0] % pair[1]];
    }
    pair[0]
}

/// A function of two whole numbers. `compute` gives `None` for overflow.
fn whole(name: &'static str, compute: fn(Row) -> Option<u128>) -> Definition {
    let typing = |types: &[ColumnType], _: &str| {
        integers(types, 2).map(|(wanted, _)| (wanted.clone(), wanted[0].clone()))
    };
    define_typed(name, typing).by_row(move |row| {
        let result = &row.arguments.returns;
        let fits = |value: &i128| result.exact_range().is_some_and(|range| range.contains(value));
        let value = compute(row).and_then(|value| i128::try_from(value).ok()).filter(fits);
        Some(value.map_or_else(|| Value::Error(error!(Invalid, "the result overflows {result}")), Value::Int))
    })
}

fn bucket(row: Row<'_>) -> Option<Value<'_>> {
    let (value, low, high, count) = (row.float(0), row.float(1), row.float(2), row.int(3));
    if count <= 0 {
        return fail("the number of buckets must be above 0");
    }
    int(match value {
        _ if value < low => 0,
        _ if value >= high => i128::from(count) + 1,
        _ => (((value - low) / ((high - low) / count as f64)) as i128).min(i128::from(count) - 1) + 1,
    })
}

fn random(row: Row<'_>) -> Option<Value<'_>> {
    match row.len() {
        0 => float(rand::random()),
        _ if row.int(0) > row.int(1) => {
            Some(Value::Error(error!(Invalid, "the lower bound must come first")))
        }
        _ => int(rand::random_range(row.int(0)..=row.int(1))),
    }
}

/// Doris's values: those of libstdc++'s uniform distributions over a 64-bit Mersenne Twister.
fn uniform(row: Row<'_>) -> Option<Value<'_>> {
    let mut generator = rand_mt::Mt64::new(row.int(2) as u64);
    if row.arguments.returns == DOUBLE {
        let (low, high) = (row.float(0), row.float(1));
        let fraction = generator.next_u64() as f64 / 2_f64.powi(64);
        return if low < high {
            float(fraction * (high - low) + low)
        } else {
            fail("the lower bound must come first")
        };
    }
    let (low, high) = (row.int(0), row.int(1));
    if low >= high {
        return fail("the lower bound must come first");
    }
    // A draw that would favour some results is made again.
    let count = u128::from(high.abs_diff(low)) + 1;
    let mut draws = std::iter::repeat_with(|| u128::from(generator.next_u64()) * count);
    let draw = draws.find(|draw| draw % (1 << 64) >= (1 << 64) % count)?;
    int(i128::from(low) + (draw >> 64) as i128)
}

fn uniform_types(types: &[ColumnType], _: &str) -> Result<Typing> {
    expect_count(types, 3, 3)?;
    let is_whole = types[..2].iter().all(|bound| bound.is_integer() || *bound == ColumnType::Null);
    let bound = if is_whole { INT } else { DOUBLE };
    Ok((vec![bound.clone(), bound.clone(), INT], bound))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let random_types = |types: &[ColumnType], _: &str| match types.len() {
        0 => Ok((Vec::new(), DOUBLE)),
        2 => Ok((vec![INT; 2], INT)),
        _ => bail!(Unsupported, "it takes no arguments, or two bounds: a seed is not supported"),
    };
    vec![
        define("sign", &[DOUBLE], ColumnType::TinyInt)
            .by_row(|row| int(row.float(0).partial_cmp(&0.0)? as i8))
            .doc("-1, 0 or 1", "sign(-0.5)", "-1"),
        define("isnan", &[DOUBLE], ColumnType::Boolean).by_row(|row| int(row.float(0).is_nan())).doc(
            "Whether a float is NaN",
            "isnan(cast('nan' AS double))",
            "1",
        ),
        define("power", &[DOUBLE, DOUBLE], DOUBLE)
            .by_row(|row| float(row.float(0).powf(row.float(1))))
            .aliases(&["pow", "dpow", "fpow"])
            .doc("The first argument raised to the second, as a DOUBLE", "power(2, 10)", "1024"),
        partial("sqrt", f64::sqrt, |value| value < 0.0).aliases(&["dsqrt"]).doc(
            "The square root, or NULL below 0",
            "sqrt(6.25)",
            "2.5",
        ),
        total("cbrt", f64::cbrt).doc("The cube root", "cbrt(-8)", "-2"),
        total("exp", f64::exp).aliases(&["dexp"]).doc("e raised to the argument", "exp(0)", "1"),
        partial("ln", f64::ln, |value| value <= 0.0).aliases(&["dlog1"]).doc(
            "The natural logarithm, or NULL from 0 down",
            "ln(0)",
            "NULL",
        ),
        partial("log2", f64::log2, |value| value <= 0.0).doc("The logarithm to base 2", "log2(32)", "5"),
        partial("log10", f64::log10, |value| value <= 0.0).aliases(&["dlog10"]).doc(
            "The logarithm to base 10",
            "log10(1000)",
            "3",
        ),
        define_varying("log", 1, 2, &[DOUBLE], DOUBLE).by_row(logarithm).doc(
            "`log(base, x)`, or with one argument `ln`. NULL unless both are above 0 and the base \
                 is not 1",
            "log(4, 16)",
            "2",
        ),
        define("pi", &[], DOUBLE).by_row(|_| float(std::f64::consts::PI)).doc(
            "π",
            "pi()",
            "3.141592653589793",
        ),
        define("e", &[], DOUBLE).by_row(|_| float(std::f64::consts::E)).doc("Euler's number", "e()", "2.718281828459045"),
        define("isinf", &[DOUBLE], ColumnType::Boolean).by_row(|row| int(row.float(0).is_infinite())).doc("Whether a float is infinite", "isinf(exp(1000))", "1"),
        define("signbit", &[DOUBLE], ColumnType::Boolean).by_row(|row| int(row.float(0).is_sign_negative())).doc("Whether a float has a minus sign", "signbit(-2)", "1"),
        total("even", |value| (value.abs() / 2.0).ceil().copysign(value) * 2.0).doc("The next even number away from zero", "even(-2.1)", "-4"),
        define("fmod", &[DOUBLE, DOUBLE], DOUBLE)
            .by_row(|row| float(row.float(0) % Some(row.float(1)).filter(|divisor| *divisor != 0.0)?))
            .doc("`mod` of doubles", "fmod(7.5, 2)", "1.5"),
        define("width_bucket", &[DOUBLE, DOUBLE, DOUBLE, INT], INT).by_row(bucket).doc(
            "Which of n equal parts of a range holds a value, from 1. It is 0 below the range, and n + 1 from its end", "width_bucket(35, 0, 100, 10)", "4"),
        define("normal_cdf", &[DOUBLE, DOUBLE, DOUBLE], DOUBLE)
            .by_row(|row| {
                let deviation = Some(row.float(1)).filter(|deviation| *deviation > 0.0)?;
                float((libm::erf((row.float(2) - row.float(0)) / (deviation * std::f64::consts::SQRT_2)) + 1.0) / 2.0)
            })
            .doc("`normal_cdf(mean, deviation, x)`, the share of a normal distribution up to x", "round(normal_cdf(0, 1, 1), 4)", "0.8413"),
        total("sec", |angle| angle.cos().recip()).doc("The secant", "sec(0)", "1"),
        total("csc", |angle| angle.sin().recip()).doc("The cosecant", "csc(pi() / 2)", "1"),
        total("degrees", f64::to_degrees).doc("Radians as degrees", "degrees(pi())", "180"),
        total("radians", f64::to_radians).doc("Degrees as radians", "round(radians(90), 4)", "1.5708"),
        total("sin", f64::sin).doc("The sine of an angle in radians", "sin(pi() / 2)", "1"),
        total("cos", f64::cos).doc("The cosine", "cos(pi())", "-1"),
        total("tan", f64::tan).doc("The tangent", "round(tan(1), 4)", "1.5574"),
        total("cot", |angle| angle.tan().recip()).doc("The cotangent", "round(cot(1), 4)", "0.6421"),
        partial("asin", f64::asin, |value| value.abs() > 1.0).doc(
            "The inverse sine, or NULL outside -1 to 1",
            "round(asin(1), 4)",
            "1.5708",
        ),
        partial("acos", f64::acos, |value| value.abs() > 1.0).doc(
            "The inverse cosine, or NULL outside -1 to 1",
            "acos(2)",
            "NULL",
        ),
        define_varying("atan", 1, 2, &[DOUBLE], DOUBLE)
            .by_row(|row| {
                float(if row.len() == 1 { row.float(0).atan() } else { row.float(0).atan2(row.float(1)) })
            })
            .doc("The inverse tangent, or with two arguments `atan2`", "round(atan(1), 4)", "0.7854"),
        define("atan2", &[DOUBLE, DOUBLE], DOUBLE).by_row(|row| float(row.float(0).atan2(row.float(1)))).doc(
            "`atan2(y, x)`, the angle of a point",
            "degrees(atan2(1, 0))",
            "90",
        ),
        total("sinh", f64::sinh).doc("The hyperbolic sine", "round(sinh(1), 4)", "1.1752"),
        total("cosh", f64::cosh).doc("The hyperbolic cosine", "cosh(0)", "1"),
        total("tanh", f64::tanh).doc("The hyperbolic tangent", "round(tanh(1), 4)", "0.7616"),
        total("asinh", f64::asinh).doc("The inverse of `sinh`", "round(asinh(1), 4)", "0.8814"),
        partial("acosh", f64::acosh, |value| value < 1.0).doc(
            "The inverse of `cosh`, or NULL below 1",
            "acosh(0.5)",
            "NULL",
        ),
        partial("atanh", f64::atanh, |value| value.abs() >= 1.0).doc(
            "The inverse of `tanh`, or NULL from ±1 outward",
            "atanh(1)",
            "NULL",
        ),
        define("factorial", &[INT], INT)
            .by_row(|row| int((1..=Some(row.int(0)).filter(|n| (0..=20).contains(n))?).product::<i64>()))
            .doc("The factorial, or NULL outside 0 to 20", "factorial(5)", "120"),
        whole("gcd", |row| Some(greatest_divisor(row))).doc(
            "The greatest common divisor",
            "gcd(-12, 18)",
            "6",
        ),
        whole("lcm", |row| {
            (row.exact(0).unsigned_abs() / greatest_divisor(row).max(1))
                .checked_mul(row.exact(1).unsigned_abs())
        })
        .doc("The least common multiple", "lcm(4, 6)", "12"),
        define_typed("rand", random_types)
            .behavior(Behavior::Volatile)
            .by_row(random)
            .aliases(&["random"])
            .doc(
                "A random DOUBLE from 0 to 1, or an integer from one bound to another. A seed is \
                 refused",
                "rand(1, 6) BETWEEN 1 AND 6",
                "1",
            ),
        define_typed("uniform", uniform_types).by_row(uniform).doc(
            "The random number between two bounds that a seed gives. It is whole if both bounds are",
            "uniform(0, 1000, 2)",
            "904",
        ),
    ]
}
