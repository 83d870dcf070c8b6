//! One commit as the rows that it deleted and inserted: how they are caught, encoded and applied again.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use quayside_types::{Result, bail, error};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use crate::persist::{FORMAT, failure, rows, run};

const _: () =
    assert!(FORMAT == 10, "the log of the last format must be applied before a replica is migrated");

/// Stored as Protocol Buffers, followed by their CRC-32.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(uint32, tag = 1)]
    format: u32,
    /// That of the catalog after this commit. It shows a replica whose history is another.
    #[prost(int64, tag = 2)]
    pub(super) digest: i64,
    #[prost(message, repeated, tag = 3)]
    changes: Vec<Change>,
}

/// An insert has the whole row, and a delete its primary key. An update is one of each.
#[derive(Message)]
struct Change {
    #[prost(string, tag = 1)]
    table: String,
    #[prost(bool, tag = 2)]
    is_insert: bool,
    #[prost(message, repeated, tag = 3)]
    values: Vec<Value>,
}

/// NULL has none of the fields.
#[derive(Message)]
struct Value {
    #[prost(sint64, optional, tag = 1)]
    integer: Option<i64>,
    #[prost(bytes, optional, tag = 2)]
    text: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 3)]
    blob: Option<Vec<u8>>,
}

impl Value {
    fn of(value: ValueRef) -> rusqlite::Result<Self> {
        Ok(match value {
            ValueRef::Null => Self::default(),
            ValueRef::Text(text) => Self { text: Some(text.to_vec()), ..Self::default() },
            ValueRef::Blob(blob) => Self { blob: Some(blob.to_vec()), ..Self::default() },
            number => Self { integer: Some(number.as_i64()?), ..Self::default() },
        })
    }

    fn as_parameter(&self) -> ValueRef<'_> {
        match self {
            Self { integer: Some(number), .. } => ValueRef::Integer(*number),
            Self { text: Some(text), .. } => ValueRef::Text(text),
            Self { blob: Some(blob), .. } => ValueRef::Blob(blob),
            _ => ValueRef::Null,
        }
    }
}

impl Entry {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len() + 4);
        self.encode(&mut bytes).expect("a vector grows as needed");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let sound =
            bytes.split_last_chunk().filter(|(body, crc)| crc32fast::hash(body).to_le_bytes() == **crc);
        let entry = sound.and_then(|(body, _)| Self::decode(body).ok());
        let entry = entry.ok_or_else(|| error!(Corrupt, "it fails its checksum"))?;
        if entry.format != FORMAT {
            bail!(
                Unsupported,
                "it has format version {}, but this Quayside reads {FORMAT}: upgrade it",
                entry.format
            );
        }
        Ok(entry)
    }
}

/// The sum of the checksums of all rows.
pub(super) fn digest(connection: &Connection) -> Result<i64> {
    Ok(rows::<(i64,)>(connection, "SELECT sum(total) FROM seals", ())?.first().map_or(0, |row| row.0))
}

#[derive(Default)]
struct Columns {
    all: Vec<String>,
    /// `store` has none, and one row.
    key: Vec<String>,
}

/// The tables whose rows are logged. A replica keeps `seals` by itself.
pub(super) struct Tables(HashMap<String, Columns>);

impl Tables {
    pub(super) fn of(connection: &Connection) -> Result<Self> {
        let query = "SELECT t.name, c.name, c.pk > 0 FROM sqlite_schema t, pragma_table_info(t.name) c \
            WHERE t.type = 'table' AND t.name <> 'seals' ORDER BY c.cid";
        let mut tables = HashMap::<String, Columns>::new();
        for (table, column, is_key) in rows::<(String, String, bool)>(connection, query, ())? {
            let columns = tables.entry(table).or_default();
            columns.key.extend(is_key.then(|| column.clone()));
            columns.all.push(column);
        }
        Ok(Self(tables))
    }

    /// False if the entry does not follow from what the replica holds. The caller must then roll back.
    pub(super) fn apply(&self, connection: &Connection, entry: &Entry) -> Result<bool> {
        for Change { table, is_insert, values } in &entry.changes {
            let columns =
                self.0.get(table).ok_or_else(|| error!(Corrupt, "the log names no table of the catalog"))?;
            let statement = if *is_insert {
                format!("REPLACE INTO {table} VALUES ({})", vec!["?"; columns.all.len()].join(", "))
            } else {
                let conditions = String::from_iter(columns.key.iter().map(|name| format!(" AND {name} = ?")));
                format!("DELETE FROM {table} WHERE true{conditions}")
            };
            run(connection, &statement, params_from_iter(values.iter().map(Value::as_parameter)))?;
        }
        Ok(digest(connection)? == entry.digest)
    }
}

/// The rows that one connection has changed. Triggers catch them, so that no statement can go unlogged.
pub(super) struct Journal(Arc<Mutex<Vec<Change>>>);

impl Journal {
    pub(super) fn attach(connection: &Connection) -> Result<Self> {
        let changes = Arc::<Mutex<Vec<Change>>>::default();
        let caught = Arc::clone(&changes);
        connection
            .create_scalar_function("journal", -1, FunctionFlags::SQLITE_INNOCUOUS, move |call| {
                let values =
                    (2..call.len()).map(|at| Value::of(call.get_raw(at))).collect::<Result<_, _>>()?;
                caught.lock().push(Change { table: call.get(0)?, is_insert: call.get(1)?, values });
                Ok(true)
            })
            .map_err(failure)?;
        let mut script = String::new();
        for (table, Columns { all, key }) in Tables::of(connection)?.0 {
            let call = |row: &str, columns: &[String]| {
                let values = String::from_iter(columns.iter().map(|name| format!(", {row}.{name}")));
                format!("SELECT journal('{table}', {}{values});", u8::from(row == "new"))
            };
            let (delete, insert) = (call("old", &key), call("new", &all));
            for (event, body) in
                [("UPDATE", format!("{delete} {insert}")), ("DELETE", delete), ("INSERT", insert)]
            {
                script += &format!(
                    "CREATE TEMP TRIGGER log_{table}_{event} AFTER {event} ON {table} BEGIN {body} END;"
                );
            }
        }
        connection.execute_batch(&script).map_err(failure)?;
        Ok(Self(changes))
    }

    /// Forgets what a transaction that was rolled back had changed.
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn take_entry(&self, connection: &Connection) -> Result<Entry> {
        let changes = std::mem::take(&mut *self.0.lock());
        Ok(Entry { format: FORMAT, digest: digest(connection)?, changes })
    }
}
