//! The logs of rejected rows. They are served without a login, so each name is a random secret.
//!
//! Each line is a CRC-32 in hexadecimal, and then the JSON of some [`Rejects`]. A log is kept as *parts*, each of
//! whole lines. On a disk it has one, a file that grows. Objects cannot grow, so in a bucket the coordinator and each
//! backend add parts of their own, and the log is whatever a listing finds under its name.

mod bucket;
mod disk;
mod store;
mod writer;

use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use quayside_storage::{Storage, checked_line};
use quayside_types::{Result, error};

use self::bucket::BucketLogs;
use self::disk::DiskLogs;
use self::store::{LogStore, PREFIX, Part, is_log};
pub(super) use self::writer::LogWriter;
use super::rejects::Rejects;
use crate::core::Core;
use crate::directory;

const CUT_SHORT: &str = "More rows were rejected than load_error_log_limit_bytes lets this log hold.";

pub(crate) struct ErrorLogs {
    store: Arc<dyn LogStore>,
    most_bytes: u64,
    /// Bytes written since room was last made.
    added: AtomicU64,
}

/// Where a line of a log is.
#[derive(Clone)]
pub(crate) struct Position {
    part: String,
    bytes: Range<u64>,
}

type Pieces = Box<dyn Iterator<Item = Result<(Position, Rejects)>> + Send>;

impl ErrorLogs {
    /// With `storage_uri`, the logs that the data directory has are moved to the bucket. It blocks.
    pub(crate) fn open(core: &Arc<Core>) -> Result<Arc<Self>> {
        let disk = DiskLogs(core.directory.join(directory::REJECTED_ROWS));
        let store: Arc<dyn LogStore> = match core.storage.store().folder() {
            Some(folder) => {
                let bucket = BucketLogs::new(&folder, Arc::downgrade(core));
                bucket.take_over(&disk).map_err(|error| error.about("cannot move the rejected rows"))?;
                Arc::new(bucket)
            }
            None => Arc::new(disk),
        };
        Ok(Arc::new(Self { store, most_bytes: core.settings().load_error_log_total_bytes, added: 0.into() }))
    }

    /// A backend only adds to logs. Keeping them within their room is for the coordinator.
    pub(super) fn on_backend(storage: &Storage) -> Result<Arc<Self>> {
        let folder = storage.store().folder().ok_or_else(|| error!(Internal, "a backend has no bucket"))?;
        let store = Arc::new(BucketLogs::new(&folder, Weak::new()));
        Ok(Arc::new(Self { store, most_bytes: u64::MAX, added: 0.into() }))
    }

    pub(super) fn new_name() -> String {
        format!("{PREFIX}{:032x}", rand::random::<u128>())
    }

    /// The parts of a log, oldest first.
    fn parts(&self, name: &str) -> Result<Vec<Part>> {
        let mut parts = if is_log(name) { self.store.parts_of(name)? } else { Vec::new() };
        parts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(parts)
    }

    /// `None` if the log has expired. It blocks, and so do its items.
    pub(crate) fn read(&self, name: &str) -> Option<Pieces> {
        let parts = match self.parts(name) {
            Ok(parts) if parts.is_empty() => return None,
            Ok(parts) => parts,
            Err(error) => return Some(Box::new(std::iter::once(Err(error)))),
        };
        let store = Arc::clone(&self.store);
        Some(Box::new(parts.into_iter().flat_map(move |part| pieces_of(&*store, part.name, None))))
    }

    /// `None` if the log has expired. It blocks.
    pub(crate) fn read_at(&self, position: &Position) -> Result<Option<Rejects>> {
        let mut pieces = pieces_of(&*self.store, position.part.clone(), Some(position.bytes.clone()));
        Ok(pieces.next().transpose()?.map(|(_, rejects)| rejects))
    }

    /// The log as Doris words it.
    pub(crate) fn lines(&self, name: &str) -> Option<impl Iterator<Item = Result<String>> + Send + use<>> {
        let mut pieces = self.read(name)?.fuse();
        // Any of the log's writers may have run out of room. That is said once, at the end.
        let mut is_cut_short = false;
        let next = move || match pieces.next() {
            Some(Ok((_, rejects))) => {
                is_cut_short |= rejects.is_last;
                Some(rejects.lines().into_iter().map(Ok).collect())
            }
            Some(Err(error)) => Some(vec![Err(error)]),
            None => std::mem::take(&mut is_cut_short).then(|| vec![Ok(CUT_SHORT.to_owned())]),
        };
        Some(std::iter::from_fn(next).flatten())
    }

    /// Whether the room that was last made has been used up.
    fn is_crowded(&self) -> bool {
        self.added.load(Relaxed) > self.most_bytes / 8
    }

    /// Deletes the logs older than `age`, and the oldest until an eighth of the room is free. It blocks.
    pub(crate) fn expire(&self, age: Duration) -> Result<()> {
        self.added.store(0, Relaxed);
        let mut logs: HashMap<String, Vec<Part>> = HashMap::new();
        for part in self.store.all_parts()? {
            logs.entry(part.log.clone()).or_default().push(part);
        }
        let mut logs = Vec::from_iter(logs.into_values());
        let written_at = |parts: &[Part]| parts.iter().map(|part| part.written_at).max();
        logs.sort_by_cached_key(|parts| std::cmp::Reverse(written_at(parts)));
        let (mut newer, mut expired) = (0, Vec::new());
        for parts in logs {
            let elapsed = written_at(&parts).and_then(|time| time.elapsed().ok()).unwrap_or_default();
            let bytes: u64 = parts.iter().map(|part| part.bytes).sum();
            if elapsed > age || newer > 0 && newer + bytes > self.most_bytes / 8 * 7 {
                expired.extend(parts);
            }
            newer += bytes;
        }
        self.store.delete(expired)
    }
}

/// The lines of a part, or of a range of it. A part that has been deleted has none.
fn pieces_of(store: &dyn LogStore, part: String, range: Option<Range<u64>>) -> Pieces {
    let mut offset = range.as_ref().map_or(0, |range| range.start);
    let mut lines = match store.open(&part, range) {
        Ok(Some(lines)) => lines,
        other => return Box::new(other.err().map(Err).into_iter()),
    };
    let mut next = move || {
        let (start, mut line) = (offset, Vec::new());
        offset += lines.read_until(b'\n', &mut line)? as u64;
        // A line without its end is still being written.
        if !line.ends_with(b"\n") {
            return Ok(None);
        }
        checked_line::decode(&line)
            .map(|rejects| Some((Position { part: part.clone(), bytes: start..offset }, rejects)))
            .ok_or_else(|| error!(Corrupt, "a file of rejected rows is damaged"))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}
