//! `sum` and `avg` of DECIMALs of more than 38 digits.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use quayside_types::ColumnType;
use quayside_types::wide::{self, BigInt};

use super::sum::Outcome;
use crate::Lift;

#[derive(Debug)]
pub(super) struct WideTotal {
    outcome: Outcome,
    result: ColumnType,
    /// The digits of scale that the result has beyond the values'.
    gained: u8,
    sum: BigInt,
    count: i64,
    /// How often each value has been seen, for DISTINCT.
    distinct: Option<HashMap<BigInt, i64>>,
}

impl WideTotal {
    pub(super) fn new(outcome: Outcome, call: &AccumulatorArgs) -> Self {
        let [given, result] =
            [&call.expr_fields[0], &call.return_field].map(|field| ColumnType::of_field(field));
        let scale = |of: &ColumnType| of.any_digits().map_or(0, |(_, scale)| scale);
        Self {
            outcome,
            gained: scale(&result) - scale(&given),
            result,
            sum: BigInt::ZERO,
            count: 0,
            distinct: call.is_distinct.then(HashMap::new),
        }
    }

    /// A partial sum may be larger than any decimal, so it is text. With DISTINCT, the text has each value.
    pub(super) fn state_fields(name: &str) -> Vec<FieldRef> {
        let field = |part, of| Arc::new(Field::new(format!("{name}[{part}]"), of, true));
        vec![field("terms", DataType::Utf8), field("count", DataType::Int64)]
    }

    /// `direction` is -1 for a value that leaves a window.
    fn add(&mut self, value: BigInt, direction: i64) {
        if let Some(distinct) = &mut self.distinct {
            let times = distinct.entry(value.clone()).or_default();
            *times += direction;
            if *times != direction.max(0) {
                return;
            }
        }
        self.sum += value * direction;
        self.count += direction;
    }

    fn add_all(&mut self, values: &ArrayRef, direction: i64) -> Result<()> {
        wide::unscaled(values).lift()?.into_iter().flatten().for_each(|value| self.add(value, direction));
        Ok(())
    }
}

impl Accumulator for WideTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let count = self.count + states[1].as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        let terms = states[0].as_string::<i32>().iter().flatten().flat_map(str::split_whitespace);
        terms.flat_map(str::parse).for_each(|term| self.add(term, 1));
        if self.distinct.is_none() {
            self.count = count;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let terms = self.distinct.as_ref().map_or(vec![&self.sum], |distinct| distinct.keys().collect());
        Ok(vec![Vec::from_iter(terms.iter().map(ToString::to_string)).join(" ").into(), self.count.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let divisor = if self.outcome == Outcome::Mean { self.count } else { 1 };
        let value = (self.count > 0).then(|| &self.sum * wide::power_of_ten(self.gained) / divisor);
        ScalarValue::try_from_array(&wide::array([value], &self.result).lift()?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.distinct.as_ref().map_or(0, |distinct| 80 * distinct.capacity())
    }
}
