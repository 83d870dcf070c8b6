//! The schema that Kafka Connect's JSON carries, which alone tells that `19000` is a date and `"MDk="` is 123.45.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quayside_types::{Result, error, json};
use serde_json::Value;

use super::change::Object;
use crate::avro::{Clock, Type, write_decimal};
use crate::matching::shown;

/// By their text. Every message repeats its schema, which is most of its bytes.
#[derive(Default)]
pub(super) struct ConnectSchemas(HashMap<String, Arc<Type>, foldhash::fast::RandomState>);

impl ConnectSchemas {
    pub(super) fn parse(&mut self, text: &str) -> Result<Arc<Type>> {
        if let Some(known) = self.0.get(text) {
            return Ok(Arc::clone(known));
        }
        let schema = serde_json::from_str(text).map_err(|cause| error!(Invalid, "the schema: {cause}"))?;
        let parsed = type_of(&schema)?;
        self.0.insert(text.to_owned(), Arc::clone(&parsed));
        Ok(parsed)
    }
}

/// The Avro type with the same values.
fn type_of(schema: &Value) -> Result<Arc<Type>> {
    let name = schema["name"].as_str().unwrap_or_default();
    let parameter = |name: &str| schema["parameters"][name].as_str()?.parse::<i64>().ok();
    Ok(Arc::new(match schema["type"].as_str().unwrap_or_default() {
        "int32" | "int64" if let Some(clock) = Clock::of_debezium_name(name) => Type::Clock(clock),
        "bytes" if name == "org.apache.kafka.connect.data.Decimal" => Type::Decimal {
            size: None,
            precision: parameter("connect.decimal.precision").map_or(0, i64::unsigned_abs),
            scale: parameter("scale")
                .ok_or_else(|| error!(Invalid, "the schema gives a decimal no scale"))?,
        },
        "struct" if name == "io.debezium.data.VariableScaleDecimal" => Type::VariableDecimal,
        "struct" => {
            let field =
                |field: &Value| Ok((field["field"].as_str().unwrap_or_default().to_owned(), type_of(field)?));
            Type::Record(schema["fields"].as_array().into_iter().flatten().map(field).collect::<Result<_>>()?)
        }
        "array" => Type::Array(type_of(&schema["items"])?),
        "map" => Type::Map(type_of(&schema["values"])?),
        "boolean" => Type::Boolean,
        "int8" | "int16" | "int32" => Type::Int,
        "int64" => Type::Long,
        "float" | "float32" => Type::Float,
        "double" | "float64" => Type::Double,
        _ => Type::String,
    }))
}

/// Rewrites the dates, times and decimals of a row as a load reads them.
pub(super) fn spell_out(row: &mut Object, of: &Type) -> Result<()> {
    let Type::Record(fields) = of else { return Ok(()) };
    for (position, (name, value)) in row.0.iter_mut().enumerate() {
        let is_its = |field: &&(String, Arc<Type>)| field.0 == *name;
        let Some((_, of)) = fields.get(position).filter(is_its).or_else(|| fields.iter().find(is_its)) else {
            continue;
        };
        if let Some(spelt) = spelling(value, of).map_err(|error| error.about(shown(name)))? {
            *value = spelt.into();
        }
    }
    Ok(())
}

fn decimal(base64: Option<String>, scale: Option<i64>) -> Result<Option<String>> {
    let unscaled =
        base64.and_then(|text| BASE64_STANDARD.decode(text).ok()).filter(|bytes| !bytes.is_empty());
    let (unscaled, scale) =
        unscaled.zip(scale).ok_or_else(|| error!(Invalid, "it is not the decimal that its schema says"))?;
    let mut text = String::new();
    write_decimal(&unscaled, scale, &mut text).map(|()| Some(text))
}

/// `None` if the value is right as it is.
fn spelling(value: &str, of: &Type) -> Result<Option<String>> {
    match of {
        Type::Clock(clock) if let Ok(count) = value.parse() => {
            let mut text = String::new();
            clock.write(count, &mut text);
            Ok(Some(format!("\"{text}\"")))
        }
        // With the converter's decimal.format set to NUMERIC, it is a number already.
        Type::Decimal { scale, .. } if value.starts_with('"') => decimal(json::unquote(value), Some(*scale)),
        Type::VariableDecimal if value.starts_with('{') => {
            let parts = Object::parse(value, "it")?;
            decimal(parts.text("value"), parts.get("scale").and_then(|scale| scale.parse().ok()))
        }
        Type::Array(element) if value.starts_with('[') => {
            let spell =
                |(_, item): (_, &str)| Ok(spelling(item, element)?.unwrap_or_else(|| item.to_owned()));
            let items = json::parts(value).unwrap_or_default().into_iter().map(spell);
            Ok(Some(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(","))))
        }
        _ => Ok(None),
    }
}
