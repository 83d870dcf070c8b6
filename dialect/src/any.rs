//! A comparison with `ANY` of an array.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};
use quayside_sql::build::{self, binary, call, literal_text, number};
use quayside_types::{ColumnType, json, parse};

use crate::rewrite::cast;

/// DataFusion's own passes over NULL elements, compares a NULL even with no elements, and cannot look for a number
/// among those of another type.
pub(crate) fn of_array(any: Expr) -> Expr {
    let Expr::AnyOp { left, compare_op, right, .. } = &any else { return any };
    let (value, array) = (Expr::clone(left), Expr::clone(right));
    if *compare_op != BinaryOperator::Eq {
        return with_nulls(any, array);
    }
    match listed(&array).or_else(|| bound_numbers(&array)) {
        Some(list) if list.is_empty() => Expr::value(Value::Boolean(false)),
        Some(list) => Expr::InList { expr: value.into(), list, negated: false },
        None if matches!(array, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            || cast_parts(&array).is_some_and(|(_, target)| target == "numeric[]") =>
        {
            with_nulls(contains(array.clone(), value), array)
        }
        None => with_nulls(any, array),
    }
}

/// The elements of an array that is written out.
fn listed(array: &Expr) -> Option<Vec<Expr>> {
    if let Some(Expr::Array(array)) = build::postgres_array(array) {
        return Some(array.elem);
    }
    build::call_parts(array)
        .filter(|(name, _)| name.trim_matches('`') == "array")
        .map(|(_, elements)| elements)
}

fn cast_parts(expr: &Expr) -> Option<(Expr, String)> {
    let (name, mut arguments) = build::call_parts(expr)?;
    Some((arguments.pop()?, name.trim_matches('`').strip_prefix("cast:")?.to_owned()))
}

/// The elements of an array of exact numbers that is cast from text, as a bound parameter is.
fn bound_numbers(array: &Expr) -> Option<Vec<Expr>> {
    let (value, target) = cast_parts(array)?;
    let (text, of) = (literal_text(&value)?, quayside_sql::parse_type(&target).ok()?);
    let ColumnType::Array(element) = &of else { return None };
    element.digits()?;
    parse::literal(Some(&text), &of).ok()?;
    let written = |(_, part): (_, &str)| {
        let part = part.trim();
        let digits = json::unquote(part).unwrap_or_else(|| part.to_owned());
        match digits.parse::<i64>() {
            _ if part == "null" => build::null(),
            Ok(whole) if element.is_integer() => number(whole),
            _ => cast(build::text(digits), &element.to_string()),
        }
    };
    Some(json::parts(&text)?.into_iter().map(written).collect())
}

fn unknown_if(condition: Expr) -> Expr {
    binary(condition, BinaryOperator::And, cast(build::null(), "boolean"))
}

/// NULL for a NULL value, which `array_contains` would look for.
fn contains(array: Expr, value: Expr) -> Expr {
    let is_given = Expr::IsNotNull(value.clone().into());
    let is_found = binary(is_given, BinaryOperator::And, call("array_contains", [array, value.clone()]));
    binary(is_found, BinaryOperator::Or, unknown_if(Expr::IsNull(value.into())))
}

/// For a constant array the additions fold away, so the comparison can still prune.
fn with_nulls(any: Expr, array: Expr) -> Expr {
    let unknown = unknown_if(call("array_contains", [array.clone(), build::null()]));
    let has_elements = binary(call("size", [array]), BinaryOperator::Gt, number(0));
    let found = Expr::Nested(binary(any, BinaryOperator::Or, unknown).into());
    Expr::Nested(binary(found, BinaryOperator::And, has_elements).into())
}
