//! The history of loads. One that succeeds is stored by its own commit. Any other waits in memory for the
//! next commit, so that a failure costs no sync.
//!
//! The history shows the latest loads only. Older ones that are jobs stay stored for SHOW LOAD, as long as labels do.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use quayside_types::{Result, TableId, TxnId};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::Clock;
use crate::persist::{Record, decode, encode, rows, run};
use crate::{Catalog, Edit, JobDetails};

const MAX_UNSAVED: usize = 10_000;
const PAGE: i64 = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadRecord {
    pub id: i64,
    pub method: String,
    pub state: LoadState,
    pub label: String,
    pub txn: Option<TxnId>,
    /// By name, as are `table_names`, because a load may fail for naming one that does not exist.
    pub database: String,
    pub table_names: Vec<String>,
    pub tables: Vec<TableId>,
    pub user: String,
    pub user_id: i64,
    pub client: String,
    pub comment: String,
    pub started_at: i64,
    pub finished_at: Option<i64>,
    pub counts: Counts,
    pub bytes: u64,
    /// How many bytes there are to read, if that is known.
    pub expected_bytes: Option<u64>,
    pub files: u64,
    pub error: Option<String>,
    pub error_log: Option<String>,
    /// The names in its input that fed no column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_fields: Vec<String>,
    /// The statements for the columns that its commit adds or widens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schema_changes: Vec<String>,
    /// The loads whose rejected rows this one reads.
    pub replays: Vec<i64>,
    /// The label under which its own rejected rows were loaded.
    pub replayed_by: Option<String>,
    /// Rowsets with this id or a higher one came after the rows that it rejected.
    pub first_later_rowset: Option<i64>,
    /// Set if SHOW LOAD lists it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobDetails>,
    /// Where it is stored, once it is.
    #[serde(skip)]
    pub position: Option<i64>,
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

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.filtered += other.filtered;
        self.unselected += other.unselected;
    }
}

impl Counts {
    pub fn total(self) -> u64 {
        self.loaded + self.filtered + self.unselected
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoadState {
    #[default]
    Running,
    Prepared,
    Finished,
    Failed,
    DryRun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedFile {
    pub path: String,
    pub version: Option<String>,
    pub bytes: u64,
    /// The records read from it, good or bad.
    pub rows: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LoadFilter {
    pub id: Option<i64>,
    pub label: Option<String>,
    pub has_rejects: bool,
}

impl LoadFilter {
    pub fn accepts(&self, load: &LoadRecord) -> bool {
        self.id.is_none_or(|id| id == load.id)
            && self.label.as_ref().is_none_or(|label| *label == load.label)
            && (!self.has_rejects || load.error_log.is_some())
    }
}

pub type EndedLoad = Arc<(LoadRecord, Vec<LoadedFile>)>;

pub struct History {
    pub clock: Clock,
    /// How many loads the history shows.
    kept: i64,
    /// The loads up to this position have been deleted, unless they are jobs.
    trimmed: AtomicI64,
    last_id: AtomicI64,
    unsaved: Mutex<VecDeque<EndedLoad>>,
}

impl History {
    pub(crate) fn open(connection: &Connection, kept: u64, clock: &Clock) -> Result<Self> {
        let query = "SELECT coalesce(max(id), 0) FROM (SELECT id FROM loads UNION ALL SELECT body ->> '$.record.id' FROM prepared)";
        let last_id = rows::<(i64,)>(connection, query, ())?.first().map_or(0, |row| row.0);
        Ok(Self {
            kept: kept.try_into().unwrap_or(i64::MAX),
            trimmed: AtomicI64::new(-1),
            clock: clock.clone(),
            last_id: last_id.into(),
            unsaved: Mutex::default(),
        })
    }

    pub fn new_id(&self) -> i64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Has the next commit store a load.
    pub fn note(&self, load: EndedLoad) {
        let mut unsaved = self.unsaved.lock();
        if unsaved.len() < MAX_UNSAVED {
            unsaved.push_back(load);
        }
    }

    /// Oldest first.
    pub fn unsaved(&self) -> Vec<EndedLoad> {
        self.unsaved.lock().iter().cloned().collect()
    }

    /// Whether many loads await a commit, or one has since before this time.
    pub fn is_overdue(&self, before: i64) -> bool {
        let unsaved = self.unsaved.lock();
        unsaved.len() > MAX_UNSAVED / 10
            || unsaved.front().is_some_and(|load| load.0.finished_at < Some(before))
    }

    pub(crate) fn forget_unsaved(&self, count: usize) {
        self.unsaved.lock().drain(..count);
    }

    pub(crate) fn store(
        &self,
        connection: &Connection,
        (load, files): &(LoadRecord, Vec<LoadedFile>),
    ) -> Result<()> {
        let row = (
            load.id,
            &load.label,
            load.error_log.is_some(),
            load.finished_at.unwrap_or_else(|| self.clock.now()),
            encode(load)?,
            load.job.as_ref().map(|job| job.database.0),
            load.job.as_ref().map(|job| job.statement.is_none()),
        );
        run(connection, "INSERT INTO loads VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)?;
        let position = connection.last_insert_rowid();
        if let Some(job) = load.job.as_ref().filter(|job| job.statement.is_some()) {
            run(connection, "DELETE FROM queued_jobs WHERE id = ?", [job.id])?;
        }
        for file in files {
            run(
                connection,
                "INSERT INTO load_files VALUES (?, ?, ?)",
                (position, &file.path, encode(file)?),
            )?;
        }
        for id in load.replays.iter().filter(|_| load.state == LoadState::Finished) {
            run(
                connection,
                "UPDATE loads SET body = json_set(body, '$.replayed_by', ?) WHERE id = ?",
                (&load.label, id),
            )?;
        }
        if position > self.kept {
            let last = position - self.kept;
            let first = (self.trimmed.swap(last, Ordering::Relaxed) + 1).min(last);
            let trim = "DELETE FROM loads WHERE position BETWEEN ? AND ? AND job_database IS NULL";
            run(connection, trim, [first, last])?;
            run(connection, "DELETE FROM load_files WHERE load_position <= ?", [last])?;
        }
        Ok(())
    }
}

/// Loads are stored in about the order in which they end, so this stops at the first that is to stay.
pub(crate) fn expire(connection: &Connection, before: i64) -> Result<()> {
    let first_kept =
        "SELECT position FROM loads WHERE position >= 0 AND finished_at >= ? ORDER BY position LIMIT 1";
    let end = rows::<(i64,)>(connection, first_kept, [before])?.first().map_or(i64::MAX, |row| row.0);
    run(connection, "DELETE FROM load_files WHERE load_position < ?", [end])?;
    run(connection, "DELETE FROM loads WHERE position < ? AND finished_at < ?", [end, before])
}

impl Edit {
    pub fn store_load(&mut self, load: EndedLoad) {
        self.records.push(Record::Load(load));
    }
}

impl Catalog {
    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// Some of the stored loads that come before a position, latest first. None are left once it gives none.
    pub fn stored_loads(&self, filter: &LoadFilter, before: i64) -> Result<Vec<LoadRecord>> {
        let query = "SELECT position, body FROM loads \
            WHERE position < ?1 AND position > max((SELECT max(position) FROM loads) - ?6, -1) \
            AND (?2 IS NULL OR id = ?2) AND (?3 IS NULL OR label = ?3) AND has_rejects >= ?4 \
            ORDER BY position DESC LIMIT ?5";
        let values = (before, filter.id, &filter.label, filter.has_rejects, PAGE, self.history.kept);
        let found: Vec<(i64, String)> = rows(&self.reader.lock(), query, values)?;
        found
            .iter()
            .map(|(position, body)| Ok(LoadRecord { position: Some(*position), ..decode(body)? }))
            .collect()
    }

    pub fn stored_files(&self, position: i64) -> Result<Vec<LoadedFile>> {
        let query = "SELECT body FROM load_files WHERE load_position = ? ORDER BY path";
        rows::<(String,)>(&self.reader.lock(), query, [position])?
            .iter()
            .map(|(body,)| decode(body))
            .collect()
    }
}
