//! What SHOW LOAD lists: LOAD LABEL jobs, and INSERTs.

use std::collections::BTreeMap;

use quayside_types::{BackendId, DatabaseId, Result, TableId, TxnId};
use serde::{Deserialize, Serialize};

use crate::Catalog;
use crate::persist::{decode, rows};

/// A busy table gets millions of INSERTs while their labels last. Only this many are listed.
const LISTED_INSERTS: i64 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    pub database: DatabaseId,
    pub label: String,
    pub txn: TxnId,
    /// `None` for an INSERT. It holds storage keys until the job ends.
    pub statement: Option<String>,
    /// The tables as they were when it was submitted, so that rows never reach a namesake.
    pub tables: Vec<TableId>,
    pub user: String,
    pub user_id: i64,
    pub compute_group: Option<String>,
    pub comment: String,
    pub time_zone: String,
    pub timeout_seconds: u64,
    pub max_filter_ratio: f64,
    /// How many times the server has started again since the job was submitted.
    pub restarts: u32,
    pub created_at: i64,
    pub started_at: Option<i64>,
    pub finished_at: Option<i64>,
    pub failure: Option<JobFailure>,
    pub counts: Counts,
    pub error_log: Option<String>,
    pub files: u64,
    /// The bytes of input given to each backend.
    pub backends: BTreeMap<BackendId, u64>,
    pub tasks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobFailure {
    /// Doris's name for the kind, such as `USER_CANCEL`.
    pub kind: String,
    pub message: String,
}

/// Every row of the input is in exactly one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub loaded: u64,
    /// Rejected as bad.
    pub filtered: u64,
    /// Left out by a condition.
    pub unselected: u64,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.loaded + self.filtered + self.unselected
    }
}

impl Catalog {
    /// A database's jobs, oldest first.
    pub fn jobs(&self, database: DatabaseId) -> Result<Vec<Job>> {
        let query = "SELECT body FROM (
            SELECT id, body FROM jobs WHERE database_id = ?1 AND NOT is_insert UNION ALL
            SELECT * FROM (SELECT id, body FROM jobs WHERE database_id = ?1 AND is_insert ORDER BY id DESC LIMIT ?2)
        ) ORDER BY id";
        rows::<(String,)>(&self.reader.lock(), query, (database.0, LISTED_INSERTS))?
            .iter()
            .map(|(body,)| decode(body))
            .collect()
    }

    pub fn unfinished_jobs(&self) -> Result<Vec<Job>> {
        let query = "SELECT body FROM jobs WHERE finished_at IS NULL ORDER BY id";
        rows::<(String,)>(&self.reader.lock(), query, ())?.iter().map(|(body,)| decode(body)).collect()
    }
}
