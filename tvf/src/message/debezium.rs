//! Debezium's change events, with or without Kafka Connect's wrapper of `schema` and `payload`.

use std::sync::Arc;

use quayside_types::{Result, bail, error};

use super::change::{Change, Envelope, Object, Operation};
use super::connect::{ConnectSchemas, spell_out};
use crate::avro::Type;
use crate::matching::shown;

/// Whether a value is what stands for one that Postgres stores out of line and did not log. It comes as
/// text, as bytes, or as an array of either.
pub(super) fn is_unavailable(value: &str) -> bool {
    let bare = value.trim_matches(['[', ']', '"']);
    matches!(bare, "__debezium_unavailable_value" | "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==")
        || bare.starts_with("95,95,100,101,98,101,122,105,117,109,95,117,110,")
}

fn row_type_of(event: &Arc<Type>) -> Option<Arc<Type>> {
    let Type::Record(fields) = &**event.without_null() else { return None };
    let (_, row) = fields.iter().find(|(name, _)| name == "after" || name == "before")?;
    Some(Arc::clone(row.without_null()))
}

/// `None` if the event changes no row. `avro` is the schema that it was decoded with, if it was Avro.
pub(super) fn parse<'a>(
    text: &'a str,
    avro: Option<&Arc<Type>>,
    schemas: &mut ConnectSchemas,
) -> Result<Option<Change<'a>>> {
    if text.trim() == "null" {
        return Ok(None);
    }
    let mut event = Object::parse_message(text)?;
    let mut connect_type = None;
    if event.get("op").is_none() && event.0.iter().any(|(name, _)| name == "payload") {
        let Some(payload) = event.get("payload") else { return Ok(None) };
        connect_type =
            event.get("schema").map(|text| schemas.parse(text)).transpose()?.as_ref().and_then(row_type_of);
        event = Object::parse(payload, "the payload")?;
    }
    let operation = match event.text("op").as_deref() {
        Some("c") => Operation::Insert,
        Some("u") => Operation::Update,
        Some("d") => Operation::Delete,
        Some("r") => Operation::Read,
        // A note that an application wrote to the log, or a change of schema.
        Some("m") => return Ok(None),
        None if event.get("ddl").is_some() || event.get("tableChanges").is_some() => return Ok(None),
        Some("t") => bail!(Unsupported, "the source table was truncated, which a load cannot repeat"),
        Some(other) => bail!(Invalid, "Debezium has no op '{}'", shown(other)),
        None => bail!(Invalid, "the message has no op, so it is not a Debezium event"),
    };
    let image = |name: &str| -> Result<Option<Object<'a>>> {
        let Some(text) = event.get(name) else { return Ok(None) };
        let mut row = Object::parse(text, name)?;
        connect_type.iter().try_for_each(|of| spell_out(&mut row, of))?;
        Ok(Some(row))
    };
    let name = if operation == Operation::Delete { "before" } else { "after" };
    let row = image(name)?.ok_or_else(|| error!(Invalid, "the {} event has no {name}", operation.name()))?;
    let before = if operation == Operation::Update { image("before")? } else { None };
    let source = event.get("source").and_then(|text| Object::parse(text, "source").ok());
    Ok(Some(Change {
        operation,
        database: source.as_ref().and_then(|source| source.text("db")),
        table: source.as_ref().and_then(|source| source.text("table")),
        rows: vec![(row, before)],
        row_type: connect_type.or_else(|| row_type_of(avro?)),
        envelope: Envelope::Debezium,
    }))
}
