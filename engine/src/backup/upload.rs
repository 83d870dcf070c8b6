//! Makes a backup in an object store, and sends only the segments that are not there yet.

use std::collections::{BTreeMap, HashMap};

use quayside_catalog::Snapshot;
use quayside_storage::{LocalStore, SegmentStore, copy_file, side_by_side};
use quayside_types::{ErrorKind, Result, bail, error, pause_point};

use super::repository::{BackupId, FORMAT, MAX_TRIES, Manifest, Repository, StoredFile};
use super::{COPIES_AT_ONCE, checksum_of_file, exists_already};
use crate::core::Core;
use crate::directory::CATALOG_FILE;

/// The segments that the backup sent, and those that it found there.
pub(super) fn run(
    core: &Core,
    snapshot: Snapshot,
    repository: &Repository,
    name: &str,
    is_stopped: &(dyn Fn() -> bool + Sync),
) -> Result<(Vec<StoredFile>, Vec<StoredFile>)> {
    let (taken_at, scratch) = (core.clock.now(), tempfile::tempdir_in(&core.scratch)?);
    let catalog = scratch.path().join(CATALOG_FILE);
    let state = super::write_catalog(snapshot, &catalog)?;
    if repository.marked(name)?.is_some() {
        return Err(exists_already(name));
    }
    let own = |name: &str, bytes| StoredFile { name: name.to_owned(), bytes, sent_by: String::new() };
    let segments =
        BTreeMap::from_iter(state.segments().map(|segment| (&segment.file.name, segment.file.bytes)));
    let mut manifest = Manifest {
        format: FORMAT,
        taken_at,
        store_id: core.catalog.store_id().to_owned(),
        catalog: own(CATALOG_FILE, catalog.metadata()?.len()),
        catalog_checksum: checksum_of_file(&catalog)?,
        segments: segments.into_iter().map(|(name, bytes)| own(name, bytes)).collect(),
    };
    let backup = begin(repository, name, &mut manifest)?;
    pause_point("backup-begun");

    let send = |source: &dyn SegmentStore, file: &StoredFile| {
        copy_file(source, &file.name, file.bytes, repository.files.create(&file.object_name())?, is_stopped)
    };
    let (sent, reused): (Vec<_>, Vec<_>) =
        manifest.segments.into_iter().partition(|file| file.sent_by == backup.id);
    side_by_side(sent.iter().collect(), COPIES_AT_ONCE, |file| send(core.storage.store().as_ref(), file))?;
    send(&LocalStore::open(scratch.path().to_owned())?, &manifest.catalog)?;
    pause_point("backup-sent");
    finish(repository, &backup)?;
    Ok((sent, reused))
}

/// Decides who sends each file, and writes the manifest.
fn begin(repository: &Repository, name: &str, manifest: &mut Manifest) -> Result<BackupId> {
    for _ in 0..MAX_TRIES {
        let (backup, offered) = (BackupId::new(name), offered_files(repository)?);
        let mut lenders = Vec::new();
        manifest.catalog.sent_by.clone_from(&backup.id);
        for segment in &mut manifest.segments {
            let found = offered.get(&segment.name).filter(|(file, _)| file.bytes == segment.bytes);
            segment.sent_by.clone_from(found.map_or(&backup.id, |(file, _)| &file.sent_by));
            lenders.extend(found.map(|(_, lender)| lender));
        }
        pause_point("backup-planned");
        repository.begin(&backup, manifest)?;
        let remaining = repository.ids()?;
        if lenders.into_iter().all(|lender| remaining.contains(lender)) {
            return Ok(backup);
        }
        repository.delete_manifests([&backup])?;
    }
    bail!(Conflict, "the backups that it would share segments with keep being dropped")
}

/// The segments that are there, by name, each with a backup that keeps it there.
fn offered_files(repository: &Repository) -> Result<HashMap<String, (StoredFile, BackupId)>> {
    let sizes: HashMap<String, u64> = repository.files.sizes()?.into_iter().collect();
    let mut offered = HashMap::new();
    for backup in repository.ids()? {
        let manifest = match repository.manifest(&backup) {
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => None,
            manifest => manifest?,
        };
        let Some(manifest) = manifest else { continue };
        // An unfinished backup may name files of one that was dropped under it.
        let is_finished = repository.is_finished(&backup)?;
        for file in manifest.segments {
            if (is_finished || file.sent_by == backup.id)
                && sizes.get(&file.object_name()) == Some(&file.bytes)
            {
                offered.insert(file.name.clone(), (file, backup.clone()));
            }
        }
    }
    Ok(offered)
}

fn finish(repository: &Repository, backup: &BackupId) -> Result<()> {
    let name = &backup.name;
    let rivals =
        Vec::from_iter(repository.ids()?.into_iter().filter(|other| other.name == *name && other != backup));
    let (outcome, unneeded) = if !repository.finish(backup)? {
        (Err(exists_already(name)), vec![backup.clone()])
    } else if repository.ids()?.contains(backup) {
        // The tries that were cut off, and any that still runs, can never have the name now.
        (Ok(()), rivals)
    } else {
        repository.delete_marker(name)?;
        (Err(error!(Conflict, "the backup {name} was dropped while it was being made")), vec![backup.clone()])
    };
    if !unneeded.is_empty()
        && let Err(error) = repository.delete_manifests(&unneeded).and_then(|()| repository.sweep())
    {
        tracing::warn!("cannot delete what an unfinished backup {name} left: {error}");
    }
    outcome
}
