//! Checkpoints: the whole SQLite file after some commit, compressed with zstd. They bound the log.

use std::collections::HashSet;
use std::io::Seek;
use std::path::Path;

use quayside_types::{Result, error};
use tempfile::NamedTempFile;

use super::{CHECKPOINTS, ENTRIES, Log, name_of};
use crate::persist::{self, connect, failure, rows};
use crate::{Catalog, snapshot};

impl Log {
    /// Gives an empty folder its first checkpoint.
    pub fn start_from(&self, catalog: &Catalog) -> Result<()> {
        self.checkpoint(&catalog.path).map(drop)
    }

    /// Uploads the catalog as it is now, deletes what is no longer needed, and returns the commit's number.
    pub(super) fn checkpoint(&self, catalog: &Path) -> Result<i64> {
        let (connection, copy) = (connect(catalog)?, NamedTempFile::new_in(&self.scratch)?);
        connection.execute_batch("BEGIN").map_err(failure)?;
        let number = persist::commits(&connection)?;
        let terms = rows::<(i64,)>(&connection, "SELECT first_commit FROM terms", ())?;
        snapshot::copy(&connection, copy.path())?;
        drop(connection);
        let mut compressed = zstd::stream::read::Encoder::new(copy.reopen()?, 1)?;
        compressed.include_checksum(true)?;
        self.store.upload(&name_of(CHECKPOINTS, number), &mut compressed)?;
        self.prune(number, &terms.into_iter().map(|row| row.0).collect())?;
        Ok(number)
    }

    /// The checkpoint before the latest stays, with the log since, for a standby that is still reading them.
    fn prune(&self, latest: i64, terms: &HashSet<i64>) -> Result<()> {
        let mut checkpoints = self.numbers(CHECKPOINTS)?;
        checkpoints.retain(|number| *number < latest);
        let Some(kept) = checkpoints.pop() else { return Ok(()) };
        let entries =
            self.numbers(ENTRIES)?.into_iter().filter(|number| *number < kept && !terms.contains(number));
        let checkpoints = checkpoints.into_iter().map(|number| name_of(CHECKPOINTS, number));
        self.store.delete(&Vec::from_iter(checkpoints.chain(entries.map(|number| name_of(ENTRIES, number)))))
    }

    /// Replaces the catalog's files, which must be closed, with the latest checkpoint that is sound.
    pub(super) fn restore(&self, catalog: &Path) -> Result<()> {
        let mut damage = error!(Corrupt, "{:?} has no checkpoint", self.store);
        for number in self.numbers(CHECKPOINTS)?.into_iter().rev() {
            let (name, mut compressed) =
                (name_of(CHECKPOINTS, number), tempfile::tempfile_in(&self.scratch)?);
            self.store.download(&name, &mut compressed)?;
            compressed.rewind()?;
            let mut copy = NamedTempFile::new_in(&self.scratch)?;
            match zstd::stream::copy_decode(compressed, &mut copy) {
                Ok(()) => {
                    persist::remove_companions(catalog)?;
                    return Ok(copy.persist(catalog).map_err(|failed| failed.error)?.sync_all()?);
                }
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause.into()),
                Err(cause) => damage = error!(Corrupt, "{:?}{name} is damaged: {cause}", self.store),
            }
            tracing::warn!("{damage}");
        }
        Err(damage)
    }
}
