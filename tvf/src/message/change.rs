//! What an envelope says has happened to some rows, and the records that do the same to a Unique table.
//!
//! An update is one record, unless it changes the table's key. Then a record that deletes the old key comes
//! first. That key need not be the source's, so it is found from the table's [`Layout`].

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use quayside_types::json::{self, Step};
use quayside_types::{ColumnType, Result, bail, error};

use super::debezium;
use crate::Reader;
use crate::avro::{Clock, Type};
use crate::matching::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Envelope {
    Debezium,
    Canal,
}

impl Envelope {
    pub fn parse(name: &str) -> Result<Option<Self>> {
        match name.trim().to_lowercase().as_str() {
            "none" | "" => Ok(None),
            "debezium" => Ok(Some(Self::Debezium)),
            "canal" => Ok(Some(Self::Canal)),
            _ => bail!(Invalid, "envelope must be debezium, canal or none, not '{name}'"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Insert,
    Update,
    Delete,
    /// A row of the first copy of its table.
    Read,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Read => "read",
        }
    }
}

/// A JSON object: each member's name, and its value as JSON.
#[derive(Clone)]
pub(super) struct Object<'a>(pub(super) Vec<(String, Cow<'a, str>)>);

impl<'a> Object<'a> {
    pub(super) fn parse(text: &'a str, what: &str) -> Result<Self> {
        let parts = json::parts(text).filter(|_| text.trim_start().starts_with('{'));
        let parts = parts.ok_or_else(|| error!(Invalid, "{what} is not a JSON object"))?;
        Ok(Self(parts.into_iter().map(|(name, value)| (name.unwrap_or_default(), value.into())).collect()))
    }

    /// A whole message, after whose one object nothing may follow.
    pub(super) fn parse_message(text: &'a str) -> Result<Self> {
        let mut reader = jiter::Jiter::new(text.as_bytes());
        let whole = reader.next_skip().and_then(|()| reader.finish());
        whole.map_err(|cause| error!(Invalid, "Parse json data failed: {}", cause.error_type))?;
        Self::parse(text, "the message")
    }

    /// The value as the message has it, unless that is null.
    pub(super) fn get(&self, name: &str) -> Option<&'a str> {
        match self.0.iter().find(|(known, _)| known == name)? {
            &(_, Cow::Borrowed(value)) if value != "null" => Some(value),
            _ => None,
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        json::unquote(self.get(name)?)
    }
}

pub(super) struct Change<'a> {
    pub(super) operation: Operation,
    pub(super) database: Option<String>,
    pub(super) table: Option<String>,
    /// Each row as it now is, or last was. An update may also have it as it was before.
    pub(super) rows: Vec<(Object<'a>, Option<Object<'a>>)>,
    pub(super) row_type: Option<Arc<Type>>,
    pub(super) envelope: Envelope,
}

/// What a table does with the members of a row. Names are in lower case.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    read: HashSet<String>,
    /// Whether the others are read too, once columns have been added for them.
    reads_all: bool,
    /// Those that the table's key is made from.
    keys: HashSet<String>,
    /// Those that go straight into a DATE, or into a DATETIME.
    dates: HashSet<String>,
    times: HashSet<String>,
    /// Whether a column keeps its stored value if a row has no member for it.
    keeps_absent: bool,
}

impl Layout {
    /// `key_fields` are in lower case.
    pub fn new(reader: &Reader, key_fields: &HashSet<String>, keeps_absent: bool) -> Self {
        let mut layout = Self { keeps_absent, reads_all: reader.options.adds_columns(), ..Self::default() };
        for (index, field) in reader.fields.iter().enumerate() {
            let path =
                reader.options.json.paths.as_ref().map(|paths| paths.get(index).map(|path| &path.0[..]));
            let (member, is_whole) = match path {
                None => (field.name.to_lowercase(), true),
                Some(Some([Step::Key(member), rest @ ..])) => (member.to_lowercase(), rest.is_empty()),
                Some(_) => continue,
            };
            match field.column_type {
                Some(ColumnType::Date) if is_whole => _ = layout.dates.insert(member.clone()),
                Some(ColumnType::DateTime(_) | ColumnType::TimestampTz(_)) if is_whole => {
                    layout.times.insert(member.clone());
                }
                Some(_) => {}
                None => continue,
            }
            if key_fields.contains(&field.name.to_lowercase()) {
                layout.keys.insert(member.clone());
            }
            layout.read.insert(member);
        }
        layout
    }

    fn has_other_key(&self, before: &Object, after: &Object) -> bool {
        let differs = |(name, old): &(String, Cow<str>)| {
            after.0.iter().any(|(known, new)| known == name && new != old && !debezium::is_unavailable(new))
        };
        before.0.iter().filter(|(name, _)| self.keys.contains(&name.to_lowercase())).any(differs)
    }
}

impl Change<'_> {
    pub(super) fn records(&self, layout: &Layout) -> Result<Vec<(Operation, String)>> {
        let mut records = Vec::new();
        for (row, before) in &self.rows {
            let moved = before.as_ref().filter(|before| layout.has_other_key(before, row));
            if let Some(before) = moved {
                records.push((Operation::Delete, self.record(before, Operation::Delete, layout)?));
            }
            // Under a new key there is no stored row to take values from.
            let effect = if moved.is_some() { Operation::Insert } else { self.operation };
            records.push((self.operation, self.record(row, effect, layout)?));
        }
        Ok(records)
    }

    fn record(&self, row: &Object, effect: Operation, layout: &Layout) -> Result<String> {
        let mut out = String::from("{");
        for (name, value) in &row.0 {
            let value = match self.envelope {
                Envelope::Debezium => self.debezium_value(name, value, effect, layout)?,
                Envelope::Canal => Some(Cow::Borrowed(&**value)),
            };
            if let Some(value) = value {
                out.extend((out.len() > 1).then_some(','));
                json::write_string(name, &mut out);
                out.extend([":", &value]);
            }
        }
        out.push('}');
        Ok(out)
    }

    /// `None` leaves the member out.
    fn debezium_value<'v>(
        &self,
        name: &str,
        value: &'v str,
        effect: Operation,
        layout: &Layout,
    ) -> Result<Option<Cow<'v, str>>> {
        let count = value.parse::<i64>().ok().filter(|_| self.row_type.is_none());
        let is_unavailable = debezium::is_unavailable(value);
        if count.is_none() && !is_unavailable {
            return Ok(Some(value.into()));
        }
        let member = name.to_lowercase();
        let is_needed = match effect {
            Operation::Delete => layout.keys.contains(&member),
            _ => layout.reads_all || layout.read.contains(&member),
        };
        match count {
            None if !is_needed || effect == Operation::Update && layout.keeps_absent => Ok(None),
            None => bail!(
                Invalid,
                "Debezium did not send the unchanged value of {}. Give the source table REPLICA IDENTITY FULL{}",
                shown(name),
                if effect == Operation::Update {
                    ", or set unique_key_update_mode to UPDATE_FLEXIBLE_COLUMNS"
                } else {
                    ""
                }
            ),
            Some(days) if layout.dates.contains(&member) => {
                let mut date = String::new();
                Clock::Date.write(days, &mut date);
                Ok(Some(format!("\"{date}\"").into()))
            }
            Some(_) if is_needed && layout.times.contains(&member) => bail!(
                Invalid,
                "{} is {value}, and the message has no schema to give its unit. Have Debezium send schemas, or \
                 convert it in COLUMNS",
                shown(name)
            ),
            Some(_) => Ok(Some(value.into())),
        }
    }
}
