//! DataFusion's own scalar functions, under the same [limits](crate::limits) as ours.
//!
//! They can be neither stopped nor refused memory once they run. So for those whose work may be far larger than their
//! arguments, it is worked out beforehand.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use quayside_types::{Result, bail, error, size};

use crate::registry::is_datafusions;
use crate::{Lift, limits, pattern};

/// The most comparisons for one row, which cannot be interrupted.
const MAX_STEPS: usize = 1 << 27;
/// The most values in a type of fixed size, each of whose NULLs takes that room.
const MAX_FIXED_SIZE: usize = 1 << 12;
const DAY_NANOS: i128 = 86_400_000_000_000;

/// The function as queries should call it. One that an embedding program added stays as it is.
pub fn borrowed(function: &Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    // DataFusion's optimizer knows these by their types.
    let is_known = matches!(function.name(), "get_field" | "struct" | "named_struct");
    if is_known || !is_datafusions(function.inner().as_ref()) {
        return Arc::clone(function);
    }
    Arc::new(Borrowed(Arc::clone(function)).into())
}

/// The function within, if [`borrowed`] made this one.
pub fn lender_of(function: &ScalarUDF) -> Option<&ScalarUDF> {
    function.inner().downcast_ref::<Borrowed>().map(|borrowed| &*borrowed.0)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Borrowed(Arc<ScalarUDF>);

/// One row of a call. A constant is an array of one value.
#[derive(Clone, Copy)]
struct Row<'a>(&'a [ArrayRef], usize);

impl<'a> Row<'a> {
    fn cell(self, argument: usize) -> Option<(&'a ArrayRef, usize)> {
        self.0.get(argument).map(|values| (values, if values.len() == 1 { 0 } else { self.1 }))
    }

    fn bytes(self, argument: usize) -> usize {
        self.cell(argument).map_or(0, |(values, row)| size::of_rows(values, row..row + 1))
    }

    fn items(self, argument: usize) -> usize {
        match self.cell(argument) {
            Some((lists, row)) if let Some(lists) = lists.as_list_opt::<i32>() => {
                lists.value_length(row) as usize
            }
            _ => self.bytes(argument),
        }
    }

    /// The values in a list, at any depth.
    fn leaves(self, argument: usize) -> usize {
        let Some((mut values, row)) = self.cell(argument) else { return 0 };
        let mut rows = row..row + 1;
        while let Some(lists) = values.as_list_opt::<i32>() {
            rows = lists.offsets()[rows.start] as usize..lists.offsets()[rows.end] as usize;
            values = lists.values();
        }
        rows.len()
    }

    /// An integer, or a time or an interval in nanoseconds. A month counts as the shortest.
    fn number(self, argument: usize) -> Option<i128> {
        let (values, row) = self.cell(argument).filter(|(values, row)| values.is_valid(*row))?;
        if let Some(interval) =
            values.as_primitive_opt::<IntervalMonthDayNanoType>().map(|all| all.value(row))
        {
            let days = i128::from(interval.months) * 28 + i128::from(interval.days);
            return Some(days * DAY_NANOS + i128::from(interval.nanoseconds));
        }
        let unit = match values.data_type() {
            DataType::Date32 => DAY_NANOS,
            DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
            DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1000,
            _ => 1,
        };
        let number = cast(&values.slice(row, 1), &DataType::Int64).ok()?;
        Some(i128::from(number.as_primitive::<Int64Type>().value(0)) * unit)
    }

    /// For a text and then a regular expression. A short text is not worth parsing that for.
    fn search_steps(self) -> usize {
        let pattern = self
            .cell(1)
            .filter(|_| self.bytes(0) > 1 << 8)
            .and_then(|(patterns, row)| cast(&patterns.slice(row, 1), &DataType::Utf8).ok());
        let width = pattern.map_or(0, |pattern| pattern::width(pattern.as_string::<i32>().value(0)));
        width.saturating_mul(self.bytes(0))
    }

    fn count(self, argument: usize) -> usize {
        self.number(argument).map_or(0, |count| count.max(0) as usize)
    }

    fn series_length(self) -> Option<usize> {
        let (start, end) =
            if self.0.len() == 1 { (0, self.number(0)?) } else { (self.number(0)?, self.number(1)?) };
        let step = if self.0.len() > 2 { self.number(2)? } else { 1 };
        // Months forward and days back may cancel out, so that the series never ends.
        let steps = if step == 0 && !self.0[2].data_type().is_integer() {
            i128::MAX
        } else {
            (end - start).checked_div(step)?
        };
        Some(steps.clamp(0, usize::MAX as i128) as usize)
    }
}

/// The bytes that a row's result has, and the comparisons that it takes.
type Cost = fn(Row) -> (usize, usize);

fn cost_of(name: &str) -> Option<Cost> {
    Some(match name {
        "range" | "generate_series" => |row| (row.series_length().unwrap_or(0).saturating_mul(16), 0),
        "array_repeat" => |row| (row.count(1).saturating_mul(row.bytes(0) + 16), 0),
        "array_resize" => |row| (row.count(1).saturating_mul(row.bytes(2) + 32), 0),
        "array_replace_all" | "array_replace_n" => |row| (row.items(0) * row.bytes(2), 0),
        "array_to_string" => |row| (4 * row.bytes(0) + row.leaves(0) * (row.bytes(1) + row.bytes(2)), 0),
        "string_to_array" | "arrays_zip" | "to_char" => {
            |row| ((0..row.0.len()).map(|at| row.bytes(at)).max().unwrap_or(0) * 8 * row.0.len(), 0)
        }
        "array_has_all" | "array_has_any" => {
            |row| (8 * (row.bytes(0) + row.bytes(1)), row.items(0) * row.items(1))
        }
        "regexp_like" | "regexp_match" | "regexp_instr" => |row| (0, row.search_steps()),
        "btrim" => |row| (0, row.bytes(0) * row.bytes(1)),
        _ => return None,
    })
}

fn fixed_size(of: &DataType) -> usize {
    match of {
        DataType::FixedSizeBinary(bytes) => *bytes as usize,
        DataType::FixedSizeList(item, count) => {
            (*count as usize).saturating_mul(fixed_size(item.data_type()))
        }
        DataType::List(item) | DataType::LargeList(item) => fixed_size(item.data_type()),
        DataType::Struct(members) => {
            members.iter().map(|member| fixed_size(member.data_type())).max().unwrap_or(1)
        }
        _ => 1,
    }
}

fn arrays_of(call: &ScalarFunctionArgs) -> Result<Vec<ArrayRef>> {
    let array = |argument: &ColumnarValue| match argument {
        ColumnarValue::Array(values) => Ok(Arc::clone(values)),
        ColumnarValue::Scalar(value) => value.to_array().lift(),
    };
    call.args.iter().map(array).collect()
}

impl Borrowed {
    fn evaluate(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (name, cost) = (self.name(), cost_of(self.name()));
        let arrays = if cost.is_some() { arrays_of(&call)? } else { Vec::new() };
        let total = |arrays: &[ArrayRef], rows: Range<usize>| {
            let each = cost.into_iter().flat_map(|cost| rows.clone().map(move |row| cost(Row(arrays, row))));
            each.fold((0_usize, 0_usize), |all, one| {
                (all.0.saturating_add(one.0), all.1.saturating_add(one.1))
            })
        };
        let extra = |rows| {
            let (bytes, steps) = total(&arrays, rows);
            bytes.saturating_add(steps)
        };
        let is_volatile = self.signature().volatility == Volatility::Volatile;
        limits::call_in_slices(name, is_volatile, call, &extra, &|mut call| {
            let is_constant =
                !is_volatile && call.args.iter().all(|one| matches!(one, ColumnarValue::Scalar(_)));
            if cost.is_some() {
                let (bytes, steps) =
                    total(&arrays_of(&call)?, 0..if is_constant { 1 } else { call.number_rows });
                if steps > MAX_STEPS {
                    bail!(Limit, "{name}: the lengths of its arguments multiply to more than {MAX_STEPS}");
                }
                limits::spend(steps.max(bytes), bytes.saturating_mul(2))
                    .map_err(|error| error.about(name))?;
            }
            if !is_constant || call.args.is_empty() {
                return self.0.inner().invoke_with_args(call).lift();
            }
            // Some would repeat the result for every row.
            call.number_rows = 1;
            Ok(match self.0.inner().invoke_with_args(call).lift()? {
                ColumnarValue::Array(one) => {
                    ColumnarValue::Scalar(datafusion::common::ScalarValue::try_from_array(&one, 0).lift()?)
                }
                constant => constant,
            })
        })
    }
}

impl ScalarUDFImpl for Borrowed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, arguments: &[Expr]) -> DataFusionResult<String> {
        self.0.schema_name(arguments)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> DataFusionResult<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let field = self.0.return_field_from_args(call)?;
        if fixed_size(field.data_type()) > MAX_FIXED_SIZE {
            return Err(error!(
                Limit,
                "{}: a type may have a fixed size of at most {MAX_FIXED_SIZE}",
                self.name()
            ))
            .lift();
        }
        Ok(field)
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        self.0.inner().with_updated_config(options).map(|updated| Self(Arc::new(updated)).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.evaluate(call).lift()
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> DataFusionResult<ExprSimplifyResult> {
        // It would become an operator, which has no limits.
        if self.name() == "regexp_like" {
            return Ok(ExprSimplifyResult::Original(arguments));
        }
        self.0.simplify(arguments, context)
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        value: &Expr,
        context: &SimplifyContext,
    ) -> DataFusionResult<PreimageResult> {
        self.0.preimage(arguments, value, context)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn conditional_arguments<'a>(&self, arguments: &'a [Expr]) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.0.conditional_arguments(arguments)
    }
}
