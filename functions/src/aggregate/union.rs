//! Aggregates whose state is a sketch. They take sketches or, for bitmaps and quantile states, the numbers themselves.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use quayside_types::ColumnType;
use quayside_types::bitmap::{self, Bitmap};
use quayside_types::hll::Hll;
use quayside_types::quantiles::{self, Quantiles};

use crate::error::Lift;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Merging {
    BitmapUnion,
    /// Of BIGINTs.
    BitmapOfNumbers,
    BitmapIntersection,
    BitmapXor,
    HllUnion,
    QuantileUnion,
    /// Of DOUBLEs: a value, its weight and the compression.
    QuantilesOfNumbers,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Union {
    merging: Merging,
    signature: Signature,
}

impl Union {
    pub(super) fn of(merging: Merging) -> Self {
        Self { merging, signature: Signature::variadic_any(Volatility::Immutable) }
    }

    fn result(&self) -> ColumnType {
        match self.merging {
            Merging::HllUnion => ColumnType::Hll,
            Merging::QuantileUnion | Merging::QuantilesOfNumbers => ColumnType::QuantileState,
            _ => ColumnType::Bitmap,
        }
    }

    fn empty(&self) -> Sketch {
        match (self.result(), self.merging) {
            (ColumnType::Hll, _) => Sketch::Hll(Hll::default()),
            (ColumnType::QuantileState, _) => Sketch::Quantiles(Quantiles::default()),
            (_, Merging::BitmapIntersection) => Sketch::Bitmap(None, |all, one| *all &= one),
            (_, Merging::BitmapXor) => Sketch::Bitmap(None, |all, one| *all ^= one),
            _ => Sketch::Bitmap(Some(Bitmap::new()), |all, one| *all |= one),
        }
    }
}

impl AggregateUDFImpl for Union {
    fn name(&self) -> &'static str {
        match self.merging {
            Merging::BitmapUnion => "bitmap_union",
            Merging::BitmapOfNumbers => "bitmap_agg",
            Merging::BitmapIntersection => "bitmap_intersect",
            Merging::BitmapXor => "group_bitmap_xor",
            Merging::HllUnion => "hll_union",
            Merging::QuantileUnion => "quantile_union",
            Merging::QuantilesOfNumbers => "percentile_approx",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        let of = self.result();
        if given[0] != of.arrow()
            && !matches!(self.merging, Merging::BitmapOfNumbers | Merging::QuantilesOfNumbers)
        {
            return plan_err!("{} takes a {of}, not {}", self.name(), ColumnType::of_arrow(&given[0]));
        }
        Ok(of.arrow())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.empty()))
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        self.empty().evaluate()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
enum Sketch {
    /// `None` until it has a first set, and how a later one is combined with it.
    Bitmap(Option<Bitmap>, fn(&mut Bitmap, Bitmap)),
    Hll(Hll),
    Quantiles(Quantiles),
}

impl Accumulator for Sketch {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match self {
            Self::Bitmap(Some(all), _) if let Some(numbers) = values[0].as_primitive_opt::<Int64Type>() => {
                all.extend(numbers.iter().flatten().flat_map(u64::try_from));
            }
            Self::Quantiles(all) if let [values, weights, compressions] = values => {
                let [values, weights, compressions] =
                    [values, weights, compressions].map(|column| column.as_primitive::<Float64Type>());
                compressions
                    .iter()
                    .take(1)
                    .flatten()
                    .for_each(|compression| all.set_compression(compression));
                values
                    .iter()
                    .zip(weights)
                    .filter_map(|(value, weight)| value.zip(weight))
                    .for_each(|(value, weight)| all.add(value, weight));
            }
            _ => return self.merge_batch(values),
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let states = &states[0];
        for row in (0..states.len()).filter(|&row| states.is_valid(row)) {
            match self {
                Self::Bitmap(all, combine) => {
                    match (all.as_mut(), bitmap::decode(states.as_binary::<i32>().value(row)).lift()?) {
                        (Some(all), one) => combine(all, one),
                        (None, first) => *all = Some(first),
                    }
                }
                Self::Hll(all) => all.merge(Hll::decode(states.as_binary::<i64>().value(row)).lift()?),
                Self::Quantiles(all) => {
                    all.merge(Quantiles::decode(quantiles::bytes(states).value(row)).lift()?)
                }
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(match self {
            Self::Bitmap(all, _) => ScalarValue::Binary(all.as_ref().map(bitmap::encode)),
            Self::Hll(all) => ScalarValue::LargeBinary(Some(all.encode())),
            Self::Quantiles(all) => ScalarValue::try_from_array(
                &quantiles::array(BinaryArray::from_iter_values([all.encode()])),
                0,
            )?,
        })
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Bitmap(all, _) => all.as_ref().map_or(0, Bitmap::serialized_size),
                Self::Hll(Hll::Hashes(hashes)) => 16 * hashes.len(),
                Self::Hll(Hll::Registers(registers)) => registers.len(),
                Self::Quantiles(all) => all.size(),
            }
    }
}
