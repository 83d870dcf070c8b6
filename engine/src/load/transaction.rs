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
    savepoints: Mutex<Vec<Savepoint>>,
}

struct Savepoint {
    name: String,
    pending: Commit,
    written: HashMap<TableId, bool>,
}

impl Transaction {
    pub(crate) fn new(txn: Option<Txn>, deadline: Deadline) -> Self {
        Self {
            pending: Arc::default(),
            txn: Mutex::new(txn.map(Arc::new)),
            written: Mutex::default(),
            savepoints: Mutex::default(),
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

    pub(crate) fn save(&self, name: String) {
        let savepoint =
            Savepoint { name, pending: self.pending.lock().clone(), written: self.written.lock().clone() };
        self.savepoints.lock().push(savepoint);
    }

    /// Either way, later savepoints are forgotten.
    pub(crate) fn leave(&self, name: &str, roll_back: bool) -> Result<()> {
        let mut savepoints = self.savepoints.lock();
        let Some(at) = savepoints.iter().rposition(|savepoint| savepoint.name.eq_ignore_ascii_case(name))
        else {
            bail!(Invalid, "savepoint {name} does not exist")
        };
        if roll_back {
            (*self.pending.lock(), *self.written.lock()) =
                (savepoints[at].pending.clone(), savepoints[at].written.clone());
        }
        savepoints.truncate(at + usize::from(roll_back));
        Ok(())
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
