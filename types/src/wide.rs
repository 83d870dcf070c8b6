//! DECIMALs of 39 to 76 digits. They are stored in 256 bits, and worked on as integers of any size, since a product
//! needs more.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal256Array};
use arrow::datatypes::{Decimal256Type, i256};
pub use num_bigint::BigInt;
use num_bigint::Sign;

use crate::convert::exact_values;
use crate::parse::{Parsed, Problem};
use crate::{ColumnType, Numeral, Result, error};

pub const MAX_PRECISION: u8 = 76;

pub fn power_of_ten(digits: u8) -> BigInt {
    BigInt::from(10).pow(digits.into())
}

/// The unscaled values of an array of any exact type.
pub fn unscaled(array: &ArrayRef) -> Result<Vec<Option<BigInt>>> {
    let big = |value: i256| BigInt::from_signed_bytes_le(&value.to_le_bytes());
    Ok(match array.as_primitive_opt::<Decimal256Type>() {
        Some(values) => values.iter().map(|value| value.map(big)).collect(),
        None => exact_values(array)?.iter().map(|value| value.map(BigInt::from)).collect(),
    })
}

/// Divides, and rounds halves away from zero.
pub fn divide_rounding(value: BigInt, divisor: &BigInt) -> BigInt {
    let half = divisor / 2_u8;
    (if value.sign() == Sign::Minus { value - half } else { value + half }) / divisor
}

/// The inverse of [`unscaled`], for any exact type. A value that does not fit is an error.
pub fn array(values: impl IntoIterator<Item = Option<BigInt>>, of: &ColumnType) -> Result<ArrayRef> {
    let most = of.exact_range().map(|range| BigInt::from(*range.end()) + 1_u8);
    let limit = most.unwrap_or_else(|| power_of_ten(of.any_digits().map_or(0, |(precision, _)| precision)));
    let narrow = |value: BigInt| {
        if value.magnitude() >= limit.magnitude() {
            return Err(error!(Invalid, "the result overflows {of}"));
        }
        let mut bytes = [if value.sign() == Sign::Minus { 0xFF } else { 0 }; 32];
        bytes.iter_mut().zip(value.to_signed_bytes_le()).for_each(|(slot, byte)| *slot = byte);
        Ok(i256::from_le_bytes(bytes))
    };
    let values: Decimal256Array =
        values.into_iter().map(|value| value.map(narrow).transpose()).collect::<Result<_>>()?;
    Ok(if of.is_wide() {
        Arc::new(values.with_data_type(of.arrow()))
    } else {
        crate::convert::from_exact_values(values.iter().map(|value| value?.to_i128()), of).array
    })
}

/// The value times 10^`scale`, rounded half away from zero.
pub(crate) fn parse(text: &[u8], precision: u8, scale: u8) -> Parsed<i256> {
    let number = std::str::from_utf8(text.trim_ascii()).ok().and_then(Numeral::parse);
    let number = number.ok_or((None, Problem::Invalid))?;
    let Some(kept) = usize::try_from(number.point + i64::from(scale)).ok().filter(|_| !number.is_zero())
    else {
        return Ok(i256::ZERO);
    };
    if kept > precision.into() {
        return Err((None, Problem::OutOfRange));
    }
    let ten = i256::from(10);
    let digit = |at: usize| i32::from(number.digits.as_bytes().get(at).map_or(0, |digit| digit - b'0'));
    let size = (0..kept).fold(i256::ZERO, |size, at| size * ten + i256::from(digit(at)))
        + i256::from(i32::from(digit(kept) >= 5));
    if size >= ten.wrapping_pow(precision.into()) {
        return Err((None, Problem::OutOfRange));
    }
    Ok(if number.is_negative { -size } else { size })
}
