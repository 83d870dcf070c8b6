//! What the logs of rejected rows need from the place that keeps them.

use std::io::BufRead;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use quayside_types::Result;

pub(super) const PREFIX: &str = "error_log_";
/// How much of a log may wait in memory before its load waits too.
pub(super) const PART_BYTES: usize = 4 << 20;

pub(super) fn is_log(name: &str) -> bool {
    name.strip_prefix(PREFIX)
        .is_some_and(|secret| secret.len() == 32 && secret.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A file or object with some of a log's lines.
pub(super) struct Part {
    pub(super) log: String,
    /// The names of a log's parts sort in the order of their writing.
    pub(super) name: String,
    pub(super) bytes: u64,
    pub(super) written_at: SystemTime,
}

/// All but `create` may wait for the network.
pub(super) trait LogStore: Send + Sync {
    fn create(&self, log: &str) -> Result<Arc<dyn LogSink>>;
    fn parts_of(&self, log: &str) -> Result<Vec<Part>>;
    fn all_parts(&self) -> Result<Vec<Part>>;
    /// All of a part, or a range of it. `None` if it has been deleted.
    fn open(&self, part: &str, range: Option<Range<u64>>) -> Result<Option<Box<dyn BufRead + Send>>>;
    fn delete(&self, parts: Vec<Part>) -> Result<()>;
}

/// One process's way of adding to a log.
pub(super) trait LogSink: Send + Sync {
    /// Never waits for the network.
    fn append(self: Arc<Self>, line: &[u8]) -> Result<()>;
    /// The bytes that have been appended, and that readers cannot see yet.
    fn unsent(&self) -> usize;
    /// Returns once all that has been appended is durable, and can be read.
    fn sync(&self) -> Result<()>;
}
