//! The loads that SHOW LOAD lists, which Doris calls jobs: LOAD LABEL, INSERT and Multi Load.

use std::collections::BTreeMap;

use quayside_types::{BackendId, DatabaseId, Result};
use serde::{Deserialize, Serialize};

use crate::persist::{Record, decode, rows};
use crate::{Catalog, Edit, LoadRecord, LoadState};

/// A busy table gets millions of INSERTs while their labels last. Only this many are listed.
const LISTED_INSERTS: i64 = 10_000;

/// What SHOW LOAD says of a load beyond the rest of its [`LoadRecord`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    /// The uploads of a Multi Load share it.
    pub id: i64,
    pub database: DatabaseId,
    /// Without its storage keys. `None` for an INSERT.
    pub statement: Option<String>,
    pub comment: String,
    pub timeout_seconds: u64,
    pub max_filter_ratio: f64,
    /// When it stopped waiting for its turn.
    pub started_at: Option<i64>,
    /// Doris's name for the cause, such as `USER_CANCEL`.
    pub failure_kind: Option<String>,
    /// The files that it is to read.
    pub files: u64,
    /// The bytes of input given to each backend.
    pub backends: BTreeMap<BackendId, u64>,
    pub tasks: u64,
}

/// A LOAD LABEL that has not ended. Storing its record in the history removes it.
#[derive(Clone, Serialize, Deserialize)]
pub struct QueuedJob {
    pub id: i64,
    pub database: DatabaseId,
    /// With its storage keys.
    pub statement: String,
    pub compute_group: Option<String>,
    pub time_zone: String,
    /// How many times the server has started again since the job was submitted.
    pub restarts: u32,
    /// As it was submitted. Its tables are by id, so that rows never reach a namesake.
    pub record: LoadRecord,
}

impl LoadRecord {
    /// Doris's word for its state, in SHOW LOAD.
    pub fn job_state(&self) -> &'static str {
        match self.state {
            LoadState::Failed => "CANCELLED",
            LoadState::Finished => "FINISHED",
            _ if self.job.as_ref().is_some_and(|job| job.started_at.is_some()) => "LOADING",
            _ => "PENDING",
        }
    }
}

impl Edit {
    pub fn queue_job(&mut self, job: QueuedJob) {
        self.records.push(Record::Job(Box::new(job)));
    }
}

impl Catalog {
    /// The records of a database's jobs that have ended, in no order.
    pub fn ended_jobs(&self, database: DatabaseId) -> Result<Vec<LoadRecord>> {
        // First, since a load is among these before it is stored.
        let unsaved = self.history.unsaved();
        let query =
            "SELECT body FROM loads WHERE job_database = ?1 AND is_insert = 0 UNION ALL SELECT * FROM (
            SELECT body FROM loads WHERE job_database = ?1 AND is_insert = 1 ORDER BY position DESC LIMIT ?2
        )";
        let stored = rows::<(String,)>(&self.reader.lock(), query, (database.0, LISTED_INSERTS))?;
        let mut loads = stored.iter().map(|(body,)| decode(body)).collect::<Result<Vec<LoadRecord>>>()?;
        let stored: std::collections::HashSet<i64> = loads.iter().map(|load| load.id).collect();
        let is_wanted = |load: &&LoadRecord| {
            load.job.as_ref().is_some_and(|job| job.database == database) && !stored.contains(&load.id)
        };
        loads.extend(unsaved.iter().map(|ended| &ended.0).filter(is_wanted).cloned());
        Ok(loads)
    }

    /// Oldest first.
    pub fn queued_jobs(&self) -> Result<Vec<QueuedJob>> {
        let query = "SELECT body FROM queued_jobs ORDER BY id";
        rows::<(String,)>(&self.reader.lock(), query, ())?.iter().map(|(body,)| decode(body)).collect()
    }
}
