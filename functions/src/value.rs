//! One row's result, and the arrays that are built from such results.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BinaryViewArray, Date32Array, DurationMicrosecondArray, Float64Array,
    LargeBinaryArray, StringBuilder, TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use quayside_types::convert::from_exact_values;
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Error, ErrorKind, Result, address, calendar, duration, quantiles};

use crate::limits::{self, Growth};

pub(crate) enum Value<'a> {
    /// Also a boolean, the digits of a DECIMAL, and a DATE, DATETIME or TIME in microseconds.
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// An array's elements, a struct's members, or a map's keys and values in turn.
    List(Vec<Option<Self>>),
    Error(Error),
}

impl Value<'_> {
    pub(crate) fn into_owned<'a>(self) -> Value<'a> {
        match self {
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::List(parts) => {
                Value::List(parts.into_iter().map(|part| part.map(Self::into_owned)).collect())
            }
            Self::Error(error) => Value::Error(error),
        }
    }

    /// What it takes until the whole batch is built, if its size is not fixed.
    fn bytes(&self) -> Result<usize> {
        Ok(match self {
            Self::Int(_) | Self::Float(_) => 0,
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(parts) => {
                size_of_val(&parts[..]) + parts.iter().flatten().map(Self::bytes).sum::<Result<usize>>()?
            }
            Self::Error(error) => return Err(error.clone()),
        })
    }
}

pub(crate) fn int<'a>(value: impl TryInto<i128>) -> Option<Value<'a>> {
    value.try_into().ok().map(Value::Int)
}

pub(crate) fn float<'a>(value: f64) -> Option<Value<'a>> {
    Some(Value::Float(value))
}

pub(crate) fn text<'a>(value: impl Into<Cow<'a, str>>) -> Option<Value<'a>> {
    Some(Value::Text(value.into()))
}

pub(crate) fn bytes<'a>(value: impl Into<Vec<u8>>) -> Option<Value<'a>> {
    Some(Value::Bytes(value.into()))
}

/// It asks for memory as it grows, so `parts` may be far too many.
pub(crate) fn list<'a>(parts: impl IntoIterator<Item = Option<Value<'a>>>) -> Option<Value<'a>> {
    let parts = parts.into_iter();
    let room = |count: usize| limits::reserve_value(count.saturating_mul(size_of::<Value>()));
    attempt(room(parts.size_hint().0).and_then(|()| {
        let mut all = Vec::with_capacity(parts.size_hint().0);
        for part in parts {
            if all.len() == all.capacity() {
                room(all.len())?;
            }
            match part {
                Some(Value::Error(error)) => return Err(error),
                part => all.push(part),
            }
        }
        Ok(Some(Value::List(all)))
    }))
}

/// An argument is not one that the function takes.
pub(crate) fn fail<'a>(message: impl Into<String>) -> Option<Value<'a>> {
    Some(Value::Error(Error::new(ErrorKind::Invalid, message.into())))
}

pub(crate) fn attempt(outcome: Result<Option<Value>>) -> Option<Value> {
    outcome.unwrap_or_else(|error| Some(Value::Error(error)))
}

/// The value that `make` gives, if there is memory for its `bytes`.
pub(crate) fn large<'a>(bytes: usize, make: impl FnOnce() -> Option<Value<'a>>) -> Option<Value<'a>> {
    attempt(limits::reserve_value(bytes).map(|()| make()))
}

pub(crate) fn build<'a>(
    rows: usize,
    body: impl Fn(usize) -> Option<Value<'a>>,
    of: &ColumnType,
) -> Result<ArrayRef> {
    let (mut failure, mut growth, mut bytes) = (None, Growth::default(), 0);
    let values = (0..rows).map(|row| {
        let value = failure.is_none().then(|| body(row))??;
        if matches!(value, Value::Int(_) | Value::Float(_)) {
            return Some(value);
        }
        let grown = value.bytes().and_then(|more| {
            bytes += more;
            growth.to(bytes, row + 1)
        });
        failure = grown.err();
        Some(value)
    });
    let array = into_array(values, of);
    failure.map_or(array, Err)
}

fn into_array<'a>(values: impl Iterator<Item = Option<Value<'a>>>, of: &ColumnType) -> Result<ArrayRef> {
    let as_int = |value| if let Some(Value::Int(value)) = value { Some(value) } else { None };
    let as_time = |value| calendar::in_range(as_int(value)?.try_into().ok()?);
    let as_bytes = |value| if let Some(Value::Bytes(bytes)) = value { Some(bytes) } else { None };
    Ok(match of {
        ColumnType::Double => Arc::new(
            values
                .map(|value| if let Some(Value::Float(v)) = value { Some(v) } else { None })
                .collect::<Float64Array>(),
        ),
        ColumnType::Date => {
            Arc::new(values.map(|value| as_time(value).map(calendar::date_of)).collect::<Date32Array>())
        }
        ColumnType::DateTime(digits) | ColumnType::TimestampTz(digits) => {
            let rounded = |value| calendar::round(as_time(value)?, digits.unwrap_or(6));
            Arc::new(values.map(rounded).collect::<TimestampMicrosecondArray>().with_data_type(of.arrow()))
        }
        bytes if bytes.is_sketch() || bytes.is_address() || *bytes == ColumnType::Varbinary => {
            bytes_array(values.map(as_bytes).collect(), bytes)?
        }
        nested if nested.is_nested() => nested_array(values.collect(), nested)?,
        exact if exact.digits().is_some() || matches!(exact, ColumnType::Time(_)) => {
            exact_array(values.map(as_int).collect(), exact)
        }
        _ => {
            let mut texts = StringBuilder::new();
            for value in values {
                match value {
                    Some(Value::Text(text)) => texts.append_value(text),
                    _ => texts.append_null(),
                }
            }
            Arc::new(texts.finish())
        }
    })
}

/// It is not generic, so that its loop for each type is compiled once and not for every function.
#[inline(never)]
fn exact_array(values: Vec<Option<i128>>, of: &ColumnType) -> ArrayRef {
    let ColumnType::Time(digits) = of else { return from_exact_values(values.into_iter(), of).array };
    let time = |micros: Option<i128>| duration::round(micros?.try_into().ok()?, *digits);
    Arc::new(values.into_iter().map(time).collect::<DurationMicrosecondArray>())
}

#[inline(never)]
fn bytes_array(values: Vec<Option<Vec<u8>>>, of: &ColumnType) -> Result<ArrayRef> {
    Ok(match of {
        ColumnType::Bitmap => Arc::new(BinaryArray::from_iter(values)),
        ColumnType::Hll => Arc::new(LargeBinaryArray::from_iter(values)),
        ColumnType::QuantileState => quantiles::array(BinaryArray::from_iter(values)),
        ColumnType::Varbinary => Arc::new(BinaryViewArray::from_iter(values)),
        _ => address::array(values.into_iter(), of)?,
    })
}

#[inline(never)]
fn nested_array(values: Vec<Option<Value>>, of: &ColumnType) -> Result<ArrayRef> {
    let types: Vec<&ColumnType> = match of {
        ColumnType::Array(element) => vec![element],
        ColumnType::Map(key, value) => vec![key.plain_key(), value],
        ColumnType::Struct(members) => members.iter().map(|(_, member)| member).collect(),
        _ => Vec::new(),
    };
    let nulls = NullBuffer::from_iter(values.iter().map(Option::is_some));
    let mut children = Vec::from_iter(types.iter().map(|_| Vec::new()));
    let mut lengths = Vec::with_capacity(values.len());
    for value in values {
        let parts = match value {
            Some(Value::List(parts)) => parts,
            _ if matches!(of, ColumnType::Struct(_)) => types.iter().map(|_| None).collect(),
            _ => Vec::new(),
        };
        lengths.push(parts.len() / types.len());
        (0..types.len()).cycle().zip(parts).for_each(|(child, part)| children[child].push(part));
    }
    let children = children.into_iter().zip(types).map(|(values, of)| into_array(values.into_iter(), of));
    let children = children.collect::<Result<_>>()?;
    Ok(assemble(of, children, OffsetBuffer::from_lengths(lengths), Some(nulls), Vec::new())?.array)
}
