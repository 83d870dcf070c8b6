//! An Avro schema, from its JSON.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quayside_types::{ColumnType, Error, Result, bail, error};
use serde_json::Value;

use super::Clock;
use crate::matching::shown;

/// A named type counts wherever it is used, because a short schema can double its size with each name.
const MAX_TYPES: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// The most digits that a column holds.
const MAX_PRECISION: u64 = 76;

#[derive(Debug)]
pub(crate) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// With a size, a `fixed`.
    Bytes(Option<usize>),
    Enum(Vec<String>),
    Array(Arc<Type>),
    Map(Arc<Type>),
    Record(Vec<(String, Arc<Type>)>),
    Union(Vec<Arc<Type>>),
    Clock(Clock),
    Decimal {
        size: Option<usize>,
        precision: u64,
        scale: i64,
    },
    /// `big-decimal`: bytes that hold the digits and then the scale.
    BigDecimal,
    /// Debezium's record of a scale and then the digits.
    VariableDecimal,
    /// In a `fixed` of 16 bytes.
    Uuid,
    Duration,
}

impl Type {
    /// The type without its `null`, if it is a union of that and one other.
    pub(crate) fn without_null(self: &Arc<Self>) -> &Arc<Self> {
        let Self::Union(branches) = &**self else { return self };
        let mut others = branches.iter().filter(|branch| !matches!(***branch, Self::Null));
        match (others.next(), others.next()) {
            (Some(only), None) => only,
            _ => self,
        }
    }

    /// The precision and scale of a decimal that a column can hold.
    pub(crate) fn digits(&self) -> Option<(u8, u8)> {
        let &Self::Decimal { precision, scale, .. } = self else { return None };
        let fits = (1..=MAX_PRECISION).contains(&precision) && (0..=precision as i64).contains(&scale);
        fits.then_some((precision as u8, scale as u8))
    }

    /// A column for its values as JSON has them. `None` if only the values can tell.
    pub(crate) fn column_type(self: &Arc<Self>) -> Option<ColumnType> {
        let of = self.without_null();
        Some(match **of {
            Self::Null | Self::Union(_) | Self::BigDecimal | Self::VariableDecimal => return None,
            Self::Boolean => ColumnType::Boolean,
            Self::Int => ColumnType::Int,
            Self::Long => ColumnType::BigInt,
            Self::Float => ColumnType::Float,
            Self::Double => ColumnType::Double,
            Self::Array(_) | Self::Map(_) | Self::Record(_) => ColumnType::Json,
            Self::Clock(Clock::Date) => ColumnType::Date,
            Self::Clock(Clock::Timestamp { digits, .. }) => ColumnType::DateTime(Some(digits.min(6))),
            Self::Decimal { .. } => {
                of.digits().map(|(precision, scale)| ColumnType::decimal(precision, scale))?
            }
            _ => ColumnType::String,
        })
    }
}

/// Keeps the names that one schema defines for those that it parses later.
#[derive(Default)]
pub(crate) struct SchemaParser {
    /// Whether `connect.name` means what Debezium means by it.
    is_debezium: bool,
    /// By full name. `None` while the type's own definition is being read.
    named: HashMap<String, Option<Arc<Type>>>,
    types: usize,
}

fn missing(member: &str) -> Error {
    error!(Invalid, "a type has no valid \"{member}\"")
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// As the specification says, a logical type that is unknown or does not suit its base is ignored.
fn logical(json: &Value, base: &Type) -> Option<Type> {
    match (json["logicalType"].as_str()?, base) {
        ("decimal", &Type::Bytes(size)) => Some(Type::Decimal {
            size,
            precision: json["precision"].as_u64().unwrap_or(0),
            scale: json["scale"].as_i64().unwrap_or(0),
        }),
        ("big-decimal", Type::Bytes(None)) => Some(Type::BigDecimal),
        ("uuid", Type::Bytes(Some(16))) => Some(Type::Uuid),
        ("duration", Type::Bytes(Some(12))) => Some(Type::Duration),
        (name, Type::Int | Type::Long) => Clock::of_logical_type(name).map(Type::Clock),
        _ => None,
    }
}

fn debezium_logical(json: &Value, base: &Type) -> Option<Type> {
    match (json["connect.name"].as_str()?, base) {
        ("io.debezium.data.VariableScaleDecimal", Type::Record(fields)) => match &fields[..] {
            [(_, scale), (_, digits)] if matches!((&**scale, &**digits), (Type::Int, Type::Bytes(None))) => {
                Some(Type::VariableDecimal)
            }
            _ => None,
        },
        (name, Type::Int | Type::Long) => Clock::of_debezium_name(name).map(Type::Clock),
        _ => None,
    }
}

impl SchemaParser {
    pub(crate) fn new(is_debezium: bool) -> Self {
        Self { is_debezium, ..Self::default() }
    }

    pub(crate) fn parse(&mut self, text: &[u8]) -> Result<Arc<Type>> {
        let json = serde_json::from_slice(text).map_err(|cause| error!(Invalid, "{cause}"));
        json.and_then(|json| self.any(&json, "", 0)).map_err(|error| error.about("the Avro schema"))
    }

    fn count(&mut self, depth: usize) -> Result<()> {
        self.types += 1;
        if self.types > MAX_TYPES || depth > MAX_DEPTH {
            bail!(Invalid, "it has over {MAX_TYPES} parts, or is nested more than {MAX_DEPTH} deep");
        }
        Ok(())
    }

    fn count_again(&mut self, of: &Type, depth: usize) -> Result<()> {
        self.count(depth)?;
        match of {
            Type::Array(part) | Type::Map(part) => self.count_again(part, depth + 1),
            Type::Record(fields) => fields.iter().try_for_each(|(_, of)| self.count_again(of, depth + 1)),
            Type::Union(branches) => branches.iter().try_for_each(|of| self.count_again(of, depth + 1)),
            _ => Ok(()),
        }
    }

    fn any(&mut self, json: &Value, namespace: &str, depth: usize) -> Result<Arc<Type>> {
        self.count(depth)?;
        match json {
            Value::String(name) => self.by_name(name, namespace, depth),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.any(branch, namespace, depth + 1));
                let branches = branches.collect::<Result<Vec<_>>>()?;
                if branches.iter().any(|branch| matches!(**branch, Type::Union(_))) {
                    bail!(Invalid, "a union is a branch of another");
                }
                Ok(Arc::new(Type::Union(branches)))
            }
            _ => match json["type"].as_str() {
                Some("record" | "error" | "enum" | "fixed") => self.define(json, namespace, depth),
                Some("array") => Ok(Arc::new(Type::Array(self.any(&json["items"], namespace, depth + 1)?))),
                Some("map") => Ok(Arc::new(Type::Map(self.any(&json["values"], namespace, depth + 1)?))),
                _ => {
                    let base =
                        self.any(json.get("type").ok_or_else(|| missing("type"))?, namespace, depth)?;
                    Ok(self.annotated(json, base))
                }
            },
        }
    }

    fn annotated(&self, json: &Value, base: Arc<Type>) -> Arc<Type> {
        let debezium = debezium_logical(json, &base).filter(|_| self.is_debezium);
        debezium.or_else(|| logical(json, &base)).map_or(base, Arc::new)
    }

    fn by_name(&mut self, name: &str, namespace: &str, depth: usize) -> Result<Arc<Type>> {
        Ok(Arc::new(match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int,
            "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None),
            _ => {
                match self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name)).cloned() {
                    Some(Some(known)) => return self.count_again(&known, depth).map(|()| known),
                    Some(None) => {
                        bail!(Unsupported, "{} contains itself, which is not supported", shown(name))
                    }
                    None => bail!(Invalid, "the type {} is not defined", shown(name)),
                }
            }
        }))
    }

    fn define(&mut self, json: &Value, namespace: &str, depth: usize) -> Result<Arc<Type>> {
        const MAX_NAME_BYTES: usize = 1024;
        let name = json["name"].as_str().ok_or_else(|| missing("name"))?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        if name.len() > MAX_NAME_BYTES {
            bail!(Invalid, "the name {} is longer than {MAX_NAME_BYTES} bytes", shown(&name));
        }
        self.named.insert(name.clone(), None);
        let list = |member: &str| json[member].as_array().ok_or_else(|| missing(member));
        let base = match json["type"].as_str() {
            Some("fixed") => {
                Type::Bytes(Some(json["size"].as_u64().ok_or_else(|| missing("size"))? as usize))
            }
            Some("enum") => {
                let symbols = list("symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Type::Enum(symbols.collect::<Option<_>>().ok_or_else(|| missing("symbols"))?)
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let mut seen = HashSet::new();
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let name = field["name"].as_str().ok_or_else(|| missing("name"))?;
                    if !seen.insert(name) || name.len() > MAX_NAME_BYTES {
                        bail!(Invalid, "the field name {} is repeated or too long", shown(name));
                    }
                    fields.push((name.to_owned(), self.any(&field["type"], namespace, depth + 1)?));
                }
                Type::Record(fields)
            }
        };
        let defined = self.annotated(json, Arc::new(base));
        self.named.insert(name, Some(Arc::clone(&defined)));
        Ok(defined)
    }
}
