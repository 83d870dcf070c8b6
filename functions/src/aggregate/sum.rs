//! `sum` and `avg`. Integers and decimals are added exactly, and overflow is an error, where DataFusion's `sum`
//! wraps and its `avg` adds integers as floats. Floats are left to DataFusion, except in a frame that moves.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, i256};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};
use quayside_types::convert::{as_bigints, exact_values, from_exact_values};
use quayside_types::{ColumnType, wide};

use super::counted;
use super::moments::{Sliding, Statistic};
use super::wide_sum::WideTotal;
use crate::arithmetic::{DIVISION_DIGITS, OVERFLOW_SCALE};
use crate::error::Lift;

/// Partial sums are any 128-bit integer; only the final one has to fit its type.
const PARTIAL: DataType = DataType::Decimal128(38, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Outcome {
    Total,
    Mean,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    outcome: Outcome,
    signature: Signature,
}

impl Sum {
    pub(super) fn new(outcome: Outcome) -> Self {
        Self { outcome, signature: Signature::user_defined(Volatility::Immutable) }
    }

    fn of_floats(&self) -> Arc<AggregateUDF> {
        if self.outcome == Outcome::Total { sum_udaf() } else { avg_udaf() }
    }

    /// `None` for floats.
    fn exact(&self, call: &AccumulatorArgs) -> Option<Exact> {
        let (_, scale) = ColumnType::of_field(&call.expr_fields[0]).digits()?;
        Some(Exact { outcome: self.outcome, scale, result: ColumnType::of_field(&call.return_field) })
    }
}

fn is_wide(call: &AccumulatorArgs) -> bool {
    ColumnType::of_field(&call.expr_fields[0]).is_wide()
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &'static str {
        if self.outcome == Outcome::Total { "sum" } else { "avg" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        match given.iter().map(ColumnType::of_arrow).collect::<Vec<_>>().as_slice() {
            [exact] if exact.any_digits().is_some() => Ok(vec![exact.arrow()]),
            [ColumnType::Float | ColumnType::Double | ColumnType::Null] => Ok(vec![DataType::Float64]),
            _ => plan_err!("{} takes one number", self.name()),
        }
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(match (self.outcome, ColumnType::of_arrow(&given[0])) {
            (Outcome::Total, ColumnType::Decimal(_, scale)) => ColumnType::Decimal(38, scale),
            (Outcome::Total, ColumnType::WideDecimal(_, scale)) => {
                ColumnType::WideDecimal(wide::MAX_PRECISION, scale)
            }
            (Outcome::Mean, ColumnType::WideDecimal(precision, scale)) => {
                let gained = (wide::MAX_PRECISION - precision)
                    .min(DIVISION_DIGITS)
                    .max(DIVISION_DIGITS.saturating_sub(scale));
                ColumnType::WideDecimal(wide::MAX_PRECISION, scale + gained)
            }
            (Outcome::Total, ColumnType::LargeInt) => ColumnType::LargeInt,
            (Outcome::Total, exact) if exact.digits().is_some() => ColumnType::BigInt,
            // It gains digits as a quotient does, while there is room for them.
            (Outcome::Mean, ColumnType::Decimal(precision, scale)) => {
                let whole = precision - scale;
                let scale = (scale + DIVISION_DIGITS).min((38 - whole).max(OVERFLOW_SCALE));
                ColumnType::Decimal((whole + scale).min(38), scale)
            }
            _ => ColumnType::Double,
        }
        .arrow())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if ColumnType::of_field(&call.input_fields[0]).is_wide() {
            return Ok(WideTotal::state_fields(call.name));
        }
        if ColumnType::of_field(&call.input_fields[0]).digits().is_none() {
            return self.of_floats().state_fields(call);
        }
        let field = |part, of| Arc::new(Field::new(format!("{}[{part}]", call.name), of, true));
        Ok(match self.outcome {
            _ if call.is_distinct => vec![field("values", DataType::new_list(PARTIAL, true))],
            Outcome::Total => vec![field("sum", PARTIAL)],
            Outcome::Mean => vec![field("sum", PARTIAL), field("count", DataType::Int64)],
        })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.exact(&call) {
            Some(exact) => {
                Ok(Box::new(Total { exact, sum: 0, count: 0, distinct: call.is_distinct.then(HashMap::new) }))
            }
            None if is_wide(&call) => Ok(Box::new(WideTotal::new(self.outcome, &call))),
            None => self.of_floats().accumulator(call),
        }
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.outcome {
            _ if self.exact(&call).is_some() || is_wide(&call) => self.accumulator(call),
            Outcome::Total => Sliding::boxed(Statistic::Sum, &call),
            Outcome::Mean => Sliding::boxed(Statistic::Mean, &call),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct && !is_wide(&call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match self.exact(&call) {
            Some(exact) => Ok(Box::new(Totals { exact, sums: Vec::new(), counts: Vec::new() })),
            None => self.of_floats().create_groups_accumulator(call),
        }
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// How sums of exact numbers become results.
#[derive(Debug)]
struct Exact {
    outcome: Outcome,
    /// The scale of the values.
    scale: u8,
    result: ColumnType,
}

/// NULL for the groups that have had no value.
fn seen(counts: &[i64]) -> Option<NullBuffer> {
    counts.contains(&0).then(|| BooleanBuffer::collect_bool(counts.len(), |group| counts[group] > 0).into())
}

impl Exact {
    #[cold]
    fn overflow(&self) -> DataFusionError {
        match self.outcome {
            Outcome::Total => exec_datafusion_err!("the sum overflows {}", self.result),
            Outcome::Mean => exec_datafusion_err!("avg: the values are too large to add up exactly"),
        }
    }

    fn finish(&self, sums: &[i128], counts: &[i64]) -> Result<ArrayRef> {
        let groups = sums.iter().zip(counts).map(|(&sum, &count)| (count > 0).then_some((sum, count)));
        let Some((_, scale)) = self.result.digits() else {
            // From 128 bits the conversion is a call, and many times as slow.
            #[inline(never)]
            fn large(sum: i128) -> f64 {
                sum as f64
            }
            let float = |sum: i128| i64::try_from(sum).map_or_else(|_| large(sum), |sum| sum as f64);
            let means = sums.iter().zip(counts).map(|(&sum, &count)| float(sum) / count as f64);
            return Ok(Arc::new(Float64Array::new(means.collect(), seen(counts))));
        };
        let factor = 10_i128.pow(scale.saturating_sub(self.scale).into());
        let value = |(sum, count): (i128, i64)| match (self.outcome, sum.checked_mul(factor)) {
            (Outcome::Total, _) => sum,
            (Outcome::Mean, Some(scaled)) => scaled / i128::from(count),
            // No decimal holds i128::MAX, so that is reported below.
            (Outcome::Mean, None) => (i256::from_i128(sum) * i256::from_i128(factor) / i256::from(count))
                .to_i128()
                .unwrap_or(i128::MAX),
        };
        if (self.outcome, &self.result) == (Outcome::Total, &ColumnType::BigInt) {
            if sums.iter().any(|&sum| i64::try_from(sum).is_err()) {
                return Err(self.overflow());
            }
            return Ok(Arc::new(Int64Array::new(sums.iter().map(|&sum| sum as i64).collect(), seen(counts))));
        }
        let results = from_exact_values(groups.map(|group| group.map(value)), &self.result);
        if results.faults.is_empty() { Ok(results.array) } else { Err(self.overflow()) }
    }
}

#[derive(Debug)]
struct Total {
    exact: Exact,
    sum: i128,
    count: i64,
    /// How often each value has been seen, for DISTINCT.
    distinct: Option<HashMap<i128, i64>>,
}

/// The sum of values that each fit 64 bits, which cannot overflow. `None` for others.
fn small_sum(values: &ArrayRef) -> Option<i128> {
    let narrowed = |decimals: &Decimal128Array| {
        let fit =
            decimals.values().iter().fold(true, |all, &value| all & (i128::from(value as i64) == value));
        fit.then(|| decimals.unary(|value| value as i64))
    };
    let values = as_bigints(values).or_else(|| narrowed(values.as_primitive_opt()?))?;
    // The halves are added apart, in 64 bits, which the compiler can vectorize.
    let add = |(high, low): (i64, i64), value: i64| (high + (value >> 32), low + (value & 0xffff_ffff));
    let (high, low) = match values.nulls() {
        Some(nulls) => nulls.valid_indices().map(|row| values.value(row)).fold((0, 0), add),
        None => values.values().iter().copied().fold((0, 0), add),
    };
    Some((i128::from(high) << 32) + i128::from(low))
}

impl Total {
    /// `direction` is -1 for values that leave a window.
    fn add(&mut self, values: &ArrayRef, direction: i64) -> Result<()> {
        if let (None, Some(sum)) = (&self.distinct, small_sum(values)) {
            self.sum =
                self.sum.checked_add(sum * i128::from(direction)).ok_or_else(|| self.exact.overflow())?;
            self.count += (values.len() - values.null_count()) as i64 * direction;
            return Ok(());
        }
        for value in exact_values(values).lift()?.iter().flatten() {
            if let Some(distinct) = &mut self.distinct {
                let times = distinct.entry(value).or_default();
                *times += direction;
                if *times != direction.max(0) {
                    continue;
                }
            }
            let sum = if direction > 0 { self.sum.checked_add(value) } else { self.sum.checked_sub(value) };
            self.sum = sum.ok_or_else(|| self.exact.overflow())?;
            self.count += direction;
        }
        Ok(())
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        if let Some(lists) = states[0].as_list_opt::<i32>() {
            return lists.iter().flatten().try_for_each(|values| self.add(&values, 1));
        }
        let before = self.count;
        self.add(&states[0], 1)?;
        if let Some(counts) = states.get(1) {
            self.count = before + counts.as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let partial = |value| ScalarValue::Decimal128(value, 38, 0);
        let sum = partial((self.count > 0).then_some(self.sum));
        Ok(match (&self.distinct, self.exact.outcome) {
            (Some(distinct), _) => {
                let values: Vec<_> = distinct.keys().map(|value| partial(Some(*value))).collect();
                vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &PARTIAL))]
            }
            (None, Outcome::Total) => vec![sum],
            (None, Outcome::Mean) => vec![sum, self.count.into()],
        })
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.exact.finish(&[self.sum], &[self.count])?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.distinct.as_ref().map_or(0, |distinct| 32 * distinct.capacity())
    }
}

struct Totals {
    exact: Exact,
    sums: Vec<i128>,
    /// A sum needs only to know whether its count is 0, so its partial results carry none.
    counts: Vec<i64>,
}

/// The values, with NULL where the filter is not true.
fn selected(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<Decimal128Array> {
    let (_, values, nulls) = exact_values(values).lift()?.into_parts();
    Ok(Decimal128Array::new(values, counted(nulls.as_ref(), filter)).with_data_type(PARTIAL))
}

impl Totals {
    /// `weight` gives the number of values that a row stands for.
    fn add(
        &mut self,
        values: &Decimal128Array,
        weight: impl Fn(usize) -> i64,
        groups: &[usize],
        count: usize,
    ) -> Result<()> {
        self.sums.resize(count, 0);
        self.counts.resize(count, 0);
        let sums = &mut self.sums[..count];
        let counts = &mut self.counts[..count];
        let mut overflowed = false;
        let mut add = |row: usize, value: i128, group: usize| {
            let (sum, wrapped) = sums[group].overflowing_add(value);
            overflowed |= wrapped;
            sums[group] = sum;
            counts[group] += weight(row);
        };
        match values.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(|row| add(row, values.value(row), groups[row])),
            None => {
                let rows = values.values().iter().zip(groups).enumerate();
                rows.for_each(|(row, (&value, &group))| add(row, value, group));
            }
        }
        if overflowed { Err(self.exact.overflow()) } else { Ok(()) }
    }

    fn states(&self, sums: Decimal128Array, counts: impl FnOnce() -> Int64Array) -> Vec<ArrayRef> {
        match self.exact.outcome {
            Outcome::Total => vec![Arc::new(sums)],
            Outcome::Mean => vec![Arc::new(sums), Arc::new(counts())],
        }
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.add(&selected(&values[0], filter)?, |_| 1, groups, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let counts = states.get(1).map(|counts| counts.as_primitive::<Int64Type>());
        self.add(
            &selected(&states[0], None)?,
            |row| counts.map_or(1, |counts| counts.value(row)),
            groups,
            count,
        )
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let sums = selected(&values[0], filter)?;
        let nulls = sums.nulls().cloned();
        Ok(self.states(sums, || Int64Array::new(vec![1; values[0].len()].into(), nulls)))
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        let counts = groups.take_needed(&mut self.counts);
        let sums = Decimal128Array::new(groups.take_needed(&mut self.sums).into(), seen(&counts));
        Ok(self.states(sums.with_data_type(PARTIAL), || counts.into()))
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        self.exact.finish(&groups.take_needed(&mut self.sums), &groups.take_needed(&mut self.counts))
    }

    fn size(&self) -> usize {
        16 * self.sums.capacity() + 8 * self.counts.capacity()
    }
}
