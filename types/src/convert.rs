//! Values of one type to another, with the same leniency and faults as [`crate::parse`].

mod address;
mod clock;
mod json;
mod leaves;
mod nested;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Int64Array, StringArray,
    StringBuilder, new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, i256,
};

use self::json::from_json;
pub use self::leaves::map_leaves;
use self::nested::{nested, union};
use crate::calendar::{self, DAY};
use crate::format::{Formatter, Style};
use crate::parse::{self, Converted, Fault, Options, Parsed, Problem, primitive};
use crate::{ColumnType, Result, bail, variant};

/// Converts any Arrow array. `source` is its Doris type, as [`ColumnType::of_field`] or
/// [`ColumnType::of_file`] gives it.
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
    match array.data_type() {
        DataType::Dictionary(..) => {
            let encoded = array.as_any_dictionary();
            return convert(&take(encoded.values(), encoded.keys(), None)?, source, target, options);
        }
        DataType::RunEndEncoded(_, values) => {
            return convert(&cast(array, values.data_type())?, source, target, options);
        }
        DataType::Union(..) => return union(array.as_union(), target, options),
        _ => {}
    }
    if *target == ColumnType::Varbinary {
        return to_bytes(array, source, options);
    }
    if *array.data_type() == source.arrow()
        && let Some(converted) = clock::convert(array, source, target, options)
    {
        return converted;
    }
    if let (ColumnType::TimestampTz(_), DataType::Timestamp(_, Some(_))) = (target, array.data_type()) {
        return clock::from_instants(array, target, options);
    }
    if source.is_address() || target.is_address() && (is_binary(array) || source.is_integer()) {
        return address::convert(array, source, target, options);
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
    // The elements of `[]` have a type, but no values.
    if target.is_nested() && (source.is_number() || source.is_temporal()) && array.null_count() < array.len()
    {
        bail!(Invalid, "{source} cannot be converted to {target}");
    }
    if is_binary(array) && (source != target || target.is_text()) {
        return from_bytes(array, target, options);
    }
    if source.is_nested() {
        // Printing takes the Arrow types of our own, and cannot print bytes.
        let printable = source.map_leaves(&ColumnType::bytes_as_text);
        let parts = match printable.arrow() {
            wanted if wanted == *array.data_type() => Converted { array: array.clone(), faults: Vec::new() },
            _ => nested(array, source, &printable, options)?,
        };
        let whole = through_text(&parts.array, &printable, target, options)?;
        return Ok(Converted { array: whole.array, faults: [parts.faults, whole.faults].concat() });
    }
    if source.is_wide() && *target == ColumnType::Boolean {
        return convert(&cast(array, &DataType::Float64)?, &ColumnType::Double, target, options);
    }
    if *source == ColumnType::LargeInt && exceeds_largeint(array) {
        return convert(&cast(array, &DataType::Utf8)?, &ColumnType::String, target, options);
    }
    let array = &if *array.data_type() == source.arrow() {
        array.clone()
    } else {
        cast_with_options(array, &source.arrow(), &CastOptions { safe: false, ..Default::default() })?
    };
    match (source.digits(), target.digits()) {
        _ if source == target && target.max_bytes().is_none() => unchanged(array.clone()),
        _ if target.is_text() && array.data_type() == &DataType::Utf8 && fits(array, target) => {
            unchanged(array.clone())
        }
        _ if *source == ColumnType::Json && !target.is_text() => {
            from_json(array.as_string(), source, target, options)
        }
        _ if *source == ColumnType::Variant && !target.is_text() => {
            from_json(&variant::documents(array)?, source, target, options)
        }
        _ if *target == ColumnType::BigInt
            && let Some(wide) = as_bigints(array) =>
        {
            unchanged(Arc::new(wide))
        }
        (Some((_, scale)), Some(_)) => exact(&exact_values(array)?, scale, target),
        (Some((..=15, _) | (_, 0)), None) if target.is_float() => unchanged(cast(array, &target.arrow())?),
        (None, Some((_, scale @ ..=18)))
            if *source == ColumnType::Double
                && matches!(target, ColumnType::Decimal(..))
                && !options.exact =>
        {
            let values = array.as_primitive::<Float64Type>().iter();
            Ok(build_exact(values, target, |value| parse::decimal_of_double(value, scale)))
        }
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

/// A decimal of 39 digits has the Arrow type of a LARGEINT, and may be larger.
fn exceeds_largeint(array: &ArrayRef) -> bool {
    let decimals = array.as_primitive_opt::<Decimal256Type>();
    decimals.is_some_and(|values| values.iter().flatten().any(|value| value.to_i128().is_none()))
}

fn fits(text: &ArrayRef, target: &ColumnType) -> bool {
    target
        .max_bytes()
        .is_none_or(|limit| text.as_string::<i32>().offsets().lengths().fold(0, usize::max) <= limit)
}

/// The values of an array of integers of up to 64 bits.
pub fn as_bigints(array: &ArrayRef) -> Option<Int64Array> {
    Some(match array.data_type() {
        DataType::Int8 => array.as_primitive::<Int8Type>().unary(i64::from),
        DataType::Int16 => array.as_primitive::<Int16Type>().unary(i64::from),
        DataType::Int32 => array.as_primitive::<Int32Type>().unary(i64::from),
        DataType::Int64 => array.as_primitive::<Int64Type>().clone(),
        _ => return None,
    })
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

/// 16 bytes, as in `9b2f6c1e-83d4-4a57-b1c0-5e7d2a90f3c8`.
pub fn uuid_text(bytes: &[u8]) -> String {
    let digits = format!("{:032x}", bytes.iter().fold(0_u128, |high, &low| high << 8 | u128::from(low)));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}

pub fn uuids_as_text(uuids: &FixedSizeBinaryArray) -> ArrayRef {
    Arc::new(uuids.iter().map(|uuid| uuid.map(uuid_text)).collect::<StringArray>())
}

fn is_binary(array: &ArrayRef) -> bool {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    matches!(array.data_type(), Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// Bytes stay as they are. Any other value gives those of its text.
fn to_bytes(array: &ArrayRef, source: &ColumnType, options: Options) -> Result<Converted> {
    let Converted { array, faults } = if is_binary(array) {
        Converted { array: array.clone(), faults: Vec::new() }
    } else {
        convert(array, source, &ColumnType::String, options)?
    };
    Ok(Converted { array: cast(&array, &DataType::BinaryView)?, faults })
}

/// Bytes are taken for text, as old writers of Parquet mean them.
fn from_bytes(array: &ArrayRef, target: &ColumnType, options: Options) -> Result<Converted> {
    let bytes = cast(array, &DataType::Binary)?;
    let mut invalid = Vec::new();
    let cells = bytes.as_binary::<i32>().iter().enumerate().map(|(row, cell)| {
        let valid = cell.is_none_or(|cell| simdutf8::basic::from_utf8(cell).is_ok());
        if !valid {
            invalid.push(Fault { row, problem: Problem::NotUtf8 });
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
    let text = if source.is_text() {
        array.clone()
    } else {
        let as_json = target.is_document();
        let style = match target {
            _ if as_json => Style::Json,
            text if text.is_text() && !options.members_by_name => Style::Cast,
            _ => Style::Result,
        };
        let formatter = Formatter::with_style(array, source, style, options.zone)?;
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
            }
            builder.append_option(array.is_valid(row).then_some(&cell));
        }
        Arc::new(builder.finish())
    };
    parse::Texts::parse_array(text.as_string(), target, options)
}
