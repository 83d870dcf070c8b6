//! Counts every row of a load, and keeps the rejected ones.

mod unused;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Counts, LoadRecord, LoadedFile};
use quayside_storage::Storage;
use quayside_tvf::{FieldUsage, File};
use quayside_types::{BackendId, Result, bail};
use serde::{Deserialize, Serialize};

use self::unused::UnusedFields;
use super::error_logs::{ErrorLogs, LogWriter};
use super::rejects::Rejects;
use crate::core::Core;
use crate::core::metrics::Counter;

/// What became of one batch of rows.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BatchCounts {
    pub(crate) loaded: usize,
    pub(crate) unselected: usize,
    pub(crate) rejects: Rejects,
    /// What a backend sends in place of `rejects`.
    pub(crate) logged: LoggedRejects,
}

/// Rejected rows that have been given to the load's log.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LoggedRejects {
    rows: u64,
    /// What the log grew by.
    bytes: u64,
    /// Set if they are the first of their process.
    first_error: Option<String>,
}

/// How far a scan has got with one piece of a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct ScanProgress {
    pub(crate) share: usize,
    pub(crate) file: String,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    pub(crate) usage: Option<FieldUsage>,
}

/// What a backend process has counted, for the coordinator to count too.
#[derive(Serialize, Deserialize)]
pub(crate) enum CountsUpdate {
    Scanned(ScanProgress),
    Batch(BatchCounts),
}

/// What a backend needs in order to count its part of a load.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PackedCounters {
    max_filter_ratio: f64,
    log_name: String,
    log_limit: u64,
}

enum CountsSink {
    Here {
        rows_read: Arc<Counter>,
    },
    /// On a backend: what the coordinator has yet to be told.
    Coordinator(Mutex<Vec<CountsUpdate>>),
}

pub(crate) struct LoadCounters {
    sink: CountsSink,
    logs: Arc<ErrorLogs>,
    log_limit: u64,
    pub(crate) max_filter_ratio: f64,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    counts: Counts,
    first_error: Option<String>,
    unused_fields: UnusedFields,
    /// Each attempt has its own. It is named at the first rejected row, or when a backend is told of it.
    log: Option<Arc<LogWriter>>,
    bytes: u64,
    expected_bytes: Option<u64>,
    /// By path.
    files: BTreeMap<String, LoadedFile>,
    /// The file scans that feed the load: each one's files, and its shares' backends and bytes.
    scans: Vec<(u64, Vec<(BackendId, u64)>)>,
}

impl Inner {
    /// The log, if any row belongs in it.
    fn used_log(&self) -> Option<&Arc<LogWriter>> {
        self.log.as_ref().filter(|_| self.counts.filtered > 0)
    }
}

impl LoadCounters {
    pub(crate) fn new(core: &Core, logs: &Arc<ErrorLogs>, max_filter_ratio: f64) -> Arc<Self> {
        Arc::new(Self {
            sink: CountsSink::Here { rows_read: Arc::clone(&core.metrics.read_rows) },
            logs: Arc::clone(logs),
            log_limit: core.settings().load_error_log_limit_bytes,
            max_filter_ratio,
            inner: Mutex::default(),
        })
    }

    /// Comes after [`Self::start_over`], since it names the attempt's log.
    pub(crate) fn pack(&self) -> PackedCounters {
        let log_name = self.log(&mut self.inner.lock()).name.clone();
        PackedCounters { max_filter_ratio: self.max_filter_ratio, log_name, log_limit: self.log_limit }
    }

    /// Counters that write rejected rows straight to the load's log, in the bucket of `storage`.
    pub(crate) fn on_backend(packed: PackedCounters, storage: &Storage) -> Result<Arc<Self>> {
        let PackedCounters { max_filter_ratio, log_name, log_limit } = packed;
        let logs = ErrorLogs::on_backend(storage)?;
        let inner = Inner { log: Some(LogWriter::new(&logs, log_name, log_limit)), ..Inner::default() };
        let sink = CountsSink::Coordinator(Mutex::default());
        Ok(Arc::new(Self { sink, logs, log_limit, max_filter_ratio, inner: Mutex::new(inner) }))
    }

    fn log<'a>(&self, inner: &'a mut Inner) -> &'a LogWriter {
        inner.log.get_or_insert_with(|| LogWriter::new(&self.logs, ErrorLogs::new_name(), self.log_limit))
    }

    fn used_log(&self) -> Option<Arc<LogWriter>> {
        self.inner.lock().used_log().cloned()
    }

    pub(crate) fn take_updates(&self) -> Vec<CountsUpdate> {
        match &self.sink {
            CountsSink::Coordinator(updates) => std::mem::take(&mut updates.lock()),
            CountsSink::Here { .. } => Vec::new(),
        }
    }

    /// Forgets what was read, for an attempt that gives these bytes to these backends.
    pub(crate) fn start_over(&self, shares: Vec<(BackendId, u64)>) {
        let inner = &mut *self.inner.lock();
        let (mut files, scans) = (
            std::mem::take(&mut inner.files),
            vec![(inner.scans.iter().map(|(files, _)| files).sum(), shares)],
        );
        files.values_mut().for_each(|file| file.rows = 0);
        *inner = Inner { expected_bytes: inner.expected_bytes, files, scans, ..Inner::default() };
    }

    pub(crate) fn add(&self, mut counts: BatchCounts) -> Result<()> {
        let inner = &mut *self.inner.lock();
        let BatchCounts { loaded, unselected, rejects, logged } = &mut counts;
        let rejects = std::mem::take(rejects);
        if !rejects.rows.is_empty() {
            *logged = LoggedRejects {
                rows: rejects.rows.len() as u64,
                first_error: inner.first_error.is_none().then(|| rejects.summary()).flatten(),
                bytes: self.log(inner).append(rejects)?,
            };
        } else if logged.rows > 0 {
            self.log(inner).note_added(logged.bytes);
        }
        inner.counts.loaded += *loaded as u64;
        inner.counts.unselected += *unselected as u64;
        inner.counts.filtered += logged.rows;
        inner.first_error = inner.first_error.take().or_else(|| logged.first_error.clone());
        match &self.sink {
            CountsSink::Here { rows_read } => rows_read.add((*loaded + *unselected) as u64 + logged.rows),
            CountsSink::Coordinator(updates) => updates.lock().push(CountsUpdate::Batch(counts)),
        }
        Ok(())
    }

    pub(crate) fn add_scan(&self, files: &[File], shares: Vec<(BackendId, u64)>) {
        let mut inner = self.inner.lock();
        inner.scans.push((files.len() as u64, shares));
        for file in files {
            *inner.expected_bytes.get_or_insert(0) += file.size();
            let version = file.version().map(str::to_owned);
            inner.files.insert(
                file.to_string(),
                LoadedFile { path: file.to_string(), version, bytes: file.size(), rows: 0 },
            );
        }
    }

    pub(crate) fn add_progress(&self, progress: ScanProgress) {
        if let CountsSink::Coordinator(updates) = &self.sink {
            return updates.lock().push(CountsUpdate::Scanned(progress));
        }
        let mut inner = self.inner.lock();
        // The pieces of a compressed file are larger than it is.
        inner.bytes = (inner.bytes + progress.bytes).min(inner.expected_bytes.unwrap_or(u64::MAX));
        inner.files.get_mut(&progress.file).into_iter().for_each(|file| file.rows += progress.rows);
        progress.usage.into_iter().for_each(|usage| inner.unused_fields.add(usage));
    }

    /// For input that is not in files.
    pub(crate) fn add_usage(&self, usage: Option<FieldUsage>) {
        usage.into_iter().for_each(|usage| self.inner.lock().unused_fields.add(usage));
    }

    pub(crate) fn unused_fields(&self) -> Vec<String> {
        self.inner.lock().unused_fields.names()
    }

    /// Only a load that has read all its input can tell that a column got nothing.
    pub(crate) fn check_renames(&self) -> Result<()> {
        self.inner.lock().unused_fields.check_renames()
    }

    /// For input that is not in files. Returns how many there are by now.
    pub(crate) fn add_bytes(&self, bytes: u64) -> u64 {
        let mut inner = self.inner.lock();
        inner.bytes += bytes;
        inner.bytes
    }

    pub(crate) fn expect_bytes(&self, bytes: Option<u64>) {
        self.inner.lock().expected_bytes = bytes;
    }

    pub(crate) fn describe(&self, record: &mut LoadRecord) {
        let inner = self.inner.lock();
        (record.counts, record.bytes, record.expected_bytes) =
            (inner.counts, inner.bytes, inner.expected_bytes);
        (record.files, record.error_log) =
            (inner.files.len() as u64, inner.used_log().map(|log| log.name.clone()));
        record.unused_fields = inner.unused_fields.names();
        if let Some(job) = &mut record.job {
            job.files += inner.scans.iter().map(|(files, _)| files).sum::<u64>();
            for (backend, bytes) in inner.scans.iter().flat_map(|(_, shares)| shares) {
                *job.backends.entry(*backend).or_default() += bytes;
                job.tasks += 1;
            }
        }
    }

    pub(crate) fn files(&self) -> Vec<LoadedFile> {
        self.inner.lock().files.values().cloned().collect()
    }

    /// Holds back a load that rejects rows faster than the store takes them.
    pub(crate) async fn keep_pace(&self) -> Result<()> {
        let Some(log) = self.used_log() else { return Ok(()) };
        log.keep_pace().await
    }

    /// A commit that leaves rows out must not outlast them.
    pub(crate) async fn sync_log(&self) -> Result<()> {
        let Some(log) = self.used_log() else { return Ok(()) };
        log.sync().await
    }

    /// For a load that ends without a commit, since its answer names its log. Its own outcome matters more than a
    /// failure here.
    pub(crate) async fn flush_log(&self) {
        let Some(log) = self.used_log() else { return };
        if let Err(error) = log.flush().await {
            tracing::warn!("cannot store a load's rejected rows: {error}");
        }
    }

    pub(crate) fn counts(&self) -> Counts {
        self.inner.lock().counts
    }

    pub(crate) fn first_error(&self) -> Option<String> {
        self.inner.lock().first_error.clone()
    }

    pub(crate) fn log_name(&self) -> Option<String> {
        self.used_log().map(|log| log.name.clone())
    }

    /// Whether the load is sure to fail. It still reads on, so that its counts and log are whole.
    pub(crate) fn is_doomed(&self) -> bool {
        self.max_filter_ratio == 0.0 && self.counts().filtered > 0
    }

    pub(crate) fn check_ratio(&self) -> Result<()> {
        let Counts { loaded, filtered, .. } = self.counts();
        if filtered > 0 && filtered as f64 / (filtered + loaded) as f64 > self.max_filter_ratio {
            let (all, first) = (filtered + loaded, self.first_error().unwrap_or_default());
            bail!(
                DataQuality,
                "too many filtered rows: {filtered} of {all}, with max_filter_ratio {}. The first is {first}",
                self.max_filter_ratio
            );
        }
        Ok(())
    }
}
