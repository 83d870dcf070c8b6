//! The layout of a data directory.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use quayside_types::{Result, bail};

pub(crate) const CATALOG_FILE: &str = "catalog.db";
pub(crate) const SEGMENTS: &str = "segments";
pub(crate) const REJECTED_ROWS: &str = "rejected-rows";
pub(crate) const SCRATCH: &str = "quayside-scratch";

pub(crate) fn lock(directory: &Path) -> Result<File> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)?;
    let lock = File::options().create(true).append(true).open(directory.join("LOCK"))?;
    // A process that was just told to stop needs a moment to let go.
    for _ in 0..100 {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    bail!(Conflict, "another Quayside has it open; stop that one, or connect to it")
}

/// Makes what is missing, and closes everything to other users. The directory
/// itself may be one that the user keeps other things in, so its own mode is left alone.
pub(crate) fn prepare(directory: &Path) -> Result<()> {
    for folder in [SEGMENTS, REJECTED_ROWS, SCRATCH].map(|name| directory.join(name)) {
        fs::create_dir_all(&folder)?;
        make_private(&folder, 0o700)?;
    }
    // SQLite gives its log the mode of this file.
    let catalog = directory.join(CATALOG_FILE);
    if !catalog.exists() {
        File::create_new(&catalog)?;
    }
    make_private(&catalog, 0o600)
}

pub(crate) fn empty_scratch(directory: &Path) -> Result<()> {
    fs::remove_dir_all(directory.join(SCRATCH))?;
    prepare(directory)
}

#[cfg(unix)]
pub(crate) fn make_private(path: &Path, mode: u32) -> Result<()> {
    Ok(fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?)
}

#[cfg(not(unix))]
pub(crate) fn make_private(_: &Path, _: u32) -> Result<()> {
    Ok(())
}

/// Makes the names of the directory and of what is in it outlast a power cut.
pub(crate) fn sync(directory: &Path) -> Result<()> {
    Ok(directory
        .ancestors()
        .take(2)
        .try_for_each(|folder| File::open(folder).map_or(Ok(()), |folder| folder.sync_all()))?)
}
