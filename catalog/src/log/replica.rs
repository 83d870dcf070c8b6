//! A catalog file that follows the log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quayside_types::{ErrorKind, Result, bail};
use rusqlite::Connection;

use super::entry::{Tables, digest};
use super::{ENTRIES, Log};
use crate::persist::{self, failure, rows};

/// The most entries that are fetched at once.
const MAX_WINDOW: i64 = 64;

/// The latest term, as far as a replica has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// There has been no leader yet.
    Unbegun,
    Resigned,
    /// This data directory's. Its lock shows that the process is gone.
    Own,
    Another,
}

/// After an error it must be opened again.
pub struct Replica {
    log: Arc<Log>,
    path: PathBuf,
    connection: Connection,
    tables: Tables,
    commits: i64,
    /// How many entries to ask for. It grows while all are found.
    window: i64,
    /// Whether it started from a checkpoint, and has not reached the log's end since.
    is_fresh: bool,
}

impl Replica {
    /// Goes on from the file if that is sound and the log still leads on from it, and else from a checkpoint.
    pub fn open(path: &Path, log: &Arc<Log>) -> Result<Self> {
        match Self::of_file(path, log) {
            Ok(replica) if replica.is_in_log()? => return Ok(replica),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
            Err(error) => tracing::warn!("the catalog is fetched again from the bucket: {error}"),
        }
        Self::of_checkpoint(path, log)
    }

    fn of_file(path: &Path, log: &Arc<Log>) -> Result<Self> {
        let (connection, _) = persist::open(path).map_err(|error| error.about(path.display()))?;
        connection.execute_batch("PRAGMA synchronous = NORMAL").map_err(failure)?;
        Ok(Self {
            log: Arc::clone(log),
            path: path.to_owned(),
            tables: Tables::of(&connection)?,
            commits: persist::commits(&connection)?,
            connection,
            window: 1,
            is_fresh: false,
        })
    }

    fn of_checkpoint(path: &Path, log: &Arc<Log>) -> Result<Self> {
        log.restore(path)?;
        Ok(Self { is_fresh: true, ..Self::of_file(path, log)? })
    }

    fn is_in_log(&self) -> Result<bool> {
        if let Some(last) = self.log.read(self.commits..self.commits + 1)?.pop() {
            return Ok(last.digest == digest(&self.connection)?);
        }
        if persist::has_terms(&self.connection)? && self.log.latest_checkpoint()? < Some(self.commits) {
            bail!(
                Corrupt,
                "the log in {:?} lacks commit {}, which this directory has seen: restore the bucket, or give up the \
                 lost commits by starting with --standby on an empty directory",
                self.log.store,
                self.commits
            );
        }
        Ok(false)
    }

    /// The number of the last commit that it has.
    pub fn commits(&self) -> i64 {
        self.commits
    }

    pub fn term(&self) -> Result<Term> {
        let query = "SELECT holder, has_resigned FROM terms ORDER BY first_commit DESC LIMIT 1";
        Ok(match rows::<(String, bool)>(&self.connection, query, ())?.pop() {
            None => Term::Unbegun,
            Some((_, true)) => Term::Resigned,
            Some((holder, _)) if holder == self.log.holder => Term::Own,
            Some(_) => Term::Another,
        })
    }

    /// Applies some of the entries that have been added, and tells whether there were any.
    pub fn follow(&mut self) -> Result<bool> {
        let next = self.commits + 1;
        let entries = self.log.read(next..next + self.window)?;
        let found = entries.len() as i64;
        self.window = if found == self.window { MAX_WINDOW.min(found * 2) } else { 1 };
        let transaction = self.connection.transaction().map_err(failure)?;
        for (entry, number) in entries.iter().zip(next..) {
            if !self.tables.apply(&transaction, entry)? {
                drop(transaction);
                return self.start_over(format_args!("commit {number} does not follow from those before it"));
            }
        }
        transaction.commit().map_err(failure)?;
        self.commits += found;
        Ok(found > 0)
    }

    /// Whether nothing comes after its last commit. That the next entry is missing does not show it, since a
    /// checkpoint may have replaced that. In that case it catches up.
    pub fn is_at_end(&mut self) -> Result<bool> {
        let last = self.log.numbers(ENTRIES)?.pop().max(self.log.latest_checkpoint()?);
        if last <= Some(self.commits) {
            self.is_fresh = false;
            return Ok(true);
        }
        let next = self.commits + 1;
        Ok(!(self.follow()? || self.start_over(format_args!("commit {next} is missing"))?))
    }

    /// It has fallen behind what is kept, or has read a void takeover. If a checkpoint cannot help, the log is damaged.
    fn start_over(&mut self, fault: std::fmt::Arguments) -> Result<bool> {
        if self.is_fresh && self.log.latest_checkpoint()? <= Some(self.commits) {
            bail!(
                Corrupt,
                "the log in {:?} is damaged: {fault}. Restore the bucket, or a backup",
                self.log.store
            );
        }
        self.connection = Connection::open_in_memory().map_err(failure)?;
        let before = self.commits;
        *self = Self::of_checkpoint(&self.path, &self.log)?;
        if self.commits <= before && self.log.latest_checkpoint()? > Some(before) {
            bail!(Corrupt, "the latest checkpoint in {:?} is damaged, and {fault}", self.log.store);
        }
        Ok(true)
    }
}
