//! Makes a data directory from a backup in an object store.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quayside_catalog::{Catalog, Clock, Log, Reclaim};
use quayside_storage::{LocalStore, SegmentStore, copy_file, side_by_side, stamp};
use quayside_tvf::ObjectFolder;
use quayside_types::{Properties, Result, bail};

use super::repository::{Manifest, Repository, StoredFile};
use super::{COPIES_AT_ONCE, checksum_of_file};
use crate::check::{CheckReport, check};
use crate::directory::{CATALOG_FILE, SCRATCH};
use crate::settings::Settings;
use crate::{directory, leadership, segments};

/// Restores the backup at `uri` into an empty directory, and then [checks](check) it. `properties` are those of
/// `BACKUP TO`. With `storage_uri`, which must be an empty folder, the segments go there. It blocks.
pub fn restore(
    uri: &str,
    properties: Properties,
    directory: &Path,
    settings: &Settings,
) -> Result<CheckReport> {
    let (repository, name) = Repository::of_backup(&ObjectFolder::new(uri, properties, true)?)?;
    let manifest = repository.marked(&name)?.map(|backup| repository.manifest(&backup)).transpose()?;
    let manifest = manifest.flatten().ok_or_else(|| repository.no_backup(&name))?;
    if !manifest.segments.iter().map(|file| &file.name).chain([&manifest.store_id]).all(|name| is_plain(name))
    {
        bail!(Corrupt, "the manifest of backup {name} names a file outside the data directory");
    }
    require_empty(directory)?;
    let lock = directory::lock(directory).map_err(|error| error.about(directory.display()))?;
    require_empty(directory)?;
    if let Err(error) = fill(directory, settings, &repository, &name, &manifest) {
        for entry in contents(directory)? {
            _ = fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry));
        }
        return Err(error);
    }
    drop(lock);
    check(directory, settings)
}

fn is_plain(name: &str) -> bool {
    !name.starts_with('.') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Without what a new file system or an earlier try leaves.
fn contents(directory: &Path) -> Result<Vec<std::path::PathBuf>> {
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| !path.ends_with("LOCK") && !path.ends_with("lost+found"));
    Ok(paths)
}

fn require_empty(directory: &Path) -> Result<()> {
    if directory.exists()
        && !contents(directory).map_err(|error| error.about(directory.display()))?.is_empty()
    {
        bail!(AlreadyExists, "{} is not empty: restore into a new directory", directory.display());
    }
    Ok(())
}

/// The catalog is put in place last, so that a restore that is cut off cannot be served as if it were whole.
fn fill(
    directory: &Path,
    settings: &Settings,
    repository: &Repository,
    name: &str,
    manifest: &Manifest,
) -> Result<()> {
    let fetch = |file: &StoredFile, target: &dyn SegmentStore, name: &str| {
        copy_file(&repository.files, &file.object_name(), file.bytes, target.create(name)?, &|| false)
    };
    directory::prepare(directory)?;
    fetch(&manifest.catalog, &LocalStore::open(directory.join(SCRATCH))?, CATALOG_FILE)?;
    let catalog = directory.join(SCRATCH).join(CATALOG_FILE);
    if checksum_of_file(&catalog)? != manifest.catalog_checksum {
        bail!(Corrupt, "the catalog of backup {name} is damaged: it fails its checksum");
    }
    directory::make_private(&catalog, 0o600)?;

    let log = leadership::log(directory, settings)?;
    let store = segments::open(directory, settings, log.as_ref())?;
    let folder = store.folder();
    if let Some(folder) = &folder {
        if repository.overlaps(name, &folder.0) {
            bail!(Invalid, "storage_uri must be apart from the backups");
        }
        segments::claim(directory, store.as_ref())?;
    }
    let copy = || {
        store.create(&stamp(&manifest.store_id))?.finish()?;
        side_by_side(manifest.segments.iter().collect(), COPIES_AT_ONCE, |file| {
            fetch(file, store.as_ref(), &file.name)
        })?;
        fs::rename(&catalog, directory.join(CATALOG_FILE))?;
        directory::sync(directory)?;
        start_log(&directory.join(CATALOG_FILE), log.as_deref())
    };
    // The folder had no files when it was claimed, so those that it has now are this restore's.
    copy().inspect_err(|_| {
        folder.iter().for_each(|folder| _ = folder.list().and_then(|names| folder.delete_all(names)))
    })
}

/// The copy starts a log of its own. With the original's terms, it would look like a catalog that has lost its log.
fn start_log(catalog: &Path, log: Option<&Log>) -> Result<()> {
    let keep_segments: Reclaim = Arc::new(|_| {});
    let catalog = Catalog::open(catalog, Duration::MAX, u64::MAX, &keep_segments, &Clock::default(), None)?;
    futures::executor::block_on(catalog.forget_terms())?;
    log.map_or(Ok(()), |log| log.start_from(&catalog))
}
