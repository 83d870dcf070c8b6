//! Rewrites neighbouring rowsets of a tablet as one sorted run. Only neighbours, because order decides who wins.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int8Type;
use quayside_catalog::{Column, DELETE_SIGN, Extent, Rowset, Segment, Table, TableDef, sorted_runs};
use quayside_types::{KeyModel, Result, bail, pause_point};

use crate::scan::without_tombstones;
use crate::{Run, SegmentWriter, Slot, Storage, TabletScan, batch};

const MIN_RUNS: usize = 6;
/// Each input keeps a row group in memory.
pub const MAX_RUNS: usize = 32;
/// Smaller runs count as this large: their cost is their number, not their size.
const SMALL_BYTES: u64 = 64 << 10;
/// A Duplicate tablet gains little from runs larger than this.
const LARGE_BYTES: u64 = 512 << 20;
/// Past either of these, a merge goes on in a new segment. Row positions are 32 bits.
const MAX_SEGMENT_BYTES: u64 = 256 << 20;
const MAX_SEGMENT_ROWS: u64 = 1 << 30;

/// A sorted run, and which of its tablet's rowsets it is.
struct RunSize {
    rowsets: Range<usize>,
    rows: u64,
    deleted: u64,
    bytes: u64,
}

fn run_sizes(rowsets: &[Arc<Rowset>]) -> Vec<RunSize> {
    let mut end = 0;
    let size = |pieces: &[Arc<Rowset>]| {
        end += pieces.len();
        let sum = |part: fn(&Rowset) -> u64| pieces.iter().map(|piece| part(piece)).sum();
        RunSize {
            rowsets: end - pieces.len()..end,
            rows: sum(|piece| piece.extent.rows),
            deleted: sum(Rowset::deleted_rows),
            bytes: sum(|piece| piece.extent.bytes),
        }
    };
    sorted_runs(rowsets).map(size).collect()
}

/// The rowsets worth merging now, if any.
///
/// Write amplification is bounded because no run is rewritten for little gain. Either the others in
/// its merge are at least as large as it is, so each byte moves once per doubling; or a quarter of its
/// rows may be dead.
pub fn pick(model: KeyModel, rowsets: &[Arc<Rowset>]) -> Option<Range<usize>> {
    let runs = run_sizes(rowsets);
    if let [base, newer @ ..] = &runs[..]
        && model != KeyModel::Duplicate
        && runs.len() <= MAX_RUNS
        && runs.iter().map(|run| run.bytes).sum::<u64>() > SMALL_BYTES
        && newer.iter().map(|run| run.rows).sum::<u64>() * 4 >= base.rows
    {
        return Some(0..rowsets.len());
    }
    let mut best = 0..0;
    for start in 0..runs.len() {
        let (mut total, mut largest) = (0, 0);
        for (end, run) in (start + 1..).zip(runs[start..].iter().take(MAX_RUNS)) {
            let bytes = run.bytes.max(SMALL_BYTES);
            (total, largest) = (total + bytes, bytes.max(largest));
            if model == KeyModel::Duplicate && total > LARGE_BYTES {
                break;
            }
            if end - start > best.len() && largest <= total - largest {
                best = start..end;
            }
        }
    }
    if best.len() >= MIN_RUNS {
        return Some(runs[best.start].rowsets.start..runs[best.end - 1].rowsets.end);
    }
    runs.into_iter().find(|run| run.deleted * 4 >= run.rows).map(|run| run.rowsets)
}

/// The last [`MAX_RUNS`] runs of these rowsets, if there are several.
pub fn pick_latest(rowsets: &[Arc<Rowset>]) -> Option<Range<usize>> {
    let runs = run_sizes(rowsets);
    (runs.len() > 1).then(|| runs[runs.len().saturating_sub(MAX_RUNS)].rowsets.start..rowsets.len())
}

/// The first run that has a rowset for which `is_chosen` holds.
pub fn pick_run(rowsets: &[Arc<Rowset>], is_chosen: impl Fn(&Rowset) -> bool) -> Option<Range<usize>> {
    let first = rowsets.iter().position(|rowset| is_chosen(rowset))?;
    run_sizes(rowsets).into_iter().map(|run| run.rowsets).find(|run| run.contains(&first))
}

/// Segments that hold rowsets which are gone, such as those of a partition that was dropped. Rewriting the rest of
/// their rowsets frees the space.
pub struct SparseSegments(HashSet<String>);

impl SparseSegments {
    /// Those that are at least a quarter dead, by an amount worth a rewrite.
    pub fn worth_rewriting(table: &Table) -> Self {
        Self::find(table, |dead, all| dead > SMALL_BYTES && dead * 4 >= all)
    }

    pub fn all(table: &Table) -> Self {
        Self::find(table, |dead, _| dead > 0)
    }

    fn find(table: &Table, is_sparse: impl Fn(u64, u64) -> bool) -> Self {
        // The bytes in use, or `None` if the recycle bin has some, which keeps the file whatever is rewritten.
        let mut used: HashMap<*const Segment, (&Segment, Option<u64>)> = HashMap::new();
        for partition in &table.partitions {
            for rowset in partition.rowsets() {
                let (_, bytes) =
                    used.entry(Arc::as_ptr(&rowset.segment)).or_insert((&rowset.segment, Some(0)));
                *bytes =
                    bytes.filter(|_| partition.dropped_at.is_none()).map(|bytes| bytes + rowset.extent.bytes);
            }
        }
        let sparse = used.into_values().filter(|(Segment { file, .. }, used)| {
            let all = file.bytes - file.footer_bytes;
            used.is_some_and(|used| is_sparse(all.saturating_sub(used), all))
        });
        Self(sparse.map(|(segment, _)| segment.file.name.clone()).collect())
    }

    pub fn hold(&self, rowset: &Rowset) -> bool {
        self.0.contains(&rowset.segment.file.name)
    }
}

/// Neighbouring rowsets of one tablet.
pub struct MergeInput {
    pub rowsets: Vec<Arc<Rowset>>,
    /// Whether the tablet has none before them.
    pub are_oldest: bool,
}

/// The pieces that a merge wrote, in order. There are none if no row was left.
pub type Merged = Vec<(Arc<Segment>, Extent)>;

/// What [`Storage::compact`] wrote for each of its `inputs`.
pub fn merged_by_input(written: Vec<Run>, inputs: usize) -> Vec<Merged> {
    let mut merged = vec![Merged::new(); inputs];
    for Run { segment, rowsets } in written {
        for (Slot(number), extent) in rowsets {
            let pieces = &mut merged[number as usize];
            pieces.push((Arc::clone(&segment), Extent { piece: pieces.len() as u32, ..extent }));
        }
    }
    merged
}

impl Storage {
    /// Merges each input into new segments of `output`, with the input's index as its slot. The inputs share a
    /// segment, and so a sync. Gives up once `stop` says so.
    pub fn compact(
        self: &Arc<Self>,
        def: &TableDef,
        inputs: &[MergeInput],
        output: &Self,
        stop: &dyn Fn() -> bool,
    ) -> Result<Vec<Run>> {
        let mut def = def.clone();
        // The merged rowset has one version, so each row's own must be written down.
        def.columns.extend((def.model == KeyModel::Unique).then(Column::version));
        let (mut writer, mut rows, mut written) = (SegmentWriter::new(output, &def)?, 0, Vec::new());
        for (number, input) in (0..).zip(inputs) {
            // A tombstone must outlive any older row for its key, and any late row with a lower sequence.
            let drops_tombstones = input.are_oldest && def.sequence.is_none();
            for batch in self.merged(def.clone(), &TabletScan::whole(&input.rowsets)) {
                if stop() {
                    bail!(Conflict, "compaction was stopped");
                }
                if writer.written() >= MAX_SEGMENT_BYTES || rows >= MAX_SEGMENT_ROWS {
                    written
                        .extend(std::mem::replace(&mut writer, SegmentWriter::new(output, &def)?).finish()?);
                    rows = 0;
                }
                let batch = if drops_tombstones {
                    without_tombstones(&def, batch?)?
                } else {
                    bare_tombstones(&def, batch?)?
                };
                rows += batch.num_rows() as u64;
                writer.write(Slot(number), &batch)?;
            }
        }
        pause_point("compaction-merged");
        written.extend(writer.finish()?);
        Ok(written)
    }
}

/// Leaves each tombstone only what it needs in order to win: its key, sequence and version.
fn bare_tombstones(def: &TableDef, rows: RecordBatch) -> Result<RecordBatch> {
    let Some(sign) = def.find(DELETE_SIGN) else { return Ok(rows) };
    let is_live = BooleanArray::from_unary(rows.column(sign).as_primitive::<Int8Type>(), |sign| sign == 0);
    if is_live.true_count() == rows.num_rows() {
        return Ok(rows);
    }
    let live = UInt32Array::new((0..rows.num_rows() as u32).collect(), Some(is_live.values().clone().into()));
    let bare = |(column, values): (&Column, &ArrayRef)| match def.tombstones_keep(column) {
        true => Ok(Arc::clone(values)),
        false => take(values, &live, None),
    };
    batch(def.columns.iter().zip(rows.columns()).map(bare).collect::<Result<_, _>>()?, rows.num_rows())
}
