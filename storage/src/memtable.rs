//! Routed rows in memory, and their flush to one segment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};

use quayside_catalog::{Extent, Segment, TableDef};
use quayside_types::{KeyModel, Result, error};

use crate::merge::Folding;
use crate::segment::{BLOCK_ROWS, EncodedGroup, MAX_GROUP_BYTES, MAX_GROUP_ROWS, MAX_SHARED_BYTES};
use crate::sort::sort;
use crate::{SegmentWriter, Slot, Storage, bytes_of};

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
        // The sort needs about 24 bytes a row as well.
        self.bytes += bytes_of(&batch) + 24 * slots.len();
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
        let mut writer = SegmentWriter::new(storage, def)?;
        let mut joined: Vec<Option<ArrayRef>> = vec![None; def.columns.len()];
        let mut join =
            |writer: &SegmentWriter, column: usize| writer.join(column, &std::mem::take(&mut pieces[column]));
        for column in (0..def.columns.len())
            .filter(|&column| def.columns[column].key || Some(column) == def.sequence_column())
        {
            joined[column] = Some(join(&writer, column)?);
        }
        let slots = UInt32Array::from(slots);
        let keys = std::iter::once(Arc::new(slots.clone()) as ArrayRef)
            .chain(joined[..def.key_count()].iter().flatten().cloned());
        let sorted = sort(&keys.collect::<Vec<_>>(), slots.len(), def.model != KeyModel::Duplicate)?;
        let folding =
            Folding::new(&sorted, def.sequence_column().and_then(|column| joined[column].as_ref()))?;

        let slot_of = |group: usize| Slot(slots.value(sorted.group(group)[0] as usize));
        let rows_in = |size: usize| size * slots.len() / bytes.max(1);
        let most_rows = rows_in(MAX_GROUP_BYTES).clamp(1, MAX_GROUP_ROWS);
        let (mut groups, mut start) = (Vec::<(Range<usize>, Vec<(Slot, usize)>, EncodedGroup)>::new(), 0);
        while start < sorted.groups() {
            let (mut end, mut beyond) = (start + 1, sorted.groups().min(start + most_rows));
            while end < beyond {
                let middle = end.midpoint(beyond);
                if slot_of(middle) == slot_of(start) { end = middle + 1 } else { beyond = middle }
            }
            let owner = (slot_of(start), end - start);
            match groups.last_mut() {
                // A row group for each of thousands of tablets would be nearly all footer.
                Some((rows, owners, _)) if end - rows.start <= BLOCK_ROWS.min(rows_in(MAX_SHARED_BYTES)) => {
                    rows.end = end;
                    owners.push(owner);
                }
                _ => groups.push((start..end, vec![owner], EncodedGroup::default())),
            }
            start = end;
        }

        // A column at a time, so that it stays in the cache and memory never doubles.
        for (index, column) in def.columns.iter().enumerate() {
            let values = joined[index].take().map_or_else(|| join(&writer, index), Ok)?;
            let values = folding.column(column, &values)?;
            writer.choose_members(index, &values)?;
            for (rows, _, group) in &mut groups {
                writer.encode(group, &values.slice(rows.start, rows.len()))?;
            }
        }
        groups.into_iter().try_for_each(|(_, owners, group)| writer.append(group, &owners))?;
        writer.finish()?.ok_or_else(|| error!(Internal, "a memtable has no rows"))
    }
}
