//! Notices damage that SQLite would not: it has no checksums on its pages, and takes a damaged log for
//! one that a crash cut short. Either could otherwise lose commits, and then their segments, in silence.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use quayside_types::{Result, bail};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use crate::persist::{failure, rows};

pub(crate) fn register(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function("crc", -1, flags, |call| {
        let mut crc = crc32fast::Hasher::new();
        for index in 0..call.len() {
            match call.get_raw(index) {
                ValueRef::Integer(number) => crc.update(&number.to_le_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => crc.update(bytes),
                ValueRef::Null | ValueRef::Real(_) => {}
            }
            crc.update(&[0]);
        }
        Ok(crc.finalize())
    })
}

/// Each table, and the checksum of a row of it that is called `row`.
fn tables(connection: &Connection) -> Result<Vec<(String, String)>> {
    let query = "SELECT t.name, 'crc(' || group_concat('row.' || c.name, ', ' ORDER BY c.cid) || ')' \
         FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name <> 'seals' GROUP BY 1";
    rows(connection, query, ())
}

/// Sums the rows as they are, after a migration.
pub(crate) fn renew(connection: &Connection) -> Result<()> {
    for (name, crc) in tables(connection)? {
        let seal = format!("REPLACE INTO seals SELECT '{name}', coalesce(sum({crc}), 0) FROM {name} AS row");
        connection.execute(&seal, ()).map_err(failure)?;
    }
    Ok(())
}

pub(crate) fn verify(connection: &Connection) -> Result<()> {
    for (name, crc) in tables(connection)? {
        let query = format!(
            "SELECT coalesce(sum({crc}), 0) IS (SELECT total FROM seals WHERE name = '{name}') FROM {name} AS row"
        );
        if rows::<(bool,)>(connection, &query, ())? != [(true,)] {
            bail!(Corrupt, "it is damaged: its {name} fail their checksum. Restore a backup");
        }
    }
    Ok(())
}

/// Has every later change on this connection keep the sums true.
pub(crate) fn maintain(connection: &Connection) -> Result<()> {
    // Without this, the row that a REPLACE displaces fires no trigger.
    let mut script = "PRAGMA recursive_triggers = ON;".to_owned();
    for (name, crc) in tables(connection)? {
        let [new, old] = ["new.", "old."].map(|row| crc.replace("row.", row));
        for (event, change) in [
            ("INSERT", format!("+ {new}")),
            ("DELETE", format!("- {old}")),
            ("UPDATE", format!("+ {new} - {old}")),
        ] {
            script += &format!(
                "CREATE TEMP TRIGGER {name}_{event} AFTER {event} ON {name} \
                 BEGIN UPDATE seals SET total = total {change} WHERE name = '{name}'; END;"
            );
        }
    }
    connection.execute_batch(&script).map_err(failure)
}

/// A file beside the catalog with the number of its last commit. It is written once that commit is
/// durable, and never synced, so it may be behind the catalog but is never ahead of a sound one.
pub(crate) struct CommitCounter {
    path: PathBuf,
    file: File,
}

impl CommitCounter {
    pub(crate) fn path(catalog: &Path) -> PathBuf {
        catalog.with_extension("commits")
    }

    pub(crate) fn open(catalog: &Path) -> Result<Self> {
        let path = Self::path(catalog);
        Ok(Self { file: File::options().create(true).write(true).truncate(false).open(&path)?, path })
    }

    pub(crate) fn record(&self, commits: i64) {
        let (mut file, both) = (&self.file, [commits, !commits].map(i64::to_le_bytes));
        _ = file.rewind().and_then(|()| file.write_all(both.as_flattened()));
    }

    pub(crate) fn confirm(&self, commits: i64) -> Result<()> {
        let bytes = std::fs::read(&self.path)?;
        if let [seen, inverse] = bytes.as_chunks().0
            && let seen = i64::from_le_bytes(*seen)
            && seen == !i64::from_le_bytes(*inverse)
            && seen > commits
        {
            bail!(
                Corrupt,
                "it holds {commits} of the {seen} commits that were made, so it or its log (-wal) is damaged, missing or \
                 old. Restore a backup, or delete {} to give up the later commits",
                self.path.display()
            );
        }
        Ok(())
    }
}
