//! Verifies a data directory that no server has open.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use quayside_catalog::{Catalog, Clock};
use quayside_storage::Workspace;
use quayside_storage::{BlockCache, Storage};
use quayside_types::{Result, bail};

use crate::directory::CATALOG_FILE;
use crate::settings::Settings;
use crate::{directory, leadership, segments};

#[derive(Debug, Default)]
pub struct CheckReport {
    pub segments: usize,
    pub bytes: u64,
    /// Files that an interrupted load left. They do no harm, and the next start deletes them.
    pub strays: usize,
    /// Each names a file. There are none if the directory is sound.
    pub faults: Vec<String>,
}

/// Reads the catalog and every segment against their checksums and each other. It blocks.
///
/// `settings` matter only to a directory that keeps its segments at `storage_uri`.
pub fn check(directory: &Path, settings: &Settings) -> Result<CheckReport> {
    if !directory.join(CATALOG_FILE).is_file() {
        bail!(Invalid, "{} is not a data directory: it has no {CATALOG_FILE}", directory.display());
    }
    let _lock = directory::lock(directory).map_err(|error| error.about(directory.display()))?;
    let local = Settings::default();
    let settings = if segments::is_remote(directory) { settings } else { &local };
    let log = leadership::log(directory, settings)?;
    let store = segments::open(directory, settings, log.as_ref())?;
    if let Some(log) = &log {
        segments::check_owner(directory, store.as_ref())?;
        directory::prepare(directory)?;
        leadership::catch_up(directory, log)?;
    }
    let storage = Storage::new(
        store,
        &Workspace { blocks: BlockCache::new(0), scratch: directory.join(directory::SCRATCH) },
    );
    let catalog = Catalog::open(
        &directory.join(CATALOG_FILE),
        Duration::MAX,
        u64::MAX,
        storage.reclaim(),
        &Clock::default(),
        None,
    )?;
    let state = catalog.state();
    let mut report = CheckReport {
        faults: catalog.faults()?,
        strays: storage.strays(catalog.store_id(), &state)?.len(),
        ..CheckReport::default()
    };

    let mut verdicts = BTreeMap::new();
    for file in state.segments().map(|segment| &segment.file) {
        verdicts.entry(&file.name).or_insert_with(|| {
            report.bytes += file.bytes;
            storage.verify(file)
        });
    }
    report.segments = verdicts.len();
    for table in state.tables.values() {
        for rowset in table.partitions.iter().flat_map(|partition| partition.rowsets()) {
            let name = &rowset.segment.file.name;
            let fault = match verdicts.remove(name) {
                Some(Err(error)) => error.to_string(),
                _ if storage.stored_rows(rowset).is_ok_and(|rows| rows != rowset.extent.rows) => {
                    format!("segment {name} does not have the rows that the catalog counts")
                }
                _ => continue,
            };
            report.faults.push(format!(
                "table {}.{}: {fault}",
                state.database_name(table.database),
                table.name
            ));
        }
    }
    report.faults.extend(
        verdicts.into_values().filter_map(Result::err).map(|error| format!("a prepared load: {error}")),
    );
    Ok(report)
}
