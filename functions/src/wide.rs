//! Arithmetic and rounding for DECIMALs of more than 38 digits.

use datafusion::arrow::array::ArrayRef;
use quayside_types::wide::{self, BigInt, MAX_PRECISION, divide_rounding, power_of_ten};
use quayside_types::{ColumnType, Result};

use crate::arithmetic::Operation;
use crate::conditional::as_number;
use crate::definition::{Arguments, Behavior, Definition, Row, define_typed, expect_count};
use crate::rounding::Step;

fn scale(of: &ColumnType) -> u8 {
    of.any_digits().map_or(0, |(_, scale)| scale)
}

pub(crate) fn arithmetic(operation: Operation, arguments: &Arguments) -> Result<ArrayRef> {
    let [s, t, result] = [&arguments.types[0], &arguments.types[1], &arguments.returns].map(scale);
    let [left_factor, right_factor, divisor] = match operation {
        Operation::Multiply => [0, 0, s + t - result],
        Operation::Divide => [(result + t).saturating_sub(s), s.saturating_sub(result + t), 0],
        _ => [s.max(t) - s, s.max(t) - t, 0],
    }
    .map(power_of_ten);
    let compute = |(a, b): (Option<BigInt>, Option<BigInt>)| {
        let (a, b) = (a? * &left_factor, b? * &right_factor);
        Some(match operation {
            Operation::Add => a + b,
            Operation::Subtract => a - b,
            Operation::Multiply => divide_rounding(a * b, &divisor),
            _ if b == BigInt::ZERO => return None,
            Operation::Divide | Operation::WholeDivide => a / b,
            Operation::Remainder => a % b,
            Operation::Modulo => (a % &b + &b) % b,
        })
    };
    let [left, right] = [0, 1].map(|at| wide::unscaled(&arguments.full(at)?));
    wide::array(left?.into_iter().zip(right?).map(compute), &arguments.returns)
}

pub(crate) fn round(arguments: &Arguments, step: Step) -> Result<ArrayRef> {
    let [from, to] = [&arguments.types[0], &arguments.returns].map(|of| i64::from(scale(of)));
    let round = |(index, value): (usize, Option<BigInt>)| {
        let row = Some(Row { arguments, index }).filter(|row| !row.has_null())?;
        let places = row.int_or(1, 0).clamp(from - i64::from(MAX_PRECISION) - 1, to);
        let (value, divisor) = (value?, power_of_ten((from - places) as u8));
        let (whole, rest) = (&value / &divisor, value % &divisor);
        // A step depends only on the quotient's parity, the remainder's sign and where it stands to a half.
        let quarters = 2 + (rest.magnitude() * 2_u8).cmp(divisor.magnitude()) as i128;
        let step = step(whole.bit(0).into(), rest.cmp(&BigInt::ZERO) as i128 * quarters, 4);
        Some((whole + step) * power_of_ten((to - places) as u8))
    };
    wide::array(wide::unscaled(&arguments.full(0)?)?.into_iter().enumerate().map(round), &arguments.returns)
}

pub(crate) fn definitions() -> Vec<Definition> {
    let widened = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        let of = match as_number(&types[0]) {
            ColumnType::Decimal(_, scale) => ColumnType::WideDecimal(MAX_PRECISION, scale),
            other => other,
        };
        Ok((vec![of.clone()], of))
    };
    // What `sum` adds up under `enable_decimal256`.
    vec![define_typed("__widen", widened).behavior(Behavior::Cast).by_array(|arguments| arguments.full(0))]
}
