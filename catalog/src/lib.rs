//! Databases, tables, partitions, rowsets and labels, kept in SQLite.
//!
//! Readers take an immutable [`State`]. A change is a function that edits a copy of it; the writer
//! thread stores the difference in one SQLite transaction and only then publishes the copy. That
//! transaction is Quayside's only commit point, unless the catalog has a [`Log`] in an object store. Then the commit
//! point is the put of its entry there, just before.

mod checksums;
mod clock;
mod created_job;
mod definition;
mod dependencies;
mod difference;
mod export;
mod file_job;
mod grantee;
mod history;
mod job;
mod labels;
mod log;
mod overwrite;
mod partition;
mod pending;
mod persist;
mod proposal;
mod receipt;
mod routine;
mod rowset;
mod snapshot;
mod state;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use clock::Clock;
pub use created_job::{Capture, Job, JobState, JobTotals, Refresh, Schedule, Trigger, Work};
pub use definition::{Column, DELETE_SIGN, Declaration, Partitioning, SEQUENCE, TableDef};
pub use dependencies::Dependencies;
pub use export::ExportJob;
pub use file_job::{FileJob, FileState, LedgerEntry, LedgerTotals};
pub use grantee::{Grantee, Verifiers};
pub use history::{Counts, EndedLoad, History, LoadFilter, LoadRecord, LoadState, LoadedFile};
pub use job::{JobDetails, QueuedJob};
pub use labels::{Txn, TxnFilter, TxnInfo, TxnStatus, check_label};
pub use log::{Lease, Log, LogStore, Replica, TAKEOVER_SILENCE, Term};
pub use partition::{Bounds, Limit, Partition};
pub use pending::{Logged, Prepared};
use quayside_types::{DatabaseId, Error, Result};
pub use receipt::{Holding, Receipt, SourceFile};
pub use routine::{Position, Routine, RoutineProgress, RoutineState, RoutineStatus};
pub use rowset::{Extent, Location, Reclaim, Rowset, Segment, SegmentFile, sorted_runs};
pub use snapshot::Snapshot;
pub use state::{Broker, Database, State, Table, View, Worker};
pub use writer::Edit;

use crate::labels::Labels;
use crate::log::{Leader, TermChange};
use crate::persist::Record;
use crate::writer::{Sink, Writer};

pub struct Catalog {
    path: PathBuf,
    store_id: String,
    labels: Arc<Labels>,
    history: Arc<History>,
    /// For reading the history, which unlike the state is not kept in memory.
    reader: parking_lot::Mutex<rusqlite::Connection>,
    log: Option<Arc<Log>>,
    writer: Writer,
}

impl Catalog {
    /// Opens or creates the catalog. `reclaim` is called for each segment that is no longer needed.
    ///
    /// With a `log`, the file must be a [`Replica`] that is at its end. The catalog then takes over as the leader, or
    /// fails with a conflict if another commit comes first.
    pub fn open(
        path: &Path,
        label_lifetime: Duration,
        kept_loads: u64,
        reclaim: &Reclaim,
        clock: &Clock,
        log: Option<&Arc<Log>>,
    ) -> Result<Self> {
        let about = |error: Error| error.about(path.display());
        let (connection, commit_counter) = persist::open(path).map_err(about)?;
        let stored = persist::load(&connection, reclaim, clock).map_err(about)?;
        let labels = Arc::new(Labels::new(persist::connect(path)?, stored.next_txn, label_lifetime, clock));
        let history = Arc::new(History::open(&connection, kept_loads, clock)?);
        let leader = log.map(|log| Leader::new(log, path, &connection)).transpose()?;
        let writer = Writer::start(
            Sink { connection, commit_counter, leader },
            stored.state,
            Arc::clone(&labels),
            Arc::clone(&history),
            log.map(|log| Arc::clone(log.lease())),
        )?;
        Ok(Self {
            path: path.to_owned(),
            store_id: stored.id,
            labels,
            history,
            reader: persist::connect(path)?.into(),
            log: log.cloned(),
            writer,
        })
    }

    /// What SQLite finds wrong with its own pages and indexes.
    pub fn faults(&self) -> Result<Vec<String>> {
        let found = persist::rows::<(String,)>(&self.reader.lock(), "PRAGMA integrity_check", ())?;
        Ok(found
            .into_iter()
            .filter(|(line,)| line != "ok")
            .map(|(line,)| format!("{}: {line}", self.path.display()))
            .collect())
    }

    /// Identifies this catalog, so that it is never paired with another's segments.
    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    pub fn state(&self) -> Arc<State> {
        self.writer.state()
    }

    /// Applies `change` atomically and durably, or not at all if it fails.
    ///
    /// Once this is first polled the change goes through even if the caller goes away, and `held`
    /// (locks, the transaction, staged files) is kept until its outcome is visible.
    pub async fn change<T: Send + 'static>(
        &self,
        held: impl Send + 'static,
        change: impl FnOnce(&mut Edit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.submit(held, change).await
    }

    /// Waits for the changes that have been asked for, and fails if no more can be made. It stores nothing.
    pub async fn ping(&self) -> Result<()> {
        self.writer.ping().await
    }

    /// Fails if the state may lack another leader's commits. A lease that has run out gets a moment to be renewed.
    pub async fn check_current(&self) -> Result<()> {
        let Some(lease) = self.log.as_ref().map(|log| log.lease()) else { return Ok(()) };
        if lease.check().is_err() {
            _ = tokio::time::timeout(Duration::from_secs(3), self.ping()).await;
        }
        lease.check()
    }

    /// Puts the loss of the lease before an error that it may have caused, such as that a segment is gone.
    pub fn explain(&self, error: Error) -> Error {
        match self.log.as_ref().map(|log| log.lease().check()) {
            Some(Err(lost)) if !error.to_string().contains(&lost.to_string()) => error.about(lost),
            _ => error,
        }
    }

    /// Proves that no other coordinator had taken over when it was called. So the files that were listed before are
    /// not a later leader's, and a sweep may delete those that this one does not need.
    pub async fn fence(&self) -> Result<()> {
        if self.log.is_some() { self.change((), |_| Ok(())).await } else { Ok(()) }
    }

    /// Waits until this leader can commit no more, and gives the reason. Without a log it waits for ever.
    pub async fn end_of_term(&self) -> Error {
        if self.log.is_some() { self.writer.broken().await } else { std::future::pending().await }
    }

    /// From now on, a commit that the bucket does not confirm soon is given up, and no other is made.
    pub fn stop_retrying(&self) {
        self.log.iter().for_each(|log| log.stop_retrying());
    }

    /// Makes the last commit, which lets a standby take over at once.
    pub async fn resign(&self) -> Result<()> {
        if self.log.is_some() { self.change_terms(TermChange::Resign).await } else { Ok(()) }
    }

    /// Whether it has had a log.
    pub fn has_terms(&self) -> Result<bool> {
        persist::has_terms(&self.reader.lock())
    }

    /// Lets a backup of a catalog that had a log start another.
    pub async fn forget_terms(&self) -> Result<()> {
        self.change_terms(TermChange::ForgetAll).await
    }

    async fn change_terms(&self, change: TermChange) -> Result<()> {
        self.change((), |edit| {
            edit.records.push(Record::Term(change));
            Ok(())
        })
        .await
    }

    /// Starts a load, claiming its label until the returned value is dropped.
    pub fn begin(&self, database: DatabaseId, label: &str) -> Result<Txn> {
        self.writer.check_usable()?;
        self.labels.claim(database, label, None)
    }

    /// Fails as [`Self::begin`] would, but claims nothing.
    pub fn check_label(&self, database: DatabaseId, label: &str) -> Result<()> {
        self.labels.check(database, label)
    }

    /// Claims the label of a load that an earlier run prepared.
    pub fn resume(&self, prepared: &Prepared) -> Result<Txn> {
        self.labels.claim(prepared.database, &prepared.label, Some(prepared.txn))
    }

    /// Running, committed and recently aborted transactions, by id. A label's latest comes last.
    pub fn transactions(&self, database: DatabaseId, filter: &TxnFilter) -> Result<Vec<TxnInfo>> {
        // A load whose commit may have reached the disk must not be called aborted.
        self.writer.check_usable()?;
        self.labels.transactions(database, filter)
    }

    /// Deletes the labels that have outlived their lifetime, and so are already free, with their jobs and history.
    /// Receipts have no lifetime, and go here once their rows have.
    pub async fn expire_labels(&self) -> Result<()> {
        let before = self.labels.oldest_kept();
        self.change((), move |edit| {
            edit.records.push(Record::ExpireLabels { before });
            edit.state.prune_receipts();
            Ok(())
        })
        .await
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.stop_retrying();
    }
}
