//! Follows each load from its start to its entry in the catalog's history.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::{
    Edit, EndedLoad, History, JobDetails, LoadFilter, LoadRecord, LoadState, LoadedFile, Table, Txn,
};
use quayside_types::{Error, ErrorKind, Result, bail, excerpt};

use super::TxnManager;
use crate::core::Core;
use crate::pipeline::counters::LoadCounters;
use crate::pipeline::drift;
use crate::pipeline::dry_run::DryRun;
use crate::rights::User;

pub(crate) const STREAM_LOAD: &str = "STREAM_LOAD";
pub(crate) const COPY: &str = "COPY";

/// The loads that have begun and are still held by someone.
#[derive(Default)]
pub(crate) struct RunningLoads(Arc<Mutex<BTreeMap<i64, Weak<LoadTracker>>>>);

impl RunningLoads {
    fn all(&self) -> Vec<Arc<LoadTracker>> {
        self.0.lock().values().rev().filter_map(Weak::upgrade).collect()
    }
}

/// One load. If it is dropped before it has ended, it is recorded as rolled back.
pub(crate) struct LoadTracker {
    record: Mutex<LoadRecord>,
    /// The counters of the load's latest attempt.
    counters: Mutex<Option<Arc<LoadCounters>>>,
    /// Set if it is a dry run.
    dry: OnceLock<Arc<DryRun>>,
    has_ended: AtomicBool,
    history: Arc<History>,
    peers: RunningLoads,
}

/// Whatever a client sent, in a size fit to keep.
pub(crate) fn short(text: &str) -> String {
    excerpt(text.as_bytes(), 2000)
}

/// The details of a job that has begun under `txn`, and need not wait for a turn.
pub(crate) fn job_details(core: &Core, txn: &Txn, timeout_seconds: u64, max_filter_ratio: f64) -> JobDetails {
    JobDetails {
        id: txn.id.0,
        database: txn.database,
        statement: None,
        comment: String::new(),
        timeout_seconds,
        max_filter_ratio,
        started_at: Some(core.clock.now()),
        failure_kind: None,
        files: 0,
        backends: BTreeMap::new(),
        tasks: 0,
    }
}

pub(crate) fn failure_kind(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::DataQuality => "ETL_QUALITY_UNSATISFIED",
        ErrorKind::Timeout => "TIMEOUT",
        _ => "LOAD_RUN_FAIL",
    }
}

impl TxnManager {
    pub(crate) fn track(&self, method: &str, user: &User, database: &str) -> Arc<LoadTracker> {
        let history = Arc::clone(self.core.catalog.history());
        let id = history.new_id();
        let record = LoadRecord {
            id,
            method: method.to_owned(),
            database: short(database),
            user: user.name.clone(),
            user_id: user.id,
            started_at: self.core.clock.now(),
            ..LoadRecord::default()
        };
        let tracker = Arc::new(LoadTracker {
            record: Mutex::new(record),
            counters: Mutex::default(),
            dry: OnceLock::new(),
            has_ended: false.into(),
            history,
            peers: RunningLoads(Arc::clone(&self.trackers.0)),
        });
        self.trackers.0.lock().insert(id, Arc::downgrade(&tracker));
        tracker
    }

    /// Those that have not been stored, and then the rest from the latest back. It blocks.
    pub(crate) fn loads(
        self: &Arc<Self>,
        filter: LoadFilter,
    ) -> impl Iterator<Item = Result<LoadRecord>> + Send + use<> {
        // A load passes through these in this order, so none is missed.
        let running =
            self.trackers.all().into_iter().filter(|tracker| !tracker.has_ended.load(Ordering::SeqCst));
        let mut recent: Vec<LoadRecord> = running.map(|tracker| tracker.record()).collect();
        recent
            .extend(self.core.catalog.state().prepared.values().rev().filter_map(|load| load.record.clone()));
        recent.extend(self.core.catalog.history().unsaved().iter().rev().map(|load| load.0.clone()));
        let mut seen = HashSet::new();
        recent.retain(|load| filter.accepts(load) && seen.insert(load.id));
        let (txns, mut before) = (Arc::clone(self), Some(i64::MAX));
        let pages = std::iter::from_fn(move || {
            let page = txns.core.catalog.stored_loads(&filter, before?);
            before = page.as_ref().ok().and_then(|page| page.last()?.position);
            Some(page.map_or_else(
                |error| vec![Err(error)],
                |page| page.into_iter().filter(|load| !seen.contains(&load.id)).map(Ok).collect(),
            ))
        });
        recent.into_iter().map(Ok).chain(pages.flatten())
    }

    pub(crate) fn files_of(&self, load: &LoadRecord) -> Result<Vec<LoadedFile>> {
        if let Some(position) = load.position {
            return self.core.catalog.stored_files(position);
        }
        let running = self.trackers.0.lock().get(&load.id).and_then(Weak::upgrade);
        if let Some(tracker) = running {
            return Ok(tracker.files());
        }
        if let Some(ended) = self.core.catalog.history().unsaved().iter().find(|ended| ended.0.id == load.id)
        {
            return Ok(ended.1.clone());
        }
        let stored = self
            .core
            .catalog
            .stored_loads(&LoadFilter { id: Some(load.id), ..LoadFilter::default() }, i64::MAX)?;
        stored.first().map_or(Ok(Vec::new()), |stored| self.files_of(stored))
    }

    /// Gives the loads that have waited too long for a commit one of their own.
    pub(crate) async fn save_history(&self, before: i64) {
        if self.core.catalog.history().is_overdue(before)
            && let Err(error) = self.core.catalog.change((), |_| Ok(())).await
        {
            tracing::debug!("cannot store the history of loads: {error}");
        }
    }
}

impl LoadTracker {
    pub(crate) fn update(&self, change: impl FnOnce(&mut LoadRecord)) {
        change(&mut self.record.lock());
    }

    pub(crate) fn make_dry(&self, core: &Core) -> Result<&DryRun> {
        let dry = Arc::new(DryRun::new(core)?);
        self.record.lock().state = LoadState::DryRun;
        Ok(self.dry.get_or_init(|| dry))
    }

    pub(crate) fn dry_run(&self) -> Option<&Arc<DryRun>> {
        self.dry.get()
    }

    pub(crate) fn is_dry(&self) -> bool {
        self.dry_run().is_some()
    }

    pub(crate) fn join(&self, txn: &Txn) {
        self.update(|record| (record.label, record.txn) = (txn.label.clone(), Some(txn.id)));
    }

    pub(crate) fn watch(&self, counters: &Arc<LoadCounters>) {
        *self.counters.lock() = Some(Arc::clone(counters));
    }

    pub(crate) fn add_table(&self, table: &Table) {
        let mut record = self.record.lock();
        if !record.tables.contains(&table.id) {
            record.tables.push(table.id);
        }
        if !record.table_names.contains(&table.name) {
            record.table_names.push(table.name.clone());
        }
        if table.def.based_on.is_some() {
            // An earlier attempt may have found other changes.
            let start = drift::statement_start(table);
            record.schema_changes.retain(|statement| !statement.starts_with(&start));
            record.schema_changes.extend(drift::proposed_changes(table));
        }
    }

    /// Keeps any other load from replaying these until this one has let go, which is after its commit.
    pub(crate) fn claim_replay(&self, loads: Vec<i64>) -> Result<()> {
        static CLAIMING: Mutex<()> = Mutex::new(());
        let _alone = CLAIMING.lock();
        for peer in self.peers.all().iter().filter(|peer| !peer.is_dry()) {
            let peer = peer.record.lock();
            if peer.replays.iter().any(|id| loads.contains(id)) {
                bail!(Conflict, "its rejected rows are being replayed under the label {}", peer.label);
            }
        }
        self.record.lock().replays = loads;
        Ok(())
    }

    pub(crate) fn record(&self) -> LoadRecord {
        let mut record = self.record.lock().clone();
        self.counters.lock().iter().for_each(|counters| counters.describe(&mut record));
        record
    }

    pub(crate) fn age(&self) -> Duration {
        Duration::from_micros((self.history.clock.now() - self.record.lock().started_at).max(0) as u64)
    }

    fn files(&self) -> Vec<LoadedFile> {
        self.counters.lock().as_ref().map_or_else(Vec::new, |counters| counters.files())
    }

    /// Hands the record to a change, and counts the load as ended if that commits.
    pub(crate) fn end_with(self: &Arc<Self>, edit: &mut Edit, state: LoadState) -> LoadRecord {
        let tracker = Arc::clone(self);
        edit.afterwards(move || tracker.has_ended.store(true, Ordering::SeqCst));
        LoadRecord { state, ..self.record() }
    }

    /// Has the change that commits the load store its record.
    pub(crate) fn finish_in(self: &Arc<Self>, edit: &mut Edit) {
        let mut record = self.end_with(edit, LoadState::Finished);
        if record.counts.filtered > 0 {
            record.first_later_rowset.get_or_insert(edit.state.new_ids(0));
        }
        edit.store_load(ended(record, self.files(), self.history.clock.now()));
    }

    /// Records a failure, or the end of a dry run. Success is for the commit to record.
    pub(crate) fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Err(error) => self.end_uncommitted(Some((failure_kind(error), &error.to_string()))),
            Ok(_) if self.is_dry() => self.end_uncommitted(None),
            Ok(_) => {}
        }
        outcome
    }

    /// Leaves the load out of the history, unless it has ended.
    pub(crate) fn discard(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
    }

    /// Has a change store the load's failure, which then outlasts a crash.
    pub(crate) fn fail_in(self: &Arc<Self>, edit: &mut Edit, kind: &str, message: &str) {
        self.end_with(edit, LoadState::Failed);
        edit.store_load(self.uncommitted(Some((kind, message))));
    }

    fn end_uncommitted(&self, failure: Option<(&str, &str)>) {
        if !self.has_ended.load(Ordering::SeqCst) {
            self.history.note(self.uncommitted(failure));
            self.has_ended.store(true, Ordering::SeqCst);
        }
    }

    /// `failure` is Doris's name for the cause, and the message.
    fn uncommitted(&self, failure: Option<(&str, &str)>) -> EndedLoad {
        let mut record = self.record();
        record.state = if self.is_dry() { LoadState::DryRun } else { LoadState::Failed };
        record.error = failure.map(|(_, message)| short(message));
        if let Some(job) = &mut record.job {
            job.failure_kind = failure.map(|(kind, _)| kind.to_owned());
        }
        if record.state == LoadState::Failed {
            tracing::info!(
                user = record.user,
                method = record.method,
                label = record.label,
                database = record.database,
                table = record.table_names.join(","),
                error = record.error,
                "a load failed"
            );
        }
        ended(record, self.files(), self.history.clock.now())
    }
}

pub(crate) fn ended(mut record: LoadRecord, files: Vec<LoadedFile>, now: i64) -> EndedLoad {
    record.finished_at = Some(now);
    if record.error.is_none() && !files.is_empty() {
        record.bytes = files.iter().map(|file| file.bytes).sum();
    }
    Arc::new((record, files))
}

impl Drop for LoadTracker {
    fn drop(&mut self) {
        self.end_uncommitted(Some(("TXN_UNKNOWN", "the load was rolled back, or stopped before its commit")));
        self.peers.0.lock().remove(&self.record.get_mut().id);
    }
}
