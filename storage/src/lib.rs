//! The tablet store.
//!
//! A load [routes](Router) rows to tablets and gathers them in a [`Memtable`]. A flush sorts them by
//! tablet and key and writes one immutable Parquet *segment*, in which each tablet's rows are a
//! *rowset*. Rowsets count only once the catalog names them. Reading a keyed tablet, compacting it and
//! flushing to it all fold equal keys with the same code, in `merge`.
//!
//! Everything here blocks, so callers run it off the async runtime.

mod bucket;
mod cache;
pub mod checked_line;
pub mod compaction;
mod delete_vectors;
mod gather;
mod in_memory;
mod lookup;
mod memtable;
mod merge;
mod partition_key;
mod patch;
mod route;
mod scan;
mod segment;
mod side_by_side;
mod sort;
mod spill;
mod store;
mod sums;
mod uncommitted;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
pub use bucket::buckets;
pub use delete_vectors::DeleteVectors;
pub use in_memory::from_memory;
pub use memtable::{Encoded, Memtable, Run};
pub use partition_key::{PartitionKeys, auto_partition};
pub use patch::{Erasures, NewKeys, TabletPatches, staged_def};
use quayside_catalog::{Catalog, Column, Reclaim, Segment, SegmentFile, State};
use quayside_types::{ColumnId, ColumnType, Result, RowsetId, bail, pause_point};
pub use route::{Destination, MAX_BUCKETS, MAX_PARTITIONS, Router, Slot, check_partition_count};
pub use scan::{ReadMode, TabletScan};
pub use segment::{
    Allowance, BLOCK_ROWS, BlockCache, Blocks, RowGroup, SegmentWriter, Survey, position_columns,
};
pub use side_by_side::side_by_side;
pub use store::{
    BucketFolder, BucketLocation, BucketLog, BucketStore, LocalStore, ReadCache, SegmentSink, SegmentStore,
    copy_file, fill,
};
pub use sums::{SAFE_FILL, fill_of_rows};

use crate::cache::Cache;

/// The least memory that footers have, and that delete vectors have.
const MIN_CACHE_BYTES: usize = 16 << 20;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The memory and disk that every [`Storage`] of a process shares.
#[derive(Clone)]
pub struct Workspace {
    pub blocks: Arc<BlockCache>,
    /// A folder for short-lived files.
    pub scratch: PathBuf,
}

pub struct Storage {
    store: Arc<dyn SegmentStore>,
    reclaim: Reclaim,
    /// What the names of new segments start with.
    prefix: String,
    footers: Arc<Cache<String, segment::Footer>>,
    /// By the rowsets that their tablet has.
    delete_vectors: Cache<Vec<RowsetId>, DeleteVectors>,
    workspace: Workspace,
}

impl Storage {
    pub fn new(store: Arc<dyn SegmentStore>, workspace: &Workspace) -> Arc<Self> {
        Self::with_prefix(store, workspace, String::new())
    }

    pub fn with_prefix(store: Arc<dyn SegmentStore>, workspace: &Workspace, prefix: String) -> Arc<Self> {
        let storage = Self { prefix, ..Self::borrowing(store, workspace) };
        let (store, footers, blocks) =
            (Arc::clone(&storage.store), Arc::clone(&storage.footers), Arc::clone(&workspace.blocks));
        let reclaim: Reclaim = Arc::new(move |name| {
            pause_point("segment-unneeded");
            if let Some(footer) = footers.remove(&name.to_owned()) {
                footer.forget_blocks(&blocks);
            }
            if let Err(error) = store.delete(name) {
                tracing::warn!("cannot delete segment {name} now; the next start will: {error}");
            }
        });
        Arc::new(Self { reclaim, ..storage })
    }

    /// For segments that another process owns. They stay, in the store and in the caches, when their handles go.
    pub fn borrowing(store: Arc<dyn SegmentStore>, workspace: &Workspace) -> Self {
        let bytes = MIN_CACHE_BYTES.max(workspace.blocks.capacity() / 16);
        Self {
            store,
            reclaim: Arc::new(|_| {}),
            prefix: String::new(),
            footers: Arc::new(Cache::new(bytes)),
            delete_vectors: Cache::new(bytes),
            workspace: workspace.clone(),
        }
    }

    pub fn blocks(&self) -> &Arc<BlockCache> {
        &self.workspace.blocks
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn store(&self) -> &Arc<dyn SegmentStore> {
        &self.store
    }

    pub fn reclaim(&self) -> &Reclaim {
        &self.reclaim
    }

    /// Takes charge of a written file: it is deleted with the handle unless a commit has named it.
    pub fn adopt(&self, file: SegmentFile) -> Arc<Segment> {
        Segment::new(file, &self.reclaim)
    }

    /// Checks that the store belongs to this catalog, then deletes the files that a crash left unnamed.
    /// No load may be running.
    pub fn recover(&self, catalog: &Catalog) -> Result<()> {
        let (store_id, state, names) = (catalog.store_id(), &catalog.state(), self.store.list()?);
        let is_stamped = names.contains(&stamp(store_id));
        let strays = self.strays_among(names, store_id, state)?;
        if !is_stamped {
            self.store.create(&stamp(store_id))?.finish()?;
        }
        pause_point("recovery-sweep");
        if !strays.is_empty() {
            futures::executor::block_on(catalog.fence())?;
        }
        strays.iter().try_for_each(|name| self.store.delete(name))
    }

    /// The segments that `state` does not name.
    pub fn strays(&self, store_id: &str, state: &State) -> Result<Vec<String>> {
        self.strays_among(self.store.list()?, store_id, state)
    }

    fn strays_among(&self, mut names: Vec<String>, store_id: &str, state: &State) -> Result<Vec<String>> {
        let is_ours = names.contains(&stamp(store_id));
        names.retain(|name| name.ends_with(segment::SUFFIX));
        if !is_ours && !names.is_empty() {
            bail!(
                Corrupt,
                "the segments in {:?} belong to another catalog; restore both from one backup",
                self.store
            );
        }
        let named: HashSet<&String> = state.segments().map(|segment| &segment.file.name).collect();
        names.retain(|name| !named.contains(name));
        Ok(names)
    }

    /// Copies the state's segments, so that `target` is a store for a copy of its catalog.
    pub fn copy_to(
        &self,
        target: &dyn SegmentStore,
        store_id: &str,
        state: &State,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<()> {
        target.create(&stamp(store_id))?.finish()?;
        let mut copied = HashSet::new();
        for SegmentFile { name, bytes, .. } in
            state.segments().map(|segment| &segment.file).filter(|file| copied.insert(&file.name))
        {
            copy_file(self.store.as_ref(), name, *bytes, target.create(name)?, is_stopped)?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.store.fmt(f)
    }
}

/// Wraps arrays as a batch of nullable, unnamed columns, which is how rows travel inside the store.
pub fn batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<Field> =
        columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// The name of the empty file that ties a store to its catalog.
pub fn stamp(store_id: &str) -> String {
    format!("STORE-{store_id}")
}

fn bytes_of(batch: &RecordBatch) -> usize {
    quayside_types::size::of_batch(batch) + 128 * batch.num_columns()
}

/// A column that the store makes up for its own use. A table's ids start at 1.
fn internal_column(id: i64, name: &str, column_type: ColumnType) -> Column {
    Column {
        id: ColumnId(id),
        name: name.to_owned(),
        column_type,
        nullable: false,
        key: false,
        hidden: true,
        aggregation: None,
        default: None,
        backfill: None,
        auto_increment: None,
        on_update_now: false,
        old_type: None,
        generated: None,
        comment: String::new(),
    }
}
