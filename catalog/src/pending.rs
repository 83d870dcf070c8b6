//! Loads that are durable but not yet visible.

use std::sync::Arc;

use quayside_types::{DatabaseId, Result, TableId, TxnId};
use serde::{Deserialize, Serialize};

use crate::persist::{Record, rows};
use crate::{Catalog, Edit, Segment};

/// A two-phase load between its phases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub txn: TxnId,
    pub database: DatabaseId,
    pub label: String,
    pub expires_at: i64,
    /// What its commit will do with the segments, in the engine's terms.
    pub plan: String,
    /// What the history says of it meanwhile.
    pub record: Option<crate::LoadRecord>,
    #[serde(skip)]
    pub segments: Vec<Arc<Segment>>,
}

/// One acknowledged request in Group Commit's log.
pub struct Logged {
    pub position: i64,
    pub table: TableId,
    pub txn: TxnId,
    pub batches: Vec<u8>,
}

impl Edit {
    /// Returns the entry's position.
    pub fn append_to_log(&mut self, table: TableId, txn: TxnId, batches: Vec<u8>) -> i64 {
        let position = self.state.new_ids(1);
        self.records.push(Record::Log(Logged { position, table, txn, batches }));
        position
    }

    pub fn remove_from_log(&mut self, position: i64) {
        self.records.push(Record::Unlog(position));
    }
}

impl Catalog {
    /// Oldest first.
    pub fn group_log(&self) -> Result<Vec<Logged>> {
        let query = "SELECT position, table_id, txn_id, batches FROM group_log ORDER BY position";
        let entry = |(position, table, txn, batches)| Logged {
            position,
            table: TableId(table),
            txn: TxnId(txn),
            batches,
        };
        Ok(rows(&self.reader.lock(), query, ())?.into_iter().map(entry).collect())
    }
}
