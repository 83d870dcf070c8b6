//! The cast to Postgres's NUMERIC without a precision, which never rounds.

use datafusion::arrow::array::ArrayRef;
use quayside_sql::{NUMERIC_PLACES, numeric_type};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, MAX_PRECISION, Numeral, Result, bail, excerpt};

use crate::definition::{Arguments, Definition, array_of, define_typed, expect_count};

/// What a value of the type `given` becomes. No DECIMAL has room for every float, so those stay floats.
pub(crate) fn target(given: &ColumnType, is_array: bool) -> ColumnType {
    match (given, given.any_digits()) {
        (ColumnType::Array(element), _) if is_array => array_of(target(element, false)),
        _ if is_array => array_of(target(&ColumnType::String, false)),
        (ColumnType::Float | ColumnType::Double | ColumnType::LargeInt, _) => given.clone(),
        (_, Some((precision, scale))) => {
            numeric_type(i64::from(precision - scale), scale.into()).unwrap_or_else(|| given.clone())
        }
        _ => ColumnType::Decimal(MAX_PRECISION, NUMERIC_PLACES),
    }
}

/// The type of text does not tell how many places its numbers have, so each is checked.
fn unrounded(arguments: &Arguments) -> Result<ArrayRef> {
    let (values, given) = (arguments.full(0)?, &arguments.types[0]);
    let element = if let ColumnType::Array(element) = given { &**element } else { given };
    if !element.is_text() && !element.is_document() {
        return Ok(values);
    }
    let has_more_places = |text: &&str| {
        Numeral::parse(text.trim()).is_some_and(|number| number.places() > i64::from(NUMERIC_PLACES))
    };
    let formatter = Formatter::new(&values, given)?;
    for text in (0..arguments.rows).filter_map(|row| formatter.text(row)) {
        if let Some(number) = text.split(['[', ']', '"', ',']).find(has_more_places) {
            bail!(
                Invalid,
                "'{}' has more than {NUMERIC_PLACES} places: give NUMERIC a precision and a scale",
                excerpt(number.as_bytes(), 100)
            );
        }
    }
    Ok(ArrayRef::clone(&values))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let typing = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1).map(|()| (types.to_vec(), types[0].clone()))
    };
    vec![define_typed("__numeric", typing).by_array(unrounded)]
}
