//! Conversions of typed values that, under [`Options::exact`], also find those that they changed.
//!
//! A typed value counts as written in the way that it prints, so the rules are those for text.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, TimestampNanosecondType};

use crate::parse::{self, Converted, Fault, Options, Problem};
use crate::{ColumnType, Result};

/// [`crate::convert::convert`], with a fault for each inexact value if the options ask for that.
pub fn convert(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Result<Converted> {
    let mut converted = crate::convert::convert(array, source, target, options)?;
    if !options.exact {
        return Ok(converted);
    }
    let mut changed = Vec::new();
    if has_nanosecond_type(array.data_type()) && has_nanoseconds(array)? {
        for row in 0..array.len() {
            if has_nanoseconds(&array.slice(row, 1))? {
                changed.push(row);
            }
        }
    }
    if may_change(source, target) {
        let printing = Options { exact: false, ..options };
        let text = crate::convert::convert(array, source, &ColumnType::String, printing)?.array;
        let cells = text.as_string::<i32>().iter().map(|cell| cell.map(str::as_bytes));
        // An integer column takes the double 1e+20, though not that text.
        let counts = |fault: &Fault| fault.problem != Problem::Invalid || target.is_nested();
        changed.extend(
            parse::column(cells, target, options)?.faults.into_iter().filter(counts).map(|fault| fault.row),
        );
    }
    converted.add_faults(changed.into_iter().map(|row| Fault { row, problem: Problem::Inexact }));
    Ok(converted)
}

/// Whether a conversion can change a value and report no fault. One that starts from text reports it.
fn may_change(source: &ColumnType, target: &ColumnType) -> bool {
    match (source, target) {
        _ if source == target => false,
        (ColumnType::Array(from), ColumnType::Array(to)) => may_change(from, to),
        (ColumnType::Map(from_key, from), ColumnType::Map(to_key, to)) => {
            may_change(from_key.plain_key(), to_key.plain_key()) || may_change(from, to)
        }
        (ColumnType::Struct(from), ColumnType::Struct(to)) => from.iter().any(|(name, member)| {
            to.iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(name))
                .is_none_or(|(_, kept)| may_change(member, kept))
        }),
        (ColumnType::DateTime(_), ColumnType::DateTime(Some(digits))) => *digits < 6,
        (ColumnType::DateTime(_), ColumnType::Date) => true,
        (ColumnType::Float, ColumnType::Double) => false,
        _ => match (source.any_digits(), target.any_digits()) {
            (Some((_, from)), Some((_, to))) => to < from,
            _ => source.is_number() && target.is_number(),
        },
    }
}

fn has_nanosecond_type(of: &DataType) -> bool {
    match of {
        DataType::Timestamp(unit, _) => *unit == TimeUnit::Nanosecond,
        DataType::Dictionary(_, values) => has_nanosecond_type(values),
        DataType::List(part)
        | DataType::LargeList(part)
        | DataType::ListView(part)
        | DataType::LargeListView(part)
        | DataType::FixedSizeList(part, _)
        | DataType::RunEndEncoded(_, part)
        | DataType::Map(part, _) => has_nanosecond_type(part.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_nanosecond_type(member.data_type())),
        _ => false,
    }
}

/// Whether any time in the array, at any depth, is finer than the microseconds that columns hold.
fn has_nanoseconds(array: &ArrayRef) -> Result<bool> {
    let parts: Vec<ArrayRef> = match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let mut times = array.as_primitive::<TimestampNanosecondType>().iter().flatten();
            return Ok(times.any(|nanos| nanos % 1000 != 0));
        }
        DataType::Dictionary(_, values) => vec![cast(array, values)?],
        DataType::RunEndEncoded(_, values) => vec![cast(array, values.data_type())?],
        DataType::ListView(_) => array.as_list_view::<i32>().iter().flatten().collect(),
        DataType::LargeListView(_) => array.as_list_view::<i64>().iter().flatten().collect(),
        DataType::List(_) => array.as_list::<i32>().iter().flatten().collect(),
        DataType::LargeList(_) => array.as_list::<i64>().iter().flatten().collect(),
        DataType::FixedSizeList(..) => array.as_fixed_size_list().iter().flatten().collect(),
        DataType::Map(..) => array.as_map().iter().flatten().flat_map(|pairs| pairs.into_parts().1).collect(),
        DataType::Struct(_) if array.null_count() < array.len() => array.as_struct().columns().to_vec(),
        _ => Vec::new(),
    };
    parts.iter().try_fold(false, |found, part| Ok(found || has_nanoseconds(part)?))
}
