//! Where a data directory's segments are: in it, or in a folder of an object store.
//!
//! A directory that keeps them elsewhere says so in a marker, whose token is also the name of an object
//! there. Its standbys have the same token. A backup has no marker, so a restored copy can never delete what the original still needs.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use quayside_catalog::Log;
use quayside_storage::{BucketLocation, BucketStore, LocalStore, ReadCache, SegmentStore};
use quayside_types::{Result, bail, error};

use crate::directory;
use crate::directory::SEGMENTS;
use crate::settings::Settings;

const MARKER: &str = "STORAGE";
/// The marker, until every segment has been moved.
const MOVING: &str = "STORAGE.moving";
/// With the token, the name of the object.
const OWNER: &str = "OWNER-";

pub(crate) fn is_remote(directory: &Path) -> bool {
    directory.join(MARKER).exists()
}

pub(crate) fn bucket_location(settings: &Settings) -> Option<BucketLocation> {
    let properties = [
        ("s3.endpoint", &settings.storage_endpoint),
        ("s3.region", &settings.storage_region),
        ("s3.access_key", &settings.storage_access_key.0),
        ("s3.secret_key", &settings.storage_secret_key.0),
        ("s3.credentials_provider_type", &settings.storage_credentials_provider_type),
    ];
    let (uri, properties) = (settings.storage_uri.clone(), properties.into_iter().collect());
    (!uri.is_empty()).then_some(BucketLocation { uri, properties })
}

/// Nothing is contacted yet.
pub(crate) fn open(
    directory: &Path,
    settings: &Settings,
    log: Option<&Arc<Log>>,
) -> Result<Arc<dyn SegmentStore>> {
    match bucket_location(settings).zip(log) {
        Some((bucket_location, log)) => {
            let cache = ReadCache::new(directory, settings.storage_cache_bytes)?;
            Ok(Arc::new(
                BucketStore::for_coordinator(&bucket_location, cache)
                    .map_err(|error| error.about("storage_uri"))?
                    .under(log.lease()),
            ))
        }
        None if is_remote(directory) => {
            let marker = fs::read_to_string(directory.join(MARKER))?;
            bail!(
                Invalid,
                "its segments are in {}: set storage_uri and its keys",
                marker.lines().nth(1).unwrap_or("an object store")
            )
        }
        None => Ok(Arc::new(LocalStore::open(directory.join(SEGMENTS))?)),
    }
}

fn owner(marker: &Path) -> Result<String> {
    Ok(format!("{OWNER}{}", fs::read_to_string(marker)?.lines().next().unwrap_or_default()))
}

fn begin_marker(directory: &Path, token: impl std::fmt::Display, store: &dyn SegmentStore) -> Result<()> {
    let mut file = File::create(directory.join(MOVING))?;
    writeln!(file, "{token}\n{store:?}")?;
    file.sync_all()?;
    directory::sync(directory)
}

fn finish_marker(directory: &Path) -> Result<()> {
    fs::rename(directory.join(MOVING), directory.join(MARKER))?;
    directory::sync(directory)
}

fn taken(store: &dyn SegmentStore) -> quayside_types::Error {
    error!(
        Conflict,
        "{store:?} holds files of another data directory: give storage_uri an empty folder, or use --standby on an \
         empty directory to follow or take over that one"
    )
}

/// Checks that the store is this directory's.
pub(crate) fn check_owner(directory: &Path, store: &dyn SegmentStore) -> Result<()> {
    if !is_remote(directory) {
        return Err(taken(store));
    }
    if !store.list()?.contains(&owner(&directory.join(MARKER))?) {
        bail!(Conflict, "{store:?} does not hold this directory's segments: check storage_uri");
    }
    Ok(())
}

/// Makes an empty directory one of the store's owners.
pub(crate) fn share(directory: &Path, store: &dyn SegmentStore) -> Result<()> {
    let names = store.list()?;
    let token = names.iter().find_map(|name| name.strip_prefix(OWNER));
    begin_marker(
        directory,
        token.ok_or_else(|| error!(Corrupt, "{store:?} has lost its {OWNER} object"))?,
        store,
    )?;
    finish_marker(directory)
}

/// Checks that the store is this directory's. An empty one becomes so, and gets the directory's segments.
pub(crate) fn claim(directory: &Path, store: &dyn SegmentStore) -> Result<()> {
    let local = || fs::read_dir(directory.join(SEGMENTS));
    if is_remote(directory) {
        check_owner(directory, store)?;
    } else {
        let moving = directory.join(MOVING);
        if store.list()?.is_empty() {
            begin_marker(directory, uuid::Uuid::new_v4(), store)?;
            store.create(&owner(&moving)?)?.finish()?;
        }
        // Two directories may have found it empty at once.
        let owners = store.list()?.into_iter().filter(|name| name.starts_with(OWNER));
        if !owner(&moving).is_ok_and(|own| owners.eq([own])) {
            return Err(taken(store));
        }
        for entry in local()? {
            let entry = entry?;
            quayside_storage::fill(
                store.create(&entry.file_name().to_string_lossy())?,
                File::open(entry.path())?,
            )?;
        }
        finish_marker(directory)?;
    }
    local()?.try_for_each(|entry| Ok(fs::remove_file(entry?.path())?))
}
