//! Backups: the state at one moment, copied while loads go on.
//!
//! One under `backup_dir` is a data directory of its own. Those in an object store share their segments, as
//! [`repository`] describes.

mod list;
mod repository;
pub(crate) mod restore;
mod upload;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use quayside_catalog::{Snapshot, State};
use quayside_sql::ast::{Backup, BackupLocation};
use quayside_storage::LocalStore;
use quayside_tvf::ObjectFolder;
use quayside_types::{ColumnType, Error, Result, bail, error};

pub(crate) use self::list::BackupSummary;
use self::repository::{Repository, StoredFile};
use crate::backend::blocking;
use crate::context::Context;
use crate::directory;
use crate::directory::{CATALOG_FILE, SEGMENTS};
use crate::output::{Done, Heading, Outcome, Rows};

/// Each holds a few parts of its file in memory.
const COPIES_AT_ONCE: usize = 4;

/// Empty for a statement that gives no rows.
pub(crate) fn headings(statement: &Backup) -> Vec<Heading> {
    let names: &[&str] = match statement {
        Backup::Make(location) if !is_uri(location) => &[],
        Backup::Make(_) => &["SegmentsSent", "BytesSent", "SegmentsReused", "BytesReused"],
        Backup::Drop(_) => &["FilesDeleted", "BytesFreed"],
    };
    names.iter().map(|&name| Heading { name: name.to_owned(), column_type: ColumnType::BigInt }).collect()
}

pub(crate) async fn run(context: Context, statement: Backup) -> Result<Outcome> {
    let headings = headings(&statement);
    let numbers = match statement {
        Backup::Make(location) if !is_uri(&location) => {
            location.properties.refuse_rest("a BACKUP to backup_dir")?;
            to_directory(context, &location.path).await?;
            return Ok(Outcome::Done(Done { verb: "BACKUP", ..Done::default() }));
        }
        Backup::Make(location) => to_object_store(context, location).await?,
        Backup::Drop(location) => {
            let (repository, name) = Repository::of_backup(&open(&context, location, "DROP BACKUP")?)?;
            let (files, bytes) = blocking(move || repository.drop_backup(&name)).await?;
            vec![files as u64, bytes]
        }
    };
    let row = numbers.iter().map(|number| Some(number.to_string())).collect();
    Rows::from_text(headings, &[row]).map(Outcome::Rows)
}

pub(crate) async fn list(context: &Context, location: BackupLocation) -> Result<Vec<BackupSummary>> {
    let repository = Repository::new(open(context, location, "SHOW BACKUPS")?);
    blocking(move || list::run(&repository)).await
}

fn is_uri(location: &BackupLocation) -> bool {
    location.path.contains("://")
}

fn open(context: &Context, mut location: BackupLocation, statement: &str) -> Result<ObjectFolder> {
    if !is_uri(&location) {
        bail!(
            Invalid,
            "{statement} takes a URI such as s3://bucket/folder; a backup in backup_dir is a plain folder"
        );
    }
    let access = context.rights().storage(&context.core);
    let folder = ObjectFolder::open(&location.path, &mut location.properties, &access)?;
    location.properties.refuse_rest(statement)?;
    Ok(folder)
}

async fn to_object_store(context: Context, location: BackupLocation) -> Result<Vec<u64>> {
    let (repository, name) = Repository::of_backup(&open(&context, location, "BACKUP")?)?;
    let Context { core, cancel, .. } = context;
    if let Some(live) = core.storage.store().folder().filter(|live| repository.overlaps(&name, &live.0)) {
        bail!(Invalid, "a backup must be apart from {live:?}, the folder of storage_uri");
    }
    let snapshot = core.catalog.snapshot().await?;
    let upload = move || upload::run(&core, snapshot, &repository, &name, &|| cancel.is_cancelled());
    let (sent, reused) = blocking(upload).await?;
    let size = |files: &[StoredFile]| [files.len() as u64, files.iter().map(|file| file.bytes).sum()];
    Ok([size(&sent), size(&reused)].concat())
}

async fn to_directory(context: Context, name: &str) -> Result<()> {
    let Context { core, cancel, .. } = context;
    let root = core.settings().backup_dir.clone();
    let root = root.ok_or_else(|| {
        error!(
            Invalid,
            "BACKUP is off: start the server with backup_dir set to a folder, or give an s3:// URI"
        )
    })?;
    check_name(name)?;
    let target = root.join(name);
    if target.exists() {
        return Err(exists_already(name));
    }
    let snapshot = core.catalog.snapshot().await?;
    blocking(move || {
        fs::create_dir_all(&root)?;
        // Only a whole backup ever has the name.
        let partial = tempfile::Builder::new().prefix("partial.").tempdir_in(&root)?;
        directory::prepare(partial.path())?;
        let state = write_catalog(snapshot, &partial.path().join(CATALOG_FILE))?;
        let store = LocalStore::open(partial.path().join(SEGMENTS))?;
        core.storage.copy_to(&store, core.catalog.store_id(), &state, &|| cancel.is_cancelled())?;
        directory::sync(partial.path())?;
        fs::rename(partial.path(), &target)?;
        _ = partial.keep();
        directory::sync(&target)
    })
    .await
}

fn check_name(name: &str) -> Result<()> {
    if !(1..=128).contains(&name.len())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        bail!(Invalid, "a backup's name must be 1 to 128 letters, digits, '-' or '_'");
    }
    Ok(())
}

fn exists_already(name: &str) -> Error {
    error!(AlreadyExists, "the backup {name} exists already")
}

/// Ends the snapshot, whose read transaction keeps the catalog's log from being reset. Its segments last as long as
/// the result.
fn write_catalog(snapshot: Snapshot, path: &Path) -> Result<Arc<State>> {
    snapshot.write_to(path)?;
    Ok(Arc::clone(&snapshot.state))
}

fn checksum_of_file(path: &Path) -> Result<u32> {
    let (mut file, mut crc) =
        (BufReader::with_capacity(1 << 20, File::open(path)?), crc32fast::Hasher::new());
    while !file.fill_buf()?.is_empty() {
        crc.update(file.buffer());
        file.consume(file.buffer().len());
    }
    Ok(crc.finalize())
}
