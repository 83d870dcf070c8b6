//! Adds a load's rejected rows to its log, up to `load_error_log_limit_bytes`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use quayside_storage::checked_line;
use quayside_types::Result;

use super::ErrorLogs;
use super::store::{LogSink, PART_BYTES};
use crate::backend::blocking;
use crate::pipeline::rejects::Rejects;

pub(crate) struct LogWriter {
    pub(crate) name: String,
    limit: u64,
    logs: Arc<ErrorLogs>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// `None` until this process has a line for the log.
    sink: Option<Arc<dyn LogSink>>,
    /// The log's size, as far as this process knows it.
    bytes: u64,
    is_full: bool,
    /// Each backend may fill the log by itself, since all the bad rows may be in its share. So together they can
    /// pass the limit, and the coordinator then deletes the excess.
    has_excess: bool,
}

impl LogWriter {
    /// Nothing is stored yet.
    pub(crate) fn new(logs: &Arc<ErrorLogs>, name: String, limit: u64) -> Arc<Self> {
        Arc::new(Self { name, limit, logs: Arc::clone(logs), progress: Mutex::default() })
    }

    /// Gives the bytes that the log grew by. It never waits for the network.
    pub(crate) fn append(&self, mut rejects: Rejects) -> Result<u64> {
        let mut progress = self.progress.lock();
        if progress.is_full {
            return Ok(0);
        }
        let room = self.limit.saturating_sub(progress.bytes);
        let line = loop {
            let line = checked_line::encode(&rejects)?;
            if line.len() as u64 <= room || rejects.rows.is_empty() {
                break line;
            }
            rejects.rows.truncate((rejects.rows.len() as u64 * room / line.len() as u64) as usize);
            (rejects.replay, rejects.is_last) = (None, true);
        };
        let sink = match &mut progress.sink {
            Some(sink) => sink,
            none => none.insert(self.logs.store.create(&self.name)?),
        };
        Arc::clone(sink).append(&line)?;
        let bytes = line.len() as u64;
        progress.is_full = rejects.is_last;
        progress.bytes += bytes;
        self.logs.added.fetch_add(bytes, Relaxed);
        Ok(bytes)
    }

    /// Counts what a backend has added to the log.
    pub(crate) fn note_added(&self, bytes: u64) {
        let mut progress = self.progress.lock();
        progress.bytes += bytes;
        progress.has_excess |= progress.bytes > self.limit;
        self.logs.added.fetch_add(bytes, Relaxed);
    }

    fn unsent(&self) -> usize {
        self.progress.lock().sink.as_ref().map_or(0, |sink| sink.unsent())
    }

    /// Waits if a whole part is in memory, or if the logs need room.
    pub(crate) async fn keep_pace(self: Arc<Self>) -> Result<()> {
        if self.unsent() >= PART_BYTES || self.logs.is_crowded() { self.flush().await } else { Ok(()) }
    }

    /// Returns once every line can be read. On a disk they can be already.
    pub(crate) async fn flush(self: Arc<Self>) -> Result<()> {
        let has_unsent = self.unsent() > 0;
        let has_excess = self.progress.lock().has_excess;
        if !has_unsent && !has_excess && !self.logs.is_crowded() {
            return Ok(());
        }
        blocking(move || self.store(has_unsent)).await
    }

    /// Returns once every line is durable.
    pub(crate) async fn sync(self: Arc<Self>) -> Result<()> {
        blocking(move || self.store(true)).await
    }

    fn store(&self, syncs: bool) -> Result<()> {
        let sink = self.progress.lock().sink.clone();
        sink.filter(|_| syncs).map_or(Ok(()), |sink| sink.sync())?;
        // The load's own rows are safe, so it need not fail.
        if let Err(error) = self.keep_limits() {
            tracing::warn!("cannot delete rejected rows that are over their limit: {error}");
        }
        Ok(())
    }

    fn keep_limits(&self) -> Result<()> {
        let has_excess = std::mem::take(&mut self.progress.lock().has_excess);
        if has_excess {
            self.delete_excess()?;
        }
        if self.logs.is_crowded() { self.logs.expire(Duration::MAX) } else { Ok(()) }
    }

    fn delete_excess(&self) -> Result<()> {
        let mut parts = self.logs.parts(&self.name)?;
        let mut bytes = 0;
        let fitting = parts.iter().take_while(|part| {
            bytes += part.bytes;
            bytes <= self.limit
        });
        let kept = fitting.count().max(1);
        if kept >= parts.len() {
            return Ok(());
        }
        let end = self.logs.store.create(&self.name)?;
        Arc::clone(&end).append(&checked_line::encode(&Rejects { is_last: true, ..Rejects::default() })?)?;
        end.sync()?;
        self.logs.store.delete(parts.split_off(kept))
    }
}
