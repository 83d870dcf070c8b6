//! Arrays of numbers: ranges, running totals and distances.

use datafusion::arrow::array::{Array, ArrayRef};
use quayside_types::convert::exact_values;
use quayside_types::{ColumnType, Result, TimeUnit, bail, calendar};

use super::element_type;
use crate::conditional::as_narrow_number;
use crate::definition::{
    Arguments, Definition, INT, Row, TIME, Typing, Value, array_of, define, define_typed, expect_count, fail,
    float, int, list, parameters,
};

fn running_types(types: &[ColumnType], _: &str) -> Result<Typing> {
    expect_count(types, 1, 1)?;
    let element = match element_type(&types[0])? {
        nested if nested.is_nested() => bail!(Invalid, "it takes an array of numbers, not {}", types[0]),
        element => match as_narrow_number(&element)? {
            ColumnType::Decimal(_, scale) => ColumnType::Decimal(38, scale),
            integer if integer.is_integer() => integer.common(&INT),
            _ => ColumnType::Double,
        },
    };
    Ok((vec![array_of(element.clone())], array_of(element)))
}

/// A running total skips NULLs once it has begun. A difference beside one is NULL.
fn running<'a, T: Copy + Default>(
    values: impl Iterator<Item = Option<T>>,
    is_total: bool,
    combine: impl Fn(T, T) -> Option<T>,
    value: fn(T) -> Option<Value<'a>>,
) -> Option<Value<'a>> {
    let mut before = None;
    list(values.enumerate().map(|(place, next)| {
        let outcome = match (before, next) {
            (Some(before), Some(next)) => match combine(before, next) {
                None => return fail("the result overflows"),
                both => both,
            },
            _ if is_total => before.or(next),
            _ => next.filter(|_| place == 0).map(|_| T::default()),
        };
        before = if is_total { outcome } else { next };
        value(outcome?)
    }))
}

fn scan(arguments: &Arguments, is_total: bool) -> Result<ArrayRef> {
    let Some(range) = element_type(&arguments.returns)?.exact_range() else {
        let combine = |before: f64, next: f64| Some(if is_total { before + next } else { next - before });
        return arguments.map_rows(|row| running(row.floats(0)?, is_total, combine, float));
    };
    let exact = exact_values(arguments.elements(0))?;
    let combine = |before: i128, next: i128| {
        if is_total { next.checked_add(before) } else { next.checked_sub(before) }
            .filter(|value| range.contains(value))
    };
    arguments.map_rows(|row| {
        running(
            row.items(0)?.map(|item| exact.is_valid(item).then(|| exact.value(item))),
            is_total,
            combine,
            int,
        )
    })
}

/// The variant is the unit of a step between times.
fn range(row: Row<'_>) -> Option<Value<'_>> {
    let step = Some(row.int_or(2, 1)).filter(|step| *step > 0)?;
    if row.arguments.types[0] == INT {
        let (start, end) = if row.len() == 1 { (0, row.int(0)) } else { (row.int(0), row.int(1)) };
        return list((start..end).step_by(step as usize).map(int)).filter(|_| start >= 0 && end >= 0);
    }
    let unit = TimeUnit::from_keyword(&row.arguments.variant).unwrap_or(TimeUnit::Day);
    let times = std::iter::successors(Some(row.time(0)), |at| calendar::add(*at, step, unit));
    list(times.take_while(|at| *at < row.time(1)).map(int))
}

fn distance(name: &'static str, measure: fn(&mut dyn Iterator<Item = (f64, f64)>) -> f64) -> Definition {
    define(name, &vec![array_of(ColumnType::Double); 2], ColumnType::Double).by_row(move |row| {
        let (left, right) = (row.floats(0)?, row.floats(1)?);
        if row.items(0)?.len() != row.items(1)?.len()
            || left.clone().chain(right.clone()).any(|part| part.is_none())
        {
            return fail("the vectors must have the same size, and no NULL");
        }
        float(measure(&mut left.flatten().zip(right.flatten())) + 0.0)
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let range_types = |types: &[ColumnType], unit: &str| {
        expect_count(types, 1, 3)?;
        let is_time = |of: &ColumnType| of.is_temporal() || of.is_text();
        if types.len() == 1 || unit.is_empty() && !types[..2].iter().any(is_time) {
            return Ok((vec![INT; types.len()], array_of(INT)));
        }
        let wanted = parameters(types, &[TIME, TIME, INT]);
        Ok((wanted.clone(), array_of(wanted[0].clone())))
    };
    vec![
        define_typed("array_range", range_types).by_row(range).aliases(&["sequence"]).doc(
            "The numbers or times from a start up to an end, by a step that for times is an `INTERVAL`. A negative number gives NULL",
            "array_range(1, 6, 2)",
            "[1, 3, 5]",
        ),
        define_typed("array_cum_sum", running_types).by_array(|arguments| scan(arguments, true)).doc("The running totals", "array_cum_sum([1, NULL, 2])", "[1, 1, 3]"),
        define_typed("array_difference", running_types)
            .by_array(|arguments| scan(arguments, false))
            .doc("Each element less the one before it, and 0 for the first", "array_difference([1, 4, 6])", "[0, 3, 2]"),
        distance("inner_product", |pairs| pairs.map(|(a, b)| a * b).sum())
            .aliases(&["inner_product_approximate"])
            .doc("The dot product of two vectors", "inner_product([1, 2], [3, 4])", "11"),
        distance("l1_distance", |pairs| pairs.map(|(a, b)| (a - b).abs()).sum()).doc("The sum of their differences", "l1_distance([1, 2], [4, 6])", "7"),
        distance("l2_distance", |pairs| pairs.map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt())
            .aliases(&["l2_distance_approximate"])
            .doc("The straight distance between them", "l2_distance([1, 2], [4, 6])", "5"),
        distance("cosine_distance", |pairs| {
            let add = |(dot, left, right): (f64, f64, f64), (a, b): (f64, f64)| (dot + a * b, left + a * a, right + b * b);
            let (dot, left, right) = pairs.fold((0.0, 0.0, 0.0), add);
            if left == 0.0 || right == 0.0 { 2.0 } else { 1.0 - dot / (left * right).sqrt() }
        })
        .doc("1 minus the cosine of the angle between them, or 2 if one has no length", "cosine_distance([1, 0], [0, 1])", "1"),
    ]
}
