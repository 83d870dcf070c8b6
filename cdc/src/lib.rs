//! Copies a PostgreSQL or MySQL database as of one moment, and follows its log from there. It knows no catalog.
//!
//! Values come as text that Quayside's loads parse into [`SourceColumn::column_type`]. The caller commits a
//! [`Position`] together with the rows up to it, and only then [acknowledges](Log::acknowledge) it.

use std::time::Duration;

use arrow::array::{BooleanArray, StringArray};
use futures::stream::BoxStream;
use quayside_types::{ColumnType, Properties, Result, Zone};
use serde::{Deserialize, Serialize};

/// A database, and the tables that are chosen from it. `Display` gives its address, without the password.
pub struct Source {}

/// A table as the source defines it at some position. It is stored with that position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: String,
    /// The name of the table that it is copied to.
    pub target: String,
    /// In the source's order, without those that are left out.
    pub columns: Vec<SourceColumn>,
    /// The names of the primary key's columns, in its order.
    pub key: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// The type that holds its values. For a key, it is one that Quayside's keys can have.
    pub column_type: ColumnType,
}

/// A place in the log between two transactions. `Display` gives the JSON that `jobs()` shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Position {}

/// Where a job begins.
pub struct Start {
    pub position: Position,
    pub tables: Vec<SourceTable>,
    /// The rows at `position`, as one stream for each connection. Each item has its table's index and its columns.
    /// With `offset = latest` there are none.
    pub copy: Vec<BoxStream<'static, Result<(usize, Vec<StringArray>)>>>,
}

/// A stretch of the log.
pub struct Chunk {
    /// Each with its table's index. Those of one table are in the log's order.
    pub steps: Vec<(usize, Step)>,
    /// Set if the chunk ends between transactions. Otherwise one is so large that it goes on in the next.
    pub end: Option<Position>,
    /// When the source committed the last transaction in it, in microseconds since 1970.
    pub committed_at: Option<i64>,
    /// Whether the source had nothing more to send.
    pub is_caught_up: bool,
}

pub enum Step {
    Rows(Rows),
    Truncate,
    /// Later rows have the columns of `after`.
    Alter {
        changes: Vec<ColumnChange>,
        after: SourceTable,
    },
}

/// Of several rows with one key, the last counts. A change of key is a deletion and a row.
pub struct Rows {
    pub columns: Vec<StringArray>,
    /// A row that deletes its key has NULL in its other columns.
    pub is_deletion: BooleanArray,
    pub unchanged: Vec<Unchanged>,
}

/// Large values that an update left as they were, and that the log does not repeat. They are NULL in [`Rows`].
pub struct Unchanged {
    pub row: usize,
    pub columns: Vec<usize>,
    /// The key of the row that has them, in the table as it was before this step.
    pub key: Vec<String>,
}

pub enum ColumnChange {
    /// `earlier_rows` is the value that the rows from before have in it.
    Add {
        column: SourceColumn,
        earlier_rows: Option<String>,
    },
    Drop(String),
    Rename {
        from: String,
        to: String,
    },
    /// To a type that holds every value of the old one.
    Widen(SourceColumn),
}

/// The log from some position on. It reads ahead, within a bound, while the caller writes.
pub struct Log {}

impl Source {
    /// Checks the options, and contacts nothing. `kind` is `POSTGRES` or `MYSQL`. `job` is unique among all servers'
    /// jobs, and has only lower-case letters, digits and `_`. Zoned times become DATETIME values in `zone`.
    pub fn new(kind: &str, options: Properties, job: &str, zone: Zone) -> Result<Self> {
        todo!()
    }

    /// Checks that the source can be followed, changes nothing there, and gives the chosen tables.
    pub async fn tables(&self) -> Result<Vec<SourceTable>> {
        todo!()
    }

    /// Begins afresh with the tables of these names, in this order. What an earlier start has made is replaced.
    pub async fn start(&self, tables: &[String]) -> Result<Start> {
        todo!()
    }

    pub async fn follow(&self, position: &Position, tables: Vec<SourceTable>) -> Result<Log> {
        todo!()
    }

    /// Drops the slot and the publication that [`Self::start`] has made, if they are there.
    pub async fn release(&self) -> Result<()> {
        todo!()
    }
}

impl Log {
    /// What has arrived, as soon as that is a whole transaction or a full chunk. If nothing comes for `patience`,
    /// the chunk has no steps, and its end may still have moved past what other tables wrote.
    pub async fn next(&mut self, patience: Duration) -> Result<Chunk> {
        todo!()
    }

    /// Lets the source discard its log up to `position`.
    pub fn acknowledge(&self, position: &Position) {
        todo!()
    }
}
