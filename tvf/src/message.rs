//! Turns the messages of a queue into the CSV or JSON records that a [`Reader`](crate::Reader) takes.
//!
//! ```text
//! value ─ table's name ─ Avro to JSON ─ envelope to rows ─ records, each with its annex
//! ```
//!
//! Every step is optional. An *annex* has the [fields](MessageField) that are not in the record, such as the
//! offset. A message that a step cannot read becomes one malformed record. An error from [`Translator::add`] is
//! never the message's fault, so the caller must read that message again.

mod annex;
mod canal;
mod change;
mod connect;
mod debezium;
mod registry;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quayside_types::{Error, ErrorKind, Result, bail, error, json};
use serde_json::{Map, Value};

pub use self::annex::MessageField;
pub(crate) use self::annex::{Annex, with_annexes};
use self::change::{Change, Operation};
pub use self::change::{Envelope, Layout};
use self::connect::ConnectSchemas;
pub use self::registry::{Registry, RegistryAddress};
use crate::avro::{Clock, Input, Type, write_json};
use crate::{Blob, Messages, Record};

/// Newer Confluent producers can name the schema here, and leave its id out of the value.
const SCHEMA_HEADER: &[u8] = b"__value_schema_id";

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct MessageOptions {
    /// Whether each message is for the table that it names.
    pub names_table: bool,
    pub envelope: Option<Envelope>,
    /// Set if the values are Avro.
    pub registry: Option<RegistryAddress>,
    pub has_avro_keys: bool,
    /// What each annex must have.
    pub fields: Vec<MessageField>,
    /// Whether to keep the types that schemas give to fields, for [`Drift`](crate::Drift).
    pub keeps_types: bool,
}

/// A header's name and value.
type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    pub value: &'a [u8],
    pub key: Option<&'a [u8]>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
    pub headers: &'a [Header<'a>],
}

/// A message whose table is unknown, because the message could not be read that far.
pub struct Stray {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub record: Record,
}

#[derive(Default)]
pub struct Translated {
    /// By the table that they name. In a job for one table, that is the empty name.
    pub tables: Vec<(Vec<u8>, Messages)>,
    pub strays: Vec<Stray>,
}

/// It serves for one batch of messages, and so remembers nothing that could go stale.
pub struct Translator<'a> {
    options: &'a MessageOptions,
    registry: Option<&'a Registry>,
    layout_of: &'a dyn Fn(&[u8]) -> Result<Layout>,
    layouts: HashMap<Vec<u8>, Layout>,
    /// The ids that the registry has no Avro schema for.
    unusable_ids: HashMap<u32, Error>,
    connect_schemas: ConnectSchemas,
    translated: Translated,
}

impl MessageOptions {
    pub fn reads_headers(&self) -> bool {
        self.registry.is_some() || self.fields.contains(&MessageField::Headers)
    }
}

/// Tells a message's fault, which is the inner error, from a failure to read it just now.
fn fault_of<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => Err(error),
        outcome => Ok(outcome),
    }
}

fn headers_as_json(headers: &[Header]) -> String {
    let value = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(text) => Value::from(text),
        Err(_) => Value::from_iter([("base64", BASE64_STANDARD.encode(bytes))]),
    };
    let member =
        |(name, bytes): &Header| (String::from_utf8_lossy(name).into(), bytes.map_or(Value::Null, value));
    Value::Object(headers.iter().map(member).collect::<Map<_, _>>()).to_string()
}

impl<'a> Translator<'a> {
    /// `layout_of` is given a table's name, and only if the messages have an envelope.
    pub fn new(
        options: &'a MessageOptions,
        registry: Option<&'a Registry>,
        layout_of: &'a dyn Fn(&[u8]) -> Result<Layout>,
    ) -> Self {
        Self {
            options,
            registry,
            layout_of,
            layouts: HashMap::new(),
            unusable_ids: HashMap::new(),
            connect_schemas: ConnectSchemas::default(),
            translated: Translated::default(),
        }
    }

    pub fn finish(self) -> Translated {
        self.translated
    }

    /// Returns how many bytes of records the message came to. It may block on the registry.
    pub fn add(&mut self, message: &Message) -> Result<usize> {
        let MessageOptions { names_table, envelope, .. } = *self.options;
        let mut table = (!names_table).then_some(&[][..]);
        let mut value = message.value;
        if names_table && envelope.is_none() {
            let Some(bar) = memchr::memchr(b'|', value) else {
                let fault = error!(Invalid, "the message does not start with a table name and |");
                return Ok(self.reject(message, None, value, &fault));
            };
            table = Some(&value[..bar]);
            value = &value[bar + 1..];
        }
        if self.registry.is_none() && envelope.is_none() {
            return Ok(self.push(message, table.unwrap_or_default(), value, self.annex(message, None)));
        }
        let Decoded { text, schema, key } = match fault_of(self.decode(message, value))? {
            Ok(decoded) => decoded,
            Err(fault) => return Ok(self.reject(message, table, value, &fault)),
        };
        let message = &Message { key: key.as_deref(), ..*message };
        let change = match envelope {
            Some(Envelope::Debezium) => debezium::parse(&text, schema.as_ref(), &mut self.connect_schemas),
            Some(Envelope::Canal) => canal::parse(&text, self.options.keeps_types),
            None => {
                let table = table.unwrap_or_default();
                self.declare(table, schema.as_ref());
                return Ok(self.push(message, table, text.as_bytes(), self.annex(message, None)));
            }
        };
        match change {
            Ok(Some(change)) => self.add_change(message, table, &text, &change),
            Ok(None) => Ok(0),
            Err(fault) => Ok(self.reject(message, table, text.as_bytes(), &fault)),
        }
    }

    fn add_change(
        &mut self,
        message: &Message,
        table: Option<&[u8]>,
        text: &str,
        change: &Change,
    ) -> Result<usize> {
        let Some(table) = table.or(change.table.as_deref().map(str::as_bytes)) else {
            return Ok(self.reject(
                message,
                None,
                text.as_bytes(),
                &error!(Invalid, "the message names no table"),
            ));
        };
        if !self.layouts.contains_key(table) {
            self.layouts.insert(table.to_vec(), (self.layout_of)(table)?);
        }
        let records = match change.records(&self.layouts[table]) {
            Ok(records) => records,
            Err(fault) => return Ok(self.reject(message, Some(table), text.as_bytes(), &fault)),
        };
        self.declare(table, change.row_type.as_ref());
        let push = |(operation, record): (Operation, String)| {
            let annex = self.annex(message, Some((change, operation)));
            self.push(message, table, record.as_bytes(), annex)
        };
        Ok(records.into_iter().map(push).sum())
    }

    fn decode<'m>(&mut self, message: &Message<'m>, value: &'m [u8]) -> Result<Decoded<'m>> {
        let mut key = message.key.map(Cow::Borrowed);
        let Some(registry) = self.registry else {
            let text = str::from_utf8(value).map_err(|_| error!(Invalid, "the message is not UTF-8"))?;
            return Ok(Decoded { text: text.trim_start_matches('\u{feff}').into(), schema: None, key });
        };
        if message.headers.iter().any(|(name, _)| *name == SCHEMA_HEADER) {
            bail!(Unsupported, "a schema id in the header __value_schema_id is not supported");
        }
        let (text, schema) =
            self.read_avro(registry, value).map_err(|error| error.about("the Avro value"))?;
        let needs_key = self.options.has_avro_keys && self.options.fields.contains(&MessageField::Key);
        if let Some(bytes) = message.key.filter(|_| needs_key) {
            let (text, _) = self.read_avro(registry, bytes).map_err(|error| error.about("the Avro key"))?;
            key = (text != "null").then(|| json::unquote(&text).unwrap_or(text).into_bytes().into());
        }
        Ok(Decoded { text: text.into(), schema: Some(schema), key })
    }

    /// Confluent's framing is a zero, the schema's id in four bytes, and one value.
    fn read_avro(&mut self, registry: &Registry, bytes: &[u8]) -> Result<(String, Arc<Type>)> {
        let Some((&[0, id @ ..], value)) = bytes.split_first_chunk::<5>() else {
            bail!(Invalid, "it does not start with a zero byte and a schema id")
        };
        let id = u32::from_be_bytes(id);
        if let Some(fault) = self.unusable_ids.get(&id) {
            return Err(fault.clone());
        }
        let schema =
            registry.schema(id).inspect_err(|fault| _ = self.unusable_ids.insert(id, fault.clone()))?;
        let mut input = Input::new(value);
        let mut text = String::new();
        write_json(&schema, &mut input, &mut text)
            .map_err(|error| error.about(format_args!("schema {id}")))?;
        if !input.rest().is_empty() {
            bail!(Invalid, "schema {id}: {} bytes are left over", input.rest().len());
        }
        Ok((text, schema))
    }

    fn annex(&self, message: &Message, row: Option<(&Change, Operation)>) -> Option<Annex> {
        if self.options.fields.is_empty() && self.registry.is_none() {
            return None;
        }
        let value = |field: MessageField| {
            let text = match field {
                MessageField::Key => return message.key.map(<[u8]>::to_vec),
                MessageField::Partition => message.partition.to_string(),
                MessageField::Offset => message.offset.to_string(),
                MessageField::Timestamp => {
                    let mut text = String::new();
                    Clock::Timestamp { digits: 3, is_instant: true }.write(message.timestamp?, &mut text);
                    text
                }
                MessageField::Headers => headers_as_json(message.headers),
                MessageField::Operation => row?.1.name().to_owned(),
                MessageField::Database => row?.0.database.clone()?,
                MessageField::Table => row?.0.table.clone()?,
                MessageField::DeleteSign => u8::from(row?.1 == Operation::Delete).to_string(),
            };
            Some(text.into_bytes())
        };
        let fields = self.options.fields.iter().map(|&field| (field, value(field).map(Blob)));
        Some(Annex { fields: fields.collect(), fault: None })
    }

    fn messages_of(&mut self, table: &[u8]) -> &mut Messages {
        let tables = &mut self.translated.tables;
        let known = tables.iter().position(|(name, _)| name == table);
        match known {
            Some(at) => &mut tables[at].1,
            None => &mut tables.push_mut((table.to_vec(), Messages::default())).1,
        }
    }

    fn push(&mut self, message: &Message, table: &[u8], record: &[u8], annex: Option<Annex>) -> usize {
        let bytes = record.len() + annex.as_ref().map_or(0, Annex::bytes);
        self.messages_of(table).push(message.partition, message.offset, record, annex);
        bytes
    }

    fn reject(&mut self, message: &Message, table: Option<&[u8]>, bytes: &[u8], fault: &Error) -> usize {
        let Message { partition, offset, .. } = *message;
        let reason = fault.to_string();
        let size = bytes.len() + reason.len();
        match table {
            Some(table) => {
                let annex = Annex { fields: Vec::new(), fault: Some(reason) };
                self.messages_of(table).push(partition, offset, bytes, Some(annex));
            }
            None => {
                self.translated.strays.push(Stray {
                    partition,
                    offset,
                    reason,
                    record: Record::of_bytes(bytes),
                });
            }
        }
        size
    }

    fn declare(&mut self, table: &[u8], row: Option<&Arc<Type>>) {
        let row = row.filter(|_| self.options.keeps_types);
        if let Some(Type::Record(fields)) = row.map(|row| &**row.without_null()) {
            let messages = self.messages_of(table);
            for (name, of) in fields {
                of.column_type().into_iter().for_each(|of| messages.declare(name, of));
            }
        }
    }
}

/// A message without its Avro.
struct Decoded<'m> {
    text: Cow<'m, str>,
    schema: Option<Arc<Type>>,
    key: Option<Cow<'m, [u8]>>,
}
