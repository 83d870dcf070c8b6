//! One load, from the claim on its label to its commit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use quayside_catalog::{Edit, State, Txn};
use quayside_types::{DatabaseId, Result, TableId};
use tokio::sync::OwnedRwLockWriteGuard;
use tokio_util::sync::CancellationToken;

use super::commit::{Change, Commit};
use super::conflicts::Reads;
use super::history::{LoadTracker, job_details, short};
use super::receipt::PendingReceipt;
use super::transaction::Transaction;
use super::written::Written;
use super::{TxnManager, generated_label, group, two_phase};
use crate::backend::blocking;
use crate::core::TableLock;
use crate::deadline::Deadline;
use crate::options::GroupMode;
use crate::pipeline::counters::LoadCounters;
use crate::pipeline::dry_run::DryRun;
use crate::pipeline::table_write::TableWrite;
use crate::pipeline::target::{Effect, Target};
use crate::pipeline::writer::WriteResources;

/// What happens once a load's rows are written.
#[derive(Clone)]
pub(crate) enum Ending {
    Commit,
    /// The first phase of two.
    Prepare,
    /// They become part of a later commit, whose owner also keeps the label.
    Join(Arc<Mutex<Commit>>),
}

/// A further change that a commit makes, such as moving Kafka offsets. If it fails, so does the commit.
pub(crate) type CommitHook = Arc<dyn Fn(&mut Edit) -> Result<()> + Send + Sync>;

/// A way of loading sets its fields and [adds](Self::add_write) its tables. A plan then fills those, and
/// [finishes](Self::finish) the load. Dropping it unfinished frees the label.
pub(crate) struct LoadTxn {
    pub(crate) txns: Arc<TxnManager>,
    pub(crate) txn: Arc<Txn>,
    /// `None` for a write that the history leaves out, such as an UPDATE.
    pub(crate) tracker: Option<Arc<LoadTracker>>,
    pub(crate) ending: Ending,
    /// What the request or its table asks of Group Commit.
    pub(crate) group_mode: Option<GroupMode>,
    /// The transaction that may keep its rows in memory, if they are few.
    pub(crate) waits_in: Option<Arc<Transaction>>,
    pub(crate) counters: Arc<LoadCounters>,
    pub(crate) deadline: Deadline,
    /// In the order in which their rows count as written.
    pub(crate) writes: Vec<Arc<TableWrite>>,
    pub(crate) hook: Option<CommitHook>,
    /// Set if the rows are those of a file that the table should remember.
    pub(crate) receipt: Option<PendingReceipt>,
    /// The table's lock, for a statement that took it before reading.
    pub(crate) lock: Mutex<Option<TableLock>>,
    /// For one that has also paused the table's Group Commit.
    pub(crate) paused: Option<Arc<Vec<OwnedRwLockWriteGuard<()>>>>,
    /// What the rows were worked out from, if that includes tables. It is known once the load has been planned.
    pub(crate) reads: OnceLock<Reads>,
    /// When the last row was written.
    pub(crate) written_at: OnceLock<Instant>,
    is_grouped: AtomicBool,
    is_committing: AtomicBool,
}

impl LoadTxn {
    /// Claims the label. A dry run only checks that it could, and takes a label of its own.
    pub(crate) fn begin(
        txns: &Arc<TxnManager>,
        tracker: &Arc<LoadTracker>,
        database: DatabaseId,
        label: &str,
        cancel: &CancellationToken,
    ) -> Result<Self> {
        let catalog = &txns.core.catalog;
        tracker.update(|record| record.label = short(label));
        let txn = if tracker.is_dry() {
            catalog.check_label(database, label)?;
            catalog.begin(database, &generated_label("dry_run_"))?
        } else {
            catalog.begin(database, label)?
        };
        Ok(Self::in_txn(txns, Arc::new(txn), Some(Arc::clone(tracker)), cancel))
    }

    /// A load under a label that has been claimed already. It has no timeout, and takes no bad row.
    pub(crate) fn in_txn(
        txns: &Arc<TxnManager>,
        txn: Arc<Txn>,
        tracker: Option<Arc<LoadTracker>>,
        cancel: &CancellationToken,
    ) -> Self {
        tracker.iter().for_each(|tracker| tracker.join(&txn));
        Self {
            txns: Arc::clone(txns),
            txn,
            tracker,
            ending: Ending::Commit,
            group_mode: None,
            waits_in: None,
            counters: txns.counters(0.0),
            deadline: Deadline::never(cancel),
            writes: Vec::new(),
            hook: None,
            receipt: None,
            lock: Mutex::new(None),
            paused: None,
            reads: OnceLock::new(),
            written_at: OnceLock::new(),
            is_grouped: false.into(),
            is_committing: false.into(),
        }
    }

    /// A load with the same label, ending, deadline, counters and hook, that has written nothing.
    pub(crate) fn new_attempt(&self) -> Self {
        Self {
            ending: self.ending.clone(),
            group_mode: self.group_mode,
            waits_in: self.waits_in.clone(),
            counters: Arc::clone(&self.counters),
            deadline: self.deadline.clone(),
            hook: self.hook.clone(),
            ..Self::in_txn(&self.txns, Arc::clone(&self.txn), self.tracker.clone(), &self.deadline.cancel)
        }
    }

    /// Starts the counts afresh.
    pub(crate) fn set_max_filter_ratio(&mut self, ratio: f64) {
        self.counters = self.txns.counters(ratio);
        self.tracker.iter().for_each(|tracker| tracker.watch(&self.counters));
    }

    /// The timeout counts from now.
    pub(crate) fn set_timeout(&mut self, seconds: u64) {
        self.deadline = Deadline::after(seconds, &self.deadline.cancel);
    }

    pub(crate) fn add_write(&mut self, target: &Arc<Target>) -> Arc<TableWrite> {
        self.tracker.iter().for_each(|tracker| tracker.add_table(&target.table));
        let resources = WriteResources::of(&self.txns.core);
        let write = TableWrite::new(
            Arc::clone(target),
            Arc::clone(&self.counters),
            resources,
            self.dry_run().cloned(),
        );
        self.writes.push(Arc::clone(&write));
        write
    }

    /// Has SHOW LOAD list it.
    pub(crate) fn list_as_job(&self) {
        let job = job_details(
            &self.txns.core,
            &self.txn,
            self.deadline.timeout_seconds(),
            self.counters.max_filter_ratio,
        );
        if let Some(tracker) = &self.tracker {
            tracker.update(|record| record.job = Some(job));
        }
    }

    pub(crate) fn dry_run(&self) -> Option<&Arc<DryRun>> {
        self.tracker.as_ref()?.dry_run()
    }

    pub(crate) fn has_read(&self, table: TableId) -> bool {
        self.reads.get().is_some_and(|reads| reads.scans.iter().any(|scan| scan.table == table))
    }

    /// Its one write, if that only adds rows that do not come from the same table, and changes no column.
    pub(super) fn lone_append(&self) -> Option<&Arc<TableWrite>> {
        let [write] = &self.writes[..] else { return None };
        let Target { effect, table, .. } = &*write.target;
        (*effect == Effect::Append && !self.has_read(table.id) && table.def.based_on.is_none())
            .then_some(write)
    }

    /// Comes before the first row.
    pub(crate) fn prepare(&self) {
        group::prepare(self);
        Transaction::prepare(self);
    }

    /// The mode, if Group Commit took the rows.
    pub(crate) fn grouped(&self) -> Option<GroupMode> {
        self.group_mode.filter(|_| self.is_grouped.load(Ordering::SeqCst))
    }

    /// Once this is true, an error may come from the commit itself, so the load must not simply be run again.
    pub(crate) fn may_have_committed(&self) -> bool {
        self.is_committing.load(Ordering::SeqCst)
    }

    /// Ends a load whose rows have all been written or held back.
    pub(crate) async fn finish(&self) -> Result<()> {
        _ = self.written_at.set(Instant::now());
        self.counters.check_renames()?;
        self.counters.check_ratio()?;
        if let Some(dry_run) = self.dry_run() {
            return self.deadline.limit(self.rehearse(dry_run)).await;
        }
        self.counters.sync_log().await?;
        if group::offer(self).await? {
            self.is_grouped.store(true, Ordering::SeqCst);
            return Ok(());
        }
        let is_waiting = match &self.waits_in {
            Some(open) => self.deadline.limit(open.offer(self)).await?,
            None => false,
        };
        let written = self.writes.iter().filter(|_| !is_waiting);
        let mut commit = Commit {
            paused: self.paused.clone(),
            reads: Vec::from_iter(self.reads.get().cloned()),
            changes: written.map(|write| Change::Write(self.take_written(write))).collect(),
            trackers: Vec::from_iter(self.tracker.clone()),
            receipt: self.receipt.clone(),
            ..Commit::default()
        };
        match &self.ending {
            Ending::Join(pending) => {
                pending.lock().extend(commit);
                Ok(())
            }
            Ending::Prepare => two_phase::prepare(&self.txns, &self.txn, commit).await,
            Ending::Commit => {
                commit.labels.push(Arc::clone(&self.txn));
                self.publish(commit).await
            }
        }
    }

    async fn publish(&self, commit: Commit) -> Result<()> {
        let held = self.lock.lock().take();
        let locked = match held {
            Some(held) => self.deadline.limit(commit.with_lock(&self.txns, held)).await?,
            None => self.deadline.limit(commit.lock(&self.txns)).await?,
        };
        self.is_committing.store(true, Ordering::SeqCst);
        let hook = self.hook.clone();
        locked.publish_with(&self.txns, move |edit| hook.map_or(Ok(()), |hook| hook(edit))).await
    }

    fn take_written(&self, write: &TableWrite) -> Written {
        Written::take(write, self.has_read(write.target.table.id))
    }

    /// Does to a copy of the catalog what the commit would do.
    async fn rehearse(&self, dry_run: &DryRun) -> Result<()> {
        let checked = self.writes.iter().filter(|write| write.target.needs_stored_rows());
        let staged: Vec<Written> = checked.map(|write| self.take_written(write)).collect();
        for written in &staged {
            group::drain(&self.txns, written.table).await?;
        }
        let storage = Arc::clone(&dry_run.storage);
        let mut trial = State::clone(&self.txns.core.catalog.state());
        blocking(move || {
            staged.into_iter().try_for_each(|written| written.materialize(&storage, &mut trial).map(drop))
        })
        .await
    }
}
