//! Databases, tables, partitions, rowsets and labels, kept in SQLite.
//!
//! Readers take an immutable [`State`]. A change is a function that edits a copy of it; the writer
//! thread stores the difference in one SQLite transaction and only then publishes the copy. That
//! transaction is Quayside's only commit point.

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
pub use partition::{Bounds, Limit, Partition};
pub use pending::{Logged, Prepared};
use quayside_types::{DatabaseId, Result};
pub use receipt::{Holding, Receipt, SourceFile};
pub use routine::{Position, Routine, RoutineProgress, RoutineState, RoutineStatus};
pub use rowset::{Extent, Location, Reclaim, Rowset, Segment, SegmentFile, sorted_runs};
pub use snapshot::Snapshot;
pub use state::{Broker, Database, State, Table, View, Worker};
pub use writer::Edit;

use crate::labels::Labels;
use crate::persist::Record;
use crate::writer::Writer;

pub struct Catalog {
    path: PathBuf,
    store_id: String,
    labels: Arc<Labels>,
    history: Arc<History>,
    /// For reading the history, which unlike the state is not kept in memory.
    reader: parking_lot::Mutex<rusqlite::Connection>,
    writer: Writer,
}

impl Catalog {
    /// Opens or creates the catalog. `reclaim` is called for each segment that is no longer needed.
    pub fn open(
        path: &Path,
        label_lifetime: Duration,
        kept_loads: u64,
        reclaim: &Reclaim,
        clock: &Clock,
    ) -> Result<Self> {
        let about = |error: quayside_types::Error| error.about(path.display());
        let (connection, commit_counter) = persist::open(path).map_err(about)?;
        let stored = persist::load(&connection, reclaim, clock).map_err(about)?;
        let labels = Arc::new(Labels::new(persist::connect(path)?, stored.next_txn, label_lifetime, clock));
        let history = Arc::new(History::open(&connection, kept_loads, clock)?);
        let writer = Writer::start(
            connection,
            stored.state,
            Arc::clone(&labels),
            Arc::clone(&history),
            commit_counter,
        )?;
        Ok(Self {
            path: path.to_owned(),
            store_id: stored.id,
            labels,
            history,
            reader: persist::connect(path)?.into(),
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
