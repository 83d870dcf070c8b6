//! What a dry run keeps in place of a commit: its first rows, and segments in a scratch folder.
//!
//! It needs the segments only for the checks that meet the table's rows: overflow of a SUM, and a partial update of a
//! missing key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch};
use parking_lot::Mutex;
use quayside_storage::{LocalStore, SegmentSink, SegmentStore, Storage};
use quayside_types::format::Formatter;
use quayside_types::{Result, TableId};
use tempfile::TempDir;

use super::target::Target;
use crate::core::Core;

const PREFIX: &str = "rehearsal-";
/// How many rows of each table, and how many rejects, a dry run shows.
pub(crate) const SHOWN: usize = 20;

/// Each column's name and value. `None` is NULL.
pub type PreviewRow = Vec<(String, Option<String>)>;

pub(crate) struct DryRun {
    /// The first rows that reached each writer.
    first_rows: Mutex<BTreeMap<TableId, BTreeMap<usize, Vec<PreviewRow>>>>,
    pub(crate) storage: Arc<Storage>,
}

impl DryRun {
    pub(crate) fn new(core: &Core) -> Result<Self> {
        Ok(Self { first_rows: Mutex::default(), storage: scratch_storage(core)? })
    }

    pub(crate) fn offer(&self, target: &Target, position: usize, batch: &RecordBatch) -> Result<()> {
        let (mut tables, columns) = (self.first_rows.lock(), &target.table.def.columns);
        let rows = tables.entry(target.table.id).or_default().entry(position).or_default();
        for row in (0..batch.num_rows()).take(SHOWN - rows.len()) {
            let stated = target.is_patch().then(|| batch.column(columns.len()).as_binary::<i32>().value(row));
            let mut values = Vec::new();
            for (index, column) in columns.iter().enumerate() {
                let value = Formatter::new(batch.column(index), &column.column_type)?.text(row);
                let says_nothing = column.hidden && matches!(value.as_deref(), None | Some("0"));
                if !says_nothing
                    && (column.key || stated.is_none_or(|stated| stated[index / 8] >> (index % 8) & 1 == 1))
                {
                    values.push((column.name.clone(), value));
                }
            }
            rows.push(values);
        }
        Ok(())
    }

    pub(crate) fn preview(&self) -> Vec<PreviewRow> {
        self.first_rows
            .lock()
            .values()
            .flat_map(|writers| writers.values().flatten().take(SHOWN))
            .cloned()
            .collect()
    }
}

/// Reads the tables' segments, and can change only its own.
#[derive(Debug)]
struct Overlay {
    real: Arc<dyn SegmentStore>,
    own: LocalStore,
    _folder: TempDir,
}

impl SegmentStore for Overlay {
    fn create(&self, name: &str) -> Result<Box<dyn SegmentSink>> {
        self.own.create(name)
    }

    fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if name.starts_with(PREFIX) { self.own.read(name, ranges) } else { self.real.read(name, ranges) }
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.own.delete(name)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.own.list()
    }
}

fn scratch_storage(core: &Core) -> Result<Arc<Storage>> {
    let folder = TempDir::new_in(&core.scratch)?;
    let (real, own) = (Arc::clone(core.storage.store()), LocalStore::open(folder.path().to_owned())?);
    Ok(Storage::with_prefix(
        Arc::new(Overlay { real, own, _folder: folder }),
        core.storage.workspace(),
        PREFIX.to_owned(),
    ))
}
