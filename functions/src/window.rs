//! Window functions. DataFusion's have Doris's meaning.

use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions_aggregate::first_last::last_value_udaf;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::planner::RawWindowExpr;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition, WindowUDF};
use quayside_types::{ColumnType, Result, bail};

use crate::registry::{Definition, Kind};
use crate::{Env, cast};

fn window(name: &'static str, function: Arc<WindowUDF>) -> Definition {
    Definition::new(name, Kind::Window(function))
}

/// Checks the arguments. Turns the second argument of `first_value` and `last_value`, which DataFusion ignores,
/// into IGNORE NULLS.
pub(crate) fn plan(mut call: RawWindowExpr) -> Result<RawWindowExpr> {
    let name = call.func_def.name();
    if matches!(name, "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist")
        && !call.args.is_empty()
    {
        bail!(Invalid, "{name}: it takes no arguments");
    }
    if name == "ntile" && !matches!(&call.args[..], [count] if !count.any_column_refs()) {
        bail!(Invalid, "ntile: it takes a constant number of buckets");
    }
    if matches!(name, "first_value" | "last_value") {
        match call.args[..] {
            [_] | [_, Expr::Literal(ScalarValue::Boolean(Some(false)) | ScalarValue::Int64(Some(0)), _)] => {}
            [_, Expr::Literal(ScalarValue::Boolean(Some(true)) | ScalarValue::Int64(Some(1)), _)] => {
                call.null_treatment = Some(NullTreatment::IgnoreNulls);
            }
            _ => bail!(Invalid, "{name}: it takes a value, and then perhaps true or false"),
        }
        call.args.truncate(1);
    }
    // The window function would search the whole frame again for each row.
    if call.func_def.name() == "last_value"
        && call.null_treatment == Some(NullTreatment::IgnoreNulls)
        && call.window_frame.is_ever_expanding()
    {
        call.func_def = WindowFunctionDefinition::AggregateUDF(last_value_udaf());
    }
    Ok(call)
}

/// The type in which the value of `lag` or `lead` meets its default. DataFusion would cut the default down to the
/// value's type.
fn type_with_default(value: ColumnType, default: &Expr, schema: &DFSchema) -> Option<ColumnType> {
    let written = default.as_literal().and_then(|text| text.try_as_str()?);
    let other = match (written, &value) {
        (Some(time), ColumnType::DateTime(_)) => {
            let digits = time
                .split_once('.')
                .map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
            ColumnType::DateTime(Some(digits.min(6) as u8))
        }
        _ => ColumnType::of_field(&default.to_field(schema).ok()?.1),
    };
    let is_alike = value.is_number() && other.is_number() || value.is_temporal() && other.is_temporal();
    Some(if is_alike || value == ColumnType::Null {
        value.common(&other)
    } else if value.is_text() {
        ColumnType::String
    } else {
        value
    })
}

/// Converts the default of `lag` or `lead`. DataFusion takes only a constant, so any other is chosen outside the call.
fn with_default(mut call: Expr, schema: &DFSchema, env: Env) -> Result<Expr> {
    let Expr::WindowFunction(window) = &mut call else { return Ok(call) };
    let [value, _, default] = &mut window.params.args[..] else { return Ok(call) };
    let given = value.to_field(schema).ok().map(|(_, field)| ColumnType::of_field(&field));
    let Some(common) = given
        .and_then(|given| type_with_default(given, default, schema))
        .filter(|of| *of != ColumnType::Null)
    else {
        return Ok(call);
    };
    *value = cast(std::mem::take(value), &common, env);
    *default = cast(std::mem::take(default), &common, env);
    if !default.any_column_refs() && !default.contains_outer() {
        return Ok(call);
    }
    let default = window.params.args.remove(2);
    let mut has_row = window.clone();
    // This is NULL only where there is no such row.
    has_row.params.args[0] = window.params.args[0].clone().is_null();
    Ok(crate::call("if", vec![Expr::WindowFunction(has_row).is_null(), default, call], env))
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        window("row_number", row_number::row_number_udwf()).doc(
            "The row's place in its partition, from 1",
            "row_number() OVER (ORDER BY id DESC)",
            "4, 3, 2, 1",
        ),
        window("rank", rank::rank_udwf()).doc(
            "The place of the first row that ties with this one",
            "rank() OVER (ORDER BY n)",
            "2, 1, 4, 2",
        ),
        window("dense_rank", rank::dense_rank_udwf()).doc(
            "The rank without gaps after ties",
            "dense_rank() OVER (ORDER BY n)",
            "2, 1, 3, 2",
        ),
        window("percent_rank", rank::percent_rank_udwf()).doc(
            "The rank on a scale from 0 to 1",
            "round(percent_rank() OVER (ORDER BY n), 2)",
            "0.33, 0, 1, 0.33",
        ),
        window("cume_dist", cume_dist::cume_dist_udwf()).doc(
            "The share of the rows that come before this one or tie with it",
            "cume_dist() OVER (ORDER BY n)",
            "0.75, 0.25, 1, 0.75",
        ),
        window("ntile", ntile::ntile_udwf()).doc(
            "Which of a number of even buckets the row is in. The first buckets take the spare \
                 rows",
            "ntile(3) OVER (ORDER BY id)",
            "1, 1, 2, 3",
        ),
        window("lag", lead_lag::lag_udwf()).overloaded(with_default).doc(
            "The value a number of rows back, or a default",
            "lag(n, 1, 0) OVER (ORDER BY id)",
            "0, 10, NULL, 40",
        ),
        window("lead", lead_lag::lead_udwf()).overloaded(with_default).doc(
            "The value a number of rows on, or a default",
            "lead(n, 2, 0) OVER (ORDER BY id)",
            "40, 10, 0, 0",
        ),
        window("first_value", nth_value::first_value_udwf()).doc(
            "The frame's first value. A second argument of true skips NULLs",
            "first_value(n, true) OVER (ORDER BY s, id)",
            "40, 40, 40, 40",
        ),
        window("last_value", nth_value::last_value_udwf()).doc(
            "The frame's last value, likewise",
            "last_value(n, true) OVER (ORDER BY id)",
            "10, 10, 40, 10",
        ),
        window("nth_value", nth_value::nth_value_udwf()).doc(
            "The value in the frame's nth row",
            "nth_value(s, 2) OVER (ORDER BY id)",
            "NULL, a, a, a",
        ),
    ]
}
