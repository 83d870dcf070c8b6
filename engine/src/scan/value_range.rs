//! Comparisons of one column with literals, as a range that one pass over the column tests.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr, Literal};
use quayside_types::vectorised;

/// The values that a condition may hold for. They are integers, or numbers that sort as the values do.
#[derive(Clone, Copy)]
pub(super) struct ValueRange {
    least: i128,
    most: i128,
    /// Whether it is the values outside the bounds that count, as for `<>`.
    is_inverted: bool,
    /// Whether the condition holds for all of them, and for no NULL.
    pub(super) is_exact: bool,
}

const ANY: ValueRange = ValueRange { least: i128::MIN, most: i128::MAX, is_inverted: false, is_exact: false };

fn ordered_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl ValueRange {
    /// The range of the input's first column, which is of type `of`. `None` if the condition does not bound it.
    pub(super) fn of(condition: &Arc<dyn PhysicalExpr>, of: &DataType) -> Option<Self> {
        if let Some(test) =
            condition.downcast_ref::<BinaryExpr>().filter(|test| *test.op() == Operator::NotEq)
        {
            let equal = BinaryExpr::new(Arc::clone(test.left()), Operator::Eq, Arc::clone(test.right()));
            let equal = Self::find(&(Arc::new(equal) as _), of);
            return equal.is_exact.then_some(Self { is_inverted: true, ..equal });
        }
        Some(Self::find(condition, of)).filter(|range| (range.least, range.most) != (ANY.least, ANY.most))
    }

    fn find(condition: &Arc<dyn PhysicalExpr>, of: &DataType) -> Self {
        let is_first = |side: &Arc<dyn PhysicalExpr>| {
            side.downcast_ref::<Column>().is_some_and(|column| column.index() == 0)
        };
        if condition.downcast_ref::<IsNullExpr>().is_some_and(|test| is_first(test.arg())) {
            return Self { least: i128::MAX, most: i128::MIN, ..ANY };
        }
        let Some(binary) = condition.downcast_ref::<BinaryExpr>() else { return ANY };
        if let Operator::And | Operator::Or = binary.op() {
            let [a, b] = [binary.left(), binary.right()].map(|side| Self::find(side, of));
            return match binary.op() {
                Operator::And => Self {
                    least: a.least.max(b.least),
                    most: a.most.min(b.most),
                    is_exact: a.is_exact && b.is_exact,
                    ..ANY
                },
                _ => Self { least: a.least.min(b.least), most: a.most.max(b.most), ..ANY },
            };
        }
        let literal = binary.right().downcast_ref::<Literal>().map(Literal::value);
        let (value, is_exact) =
            match literal.filter(|value| is_first(binary.left()) && value.data_type() == *of) {
                Some(&ScalarValue::Int8(Some(value))) => (value.into(), true),
                Some(&ScalarValue::Int16(Some(value))) => (value.into(), true),
                Some(&(ScalarValue::Int32(Some(value)) | ScalarValue::Date32(Some(value)))) => {
                    (value.into(), true)
                }
                Some(
                    &(ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMicrosecond(Some(value), _)),
                ) => (value.into(), true),
                Some(&ScalarValue::Decimal128(Some(value), ..)) => (value, true),
                Some(&ScalarValue::Float64(Some(value))) if !value.is_nan() => {
                    (ordered_bits(value.to_bits() as i64).into(), false)
                }
                _ => return ANY,
            };
        // The two zeros are equal, and next to each other.
        let (slack, step) = if is_exact { (0, 1) } else { (1, 0) };
        let (least, most) = match binary.op() {
            Operator::Eq => (value - slack, value + slack),
            Operator::Gt => (value.saturating_add(step - slack), i128::MAX),
            Operator::GtEq => (value - slack, i128::MAX),
            Operator::Lt => (i128::MIN, value.saturating_sub(step - slack)),
            Operator::LtEq => (i128::MIN, value + slack),
            _ => return ANY,
        };
        Self { least, most, is_exact, ..ANY }
    }

    /// The rows that are in the range. Unless it is exact, NULLs and NaNs count as being so.
    pub(super) fn test(&self, values: &ArrayRef) -> BooleanBuffer {
        let data = values.to_data();
        macro_rules! within {
            ($native:ty, $test:expr) => {{
                let [least, most] = [self.least, self.most].map(|bound| <$native>::try_from(bound).ok());
                let least = least.or((self.least < 0).then_some(<$native>::MIN));
                match least.zip(most.or((self.most > 0).then_some(<$native>::MAX))) {
                    Some((least, most)) => {
                        bits(&data.buffer::<$native>(0)[..data.len()], |value| $test(value, least, most))
                    }
                    None => BooleanBuffer::new_unset(data.len()),
                }
            }};
        }
        fn between<T: Ord>(value: T, least: T, most: T) -> bool {
            (least <= value) & (value <= most)
        }
        let float = |bits: i64, least, most| {
            between(ordered_bits(bits), least, most) | f64::from_bits(bits as u64).is_nan()
        };
        let inside = match values.data_type().primitive_width() {
            _ if values.data_type().is_floating() => within!(i64, float),
            Some(1) => within!(i8, between),
            Some(2) => within!(i16, between),
            Some(4) => within!(i32, between),
            Some(8) => within!(i64, between),
            Some(16) => within!(i128, between),
            // No literal of another type gives a range, so only IS NULL has.
            _ => BooleanBuffer::new_unset(data.len()),
        };
        let inside = if self.is_inverted { !&inside } else { inside };
        match values.nulls() {
            Some(present) if self.is_exact => &inside & present.inner(),
            Some(present) => &inside | &!present.inner(),
            None => inside,
        }
    }
}

/// Arrow's kernels are compiled for processors that cannot compare 64-bit integers several at a time.
pub(super) fn bits<T: ArrowNativeType>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    let (whole, rest) = values.as_chunks::<64>();
    let mut words = vec![0_u64; whole.len()];
    vectorised(
        #[inline(always)]
        || {
            for (word, values) in words.iter_mut().zip(whole) {
                let mut truths = [0_u8; 64];
                for at in 0..64 {
                    truths[at] = u8::from(test(values[at]));
                }
                // The product gathers the low bit of each of eight bytes in its top byte.
                for (at, eight) in truths.as_chunks::<8>().0.iter().enumerate() {
                    *word |=
                        (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * at);
                }
            }
        },
    );
    words.push(rest.iter().rfold(0, |word, &value| word << 1 | u64::from(test(value))));
    words.iter_mut().for_each(|word| *word = word.to_le());
    BooleanBuffer::new(Buffer::from_vec(words), 0, values.len())
}
