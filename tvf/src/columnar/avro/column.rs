//! The values of one Avro field, gathered into an Arrow array.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanArray, Decimal128Array, Decimal256Array, Float32Array, Float64Array,
    Int32Array, Int64Array, ListArray, MapArray, NullArray, NullBufferBuilder, StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal256Type, DecimalType, Field, Fields, TimeUnit, i256};
use quayside_types::{MAX_PRECISION, Result, error, json};

use crate::avro::{Clock, Input, Type, write_json};

pub(super) struct Column {
    /// Set if the type is a union of `null` and one other: whether each branch is the `null`.
    null_branches: Option<Vec<bool>>,
    validity: NullBufferBuilder,
    values: Values,
}

enum Values {
    Nulls,
    Booleans(Vec<bool>),
    /// With the type that they count in.
    Ints(Vec<i32>, DataType),
    Longs(Vec<i64>, DataType),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals {
        values: Vec<i256>,
        size: Option<usize>,
        precision: u8,
        scale: u8,
    },
    Bytes(BinaryBuilder, Option<usize>),
    Strings(StringBuilder),
    /// What has no type of its own here, such as an enum or a union of several types.
    Printed(StringBuilder, Arc<Type>),
    Lists {
        lengths: Vec<usize>,
        elements: Box<Column>,
    },
    Maps {
        lengths: Vec<usize>,
        keys: StringBuilder,
        values: Box<Column>,
    },
    Records(Vec<(String, Column)>),
}

fn timestamp(digits: u8, is_instant: bool) -> DataType {
    let unit = match digits {
        3 => TimeUnit::Millisecond,
        6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    DataType::Timestamp(unit, is_instant.then(|| "UTC".into()))
}

/// `bytes` are in two's complement, highest first.
fn unscaled(bytes: &[u8], precision: u8) -> Result<i256> {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { 0xFF } else { 0 };
    let (padding, digits) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut whole = [sign; 32];
    whole[32 - digits.len()..].copy_from_slice(digits);
    let value = i256::from_be_bytes(whole);
    let is_whole = padding.iter().all(|byte| *byte == sign) && value.is_negative() == (sign != 0);
    Some(value)
        .filter(|value| is_whole && Decimal256Type::is_valid_decimal_precision(*value, precision))
        .ok_or_else(|| error!(Invalid, "a decimal has more than the {precision} digits of its type"))
}

/// Arrow's builders start with kilobytes each, which a schema of many fields would multiply.
fn strings() -> StringBuilder {
    StringBuilder::with_capacity(0, 0)
}

impl Column {
    pub(super) fn new(written: &Arc<Type>) -> Self {
        let of = written.without_null();
        let null_branches = match &**written {
            Type::Union(branches) if !Arc::ptr_eq(written, of) => {
                Some(branches.iter().map(|branch| matches!(**branch, Type::Null)).collect())
            }
            _ => None,
        };
        let values = match &**of {
            Type::Null => Values::Nulls,
            Type::Boolean => Values::Booleans(Vec::new()),
            Type::Int => Values::Ints(Vec::new(), DataType::Int32),
            Type::Long => Values::Longs(Vec::new(), DataType::Int64),
            Type::Clock(Clock::Date) => Values::Ints(Vec::new(), DataType::Date32),
            &Type::Clock(Clock::Timestamp { digits, is_instant }) => {
                Values::Longs(Vec::new(), timestamp(digits, is_instant))
            }
            Type::Float => Values::Floats(Vec::new()),
            Type::Double => Values::Doubles(Vec::new()),
            &Type::Decimal { size, .. } if let Some((precision, scale)) = of.digits() => {
                Values::Decimals { values: Vec::new(), size, precision, scale }
            }
            &Type::Bytes(size) => Values::Bytes(BinaryBuilder::with_capacity(0, 0), size),
            Type::String => Values::Strings(strings()),
            Type::Array(element) => {
                Values::Lists { lengths: Vec::new(), elements: Self::new(element).into() }
            }
            Type::Map(value) => {
                Values::Maps { lengths: Vec::new(), keys: strings(), values: Self::new(value).into() }
            }
            Type::Record(fields) if !fields.is_empty() => {
                Values::Records(fields.iter().map(|(name, of)| (name.clone(), Self::new(of))).collect())
            }
            _ => Values::Printed(strings(), Arc::clone(of)),
        };
        Self { null_branches, validity: NullBufferBuilder::new(0), values }
    }

    pub(super) fn append(&mut self, input: &mut Input) -> Result<()> {
        if let Some(branches) = &self.null_branches
            && *input.choice(branches)?
        {
            return self.append_null(input);
        }
        input.count_value(0)?;
        match &mut self.values {
            Values::Nulls => {}
            Values::Booleans(values) => values.push(input.boolean()?),
            Values::Ints(values, _) => values.push(input.int()?),
            Values::Longs(values, _) => values.push(input.long()?),
            Values::Floats(values) => values.push(f32::from_le_bytes(input.array()?)),
            Values::Doubles(values) => values.push(f64::from_le_bytes(input.array()?)),
            Values::Decimals { values, size, precision, .. } => {
                values.push(unscaled(input.sized(*size)?, *precision)?);
            }
            Values::Bytes(values, size) => values.append_value(input.sized(*size)?),
            Values::Strings(values) => values.append_value(input.string()?),
            Values::Printed(values, of) => {
                let mut text = String::new();
                write_json(of, input, &mut text)?;
                values.append_option((text != "null").then(|| json::unquote(&text).unwrap_or(text)));
            }
            Values::Lists { lengths, elements } => lengths.push(input.items(|input| elements.append(input))?),
            Values::Maps { lengths, keys, values } => lengths.push(input.items(|input| {
                keys.append_value(input.string()?);
                values.append(input)
            })?),
            Values::Records(fields) => fields.iter_mut().try_for_each(|(_, field)| field.append(input))?,
        }
        self.validity.append_non_null();
        Ok(())
    }

    fn append_null(&mut self, input: &mut Input) -> Result<()> {
        input.count_value(0)?;
        match &mut self.values {
            Values::Nulls => {}
            Values::Booleans(values) => values.push(false),
            Values::Ints(values, _) => values.push(0),
            Values::Longs(values, _) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Doubles(values) => values.push(0.0),
            Values::Decimals { values, .. } => values.push(i256::ZERO),
            Values::Bytes(values, _) => values.append_null(),
            Values::Strings(values) | Values::Printed(values, _) => values.append_null(),
            Values::Lists { lengths, .. } | Values::Maps { lengths, .. } => lengths.push(0),
            Values::Records(fields) => {
                fields.iter_mut().try_for_each(|(_, field)| field.append_null(input))?
            }
        }
        self.validity.append_null();
        Ok(())
    }

    /// Takes the values so far.
    pub(super) fn finish(&mut self) -> Result<ArrayRef> {
        let rows = self.validity.len();
        let nulls = self.validity.finish();
        let field = |name: &str, array: &ArrayRef| Field::new(name, array.data_type().clone(), true);
        Ok(match &mut self.values {
            Values::Nulls => Arc::new(NullArray::new(rows)),
            Values::Booleans(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Ints(values, of) => cast(&Int32Array::new(take(values).into(), nulls), of)?,
            Values::Longs(values, of) => cast(&Int64Array::new(take(values).into(), nulls), of)?,
            Values::Floats(values) => Arc::new(Float32Array::new(take(values).into(), nulls)),
            Values::Doubles(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Values::Decimals { values, precision: precision @ ..=MAX_PRECISION, scale, .. } => {
                let narrow = Decimal128Array::new(values.drain(..).map(i256::as_i128).collect(), nulls);
                Arc::new(narrow.with_precision_and_scale(*precision, *scale as i8)?)
            }
            Values::Decimals { values, precision, scale, .. } => {
                let wide = Decimal256Array::new(take(values).into(), nulls);
                Arc::new(wide.with_precision_and_scale(*precision, *scale as i8)?)
            }
            Values::Bytes(values, _) => Arc::new(values.finish()),
            Values::Strings(values) | Values::Printed(values, _) => Arc::new(values.finish()),
            Values::Lists { lengths, elements } => {
                let elements = elements.finish()?;
                let offsets = OffsetBuffer::from_lengths(take(lengths));
                Arc::new(ListArray::try_new(field("item", &elements).into(), offsets, elements, nulls)?)
            }
            Values::Maps { lengths, keys, values } => {
                let values = values.finish()?;
                let pair =
                    Fields::from(vec![Field::new("key", DataType::Utf8, false), field("value", &values)]);
                let entry = Field::new("entries", DataType::Struct(pair.clone()), false);
                let entries = StructArray::try_new(pair, vec![Arc::new(keys.finish()), values], None)?;
                let offsets = OffsetBuffer::from_lengths(take(lengths));
                Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?)
            }
            Values::Records(fields) => {
                let arrays =
                    fields.iter_mut().map(|(_, column)| column.finish()).collect::<Result<Vec<_>>>()?;
                let members = fields.iter().zip(&arrays).map(|((name, _), array)| field(name, array));
                Arc::new(StructArray::try_new(members.collect(), arrays, nulls)?)
            }
        })
    }
}
