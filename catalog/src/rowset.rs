use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use quayside_types::RowsetId;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// Deletes the segment file with this name.
pub type Reclaim = Arc<dyn Fn(&str) + Send + Sync>;

/// One tablet's rows from one flush or compaction, sorted by key.
#[derive(Clone, Debug)]
pub struct Rowset {
    /// Changes whenever the rows do, so it can key a cache.
    pub id: RowsetId,
    /// A row replaces those with a lower (version, run). One load's flushes are the runs of one version.
    pub version: i64,
    pub run: i64,
    pub segment: Arc<Segment>,
    pub extent: Extent,
    /// Positions within the rowset of the rows that DELETE removed.
    pub deleted: Option<Arc<RoaringBitmap>>,
}

/// Where in its segment a rowset lies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub row_groups: Range<usize>,
    /// Where it starts in its first row group. Small rowsets share one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub first_row: u32,
    /// A large merge is cut into rowsets of one version and run, which are numbered in the order of their keys.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub piece: u32,
    pub rows: u64,
    pub bytes: u64,
    /// Rows with the delete sign.
    pub tombstones: u64,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// A rowset's segment, first row group and first row. Unlike its id, a DELETE leaves it unchanged, and it is known
/// before the rowset commits.
pub type Location = (String, usize, u32);

/// A tablet's rowsets, with the pieces of one merge taken together. Each run is sorted by key.
pub fn sorted_runs(rowsets: &[Arc<Rowset>]) -> impl Iterator<Item = &[Arc<Rowset>]> + Clone {
    rowsets.chunk_by(|a, b| b.extent.piece > 0 && (a.version, a.run) == (b.version, b.run))
}

impl Rowset {
    pub fn location(&self) -> Location {
        (self.segment.file.name.clone(), self.extent.row_groups.start, self.extent.first_row)
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deleted.as_ref().map_or(0, |deleted| deleted.len())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentFile {
    pub name: String,
    pub bytes: u64,
    /// The length and CRC-32 of the Parquet footer, which holds the checksums of everything else.
    pub footer_bytes: u64,
    pub footer_checksum: u32,
}

/// Keeps a segment file alive. When the last holder lets go and no stored rowset names the file, it is
/// deleted. So a failed load cleans up by being dropped, and a query outlives compaction.
pub struct Segment {
    pub file: SegmentFile,
    stored_rowsets: AtomicIsize,
    reclaim: Reclaim,
}

impl Segment {
    pub fn new(file: SegmentFile, reclaim: &Reclaim) -> Arc<Self> {
        Arc::new(Self { file, stored_rowsets: AtomicIsize::new(0), reclaim: Arc::clone(reclaim) })
    }

    pub(crate) fn count_stored_rowsets(&self, change: isize) {
        self.stored_rowsets.fetch_add(change, Ordering::SeqCst);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if *self.stored_rowsets.get_mut() == 0 {
            (self.reclaim)(&self.file.name);
        }
    }
}

impl std::fmt::Debug for Segment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.file.name)
    }
}
