//! Logs of rejected rows in the folder of `storage_uri`.
//!
//! A part is the object `rejected-rows/<log>/<time>-<writer>`. The time is when it was written, in microseconds. It
//! orders the parts and dates the log, and a log that is moved up from a disk keeps its age.

use std::io::{BufRead, Cursor};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use quayside_storage::{BucketFolder, side_by_side};
use quayside_types::{Result, error};

use super::disk::DiskLogs;
use super::store::{LogSink, LogStore, PART_BYTES, Part, is_log};
use crate::backend::blocking;
use crate::core::Core;
use crate::directory::REJECTED_ROWS;
use tokio::runtime::Handle;

/// How long a line waits for others to share its part. It doubles with each part, so a long load has few of them.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const MOVES_AT_ONCE: usize = 8;

pub(super) struct BucketLogs {
    folder: BucketFolder,
    /// A backend has none, and so cannot delete.
    coordinator: Weak<Core>,
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

fn part_name(log: &str, micros: u64, writer: u64) -> String {
    format!("{log}/{micros:017}-{writer:016x}")
}

/// `None` for an object that is no part.
fn parse_part(name: String, bytes: u64) -> Option<Part> {
    let (log, rest) = name.split_once('/').filter(|(log, _)| is_log(log))?;
    let micros = rest.split_once('-')?.0.parse().ok()?;
    let written_at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros))?;
    Some(Part { log: log.to_owned(), name, bytes, written_at })
}

impl BucketLogs {
    pub(super) fn new(storage: &BucketFolder, coordinator: Weak<Core>) -> Self {
        Self { folder: storage.subfolder(REJECTED_ROWS), coordinator }
    }

    /// Moves the logs of a disk here. A move that is cut off writes the same objects the next time.
    pub(super) fn take_over(&self, disk: &DiskLogs) -> Result<()> {
        let move_up = |file: Part| {
            let Some(mut lines) = disk.open(&file.name, None)? else { return Ok(()) };
            for time in micros(file.written_at).. {
                let mut part = Vec::new();
                while part.len() < PART_BYTES && lines.read_until(b'\n', &mut part)? > 0 {}
                if part.is_empty() {
                    break;
                }
                self.folder.put(&part_name(&file.log, time, 0), part)?;
            }
            disk.delete(vec![file])
        };
        side_by_side(disk.all_parts()?, MOVES_AT_ONCE, move_up).map(drop)
    }
}

impl LogStore for BucketLogs {
    fn create(&self, log: &str) -> Result<Arc<dyn LogSink>> {
        Ok(Arc::new(PartSink {
            folder: self.folder.clone(),
            log: log.to_owned(),
            writer: rand::random(),
            waiting: Mutex::default(),
            sending: Mutex::default(),
            unsent: 0.into(),
        }))
    }

    fn parts_of(&self, log: &str) -> Result<Vec<Part>> {
        Ok((self.folder.subfolder(log).sizes()?)
            .into_iter()
            .filter_map(|(name, bytes)| parse_part(format!("{log}/{name}"), bytes))
            .collect())
    }

    fn all_parts(&self) -> Result<Vec<Part>> {
        Ok(self.folder.sizes()?.into_iter().filter_map(|(name, bytes)| parse_part(name, bytes)).collect())
    }

    fn open(&self, part: &str, range: Option<Range<u64>>) -> Result<Option<Box<dyn BufRead + Send>>> {
        Ok(self.folder.get(part, range)?.map(|bytes| Box::new(Cursor::new(bytes)) as _))
    }

    fn delete(&self, parts: Vec<Part>) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let core = self.coordinator.upgrade().ok_or_else(|| error!(Cancelled, "the engine has closed"))?;
        futures::executor::block_on(core.catalog.fence())?;
        drop(core);
        self.folder.delete_all(parts.into_iter().map(|part| part.name).collect())
    }
}

struct PartSink {
    folder: BucketFolder,
    log: String,
    writer: u64,
    waiting: Mutex<Waiting>,
    /// Held while a part is sent, which `append` never waits for.
    sending: Mutex<Sending>,
    unsent: AtomicUsize,
}

#[derive(Default)]
struct Waiting {
    lines: Vec<u8>,
    delay: Duration,
}

/// The latest part. If it could not be sent, it goes again under the same name and with the same lines, because the
/// store may have taken it all the same.
#[derive(Default)]
struct Sending {
    micros: u64,
    /// Empty once the store has them.
    lines: Vec<u8>,
}

impl PartSink {
    fn send(&self, part: &mut Sending) -> Result<()> {
        if !part.lines.is_empty() {
            self.folder.put(&part_name(&self.log, part.micros, self.writer), part.lines.clone())?;
            self.unsent.fetch_sub(std::mem::take(&mut part.lines).len(), Ordering::SeqCst);
        }
        Ok(())
    }

    /// So that a log can be read while its load runs, and after one that was dropped halfway.
    async fn sync_after(self: Arc<Self>, delay: Duration) {
        tokio::time::sleep(delay).await;
        if self.unsent() > 0
            && let Err(error) = blocking(move || self.sync()).await
        {
            tracing::debug!("cannot store rejected rows yet: {error}");
        }
    }
}

impl LogSink for PartSink {
    fn append(self: Arc<Self>, line: &[u8]) -> Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.lines.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            waiting.delay = (waiting.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
            runtime.spawn(Arc::clone(&self).sync_after(waiting.delay));
        }
        self.unsent.fetch_add(line.len(), Ordering::SeqCst);
        waiting.lines.extend_from_slice(line);
        Ok(())
    }

    fn unsent(&self) -> usize {
        self.unsent.load(Ordering::SeqCst)
    }

    fn sync(&self) -> Result<()> {
        let mut part = self.sending.lock();
        self.send(&mut part)?;
        part.lines = std::mem::take(&mut self.waiting.lock().lines);
        part.micros = micros(SystemTime::now()).max(part.micros + 1);
        self.send(&mut part)
    }
}
