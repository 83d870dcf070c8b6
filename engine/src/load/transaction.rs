//! BEGIN to COMMIT. Each statement writes its segments at once, and they are published together.
//! As in Doris, no statement sees the writes of its own transaction.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Table, Txn};
use quayside_types::{DatabaseId, Result, TableId, bail};

use super::{Commit, Deadline, generated_label};
use crate::engine::Shared;

pub(crate) struct Transaction {
    pub(super) pending: Arc<Mutex<Commit>>,
    /// Claimed by BEGIN WITH LABEL, or else by the first write.
    txn: Mutex<Option<Arc<Txn>>>,
    /// The tables written so far, and whether only by DELETE.
    written: Mutex<HashMap<TableId, bool>>,
    deadline: Deadline,
}

impl Transaction {
    pub(crate) fn new(txn: Option<Txn>, deadline: Deadline) -> Self {
        Self {
            pending: Arc::default(),
            txn: Mutex::new(txn.map(Arc::new)),
            written: Mutex::default(),
            deadline,
        }
    }

    pub(super) fn txn(&self, engine: &Shared, database: DatabaseId) -> Result<Arc<Txn>> {
        Ok(Arc::clone(match &mut *self.txn.lock() {
            Some(txn) => txn,
            none => none.insert(Arc::new(engine.catalog.begin(database, &generated_label("txn_insert_"))?)),
        }))
    }

    /// Doris's summary of the transaction.
    pub(crate) fn info(&self, status: &str) -> String {
        self.txn.lock().as_ref().map_or(String::new(), |txn| super::info(txn, status))
    }

    /// UPDATE and DELETE would miss, or undo, what the transaction has already written.
    pub(super) fn check_unwritten(&self, table: &Table, verb: &str) -> Result<()> {
        match self.written.lock().get(&table.id) {
            Some(only_deleted) if !only_deleted || verb != "DELETE" => bail!(
                Unsupported,
                "Can not {} because this transaction has already written to table {}, and cannot see that: COMMIT first",
                verb.to_lowercase(),
                table.name
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn note_write(&self, table: TableId, verb: &str) {
        *self.written.lock().entry(table).or_insert(true) &= verb == "DELETE";
    }

    pub(crate) async fn commit(&self, engine: &Arc<Shared>) -> Result<()> {
        let mut commit = std::mem::take(&mut *self.pending.lock());
        commit.labels.extend(self.txn.lock().take());
        if commit.labels.is_empty() {
            return Ok(());
        }
        self.deadline.limit(commit.lock(engine)).await?.publish(engine).await
    }
}
