//! `group_bit_and` and its relatives, for integers of any width.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use quayside_types::ColumnType;
use quayside_types::convert::{exact_values, from_exact_values};

use crate::Lift;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Bits {
    name: &'static str,
    signature: Signature,
}

impl Bits {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, signature: Signature::any(1, Volatility::Immutable) }
    }
}

impl AggregateUDFImpl for Bits {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        match ColumnType::of_arrow(&given[0]) {
            integer if integer.is_integer() => Ok(integer.arrow()),
            other => plan_err!("{} takes an integer, not {other}", self.name),
        }
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let combine: fn(i128, i128) -> i128 = match self.name {
            "group_bit_and" => |a, b| a & b,
            "group_bit_or" => |a, b| a | b,
            _ => |a, b| a ^ b,
        };
        Ok(Box::new(Combined { bits: None, combine, of: ColumnType::of_field(&call.return_field) }))
    }
}

#[derive(Debug)]
struct Combined {
    bits: Option<i128>,
    combine: fn(i128, i128) -> i128,
    of: ColumnType,
}

impl Accumulator for Combined {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.bits = exact_values(&values[0]).lift()?.iter().flatten().chain(self.bits).reduce(self.combine);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&from_exact_values([self.bits].into_iter(), &self.of).array, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
