//! Values of one type to another, with the same leniency and faults as [`crate::parse`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, StringBuilder, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, i256,
};

use crate::calendar::{self, DAY};
use crate::format::Formatter;
use crate::parse::{self, Converted, Fault, Options, Parsed, Problem, primitive};
use crate::{ColumnType, Result, bail};

/// Converts any Arrow array. `source` is its Doris type, as [`ColumnType::of_field`] gives it.
pub fn convert(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Result<Converted> {
    let unchanged = |array| Ok(Converted { array, faults: Vec::new() });
    if *source == ColumnType::Null || *target == ColumnType::Null {
        return unchanged(new_null_array(&target.arrow(), array.len()));
    }
    if source.is_temporal() && (target.is_temporal() || *array.data_type() != source.arrow()) {
        return temporal(array, source, target, options);
    }
    if source.is_nested() && std::mem::discriminant(source) == std::mem::discriminant(target) {
        return nested(array, source, target, options);
    }
    if target.is_sketch() && source != target || source.is_sketch() && source != target && !target.is_text() {
        bail!(
            Invalid,
            "{source} cannot be converted to {target}: use a function such as to_bitmap or hll_hash"
        );
    }
    let array = &if source.is_sketch() && target.is_text() {
        // Bytes that are not one of our sketches, such as a Parquet string with no UTF8 annotation.
        return binary_to_text(array, target, options);
    } else if *array.data_type() == source.arrow() {
        array.clone()
    } else if source.is_nested() {
        nested(array, source, source, options)?.array
    } else if matches!(array.data_type(), DataType::BinaryView | DataType::FixedSizeBinary(_)) {
        return binary_to_text(array, target, options);
    } else {
        cast_with_options(array, &source.arrow(), &CastOptions { safe: false, ..Default::default() })?
    };
    match (source.digits(), target.digits()) {
        _ if source == target && target.max_bytes().is_none() => unchanged(array.clone()),
        _ if target.is_text() && array.data_type() == &DataType::Utf8 && fits(array, target) => {
            unchanged(array.clone())
        }
        (Some((_, scale)), Some(_)) => exact(&exact_values(array)?, scale, target),
        (Some((..=15, _) | (_, 0)), None) if target.is_float() => unchanged(cast(array, &target.arrow())?),
        _ if source.is_float() && target.is_float() => floats(array, target),
        _ if source.is_float() && (target.is_integer() || *target == ColumnType::Boolean) => {
            let values = cast(array, &DataType::Float64)?;
            Ok(build_exact(values.as_primitive::<Float64Type>().iter(), target, |value| {
                float_to_integer(value, target)
            }))
        }
        _ => through_text(array, source, target, options),
    }
}

/// The array in the Arrow type of its own Doris type, so that it can be printed or stored.
pub fn canonical(array: &ArrayRef, of: &ColumnType, options: Options) -> Result<ArrayRef> {
    if *array.data_type() == of.arrow() {
        Ok(array.clone())
    } else {
        Ok(convert(array, of, of, options)?.array)
    }
}

fn fits(text: &ArrayRef, target: &ColumnType) -> bool {
    target
        .max_bytes()
        .is_none_or(|limit| text.as_string::<i32>().offsets().lengths().fold(0, usize::max) <= limit)
}

/// The unscaled values of a BOOLEAN, integer or DECIMAL array.
pub fn exact_values(array: &ArrayRef) -> Result<Decimal128Array> {
    Ok(match array.data_type() {
        DataType::Boolean => array.as_boolean().iter().map(|value| value.map(i128::from)).collect(),
        DataType::Int8 => array.as_primitive::<Int8Type>().unary(i128::from),
        DataType::Int16 => array.as_primitive::<Int16Type>().unary(i128::from),
        DataType::Int32 => array.as_primitive::<Int32Type>().unary(i128::from),
        DataType::Int64 => array.as_primitive::<Int64Type>().unary(i128::from),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().clone(),
        DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().try_unary(|value| {
            value.to_i128().ok_or_else(|| crate::error!(Invalid, "{value} is out of range for largeint"))
        })?,
        other => bail!(Internal, "{other} is not an exact number"),
    })
}

/// An array of an exact type from unscaled values. One that `target` cannot hold is out of range.
pub fn from_exact_values(
    values: impl ExactSizeIterator<Item = Option<i128>>,
    target: &ColumnType,
) -> Converted {
    build_exact(values, target, Ok)
}

fn build_exact<S>(
    cells: impl ExactSizeIterator<Item = Option<S>>,
    target: &ColumnType,
    unscaled: impl Fn(S) -> Parsed<i128>,
) -> Converted {
    let range = target.exact_range().unwrap_or(0..=0);
    macro_rules! build {
        ($arrow:ty, $narrow:expr) => {
            primitive::<$arrow, S>(cells, target, |cell| match unscaled(cell) {
                Ok(value) | Err((Some(value), _)) if !range.contains(&value) => {
                    Err((None, Problem::OutOfRange))
                }
                parsed => parsed.map($narrow).map_err(|(kept, problem)| (kept.map($narrow), problem)),
            })
        };
    }
    match target {
        ColumnType::TinyInt => build!(Int8Type, |value| value as i8),
        ColumnType::SmallInt => build!(Int16Type, |value| value as i16),
        ColumnType::Int => build!(Int32Type, |value| value as i32),
        ColumnType::BigInt => build!(Int64Type, |value| value as i64),
        ColumnType::LargeInt => build!(Decimal256Type, i256::from_i128),
        ColumnType::Boolean => {
            let Converted { array, faults } =
                primitive::<Int8Type, S>(cells, &ColumnType::TinyInt, |cell| match unscaled(cell) {
                    Ok(value @ (0 | 1)) => Ok(value as i8),
                    Err((None, problem)) => Err((None, problem)),
                    _ => Err((Some(1), Problem::OutOfRange)),
                });
            Converted {
                array: Arc::new(BooleanArray::from_unary(array.as_primitive::<Int8Type>(), |value| {
                    value != 0
                })),
                faults,
            }
        }
        _ => build!(Decimal128Type, |value| value),
    }
}

fn exact(values: &Decimal128Array, scale: u8, target: &ColumnType) -> Result<Converted> {
    let Some((_, target_scale)) = target.digits() else { bail!(Internal, "{target} is not an exact number") };
    let factor = 10_i128.pow(scale.abs_diff(target_scale).into());
    let rounds = matches!(target, ColumnType::Decimal(..));
    Ok(build_exact(values.iter(), target, |value| {
        if scale <= target_scale {
            return value.checked_mul(factor).ok_or((None, Problem::OutOfRange));
        }
        match (value / factor, value % factor) {
            (whole, 0) => Ok(whole),
            (whole, rest) if rounds => Ok(whole + if rest.abs() >= factor / 2 { rest.signum() } else { 0 }),
            (whole, _) => Err((Some(whole), Problem::Fraction)),
        }
    }))
}

fn float_to_integer(value: f64, target: &ColumnType) -> Parsed<i128> {
    if value.is_nan() || value.abs() >= i128::MAX as f64 {
        return Err((None, Problem::OutOfRange));
    }
    // 19.99 * 100 misses 1999 by a rounding error, which is not a fraction that anyone wrote.
    let nearest = value.round();
    if (value - nearest).abs() <= (nearest.abs() * 2.0 * f64::EPSILON).min(1e-3) {
        Ok(nearest as i128)
    } else if *target == ColumnType::Boolean {
        Err((Some(1), Problem::Fraction))
    } else {
        Err((Some(value as i128), Problem::Fraction))
    }
}

fn floats(array: &ArrayRef, target: &ColumnType) -> Result<Converted> {
    if *target == ColumnType::Double {
        return Ok(Converted { array: cast(array, &DataType::Float64)?, faults: Vec::new() });
    }
    Ok(primitive::<Float32Type, _>(array.as_primitive::<Float64Type>().iter(), target, |value| {
        match value as f32 {
            narrow if narrow.is_infinite() && value.is_finite() => Err((None, Problem::OutOfRange)),
            narrow => Ok(narrow),
        }
    }))
}

fn temporal(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Result<Converted> {
    if !target.is_temporal() {
        let local = temporal(array, source, source, options)?;
        let mut converted = convert(&local.array, source, target, options)?;
        converted.faults.extend(local.faults);
        return Ok(converted);
    }
    let is_day = |days: &i32| calendar::in_range(i64::from(*days).saturating_mul(DAY)).is_some();
    if *target == ColumnType::Date
        && array.as_primitive_opt::<Date32Type>().is_some_and(|dates| dates.values().iter().all(is_day))
    {
        return Ok(Converted { array: array.clone(), faults: Vec::new() });
    }
    let (per_tick, zoned) = match array.data_type() {
        DataType::Dictionary(_, values) => return temporal(&cast(array, values)?, source, target, options),
        DataType::Date32 => (Some(DAY), false),
        DataType::Timestamp(TimeUnit::Second, zone) => (Some(1_000_000), zone.is_some()),
        DataType::Timestamp(TimeUnit::Millisecond, zone) => (Some(1000), zone.is_some()),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => (Some(1), zone.is_some()),
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => (None, zone.is_some()),
        _ => (Some(1000), false),
    };
    let digits = match target {
        ColumnType::DateTime(digits) => Some(digits.unwrap_or(6)),
        _ => None,
    };
    let local = |ticks: i64| {
        let micros = match per_tick {
            Some(micros) => ticks.checked_mul(micros)?,
            None => ticks.div_euclid(1000) + i64::from(digits == Some(6) && ticks.rem_euclid(1000) >= 500),
        };
        calendar::in_range(if zoned { options.zone.to_local(micros) } else { micros })
    };
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>().iter();
    Ok(match digits {
        Some(digits) => primitive::<TimestampMicrosecondType, _>(ticks, target, |ticks| {
            local(ticks).and_then(|at| calendar::round(at, digits)).ok_or((None, Problem::OutOfRange))
        }),
        None => primitive::<Date32Type, _>(ticks, target, |ticks| {
            local(ticks).map(calendar::date_of).ok_or((None, Problem::OutOfRange))
        }),
    })
}

fn binary_to_text(array: &ArrayRef, target: &ColumnType, options: Options) -> Result<Converted> {
    let bytes = cast(array, &DataType::Binary)?;
    let mut invalid = Vec::new();
    let cells = bytes.as_binary::<i32>().iter().enumerate().map(|(row, cell)| {
        let valid = cell.is_none_or(|cell| simdutf8::basic::from_utf8(cell).is_ok());
        if !valid {
            invalid.push(Fault { row, problem: Problem::Invalid });
        }
        cell.filter(|_| valid)
    });
    let mut converted = parse::column(cells, target, options)?;
    converted.faults.extend(invalid);
    Ok(converted)
}

fn through_text(
    array: &ArrayRef,
    source: &ColumnType,
    target: &ColumnType,
    options: Options,
) -> Result<Converted> {
    let text = if source.is_text() || *source == ColumnType::Json && target.is_nested() {
        array.clone()
    } else {
        let as_json = *target == ColumnType::Json;
        let formatter = if as_json { Formatter::json(array, source) } else { Formatter::new(array, source) }?;
        let (mut builder, mut cell) = (StringBuilder::new(), String::new());
        for row in 0..array.len() {
            cell.clear();
            if as_json {
                formatter.write_nested(row, &mut cell)
            } else {
                _ = formatter.write(row, &mut cell)
            }
            if source.is_temporal() && target.is_number() {
                cell.retain(|c| c.is_ascii_digit() || c == '.' && !target.is_integer());
                cell.truncate(if target.is_integer() { 14 } else { cell.len() });
            } else if *source == ColumnType::Json
                && let Some(scalar) = crate::json::unquote(&cell)
            {
                cell = scalar;
            }
            let json_null = *source == ColumnType::Json && array.as_string::<i32>().value(row) == "null";
            builder.append_option((array.is_valid(row) && !json_null).then_some(&cell));
        }
        Arc::new(builder.finish())
    };
    parse::column(text.as_string::<i32>().iter().map(|cell| cell.map(str::as_bytes)), target, options)
}

fn nested(array: &ArrayRef, source: &ColumnType, target: &ColumnType, options: Options) -> Result<Converted> {
    let options = Options { empty_is_null: false, ..options };
    let visible = |offsets: &OffsetBuffer<i32>, values: &ArrayRef| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    let (offsets, children) = match (source, target) {
        (ColumnType::Array(from), ColumnType::Array(to)) => {
            let list = match array.data_type() {
                DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
                    cast(array, &DataType::List(field.clone()))?
                }
                _ => array.clone(),
            };
            let list = list.as_list::<i32>();
            (
                list.offsets().clone(),
                vec![convert(&visible(list.offsets(), list.values()), from, to, options)?],
            )
        }
        (ColumnType::Map(from_key, from_value), ColumnType::Map(to_key, to_value)) => {
            let map = array.as_map();
            let keys = convert(&visible(map.offsets(), map.keys()), from_key, to_key, options)?;
            let values = convert(&visible(map.offsets(), map.values()), from_value, to_value, options)?;
            (map.offsets().clone(), vec![keys, values])
        }
        (ColumnType::Struct(from), ColumnType::Struct(to)) => {
            let position = |name: &String| from.iter().position(|(known, _)| known == name);
            let by_name = to.iter().any(|(name, _)| position(name).is_some());
            if !by_name && from.len() != to.len() {
                bail!(Invalid, "{source} cannot be converted to {target}");
            }
            let member = |(index, (name, member)): (usize, &(String, ColumnType))| match if by_name {
                position(name)
            } else {
                Some(index)
            } {
                Some(index) => convert(array.as_struct().column(index), &from[index].1, member, options),
                None => {
                    Ok(Converted { array: new_null_array(&member.arrow(), array.len()), faults: Vec::new() })
                }
            };
            let one_each = OffsetBuffer::from_lengths(std::iter::repeat_n(1, array.len()));
            (one_each, to.iter().enumerate().map(member).collect::<Result<_>>()?)
        }
        _ => bail!(Invalid, "{source} cannot be converted to {target}"),
    };
    let offsets = OffsetBuffer::<i32>::from_lengths(offsets.lengths());
    let nulls: Option<NullBuffer> = array.nulls().cloned();
    let faults = (children.iter().flat_map(|child| &child.faults))
        .map(|fault| offsets.partition_point(|&start| start as usize <= fault.row) - 1)
        .filter(|&row| array.is_valid(row))
        .map(|row| Fault { row, problem: Problem::Element })
        .collect();
    parse::assemble(target, children.into_iter().map(|child| child.array).collect(), offsets, nulls, faults)
}
