//! Canal's flat messages. One has all the rows of a statement, with every value as a string.

use std::sync::Arc;

use quayside_types::{Result, bail, error, json};

use super::change::{Change, Envelope, Object, Operation};
use crate::avro::{Clock, Type};
use crate::matching::shown;

/// `None` if the message changes no row.
pub(super) fn parse(text: &str, keeps_types: bool) -> Result<Option<Change<'_>>> {
    let message = Object::parse_message(text)?;
    let operation = match message.text("type").map(|kind| kind.to_uppercase()).as_deref() {
        Some("TRUNCATE") => bail!(Unsupported, "the source table was truncated, which a load cannot repeat"),
        _ if message.get("isDdl") == Some("true") => return Ok(None),
        Some("INSERT") => Operation::Insert,
        Some("UPDATE") => Operation::Update,
        Some("DELETE") => Operation::Delete,
        Some("INIT") => Operation::Read,
        // The text of a statement whose rows follow, or a mark of progress.
        Some("QUERY" | "TIDB_WATERMARK") => return Ok(None),
        Some(other) => bail!(Invalid, "Canal has no type '{}' for rows", shown(other)),
        None => bail!(Invalid, "the message has no type, so it is not Canal's"),
    };
    let list = |name: &str| message.get(name).filter(|text| text.starts_with('[')).and_then(json::parts);
    let data = list("data").ok_or_else(|| error!(Invalid, "the message has no array in data"))?;
    let old = list("old").filter(|_| operation == Operation::Update);
    if old.as_ref().is_some_and(|old| old.len() != data.len()) {
        bail!(Invalid, "the message's data and old differ in length");
    }
    let mut rows = Vec::new();
    for (index, (_, text)) in data.into_iter().enumerate() {
        let row = Object::parse(text, "a row of data")?;
        let changed = old.as_ref().map(|old| old[index].1).filter(|text| *text != "null");
        let changed = changed.map(|text| Object::parse(text, "a row of old")).transpose()?;
        let before = changed.map(|changed| as_it_was(&row, &changed));
        rows.push((row, before));
    }
    let types = message.get("mysqlType").filter(|_| keeps_types);
    Ok(Some(Change {
        operation,
        database: message.text("database"),
        table: message.text("table"),
        rows,
        row_type: types.and_then(row_type),
        envelope: Envelope::Canal,
    }))
}

/// `changed` has the old values of only the columns that changed.
fn as_it_was<'a>(row: &Object<'a>, changed: &Object<'a>) -> Object<'a> {
    let mut before = row.clone();
    for (name, value) in &mut before.0 {
        if let Some((_, old)) = changed.0.iter().find(|(known, _)| known == name) {
            value.clone_from(old);
        }
    }
    before
}

fn row_type(mysql_types: &str) -> Option<Arc<Type>> {
    let field = |(name, written): (Option<String>, &str)| {
        Some((name?, Arc::new(type_of(&json::unquote(written)?.to_lowercase()))))
    };
    Some(Arc::new(Type::Record(json::parts(mysql_types)?.into_iter().filter_map(field).collect())))
}

/// From such as `decimal(10,2)` or `bigint unsigned`.
fn type_of(written: &str) -> Type {
    let words: Vec<&str> = written.split([' ', '(', ',', ')']).filter(|word| !word.is_empty()).collect();
    let number = |place: usize| words.get(place).and_then(|word| word.parse::<u8>().ok());
    match words.first().copied().unwrap_or_default() {
        "bigint" if words.contains(&"unsigned") => Type::Decimal { size: None, precision: 20, scale: 0 },
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" | "year" => Type::Long,
        "float" | "double" => Type::Double,
        "decimal" if let Some(precision) = number(1) => {
            Type::Decimal { size: None, precision: precision.into(), scale: number(2).unwrap_or(0).into() }
        }
        "date" => Type::Clock(Clock::Date),
        "datetime" | "timestamp" => {
            Type::Clock(Clock::Timestamp { digits: number(1).unwrap_or(6), is_instant: false })
        }
        _ => Type::String,
    }
}
