//! `+ - * / DIV %` and `abs`. Integers widen, overflow is an error, and a zero divisor gives NULL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{Float64Type, Int64Type, i256};
use quayside_types::convert::{exact_values, from_exact_values};
use quayside_types::{ColumnType, MAX_PRECISION, Result, bail, error, wide};

use crate::conditional::as_number;
use crate::definition::{Arguments, Definition, INT, Typing, define_typed, expect_count};

/// Digits that a quotient has beyond its dividend's: Doris's `div_precision_increment`.
pub(crate) const DIVISION_DIGITS: u8 = 4;
/// The scale that a result keeps when it has more than 38 digits: Doris's `decimal_overflow_scale`.
pub(crate) const OVERFLOW_SCALE: u8 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    WholeDivide,
    Remainder,
    /// The remainder with the divisor's sign.
    Modulo,
}

/// The variant `wide` lets a result have 76 digits, as a wide operand does.
fn typing(operation: Operation, types: &[ColumnType], variant: &str) -> Result<Typing> {
    expect_count(types, 2, 2)?;
    let operands: Vec<ColumnType> = types.iter().map(as_number).collect();
    let are_integers = operands.iter().all(ColumnType::is_integer);
    let (Some((p, s)), Some((q, t))) = (operands[0].any_digits(), operands[1].any_digits()) else {
        let result = if operation == Operation::WholeDivide { INT } else { ColumnType::Double };
        return Ok((vec![ColumnType::Double; 2], result));
    };
    let (whole, scale) = match operation {
        Operation::Divide if are_integers => return Ok((vec![ColumnType::Double; 2], ColumnType::Double)),
        _ if are_integers || operation == Operation::WholeDivide => {
            let result = if operands.contains(&ColumnType::LargeInt) { ColumnType::LargeInt } else { INT };
            return Ok((if are_integers { vec![result.clone(); 2] } else { operands }, result));
        }
        Operation::Multiply => (p - s + q - t, s + t),
        Operation::Divide => (p - s + t, s + DIVISION_DIGITS),
        Operation::Add | Operation::Subtract => ((p - s).max(q - t) + 1, s.max(t)),
        _ => ((p - s).max(q - t), s.max(t)),
    };
    // Only a product or quotient gives up digits of scale. A sum that does not fit is an error.
    let kept = match operation {
        Operation::Multiply => OVERFLOW_SCALE,
        Operation::Divide => OVERFLOW_SCALE + DIVISION_DIGITS,
        _ => scale,
    };
    let is_wide = variant == "wide" || operands.iter().any(ColumnType::is_wide);
    let most = if is_wide { wide::MAX_PRECISION } else { MAX_PRECISION };
    let scale = scale.min(most.saturating_sub(whole).max(kept));
    Ok((operands, ColumnType::decimal((whole + scale).min(most), scale)))
}

fn nulls_of_either(arguments: &Arguments) -> Option<NullBuffer> {
    let nulls = |at: usize| match arguments.arrays[at].nulls() {
        Some(nulls) if nulls.len() != arguments.rows => {
            (nulls.null_count() > 0).then(|| NullBuffer::new_null(arguments.rows))
        }
        nulls => nulls.cloned(),
    };
    NullBuffer::union(nulls(0).as_ref(), nulls(1).as_ref())
}

/// Applies `compute` to each pair of values, in loops that the compiler can vectorize.
fn each<T: Copy, R>(rows: usize, operands: [&[T]; 2], compute: impl Fn(T, T) -> R) -> Vec<R> {
    match operands {
        [&[left], &[right]] => (0..rows).map(|_| compute(left, right)).collect(),
        [&[left], right] => right.iter().map(|&right| compute(left, right)).collect(),
        [left, &[right]] => left.iter().map(|&left| compute(left, right)).collect(),
        [left, right] => left.iter().zip(right).map(|(&left, &right)| compute(left, right)).collect(),
    }
}

/// A sum, difference or product of BIGINTs, if the largest operands show that none overflows.
fn small_integers(operation: Operation, rows: usize, operands: [&[i64]; 2]) -> Option<Vec<i64>> {
    let [left, right] = operands
        .map(|values| values.iter().fold(0, |all, value| all | (value ^ (value >> 63))).checked_add(1));
    match operation {
        Operation::Add => left?.checked_add(right?).map(|_| each(rows, operands, i64::wrapping_add)),
        Operation::Subtract => left?.checked_add(right?).map(|_| each(rows, operands, i64::wrapping_sub)),
        Operation::Multiply => left?.checked_mul(right?).map(|_| each(rows, operands, i64::wrapping_mul)),
        _ => None,
    }
}

/// A sum, difference or product, if the largest operands show that no result can leave `range`. `shifts` are the
/// factors that bring the operands to one scale.
fn without_branches(
    operation: Operation,
    rows: usize,
    operands: [&[i128]; 2],
    shifts: &[i64],
    range: &std::ops::RangeInclusive<i128>,
) -> Option<Vec<i128>> {
    let [left, right] = [0, 1].map(|side| {
        let bound =
            operands[side].iter().fold(0, |all, value| all | (value ^ (value >> 127))).checked_add(1)?;
        i64::try_from(bound).ok()?.checked_mul(shifts[side]).map(i128::from)
    });
    let largest = if operation == Operation::Multiply { left? * right? } else { left? + right? };
    if !range.contains(&largest) || !range.contains(&-largest) {
        return None;
    }
    let (left, right) = (shifts[0], shifts[1]);
    Some(match operation {
        Operation::Add => {
            each(rows, operands, |a, b| i128::from(a as i64 * left) + i128::from(b as i64 * right))
        }
        Operation::Subtract => {
            each(rows, operands, |a, b| i128::from(a as i64 * left) - i128::from(b as i64 * right))
        }
        Operation::Multiply => each(rows, operands, |a, b| i128::from(a as i64) * i128::from(b as i64)),
        _ => return None,
    })
}

/// Applies `compute` to each pair of values. It gives `None` for overflow, and `Some(None)` for NULL.
fn pairwise<T: Copy, R: Default>(
    arguments: &Arguments,
    [left, right]: [&[T]; 2],
    compute: impl Fn(T, T) -> Option<Option<R>>,
) -> Result<(Vec<R>, Option<NullBuffer>)> {
    let mut nulls = nulls_of_either(arguments);
    let steps = [left, right].map(|values| usize::from(values.len() != 1));
    let (mut overflowed, mut undefined) = (false, Vec::new());
    let values = (0..arguments.rows).map(|row| match compute(left[row * steps[0]], right[row * steps[1]]) {
        Some(Some(value)) => value,
        outcome => {
            overflowed |= outcome.is_none() && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            undefined.push(row);
            R::default()
        }
    });
    let values: Vec<R> = values.collect();
    if overflowed {
        return Err(overflow(&arguments.returns));
    }
    if !undefined.is_empty() {
        let mut defined = vec![true; arguments.rows];
        undefined.into_iter().for_each(|row| defined[row] = false);
        nulls = NullBuffer::union(nulls.as_ref(), Some(&defined.into()));
    }
    Ok((values, nulls))
}

fn overflow(of: &ColumnType) -> quayside_types::Error {
    error!(Invalid, "the result overflows {of}")
}

fn floats(operation: Operation, arguments: &Arguments) -> Result<ArrayRef> {
    let values = [0, 1].map(|at| &arguments.arrays[at].as_primitive::<Float64Type>().values()[..]);
    if operation == Operation::WholeDivide {
        let whole = |a: f64, b: f64| {
            if b == 0.0 {
                Some(None)
            } else {
                ((a / b).abs() < i64::MAX as f64).then_some(Some((a / b) as i64))
            }
        };
        let (values, nulls) = pairwise(arguments, values, whole)?;
        return Ok(Arc::new(Int64Array::new(values.into(), nulls)));
    }
    let (rows, mut nulls) = (arguments.rows, nulls_of_either(arguments));
    let results = match operation {
        Operation::Add => each(rows, values, |a, b| a + b),
        Operation::Subtract => each(rows, values, |a, b| a - b),
        Operation::Multiply => each(rows, values, |a, b| a * b),
        Operation::Remainder => each(rows, values, |a, b| a % b),
        Operation::Modulo => each(rows, values, |a, b| (a % b + b) % b),
        _ => each(rows, values, |a, b| a / b),
    };
    if !matches!(operation, Operation::Add | Operation::Subtract | Operation::Multiply)
        && values[1].contains(&0.0)
    {
        nulls = NullBuffer::union(nulls.as_ref(), Some(&each(rows, values, |_, b| b != 0.0).into()));
    }
    Ok(Arc::new(Float64Array::new(results.into(), nulls)))
}

/// The operation on two integers of any one width, whose scales already agree.
macro_rules! exactly {
    ($operation:expr, $a:expr, $b:expr, $zero:expr) => {
        match $operation {
            Operation::Add => $a.checked_add($b).map(Some),
            Operation::Subtract => $a.checked_sub($b).map(Some),
            Operation::Multiply => $a.checked_mul($b).map(Some),
            _ if $b == $zero => Some(None),
            Operation::Divide | Operation::WholeDivide => $a.checked_div($b).map(Some),
            Operation::Remainder => Some(Some($a.wrapping_rem($b))),
            Operation::Modulo => match $a.wrapping_rem($b) {
                rest if rest != $zero && (rest < $zero) != ($b < $zero) => Some(Some(rest + $b)),
                rest => Some(Some(rest)),
            },
        }
    };
}

fn exact(operation: Operation, arguments: &Arguments) -> Result<ArrayRef> {
    if arguments.types == [INT, INT] {
        let values = [0, 1].map(|at| &arguments.arrays[at].as_primitive::<Int64Type>().values()[..]);
        let (values, nulls) = match small_integers(operation, arguments.rows, values) {
            Some(values) => (values, nulls_of_either(arguments)),
            None => pairwise(arguments, values, |a, b| exactly!(operation, a, b, 0))?,
        };
        return Ok(Arc::new(Int64Array::new(values.into(), nulls)));
    }
    let scale = |of: &ColumnType| of.digits().map_or(0, |(_, scale)| u32::from(scale));
    let (s, t, result) = (scale(&arguments.types[0]), scale(&arguments.types[1]), scale(&arguments.returns));
    // Powers of ten for the left operand, for the right, and to divide the outcome by.
    let shifts = match operation {
        Operation::Multiply => [0, 0, s + t - result],
        Operation::Divide => [(result + t).saturating_sub(s), s.saturating_sub(result + t), 0],
        _ => [s.max(t) - s, s.max(t) - t, 0],
    };
    let Some(wide_shifts) =
        shifts.iter().map(|&shift| i256::from(10).checked_pow(shift)).collect::<Option<Vec<_>>>()
    else {
        bail!(Invalid, "the operands have too many digits");
    };
    let wide = |a: i128, b: i128| {
        let (a, b) = (
            i256::from_i128(a).checked_mul(wide_shifts[0])?,
            i256::from_i128(b).checked_mul(wide_shifts[1])?,
        );
        let Some(value) = exactly!(operation, a, b, i256::ZERO)? else { return Some(None) };
        let half = wide_shifts[2] / i256::from(2) * value.signum();
        (value.checked_add(half)? / wide_shifts[2]).to_i128().map(Some)
    };
    // Operands and factors that fit 64 bits, as nearly all do, cannot overflow 128 bits in one step.
    let small_shifts = wide_shifts
        .iter()
        .map(|shift| i64::try_from(shift.to_i128()?).ok())
        .collect::<Option<Vec<_>>>()
        .filter(|shifts| shifts[2] == 1);
    let range = arguments.returns.exact_range().unwrap_or(0..=0);
    let operands = [exact_values(&arguments.arrays[0])?, exact_values(&arguments.arrays[1])?];
    let values = [&operands[0].values()[..], &operands[1].values()[..]];
    let quick = small_shifts
        .as_ref()
        .and_then(|shifts| without_branches(operation, arguments.rows, values, shifts, &range));
    let quick = quick.map(|values| Ok((values, nulls_of_either(arguments))));
    let (values, nulls) = quick.unwrap_or_else(|| {
        pairwise(arguments, values, |a, b| {
            let value = match (&small_shifts, i64::try_from(a), i64::try_from(b)) {
                (Some(_), Ok(a), Ok(b)) if operation == Operation::Multiply => {
                    Some(i128::from(a) * i128::from(b))
                }
                (Some(shifts), Ok(a), Ok(b)) => {
                    let (a, b) =
                        (i128::from(a) * i128::from(shifts[0]), i128::from(b) * i128::from(shifts[1]));
                    exactly!(operation, a, b, 0)?
                }
                _ => wide(a, b)?,
            };
            value.is_none_or(|value| range.contains(&value)).then_some(value)
        })
    })?;
    let values = Decimal128Array::new(values.into(), nulls);
    Ok(match arguments.returns {
        ColumnType::Decimal(..) => Arc::new(values.with_data_type(arguments.returns.arrow())),
        _ => from_exact_values(values.iter(), &arguments.returns).array,
    })
}

fn operator(name: &'static str, operation: Operation) -> Definition {
    define_typed(name, move |types, variant| typing(operation, types, variant)).by_array(move |arguments| {
        if arguments.types[0].is_float() {
            floats(operation, arguments)
        } else if arguments.types.iter().chain([&arguments.returns]).any(ColumnType::is_wide) {
            crate::wide::arithmetic(operation, arguments)
        } else {
            exact(operation, arguments)
        }
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let abs_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        let wide = match as_number(&types[0]) {
            ColumnType::BigInt => ColumnType::LargeInt,
            ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int => INT,
            other => other,
        };
        Ok((vec![wide.clone()], wide))
    };
    vec![
        operator("add", Operation::Add).doc("`a + b`. Overflow is an error", "add(1, 2.5)", "3.5"),
        operator("subtract", Operation::Subtract).doc("`a - b`", "subtract(1, 3)", "-2"),
        operator("multiply", Operation::Multiply).doc("`a * b`", "multiply(1.5, 4)", "6.0"),
        operator("divide", Operation::Divide).doc(
            "`a / b`: a DOUBLE for integers, and NULL for a zero divisor",
            "divide(7, 2)",
            "3.5",
        ),
        operator("int_divide", Operation::WholeDivide).doc(
            "`a DIV b`, the quotient cut to an integer",
            "int_divide(7, 2)",
            "3",
        ),
        operator("mod", Operation::Remainder).doc(
            "`a % b`, the remainder with the dividend's sign",
            "mod(-7, 3)",
            "-1",
        ),
        operator("pmod", Operation::Modulo).doc("The remainder with the divisor's sign", "pmod(-7, 3)", "2"),
        define_typed("abs", abs_types)
            .by_array(|arguments| {
                let values = arguments.full(0)?;
                if arguments.returns.is_float() {
                    let sizes = datafusion::arrow::compute::cast(&values, &ColumnType::Double.arrow())?;
                    let sizes: Float64Array = sizes.as_primitive::<Float64Type>().unary(f64::abs);
                    return Ok(datafusion::arrow::compute::cast(&sizes, values.data_type())?);
                }
                if arguments.returns.is_wide() {
                    let sizes =
                        wide::unscaled(&values)?.into_iter().map(|value| Some(value?.into_parts().1.into()));
                    return wide::array(sizes, &arguments.returns);
                }
                let sizes: Decimal128Array = exact_values(&values)?
                    .try_unary(|value| value.checked_abs().ok_or_else(|| overflow(&arguments.returns)))?;
                Ok(from_exact_values(sizes.iter(), &arguments.returns).array)
            })
            .doc("The number without its sign. An integer widens", "abs(-4)", "4"),
    ]
}
