//! The jobs of CREATE JOB, and those that refresh materialized views. How far a job has come is part of its entry,
//! and moves in the commit of the rows.

use std::sync::Arc;

use quayside_types::{ColumnType, DatabaseId, Properties, TableId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    /// Unique in the whole server.
    pub name: String,
    /// The one that its statement's names are relative to.
    pub database: DatabaseId,
    pub user: String,
    pub user_id: i64,
    pub compute_group: Option<String>,
    pub time_zone: String,
    pub comment: String,
    pub properties: Properties,
    pub created_at: i64,
    /// Goes up with each statement about the job. A task commits only under the revision it began with.
    pub revision: u64,
    pub state: JobState,
    /// Why its latest task failed, if it did.
    pub error: Option<String>,
    pub totals: JobTotals,
    /// It holds storage keys and passwords.
    pub work: Work,
}

impl Job {
    /// The new revision stops a running task from committing.
    pub fn enter(&mut self, state: JobState) {
        self.state = state;
        self.revision += 1;
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Paused,
    Finished { at: i64 },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct JobTotals {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// These three count what has been committed.
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Scheduled {
        insert: String,
        schedule: Schedule,
    },
    /// Its INSERT is run on each file that its ledger lacks.
    Streaming {
        insert: String,
        /// The columns of the first file, which fix their order for all.
        fields: Vec<(String, ColumnType)>,
    },
    Refresh(Refresh),
    Capture(Capture),
}

/// Times are microseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    /// As it would be written in a statement.
    pub text: String,
    /// `None` once no run is left.
    pub next: Option<i64>,
    pub interval: Option<i64>,
    pub ends: Option<i64>,
}

impl Schedule {
    /// Moves on to the first time after `now`. Runs that were missed are not made up.
    pub fn advance(&mut self, now: i64) {
        let later = |(due, interval): (i64, i64)| {
            due.checked_add(((now - due).max(0) / interval + 1).checked_mul(interval)?)
        };
        self.next = self
            .next
            .zip(self.interval)
            .and_then(later)
            .filter(|next| self.ends.is_none_or(|ends| *next <= ends));
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refresh {
    pub view: TableId,
    pub query: String,
    pub trigger: Trigger,
    /// Whether it is to be built without waiting for its trigger.
    pub is_due: bool,
    /// A digest of the versions of the tables that the last refresh read, or failed to.
    pub sources: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trigger {
    Manual,
    Schedule(Schedule),
    Commit,
}

/// Change data capture from another database.
#[derive(Clone, Serialize, Deserialize)]
pub struct Capture {
    /// `POSTGRES` or `MYSQL`.
    pub kind: String,
    pub source_options: Properties,
    /// What the job is called at the source.
    pub slot: String,
    pub database: DatabaseId,
    pub target_options: Properties,
    /// Each table's name at the source, and the table that follows it.
    pub tables: Arc<Vec<(String, TableId)>>,
    /// While the copy is to be made again, the source's tables as the old one has them, in JSON.
    pub outdated: Option<Arc<str>>,
    /// The place in the source's log, and its tables as they were there, in JSON. `None` until the copy has committed.
    pub progress: Option<(String, Arc<str>)>,
    /// Set in a backup until the job is resumed there. The slot is still that of the server that was backed up.
    #[serde(default)]
    pub is_restored: bool,
}
