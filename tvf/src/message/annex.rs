//! The fields of a message that are not in its record.
//!
//! To a [`Reader`] they are path fields: they follow the record's own, whatever its format. A rejected row
//! keeps its annex, so a replay has them too.

use std::sync::Arc;

use quayside_types::parse::{self, Problem};
use quayside_types::{ColumnType, Result, error, excerpt};
use serde::{Deserialize, Serialize};

use crate::decoded::{MAX_VALUE_TEXT, Origin};
use crate::{BadValue, Blob, Context, Decoded, Malformed, Piece, Reader, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageField {
    Key,
    Partition,
    Offset,
    Timestamp,
    Headers,
    Operation,
    Database,
    Table,
    DeleteSign,
}

impl MessageField {
    pub const OF_KAFKA: [Self; 5] =
        [Self::Key, Self::Partition, Self::Offset, Self::Timestamp, Self::Headers];
    pub const OF_ENVELOPE: [Self; 4] = [Self::Operation, Self::Database, Self::Table, Self::DeleteSign];

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "__kafka_key",
            Self::Partition => "__kafka_partition",
            Self::Offset => "__kafka_offset",
            Self::Timestamp => "__kafka_timestamp",
            Self::Headers => "__kafka_headers",
            Self::Operation => "__envelope_op",
            Self::Database => "__envelope_database",
            Self::Table => "__envelope_table",
            Self::DeleteSign => "__doris_delete_sign__",
        }
    }

    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Key | Self::Operation | Self::Database | Self::Table => ColumnType::String,
            Self::Partition => ColumnType::Int,
            Self::Offset => ColumnType::BigInt,
            Self::Timestamp => ColumnType::DateTime(Some(3)),
            Self::Headers => ColumnType::Json,
            Self::DeleteSign => ColumnType::TinyInt,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Annex {
    pub(super) fields: Vec<(MessageField, Option<Blob>)>,
    /// Set if the message could not be made into records. The record is then the message itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fault: Option<String>,
}

impl Annex {
    pub(super) fn bytes(&self) -> usize {
        self.fields.iter().flat_map(|(_, value)| value).map(|value| value.0.len()).sum()
    }

    fn value(&self, name: &str) -> Result<Option<&[u8]>> {
        let found = self.fields.iter().find(|(field, _)| field.name() == name);
        let (_, value) =
            found.ok_or_else(|| error!(Invalid, "the rejected rows were kept without {name}"))?;
        Ok(value.as_ref().map(|value| &value.0[..]))
    }
}

/// The annex of each line, from `first_line` on.
struct Annexed {
    inner: Box<dyn Origin>,
    annexes: Vec<Annex>,
    first_line: u64,
}

impl Annexed {
    fn of_line(&self, line: u64) -> &Annex {
        &self.annexes[(line - self.first_line) as usize]
    }
}

impl Origin for Annexed {
    fn line(&self, row: usize) -> u64 {
        self.inner.line(row)
    }

    fn record(&self, row: usize) -> Record {
        let mut record = self.inner.record(row);
        record.annex = Some(self.of_line(self.line(row)).clone());
        record
    }

    fn position(&self, row: usize, field: usize) -> Option<usize> {
        self.inner.position(row, field)
    }

    fn context(&self, rows: &[usize]) -> Result<Context> {
        self.inner.context(rows)
    }

    fn states(&self, row: usize, field: usize) -> bool {
        self.inner.states(row, field)
    }
}

/// Adds the reader's path fields to what `piece` decodes. `unread` has the position and bytes of each message
/// whose annex has a fault.
pub(crate) fn with_annexes(
    reader: &Arc<Reader>,
    piece: Piece,
    annexes: Vec<Annex>,
    unread: Vec<(usize, Record)>,
    first_line: u64,
) -> Piece {
    if annexes.is_empty() {
        return piece;
    }
    let reader = Arc::clone(reader);
    let bytes = piece.bytes;
    let decode = move || {
        let mut decoded = piece.decode()?;
        for (position, record) in unread {
            let reason = annexes[position].fault.clone().unwrap_or_default();
            let line = first_line + position as u64;
            decoded.malformed.push(Malformed { line, reason, record, field_counts: None });
        }
        let origin = Annexed { inner: decoded.origin, annexes, first_line };
        for bad in &mut decoded.malformed {
            bad.record.annex = Some(origin.of_line(bad.line).clone());
        }
        for (index, field) in (reader.fields.len()..).zip(&reader.path_fields) {
            let Some(of) = &field.column_type else {
                decoded.columns.push(None);
                continue;
            };
            let values = (0..decoded.rows).map(|row| origin.of_line(origin.line(row)).value(&field.name));
            let values = values.collect::<Result<Vec<_>>>()?;
            let bad_value = |row: usize, problem| {
                let value = excerpt(values[row].unwrap_or_default(), MAX_VALUE_TEXT);
                BadValue { row, field: index, problem, value }
            };
            let is_readable = |bytes: &&[u8]| *of == ColumnType::Varbinary || str::from_utf8(bytes).is_ok();
            let unreadable = (0..values.len()).filter(|&row| !values[row].iter().all(is_readable));
            decoded.bad_values.extend(unreadable.map(|row| bad_value(row, Problem::NotUtf8)));
            let cells: Vec<_> = values.iter().map(|value| value.filter(is_readable)).collect();
            let parsed = parse::column(cells.into_iter(), of, reader.conversion)?;
            decoded.bad_values.extend(parsed.faults.iter().map(|fault| bad_value(fault.row, fault.problem)));
            decoded.columns.push(Some(parsed.array));
        }
        Ok(Decoded { origin: Box::new(origin), ..decoded })
    };
    Piece { bytes, decode: Box::new(decode) }
}
