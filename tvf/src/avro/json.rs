//! An Avro value as the JSON that a load reads exactly.
//!
//! This is not Avro's own JSON encoding: a union is just its value, logical types are spelt out, and bytes
//! are in base64.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quayside_types::convert::uuid_text;
use quayside_types::json::write_string;
use quayside_types::{Result, format};

use super::{Input, Type, write_decimal};

pub(crate) fn write_json(of: &Type, input: &mut Input, out: &mut String) -> Result<()> {
    input.count_value(0)?;
    match of {
        Type::Null => out.push_str("null"),
        Type::Boolean => _ = write!(out, "{}", input.boolean()?),
        Type::Int => _ = write!(out, "{}", input.int()?),
        Type::Long => _ = write!(out, "{}", input.long()?),
        Type::Float => {
            let value = f32::from_le_bytes(input.array()?);
            quoted_if(!value.is_finite(), out, |out| format::write_float(value, 7, out));
        }
        Type::Double => {
            let value = f64::from_le_bytes(input.array()?);
            quoted_if(!value.is_finite(), out, |out| format::write_float(value, 16, out));
        }
        Type::String => write_string(input.string()?, out),
        Type::Bytes(size) => {
            let bytes = input.sized(*size)?;
            quoted_if(true, out, |out| BASE64_STANDARD.encode_string(bytes, out));
        }
        Type::Enum(symbols) => {
            let symbol = input.choice(symbols)?;
            input.count_value(symbol.len())?;
            write_string(symbol, out);
        }
        Type::Array(element) => {
            out.push('[');
            input.items(|input| write_json(element, input, out).map(|()| out.push(',')))?;
            close(']', out);
        }
        Type::Map(value) => {
            out.push('{');
            input.items(|input| write_member(input.string()?, value, input, out))?;
            close('}', out);
        }
        Type::Record(fields) => {
            out.push('{');
            for (name, of) in fields {
                input.count_value(name.len())?;
                write_member(name, of, input, out)?;
            }
            close('}', out);
        }
        Type::Union(branches) => write_json(input.choice(branches)?, input, out)?,
        Type::Clock(clock) => {
            let count = input.long()?;
            quoted_if(true, out, |out| clock.write(count, out));
        }
        Type::Decimal { size, scale, .. } => write_scaled(input.sized(*size)?, *scale, input, out)?,
        Type::BigDecimal => {
            let mut parts = Input::new(input.bytes()?);
            write_scaled(parts.bytes()?, parts.long()?, input, out)?;
        }
        Type::VariableDecimal => {
            let scale = input.long()?;
            write_scaled(input.bytes()?, scale, input, out)?;
        }
        Type::Uuid => write_string(&uuid_text(input.fixed(16)?), out),
        Type::Duration => {
            let months = u32::from_le_bytes(input.array()?);
            let days = u32::from_le_bytes(input.array()?);
            let millis = u32::from_le_bytes(input.array()?);
            _ = write!(out, "\"P{months}M{days}DT{}.{:03}S\"", millis / 1000, millis % 1000);
        }
    }
    Ok(())
}

/// The zeros that a scale adds take no bytes of input, so they count as values.
fn write_scaled(unscaled: &[u8], scale: i64, input: &mut Input, out: &mut String) -> Result<()> {
    write_decimal(unscaled, scale, out)?;
    input.count_value(scale.unsigned_abs() as usize)
}

fn write_member(name: &str, of: &Type, input: &mut Input, out: &mut String) -> Result<()> {
    write_string(name, out);
    out.push(':');
    write_json(of, input, out)?;
    out.push(',');
    Ok(())
}

/// Puts `bracket` in place of the last item's comma.
fn close(bracket: char, out: &mut String) {
    if out.ends_with(',') {
        out.pop();
    }
    out.push(bracket);
}

fn quoted_if(is_text: bool, out: &mut String, write: impl FnOnce(&mut String)) {
    out.extend(is_text.then_some('"'));
    write(out);
    out.extend(is_text.then_some('"'));
}
