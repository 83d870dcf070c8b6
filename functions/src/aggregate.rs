//! Aggregates, over groups and over windows.
//!
//! Each is a function of DataFusion's or of this module's, and a plan: how a call's arguments are converted,
//! and what is done with its result. Over no rows, every function here gives its `default_value`.

mod bits;
pub(crate) mod collect;
pub(crate) mod distribution;
pub(crate) mod events;
mod extreme;
mod moments;
pub(crate) mod sets;
mod sum;
mod union;
mod wide_sum;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::approx_distinct::approx_distinct_udaf;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::functions_aggregate::median::median_udaf;
use datafusion::functions_aggregate::string_agg::string_agg_udaf;
use datafusion::functions_window::nth_value::first_value_udwf;
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, SortExpr, WindowFrame, WindowFunctionDefinition, lit,
};
use quayside_types::{ColumnType, Result, bail};

use self::extreme::Extreme;
use self::moments::{Statistic, Statistics};
use self::sum::{Outcome, Sum};
use self::union::{Merging, Union};
use crate::definition::{MANY, expect_count};
use crate::registry::{Definition, Kind};
use crate::{Env, call as scalar};

pub(crate) struct Aggregate {
    pub(crate) function: Arc<AggregateUDF>,
    arity: RangeInclusive<usize>,
    plan: fn(Call) -> Result<Expr>,
}

impl Aggregate {
    #[expect(deprecated, reason = "the SQL planner still makes a Wildcard of *")]
    pub(crate) fn plan(&self, name: &str, call: Call) -> Result<Expr> {
        if call.arguments.iter().any(|argument| matches!(argument, Expr::Wildcard { .. })) {
            bail!(Invalid, "{name}: it takes values, not *");
        }
        expect_count(&call.arguments, *self.arity.start(), *self.arity.end())
            .and_then(|()| (self.plan)(call))
            .map_err(|error| error.about(name))
    }
}

/// A call of an aggregate, with or without OVER.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) function: Arc<AggregateUDF>,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) distinct: bool,
    pub(crate) filter: Option<Box<Expr>>,
    pub(crate) order_by: Vec<SortExpr>,
    pub(crate) null_treatment: Option<NullTreatment>,
    pub(crate) window: Option<Window>,
    pub(crate) env: Env,
}

#[derive(Clone)]
pub(crate) struct Window {
    pub(crate) partition_by: Vec<Expr>,
    pub(crate) order_by: Vec<SortExpr>,
    pub(crate) frame: WindowFrame,
}

impl Call {
    /// Passes each argument through a scalar function, such as `__double`.
    fn converted(mut self, conversion: &str) -> Self {
        let convert = |argument| scalar(conversion, vec![argument], self.env);
        self.arguments = self.arguments.into_iter().map(convert).collect();
        self
    }

    /// Leaves out the rows where `value` is NULL.
    fn where_known(mut self, value: &Expr) -> Self {
        let known = value.clone().is_not_null();
        self.filter = Some(Box::new(self.filter.into_iter().fold(known, |known, filter| filter.and(known))));
        self
    }

    /// The call of a function whose result does not depend on the order of the rows.
    fn unordered(self) -> Expr {
        Self { order_by: Vec::new(), ..self }.ordered()
    }

    fn ordered(self) -> Expr {
        let Self { function, arguments: args, distinct, filter, order_by, null_treatment, window, .. } = self;
        let Some(Window { partition_by, order_by, frame: window_frame }) = window else {
            let call = AggregateFunction::new_udf(function, args, distinct, filter, order_by, null_treatment);
            return Expr::AggregateFunction(call);
        };
        // As an aggregate, `first_value` cannot follow a frame that moves.
        let fun = if function == first_value_udaf() && filter.is_none() {
            WindowFunctionDefinition::WindowUDF(first_value_udwf())
        } else {
            WindowFunctionDefinition::AggregateUDF(function)
        };
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        WindowFunction { fun, params }.into()
    }

    /// Another aggregate of other arguments, over the same rows.
    fn beside(&self, function: impl Into<Arc<AggregateUDF>>, arguments: Vec<Expr>) -> Self {
        Self { function: function.into(), arguments, ..self.clone() }
    }

    /// Gathers the first `count` arguments into an array, as structs if they are several, from the rows where none is
    /// NULL. Passes it to a scalar function, followed by the other arguments, which are constants.
    fn gathered(mut self, count: usize, finish: &str) -> Expr {
        let (constants, env) = (self.arguments.split_off(count), self.env);
        let mut call = self.arguments.clone().iter().fold(self, Self::where_known);
        if count > 1 {
            call.arguments = vec![scalar("struct", call.arguments, env)];
        }
        scalar(finish, [vec![Self { function: array_agg_udaf(), ..call }.ordered()], constants].concat(), env)
    }

    /// Passes one argument through a scalar function.
    fn converting(mut self, place: usize, conversion: &str) -> Self {
        self.arguments[place] =
            scalar(conversion, vec![std::mem::take(&mut self.arguments[place])], self.env);
        self
    }

    /// The unordered call, with its result passed through a scalar function.
    fn then(self, finish: &str) -> Expr {
        let env = self.env;
        scalar(finish, vec![self.unordered()], env)
    }
}

fn aggregate(
    name: &'static str,
    function: impl Into<Arc<AggregateUDF>>,
    arity: RangeInclusive<usize>,
    plan: fn(Call) -> Result<Expr>,
) -> Definition {
    Definition::new(name, Kind::Aggregate(Aggregate { function: function.into(), arity, plan }))
}

fn statistic(name: &'static str, statistic: Statistic) -> Definition {
    let function = AggregateUDF::from(Statistics::new(name, statistic));
    let arity = statistic.arity();
    aggregate(name, function, arity..=arity, |call| {
        // Every row would be skipped, so it is surely a column's name in the wrong quotes.
        let mut texts = call.arguments.iter().filter_map(|argument| argument.as_literal()?.try_as_str()?);
        if let Some(word) = texts.find(|text| text.trim().parse::<f64>().is_err()) {
            bail!(Invalid, "'{word}' is not a number");
        }
        let call = call.converted("__double");
        // Of distinct values, DataFusion has only the variances.
        let variance = match call.function.name() {
            "stddev_pop" if call.distinct => Statistics::new("var_pop", Statistic::Variance),
            "stddev_samp" if call.distinct => Statistics::new("var_samp", Statistic::SampleVariance),
            _ => return Ok(call.unordered()),
        };
        Ok(Call { function: Arc::new(variance.into()), ..call }.then("sqrt"))
    })
}

fn as_given(call: Call) -> Result<Expr> {
    Ok(call.unordered())
}

fn of_numbers(call: Call) -> Result<Expr> {
    Ok(call.converted("__number").unordered())
}

fn total_or_zero(call: Call) -> Result<Expr> {
    let env = call.env;
    Ok(scalar("coalesce", vec![of_numbers(call)?, lit(0_i8)], env))
}

fn weighted_mean(call: Call) -> Result<Expr> {
    let call = call.converted("__double");
    let (value, weight) = (&call.arguments[0], &call.arguments[1]);
    let total = |of: Expr| call.beside(Arc::clone(&call.function), vec![of]).where_known(value).unordered();
    Ok(total(value.clone() * weight.clone()) / total(weight.clone()))
}

fn standard_error(call: Call) -> Result<Expr> {
    let call = call.converted("__double");
    let count = call.beside(count_udaf(), call.arguments.clone()).unordered();
    let (env, variance) = (call.env, call.unordered());
    let error = scalar("sqrt", vec![scalar("divide", vec![variance, count.clone()], env)], env);
    Ok(scalar("if", vec![count.eq(lit(1_i64)), lit(0_f64), error], env))
}

fn exactly_one(call: Call) -> Result<Expr> {
    Ok(call.converted("__truth").converted("cast:int").unordered().eq(lit(1_i64)))
}

fn of_truths(call: Call) -> Result<Expr> {
    Ok(call.converted("__truth").unordered())
}

fn count(mut call: Call) -> Result<Expr> {
    if call.distinct && call.arguments.len() > 1 {
        call.arguments = vec![scalar("__tuple", call.arguments, call.env)];
    }
    Ok(call.unordered())
}

/// `count(DISTINCT sketch)` counts the members of the sketches.
fn count_members(mut call: Expr, schema: &DFSchema, env: Env) -> Result<Expr> {
    let arguments = match &call {
        Expr::AggregateFunction(count) if count.params.distinct => &count.params.args,
        Expr::WindowFunction(count) if count.params.distinct => &count.params.args,
        _ => return Ok(call),
    };
    let given = arguments.first().and_then(|argument| argument.get_type(schema).ok());
    // DataFusion would keep each nested value as a slice of its batch, and charge it the memory of the whole batch.
    if given
        .as_ref()
        .is_some_and(|of| of.is_nested() && RowConverter::supports_fields(&[SortField::new(of.clone())]))
    {
        let as_bytes =
            |arguments: &mut Vec<Expr>| *arguments = vec![scalar("__tuple", std::mem::take(arguments), env)];
        match &mut call {
            Expr::AggregateFunction(count) => as_bytes(&mut count.params.args),
            Expr::WindowFunction(count) => as_bytes(&mut count.params.args),
            _ => {}
        }
        return Ok(call);
    }
    let Some(sketch) = given
        .map(|given| ColumnType::of_arrow(&given))
        .filter(|of| matches!(of, ColumnType::Bitmap | ColumnType::Hll))
    else {
        return Ok(call);
    };
    let size = if sketch == ColumnType::Bitmap { "bitmap_count" } else { "hll_cardinality" };
    let union = Arc::new(AggregateUDF::from(Union::of(if sketch == ColumnType::Bitmap {
        Merging::BitmapUnion
    } else {
        Merging::HllUnion
    })));
    if let Expr::AggregateFunction(count) = &mut call {
        count.func = union;
        count.params.distinct = false;
    } else if let Expr::WindowFunction(count) = &mut call {
        count.fun = WindowFunctionDefinition::AggregateUDF(union);
        count.params.distinct = false;
    }
    Ok(scalar(size, vec![call], env))
}

fn estimate(call: Call) -> Result<Expr> {
    let env = call.env;
    Ok(scalar("coalesce", vec![call.converted("__text").then("cast:bigint"), lit(0_i64)], env))
}

/// `min_by` and `max_by` take the first value in the order of their second argument.
fn first_by(mut call: Call, ascending: bool) -> Result<Expr> {
    if call.window.is_some() {
        bail!(Unsupported, "it cannot be used with OVER: use first_value, with the key in ORDER BY");
    }
    let key = call.arguments.remove(1);
    let order_by = vec![key.clone().sort(ascending, false)];
    Ok(Call { order_by, distinct: false, ..call.where_known(&key) }.ordered())
}

fn group_concat(call: Call) -> Result<Expr> {
    let env = call.env;
    let mut call = call.converted("__text");
    let is_plain = call.arguments.len() == 1;
    let separator = if is_plain { lit(",") } else { call.arguments.remove(1) };
    let value = call.arguments[0].clone();
    // With DISTINCT, DataFusion sorts only by the text that it gathers, which would put 10 before 9.
    if call.distinct && !call.order_by.is_empty() {
        let values =
            Call { function: array_agg_udaf(), distinct: false, ..call.where_known(&value) }.ordered();
        return Ok(scalar("array_join", vec![scalar("array_distinct", vec![values], env), separator], env));
    }
    call.arguments.push(separator.clone());
    if is_plain {
        return Ok(call.ordered());
    }
    // DataFusion would take a NULL separator for an empty one.
    Ok(scalar("concat", vec![call.ordered(), scalar("left", vec![separator, lit(0_i64)], env)], env))
}

/// Which rows count: those that are not NULL, and that pass the filter.
fn counted(nulls: Option<&NullBuffer>, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing =
        filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    NullBuffer::union(nulls, passing.as_ref())
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        aggregate("count", count_udaf(), 1..=MANY, count).overloaded(count_members).doc(
            "The number of rows, or of values. `DISTINCT` takes several columns, and counts the \
                 members of bitmaps and sketches",
            "count(DISTINCT n)",
            "2",
        ),
        aggregate("multi_distinct_count", count_udaf(), 1..=MANY, |call| {
            count(Call { distinct: true, ..call })
        })
        .doc("`count(DISTINCT ...)`", "multi_distinct_count(n)", "2"),
        aggregate("approx_count_distinct", approx_distinct_udaf(), 1..=1, estimate).aliases(&["ndv"]).doc(
            "An estimate of the number of distinct values",
            "ndv(s)",
            "2",
        ),
        aggregate("sum", AggregateUDF::from(Sum::new(Outcome::Total)), 1..=1, of_numbers).doc(
            "The total. Overflow is an error",
            "sum(n)",
            "60",
        ),
        aggregate("sum0", AggregateUDF::from(Sum::new(Outcome::Total)), 1..=1, total_or_zero).doc(
            "The total, or 0 for no values",
            "sum0(if(id > 9, n, NULL))",
            "0",
        ),
        aggregate("multi_distinct_sum", AggregateUDF::from(Sum::new(Outcome::Total)), 1..=1, |call| {
            of_numbers(Call { distinct: true, ..call })
        })
        .doc("`sum(DISTINCT ...)`", "multi_distinct_sum(n)", "50"),
        aggregate("multi_distinct_sum0", AggregateUDF::from(Sum::new(Outcome::Total)), 1..=1, |call| {
            total_or_zero(Call { distinct: true, ..call })
        })
        .doc("`sum0(DISTINCT ...)`", "multi_distinct_sum0(n)", "50"),
        aggregate("avg_weighted", AggregateUDF::from(Sum::new(Outcome::Total)), 2..=2, weighted_mean).doc(
            "The mean of values, each with a weight",
            "avg_weighted(id, n)",
            "2.8333333333333335",
        ),
        aggregate("avg", AggregateUDF::from(Sum::new(Outcome::Mean)), 1..=1, of_numbers).doc(
            "The mean: a DOUBLE, or for decimals a DECIMAL with up to four more places",
            "avg(n)",
            "20",
        ),
        aggregate("median", median_udaf(), 1..=1, |call| Ok(call.converted("__double").unordered())).doc(
            "The middle value, or the mean of the middle two, as a DOUBLE",
            "median(id)",
            "2.5",
        ),
        aggregate("min", AggregateUDF::from(Extreme::least()), 1..=1, as_given).doc(
            "The smallest value",
            "min(s)",
            "a",
        ),
        aggregate("max", AggregateUDF::from(Extreme::greatest()), 1..=1, as_given).doc(
            "The largest value. NaN is larger than any number",
            "max(n)",
            "40",
        ),
        aggregate("min_by", first_value_udaf(), 2..=2, |call| first_by(call, true)).doc(
            "The first argument from the row where the second is smallest",
            "min_by(id, s)",
            "2",
        ),
        aggregate("max_by", first_value_udaf(), 2..=2, |call| first_by(call, false)).doc(
            "The first argument from the row where the second is largest",
            "max_by(id, n)",
            "3",
        ),
        aggregate("any_value", first_value_udaf(), 1..=1, |call| {
            Ok(Call { null_treatment: Some(NullTreatment::IgnoreNulls), distinct: false, ..call }.ordered())
        })
        .aliases(&["any"])
        .doc("One of the values", "any_value(if(id = 3, n, NULL))", "40"),
        aggregate("bool_and", bool_and_udaf(), 1..=1, of_truths).aliases(&["booland_agg"]).doc(
            "Whether every value is true",
            "bool_and(n > 10)",
            "0",
        ),
        aggregate("bool_or", bool_or_udaf(), 1..=1, of_truths).aliases(&["boolor_agg"]).doc(
            "Whether any value is true",
            "bool_or(n > 10)",
            "1",
        ),
        aggregate("bool_xor", AggregateUDF::from(Sum::new(Outcome::Total)), 1..=1, exactly_one)
            .aliases(&["boolxor_agg"])
            .doc("Whether exactly one value is true", "bool_xor(n > 10)", "1"),
        aggregate("array_agg", array_agg_udaf(), 1..=1, |call| {
            let env = call.env;
            Ok(scalar("__or_empty", vec![call.ordered()], env))
        })
        .doc(
            "An array of the values, with NULLs. It is empty for no rows",
            "array_agg(n ORDER BY id)",
            "[10, null, 40, 10]",
        ),
        aggregate("group_concat", string_agg_udaf(), 1..=2, group_concat).doc(
            "The values as text, with commas or a constant separator. A NULL separator gives NULL",
            "group_concat(DISTINCT s, '-' ORDER BY s)",
            "a-b",
        ),
        aggregate("multi_distinct_group_concat", string_agg_udaf(), 1..=2, |call| {
            group_concat(Call { distinct: true, ..call })
        })
        .doc("`group_concat(DISTINCT ...)`", "multi_distinct_group_concat(s ORDER BY s)", "a,b"),
        statistic("var_pop", Statistic::Variance).aliases(&["variance", "variance_pop"]).doc(
            "The variance of a population",
            "round(var_pop(n), 6)",
            "200",
        ),
        statistic("var_samp", Statistic::SampleVariance).aliases(&["variance_samp"]).doc(
            "The variance of a sample, or NULL for one value",
            "round(var_samp(n), 6)",
            "300",
        ),
        statistic("stddev_pop", Statistic::Deviation).aliases(&["stddev", "std"]).doc(
            "The standard deviation of a population",
            "round(stddev(n), 2)",
            "14.14",
        ),
        statistic("stddev_samp", Statistic::SampleDeviation).doc(
            "The standard deviation of a sample",
            "round(stddev_samp(n), 2)",
            "17.32",
        ),
        aggregate(
            "sem",
            AggregateUDF::from(Statistics::new("var_samp", Statistic::SampleVariance)),
            1..=1,
            standard_error,
        )
        .doc("The standard error of the mean", "round(sem(n), 6)", "10"),
        statistic("covar_pop", Statistic::Covariance).aliases(&["covar"]).doc(
            "The covariance of a population, over the rows that have both values",
            "round(covar(n, id), 2)",
            "3.33",
        ),
        statistic("covar_samp", Statistic::SampleCovariance).doc(
            "The covariance of a sample, or 0 for one row",
            "round(covar_samp(n, id), 2)",
            "5",
        ),
        statistic("corr", Statistic::Correlation).aliases(&["corr_welford"]).doc(
            "Pearson's correlation, or 0 if either side is constant",
            "round(corr(n, id), 3)",
            "0.189",
        ),
        statistic("regr_slope", Statistic::Slope).doc(
            "`regr_slope(y, x)`, the slope of the least-squares line, or NULL if x is constant",
            "round(regr_slope(2 * id + 1, id), 6)",
            "2",
        ),
        statistic("regr_intercept", Statistic::Intercept).doc(
            "That line's value where x is 0",
            "round(regr_intercept(2 * id + 1, id), 6)",
            "1",
        ),
        aggregate("grouping", grouping_udaf(), 1..=MANY, as_given)
            .summary(
                "1 in the rows where `ROLLUP`, `CUBE` or `GROUPING SETS` has left the column out, \
                 else 0. Several columns give a bit each",
            )
            .aliases(&["grouping_id"]),
    ]
}

/// `min`, which unlike DataFusion's is right for infinite floats.
pub fn least(value: Expr) -> Expr {
    AggregateUDF::from(extreme::Extreme::least()).call(vec![value])
}

pub fn greatest(value: Expr) -> Expr {
    AggregateUDF::from(extreme::Extreme::greatest()).call(vec![value])
}
