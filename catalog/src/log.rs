//! The catalog's log in an object store, of which SQLite is then only a replica.
//!
//! Commit N is the object `log/N`, which is put only if it is absent. That one rule elects the leader and fences
//! the last one. A coordinator takes over by putting the next entry, and the old leader finds that number taken.
//!
//! Entries that a checkpoint covers are deleted, which frees their numbers again. Two more rules keep that safe:
//!
//! - An entry that began a term is never deleted. It has the very number that the old leader will try next, however
//!   long that one sleeps.
//! - A takeover is void if a checkpoint has reached its number, as happens to a follower that has fallen far behind.

mod checkpoint;
mod entry;
mod leader;
mod lease;
mod replica;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use quayside_types::{ErrorKind, Result, bail};

use self::entry::Entry;
pub(crate) use self::leader::{Leader, TermChange};
pub use self::lease::{Lease, TAKEOVER_SILENCE};
pub use self::replica::{Replica, Term};

const ENTRIES: &str = "log";
const CHECKPOINTS: &str = "checkpoints";

/// How long a process that is stopping goes on trying to put an entry.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

/// A folder of an object store whose reads and listings see every write that has ended. Each call blocks.
pub trait LogStore: Debug + Send + Sync {
    /// False if the name is taken.
    fn put_if_absent(&self, name: &str, bytes: &[u8]) -> Result<bool>;
    /// `None` for each object that is missing.
    fn get(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>>;
    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<()>;
    fn download(&self, name: &str, to: &mut dyn Write) -> Result<()>;
    /// The names in a subfolder, without it.
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn delete(&self, names: &[String]) -> Result<()>;
}

pub struct Log {
    store: Box<dyn LogStore>,
    /// For checkpoints on their way up or down. It is on the catalog's file system.
    scratch: PathBuf,
    /// Names this data directory in the terms that it holds.
    holder: String,
    lease: Arc<Lease>,
    is_stopping: AtomicBool,
}

/// Padded, so that a listing is in order.
fn name_of(folder: &str, number: i64) -> String {
    format!("{folder}/{number:020}")
}

impl Log {
    pub fn new(store: Box<dyn LogStore>, scratch: PathBuf, holder: String) -> Arc<Self> {
        Arc::new(Self { store, scratch, holder, lease: Arc::default(), is_stopping: false.into() })
    }

    pub fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    /// Fails unless the store refuses a second put of one name.
    pub fn check_conditional_puts(&self) -> Result<()> {
        let name = format!("probe-{}", uuid::Uuid::new_v4());
        let about = |error: quayside_types::Error| {
            let what = match error.kind() {
                ErrorKind::AccessDenied => "the keys may not write",
                _ => "a conditional put (If-None-Match: *) has failed",
            };
            error.about(format_args!("{:?}: {what}", self.store))
        };
        // The first may be refused too, if it is sent again after a lost reply.
        self.store.put_if_absent(&name, b"first").map_err(about)?;
        let was_replaced = self.store.put_if_absent(&name, b"second").map_err(about)?;
        self.store.delete(&[name])?;
        if was_replaced {
            bail!(
                Unsupported,
                "the store at {:?} ignores conditional puts (If-None-Match: *), so two coordinators could overwrite \
                 each other's commits: upgrade it, or use another",
                self.store
            );
        }
        Ok(())
    }

    /// Whether the folder has a catalog.
    pub fn exists(&self) -> Result<bool> {
        Ok(self.latest_checkpoint()?.is_some())
    }

    /// From now on a commit that the store does not confirm is given up, so that the process can end.
    pub(crate) fn stop_retrying(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// In ascending order.
    fn numbers(&self, folder: &str) -> Result<Vec<i64>> {
        let mut numbers =
            Vec::from_iter(self.store.list(folder)?.iter().filter_map(|name| name.parse().ok()));
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn latest_checkpoint(&self) -> Result<Option<i64>> {
        Ok(self.numbers(CHECKPOINTS)?.pop())
    }

    /// The entries up to the first that is missing.
    fn read(&self, numbers: Range<i64>) -> Result<Vec<Entry>> {
        let names = Vec::from_iter(numbers.map(|number| name_of(ENTRIES, number)));
        let decode = |(bytes, name): (Vec<u8>, &String)| {
            Entry::from_bytes(&bytes).map_err(|error| error.about(format_args!("{:?}{name}", self.store)))
        };
        self.store.get(&names)?.into_iter().map_while(|found| found).zip(&names).map(decode).collect()
    }

    /// Whether the entry became this commit. It tries until it knows, and fails only if the process is stopping.
    fn append(&self, number: i64, entry: &[u8]) -> Result<bool> {
        let name = name_of(ENTRIES, number);
        let attempt = || {
            if self.store.put_if_absent(&name, entry)? {
                return Ok(true);
            }
            // An earlier try whose reply was lost may have put it.
            match self.store.get(std::slice::from_ref(&name))?.pop().flatten() {
                Some(found) => Ok(found == entry),
                None => bail!(Io, "another put of {name} is under way"),
            }
        };
        let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
        loop {
            let error = match attempt() {
                Ok(is_ours) => return Ok(is_ours),
                Err(error) => error,
            };
            if self.is_stopping.load(Ordering::Relaxed) && started.elapsed() > LAST_PATIENCE {
                bail!(Io, "a commit may or may not have reached {:?}: {error}", self.store);
            }
            if self.lease.note_trouble(&error) {
                tracing::warn!("commit {number} waits for {:?}: {error}", self.store);
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}
