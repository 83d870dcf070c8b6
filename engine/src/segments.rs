//! Where a data directory's segments are: in it, or in a folder of an object store.
//!
//! A directory that keeps them elsewhere says so in a marker, whose token is also the name of an object
//! there. A backup has no marker, so a restored copy can never delete what the original still needs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use quayside_storage::{BucketLocation, BucketStore, LocalStore, ReadCache, SegmentStore};
use quayside_types::{Result, bail};

use crate::directory;
use crate::directory::SEGMENTS;
use crate::settings::Settings;

const MARKER: &str = "STORAGE";
/// The marker, until every segment has been moved.
const MOVING: &str = "STORAGE.moving";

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
pub(crate) fn open(directory: &Path, settings: &Settings) -> Result<Arc<dyn SegmentStore>> {
    match bucket_location(settings) {
        Some(bucket_location) => {
            let cache = ReadCache::new(directory, settings.storage_cache_bytes)?;
            Ok(Arc::new(
                BucketStore::for_coordinator(&bucket_location, cache)
                    .map_err(|error| error.about("storage_uri"))?,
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
    Ok(format!("OWNER-{}", fs::read_to_string(marker)?.lines().next().unwrap_or_default()))
}

/// Checks that the store is this directory's. An empty one becomes so, and gets the directory's segments.
pub(crate) fn claim(directory: &Path, store: &dyn SegmentStore) -> Result<()> {
    let (marker, moving, names) = (directory.join(MARKER), directory.join(MOVING), store.list()?);
    let local = || fs::read_dir(directory.join(SEGMENTS));
    if !is_remote(directory) {
        if names.is_empty() {
            let mut file = File::create(&moving)?;
            writeln!(file, "{}\n{store:?}", uuid::Uuid::new_v4())?;
            file.sync_all()?;
            directory::sync(directory)?;
            store.create(&owner(&moving)?)?.finish()?;
        } else if !owner(&moving).is_ok_and(|owner| names.contains(&owner)) {
            bail!(
                Conflict,
                "{store:?} holds files of another data directory: give storage_uri an empty folder"
            );
        }
        for entry in local()? {
            let entry = entry?;
            let (mut file, mut sink, mut piece) =
                (File::open(entry.path())?, store.create(&entry.file_name().to_string_lossy())?, Vec::new());
            while (&mut file).take(8 << 20).read_to_end(&mut piece)? > 0 {
                sink.append(&piece)?;
                piece.clear();
            }
            sink.finish()?;
        }
        fs::rename(&moving, &marker)?;
        directory::sync(directory)?;
    } else if !names.contains(&owner(&marker)?) {
        bail!(Conflict, "{store:?} does not hold this directory's segments: check storage_uri");
    }
    local()?.try_for_each(|entry| Ok(fs::remove_file(entry?.path())?))
}
