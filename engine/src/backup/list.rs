//! What `SHOW BACKUPS` says of each backup in a folder.

use std::collections::{BTreeSet, HashMap};

use quayside_types::{ErrorKind, Result};

use super::repository::{Manifest, Repository};

pub(crate) struct BackupSummary {
    pub(crate) name: String,
    pub(crate) state: &'static str,
    /// `None` if it has no manifest that can be read.
    pub(crate) contents: Option<BackupContents>,
}

#[derive(Clone, Copy)]
pub(crate) struct BackupContents {
    pub(crate) taken_at: i64,
    pub(crate) segments: usize,
    pub(crate) bytes: u64,
    /// Those that no other backup needs.
    pub(crate) unshared_bytes: u64,
}

/// Oldest first.
pub(super) fn run(repository: &Repository) -> Result<Vec<BackupSummary>> {
    let mut finished = BTreeSet::new();
    for name in repository.marked_names()? {
        finished.extend(repository.marked(&name)?);
    }
    let mut found = Vec::new();
    for backup in repository.ids()?.union(&finished) {
        let (state, manifest) = match repository.manifest(backup) {
            Ok(Some(manifest)) if finished.contains(backup) => ("FINISHED", Some(manifest)),
            Ok(manifest) => ("INCOMPLETE", manifest),
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                ("UNREADABLE", None)
            }
            Err(error) => return Err(error),
        };
        found.push((backup.name.clone(), state, manifest));
    }
    let mut users: HashMap<String, usize> = HashMap::new();
    for file in found.iter().filter_map(|(.., manifest)| manifest.as_ref()).flat_map(Manifest::files) {
        *users.entry(file.object_name()).or_default() += 1;
    }
    let contents = |manifest: Manifest| BackupContents {
        taken_at: manifest.taken_at,
        segments: manifest.segments.len(),
        bytes: manifest.files().map(|file| file.bytes).sum(),
        unshared_bytes: manifest
            .files()
            .filter(|file| users[&file.object_name()] == 1)
            .map(|file| file.bytes)
            .sum(),
    };
    let summaries = found.into_iter().map(|(name, state, manifest)| BackupSummary {
        name,
        state,
        contents: manifest.map(contents),
    });
    let mut summaries = Vec::from_iter(summaries);
    summaries.sort_by_key(|summary| summary.contents.map(|contents| contents.taken_at));
    Ok(summaries)
}
