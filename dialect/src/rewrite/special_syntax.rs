//! Turns functions that have a syntax of their own, such as `TRIM(LEADING ...)`, into plain calls.

use datafusion::sql::sqlparser::ast::{CeilFloorKind, Expr, TrimWhereField};
use quayside_sql::build::{self, call, literal_text, number};
use quayside_types::TimeUnit;

use super::{is_number, is_subquery, not};
use crate::any;

/// Turns the functions that have a syntax of their own into plain calls.
pub(super) fn special_syntax(expr: Expr) -> Expr {
    match expr {
        Expr::Like { negated, any: false, expr, pattern, escape_char: None }
            if literal_text(&pattern).is_none_or(|text| text.len() > quayside_functions::SHORT_PATTERN) =>
        {
            let fits = call("like", [call("__text", [*expr]), *pattern]);
            if negated { not(fits) } else { fits }
        }
        Expr::Like { negated, any, expr, pattern, escape_char } => {
            let pattern = if literal_text(&pattern).is_some() && !is_number(&pattern) || any {
                pattern
            } else {
                Box::new(call("__text", [*pattern]))
            };
            Expr::Like { negated, any, expr: Box::new(call("__text", [*expr])), pattern, escape_char }
        }
        Expr::RLike { negated, expr, pattern, .. } => {
            let matches = call("regexp", [*expr, *pattern]);
            if negated { not(matches) } else { matches }
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => call(
            "substr",
            [*expr, substring_from.map_or(number(1), |from| *from)]
                .into_iter()
                .chain(substring_for.map(|length| *length)),
        ),
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            call(
                name,
                [*expr]
                    .into_iter()
                    .chain(trim_what.map(|what| *what))
                    .chain(trim_characters.into_iter().flatten()),
            )
        }
        Expr::Position { expr, r#in } => call("locate", [*expr, *r#in]),
        Expr::Floor { expr, field } => rounding("floor", *expr, field),
        Expr::Ceil { expr, field } => rounding("ceil", *expr, field),
        Expr::Extract { field, expr, .. } if TimeUnit::from_keyword(&field.to_string()).is_some() => {
            call(&field.to_string().to_lowercase(), [*expr])
        }
        Expr::Extract { field, expr, .. }
            if let Some(function) = extraction(&field.to_string().to_uppercase()) =>
        {
            match function {
                format if format.starts_with('%') => call("date_format", [*expr, build::text(format)]),
                name => call(name, [*expr]),
            }
        }
        Expr::Struct { values, fields }
            if fields.is_empty() && !values.iter().any(|value| matches!(value, Expr::Named { .. })) =>
        {
            call("struct", values)
        }
        Expr::Array(array) => call("array", array.elem),
        Expr::AnyOp { ref right, .. } if !is_subquery(right) => any::of_array(expr),
        other => other,
    }
}

fn rounding(name: &str, value: Expr, places: CeilFloorKind) -> Expr {
    match places {
        CeilFloorKind::Scale(places) => call(&format!("{name}:{places}"), [value, Expr::Value(places)]),
        CeilFloorKind::DateTimeField(_) => call(name, [value]),
    }
}

/// The function, or else the format, that gives a part of a time other than one unit.
fn extraction(part: &str) -> Option<&'static str> {
    Some(match part {
        "DOW" | "DAYOFWEEK" => "dayofweek",
        "DOY" | "DAYOFYEAR" => "dayofyear",
        "YEAR_MONTH" => "%Y-%m",
        "DAY_HOUR" => "%d %H",
        "DAY_MINUTE" => "%d %H:%i",
        "DAY_SECOND" => "%d %T",
        "DAY_MICROSECOND" => "%d %T.%f",
        "HOUR_MINUTE" => "%H:%i",
        "HOUR_SECOND" => "%T",
        "HOUR_MICROSECOND" => "%T.%f",
        "MINUTE_SECOND" => "%i:%s",
        "MINUTE_MICROSECOND" => "%i:%s.%f",
        "SECOND_MICROSECOND" => "%s.%f",
        _ => return None,
    })
}
