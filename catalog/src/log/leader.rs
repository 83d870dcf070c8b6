//! The writer's side of the log: it puts each commit there, shows that it is alive, and makes checkpoints.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use quayside_types::{Result, bail};
use rusqlite::Connection;

use super::Log;
use super::entry::Journal;
use super::lease::Moment;
use crate::persist::{failure, run};

/// An idle leader makes an empty commit this often.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Fetching an entry takes about as long as this many more bytes would.
const ENTRY_COST: u64 = 16 << 10;
/// A checkpoint is due once the log since the last one costs this much, and as much as the catalog's file.
const MIN_LOG_COST: u64 = 1000 * ENTRY_COST;

pub(crate) enum TermChange {
    Begin {
        holder: String,
    },
    Resign,
    /// For a copy of a catalog that is to start a log of its own.
    ForgetAll,
}

impl TermChange {
    /// Before the commit is counted.
    pub(crate) fn store(&self, connection: &Connection) -> Result<()> {
        match self {
            Self::Begin { holder } => run(
                connection,
                "INSERT INTO terms SELECT commits + 1, ?, ?, false FROM store",
                (uuid::Uuid::new_v4().to_string(), holder),
            ),
            Self::Resign => run(
                connection,
                "UPDATE terms SET has_resigned = true WHERE first_commit = (SELECT max(first_commit) FROM terms)",
                (),
            ),
            Self::ForgetAll => run(connection, "DELETE FROM terms", ()),
        }
    }
}

pub(crate) struct Leader {
    log: Arc<Log>,
    catalog: PathBuf,
    journal: Journal,
    has_taken_over: bool,
    last_begun: Moment,
    /// Of the log since the last checkpoint was begun.
    log_cost: u64,
    checkpoint: Option<JoinHandle<()>>,
}

impl Leader {
    pub(crate) fn new(log: &Arc<Log>, catalog: &Path, connection: &Connection) -> Result<Self> {
        // The bucket makes a commit durable, so the replica need not wait for its disk.
        connection.execute_batch("PRAGMA synchronous = NORMAL").map_err(failure)?;
        Ok(Self {
            log: Arc::clone(log),
            catalog: catalog.to_owned(),
            journal: Journal::attach(connection)?,
            has_taken_over: false,
            last_begun: Moment::now(),
            log_cost: 0,
            checkpoint: None,
        })
    }

    pub(crate) fn takeover(&self) -> TermChange {
        TermChange::Begin { holder: self.log.holder.clone() }
    }

    pub(crate) fn until_heartbeat(&self) -> Duration {
        HEARTBEAT.saturating_sub(self.last_begun.elapsed())
    }

    /// Before each transaction.
    pub(crate) fn begin(&mut self) {
        self.last_begun = Moment::now();
        self.journal.clear();
    }

    /// Puts what the open transaction has changed as commit `number`. After an error it must lead no more.
    pub(crate) fn append(&mut self, transaction: &Connection, number: i64) -> Result<()> {
        let (entry, sent) = (self.journal.take_entry(transaction)?.to_bytes(), Moment::now());
        let is_ours = self.log.append(number, &entry)?;
        if !self.has_taken_over {
            let checkpoint = self.log.latest_checkpoint()?.unwrap_or(0);
            if !is_ours || checkpoint >= number {
                bail!(Conflict, "another coordinator has made commit {number}");
            }
            (self.has_taken_over, self.log_cost) = (true, (number - checkpoint) as u64 * ENTRY_COST);
        } else if !is_ours {
            bail!(
                Io,
                "another coordinator has taken over at commit {number}, so this one can neither commit nor delete: \
                 connect to the one whose /api/health is 200"
            );
        }
        self.log.lease.renew(sent);
        self.log_cost += ENTRY_COST + entry.len() as u64;
        Ok(())
    }

    /// After each commit. It runs beside the later ones.
    pub(crate) fn checkpoint_if_due(&mut self) {
        if self.log_cost < MIN_LOG_COST
            || self.checkpoint.as_ref().is_some_and(|thread| !thread.is_finished())
            || self.catalog.metadata().is_ok_and(|file| self.log_cost < file.len())
        {
            return;
        }
        let (log, catalog) = (Arc::clone(&self.log), self.catalog.clone());
        let write = move || match log.checkpoint(&catalog) {
            Ok(number) => tracing::debug!("made a checkpoint of commit {number}"),
            Err(error) => tracing::warn!("a checkpoint failed, so the log grows until the next: {error}"),
        };
        self.checkpoint =
            std::thread::Builder::new().name("quayside-checkpoint".to_owned()).spawn(write).ok();
        self.log_cost = 0;
    }

    /// Without this, a log that only short commands add to would never get a checkpoint.
    pub(crate) fn finish_checkpoint(&mut self) {
        self.checkpoint.take().into_iter().for_each(|thread| _ = thread.join());
    }
}
