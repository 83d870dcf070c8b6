//! A bounded cache on the local disk, of ranges of files that never change.
//!
//! It is one file without a name, written round and round, so the oldest entries go first and nothing
//! is left to clean up after a crash.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use quayside_types::Result;

/// Each entry takes at least this much room, which bounds the index too.
const MIN_ENTRY_BYTES: u64 = 16 << 10;

type Key = (String, Range<u64>);

pub struct ReadCache {
    capacity: u64,
    ring: Mutex<Ring>,
}

struct Ring {
    file: File,
    /// Counts on past the capacity, as do the entries' positions.
    end: u64,
    /// Each entry's position and CRC-32.
    index: HashMap<Key, (u64, u32)>,
    oldest_first: VecDeque<(u64, Key)>,
}

impl ReadCache {
    pub fn new(folder: &Path, capacity: u64) -> Result<Arc<Self>> {
        let ring = Ring {
            file: tempfile::tempfile_in(folder)?,
            end: 0,
            index: HashMap::new(),
            oldest_first: VecDeque::new(),
        };
        Ok(Arc::new(Self { capacity, ring: Mutex::new(ring) }))
    }

    /// A fault of the disk is only a miss.
    pub(super) fn get(&self, name: &str, range: &Range<u64>) -> Option<Bytes> {
        let (key, mut ring) = ((name.to_owned(), range.clone()), self.ring.lock());
        let (position, checksum) = *ring.index.get(&key)?;
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        ring.file.seek(SeekFrom::Start(position % self.capacity)).ok()?;
        (&ring.file).take(range.end - range.start).read_to_end(&mut bytes).ok()?;
        drop(ring);
        (crc32fast::hash(&bytes) == checksum).then(|| bytes.into())
    }

    pub(super) fn put(&self, name: &str, range: &Range<u64>, bytes: &[u8]) {
        let (key, room, checksum) = (
            (name.to_owned(), range.clone()),
            MIN_ENTRY_BYTES.max(bytes.len() as u64),
            crc32fast::hash(bytes),
        );
        if room > self.capacity / 2 {
            return;
        }
        let ring = &mut *self.ring.lock();
        let position = if ring.end % self.capacity + room > self.capacity {
            ring.end.next_multiple_of(self.capacity)
        } else {
            ring.end
        };
        ring.end = position + room;
        while let Some((old, key)) =
            ring.oldest_first.pop_front_if(|(old, _)| *old + self.capacity < ring.end)
        {
            if ring.index.get(&key).is_some_and(|(latest, _)| *latest == old) {
                ring.index.remove(&key);
            }
        }
        if ring
            .file
            .seek(SeekFrom::Start(position % self.capacity))
            .and_then(|_| ring.file.write_all(bytes))
            .is_ok()
        {
            ring.index.insert(key.clone(), (position, checksum));
            ring.oldest_first.push_back((position, key));
        }
    }
}
