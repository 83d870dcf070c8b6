//! Routed rows in memory, and their flush to one segment.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat;
use quayside_catalog::{Extent, Segment, TableDef};
use quayside_types::{KeyModel, Result};

use crate::merge::fold;
use crate::segment::{MAX_GROUP_BYTES, MAX_GROUP_ROWS};
use crate::sort::sort;
use crate::{SegmentWriter, Slot, Storage};

/// Rows in the order that they were loaded.
#[derive(Default)]
pub struct Memtable {
    batches: Vec<RecordBatch>,
    slots: Vec<u32>,
    bytes: usize,
}

/// What one flush wrote: a rowset for each tablet that got rows.
#[derive(Clone, Debug)]
pub struct Run {
    pub segment: Arc<Segment>,
    pub rowsets: Vec<(Slot, Extent)>,
}

impl Memtable {
    /// `slots` holds each row's [`Slot`].
    pub fn push(&mut self, batch: RecordBatch, slots: &[u32]) {
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) + 128;
        // The sort needs about 24 bytes a row as well.
        self.bytes += batch.columns().iter().map(size).sum::<usize>() + 24 * slots.len();
        self.slots.extend_from_slice(slots);
        self.batches.push(batch);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Sorts by tablet and key, folds equal keys as `def` says, and writes a durable segment.
    pub fn flush(self, storage: &Storage, def: &TableDef) -> Result<Run> {
        let Self { batches, slots, bytes } = self;
        let mut pieces: Vec<Vec<ArrayRef>> = vec![Vec::new(); def.columns.len()];
        for batch in batches {
            pieces.iter_mut().zip(batch.columns()).for_each(|(pieces, piece)| pieces.push(piece.clone()));
        }
        // A column at a time, each freeing its pieces, so that memory never doubles.
        let columns: Vec<ArrayRef> = (pieces.into_iter())
            .map(|pieces| concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()))
            .collect::<Result<_, _>>()?;
        let slots = UInt32Array::from(slots);
        let keys = [&[Arc::new(slots.clone()) as ArrayRef], &columns[..def.key_count()]].concat();
        let sorted = sort(&keys, slots.len(), def.model != KeyModel::Duplicate)?;
        let slot_of = |group: usize| slots.value(sorted.group(group)[0] as usize);
        let group_rows = (MAX_GROUP_BYTES * slots.len() / bytes.max(1)).clamp(1, MAX_GROUP_ROWS);

        let mut writer = SegmentWriter::new(storage, def);
        let (mut start, mut rowsets) = (0, Vec::new());
        while start < sorted.groups() {
            let slot = slot_of(start);
            let (mut end, mut beyond) = (start + 1, sorted.groups());
            while end < beyond {
                let middle = end.midpoint(beyond);
                if slot_of(middle) == slot { end = middle + 1 } else { beyond = middle }
            }
            for first in (start..end).step_by(group_rows) {
                writer.write(&fold(def, &columns, &sorted, first..end.min(first + group_rows))?)?;
            }
            rowsets.extend(writer.end_rowset()?.map(|extent| (Slot(slot), extent)));
            start = end;
        }
        drop(columns);
        Ok(Run { segment: writer.finish()?, rowsets })
    }
}
