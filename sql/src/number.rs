//! The types of number literals.

use quayside_types::parse::float_keeps_digits;
use quayside_types::{ColumnType, MAX_PRECISION, Numeral, wide};

/// The significant digits that tell any two doubles apart.
const DOUBLE_DIGITS: i64 = 17;
/// The scale of a NUMERIC without a precision, unless its value needs more.
pub const NUMERIC_PLACES: u8 = 9;

/// The type that a number must be cast to from its text. `None` for a short one, which DataFusion reads exactly.
///
/// It is DOUBLE only if a double keeps as many of the digits as a DECIMAL would.
pub fn type_of_number(text: &str) -> Option<ColumnType> {
    let most = i64::from(MAX_PRECISION);
    let has_exponent = text.contains(['e', 'E']);
    let places = text.split_once('.').map(|(_, fraction)| fraction.len() as i64);
    match places {
        _ if has_exponent && float_keeps_digits::<f64>(text.as_bytes()) => return Some(ColumnType::Double),
        _ if has_exponent => {}
        None if text.len() <= 18 || text.parse::<i64>().is_ok() => return None,
        None if text.parse::<i128>().is_ok() => return Some(ColumnType::LargeInt),
        Some(_) if text.len() as i64 <= most + 1 => return None,
        _ => {}
    }
    let Some(number) =
        Numeral::parse(text).filter(|number| (DOUBLE_DIGITS - most..=most).contains(&number.point))
    else {
        return Some(ColumnType::Double);
    };
    let needed = number.places();
    let wanted = places.filter(|_| !has_exponent).unwrap_or(needed);
    // Rounding a run of nines carries into one more whole digit.
    let may_carry = needed > most - number.point.max(0) && number.digits.starts_with("9999");
    let whole = (number.point + i64::from(may_carry)).max(0);
    if whole > most {
        return Some(ColumnType::Double);
    }
    let scale = wanted.min(most - whole);
    Some(ColumnType::Decimal((whole + scale).max(1) as u8, scale as u8))
}

/// The type of a number that has more than 38 digits and no more than 76.
pub fn wide_type_of_number(text: &str) -> Option<ColumnType> {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let precision = u8::try_from(whole.trim_start_matches('0').len() + fraction.len()).ok()?;
    let is_wide =
        (MAX_PRECISION + 1..=wide::MAX_PRECISION).contains(&precision) && !text.contains(['e', 'E']);
    (is_wide && text.parse::<i128>().is_err())
        .then_some(ColumnType::WideDecimal(precision, fraction.len() as u8))
}

/// The type that stands for Postgres's NUMERIC without a precision, for numbers with so many digits before and after
/// the point. `None` if no type has them all.
pub fn numeric_type(whole: i64, places: i64) -> Option<ColumnType> {
    let precision =
        [MAX_PRECISION, wide::MAX_PRECISION].into_iter().find(|most| whole + places <= i64::from(*most))?;
    let scale = places.max(i64::from(NUMERIC_PLACES).min(i64::from(precision) - whole));
    Some(ColumnType::decimal(precision, scale as u8))
}

/// The digits of a whole number that is written with an exponent. As a double, `1e30` would be another integer.
pub fn whole_number_digits(text: &str) -> Option<String> {
    let number = Numeral::parse(text).filter(|_| text.contains(['e', 'E']))?;
    number.to_string().parse::<i128>().ok().map(|whole| whole.to_string())
}
