//! Rows that are deleted by position: those of a DELETE on a Duplicate or Aggregate table, and of a TRUNCATE
//! in a transaction. Rows that are loaded after the statement are not among them, and so outlive its commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use quayside_catalog::{Location, Partition, Rowset, State, Table};
use quayside_types::{PartitionId, Result, RowsetId, TableId, bail};
use roaring::RoaringBitmap;

use crate::core::Core;
use crate::core::pins::Lease;

#[derive(Clone)]
pub(crate) struct Mask {
    /// Also the pin that keeps compaction from moving the rows.
    table: Arc<TableId>,
    deleted: HashMap<Location, RoaringBitmap>,
    truncation: Option<Truncation>,
}

#[derive(Clone)]
struct Truncation {
    /// Whether the rows go to the recycle bin.
    recycles: bool,
    /// The last commit to each partition whose rows it takes.
    versions: HashMap<PartitionId, i64>,
    dropped_temporary_partitions: Vec<PartitionId>,
}

fn versions(table: &Table) -> HashMap<PartitionId, i64> {
    table.live_partitions().map(|partition| (partition.id, partition.version)).collect()
}

impl Mask {
    pub(super) fn new(table: TableId, deleted: HashMap<Location, RoaringBitmap>) -> Self {
        Self { table: Arc::new(table), deleted, truncation: None }
    }

    pub(crate) fn delete(table: &Table, mut rows: HashMap<RowsetId, RoaringBitmap>) -> Self {
        let rowsets = table.live_partitions().flat_map(|partition| partition.rowsets());
        let deleted = rowsets.filter_map(|rowset| Some((rowset.location(), rows.remove(&rowset.id)?)));
        Self::new(table.id, deleted.collect())
    }

    /// `table` is `committed` with the transaction's writes. `names` is empty for the whole table.
    pub(crate) fn truncate(table: &Table, committed: &Table, names: &[String], force: bool) -> Result<Self> {
        let remaining = |rowset: &Arc<Rowset>| {
            let mut rows = RoaringBitmap::new();
            rows.insert_range(0..rowset.extent.rows as u32);
            rowset.deleted.iter().for_each(|deleted| rows -= deleted.as_ref());
            (rowset.location(), rows)
        };
        let partitions = table.choose_partitions(names)?;
        let temporary = table.live_partitions().filter(|partition| partition.temporary && names.is_empty());
        Ok(Self {
            table: Arc::new(table.id),
            deleted: partitions.iter().flat_map(|partition| partition.rowsets()).map(remaining).collect(),
            truncation: Some(Truncation {
                recycles: !force,
                versions: versions(committed),
                dropped_temporary_partitions: temporary.map(|partition| partition.id).collect(),
            }),
        })
    }

    pub(super) fn table(&self) -> TableId {
        *self.table
    }

    /// The table is not compacted from now until every clone has been dropped, or the lease has run out.
    pub(super) fn pin(&self, core: &Core, lease: &Lease) {
        core.pins.add(&self.table, lease);
    }

    /// Takes in the rows of the next DELETE, or else gives it back.
    pub(super) fn absorb(&mut self, later: Self) -> Option<Self> {
        if self.truncation.is_some() || later.truncation.is_some() {
            return Some(later);
        }
        for (location, rows) in later.deleted {
            *self.deleted.entry(location).or_default() |= rows;
        }
        None
    }

    /// Whether it deletes from a rowset that was committed between `before` and `now`.
    pub(super) fn reaches_rows_added(&self, before: &Table, now: &Table) -> bool {
        let versions = versions(before);
        now.live_partitions().any(|partition| {
            let seen = versions.get(&partition.id).copied().unwrap_or(0);
            partition
                .rowsets()
                .any(|rowset| rowset.version > seen && self.deleted.contains_key(&rowset.location()))
        })
    }

    pub(super) fn apply(&self, state: &mut State) -> Result<()> {
        let dropped_at = Some(state.clock.now());
        state.edit_table(*self.table, |table, state| {
            let mut found = 0;
            let mut recycled = BTreeMap::new();
            for partition in table.partitions.iter_mut().filter(|partition| partition.dropped_at.is_none()) {
                if !partition.rowsets().any(|rowset| self.deleted.contains_key(&rowset.location())) {
                    continue;
                }
                if self.truncation.as_ref().is_some_and(|truncation| truncation.recycles) && !partition.temporary {
                    recycled.insert(partition.id, Partition { dropped_at, ..self.copy_of_rows(partition, state) });
                }
                found += self.delete_from(Arc::make_mut(partition), state);
            }
            if found < self.deleted.len() {
                bail!(
                    Conflict,
                    "rows that this transaction deletes from table {} were deleted, replaced or compacted meanwhile; run the transaction again",
                    table.name
                );
            }
            if let Some(Truncation { versions, dropped_temporary_partitions: dropped, .. }) = &self.truncation {
                state.move_receipts(|id, version| {
                    recycled.get(&id).filter(|_| Some(&version) <= versions.get(&id)).map(|copy| copy.id)
                });
                table.partitions.extend(recycled.into_values().map(Arc::new));
                table.partitions.retain(|partition| !(partition.temporary && dropped.contains(&partition.id)));
            }
            Ok(())
        })
    }

    /// Returns how many rowsets still had all the rows to delete.
    fn delete_from(&self, partition: &mut Partition, state: &mut State) -> usize {
        let mut found = 0;
        partition.advance(state.clock.now());
        for rowsets in &mut partition.tablets {
            for rowset in rowsets.iter_mut() {
                let Some(rows) = self.deleted.get(&rowset.location()) else { continue };
                let earlier = rowset.deleted.clone().unwrap_or_default();
                found += usize::from(rows.is_disjoint(&earlier));
                *rowset = Arc::new(Rowset {
                    id: RowsetId(state.new_ids(1)),
                    deleted: Some(Arc::new(rows | earlier.as_ref())),
                    ..Rowset::clone(rowset)
                });
            }
            rowsets.retain(|rowset| rowset.deleted_rows() < rowset.extent.rows);
        }
        partition.note_delete();
        found
    }

    /// A new partition with the rowsets that are about to be truncated from this one.
    fn copy_of_rows(&self, partition: &Partition, state: &mut State) -> Partition {
        let mut copy =
            state.new_partition(partition.name.clone(), partition.bounds.clone(), partition.buckets);
        copy.version = partition.version;
        copy.cleared_through = partition.cleared_through;
        copy.last_delete = partition.last_delete;
        for (copies, rowsets) in copy.tablets.iter_mut().zip(&partition.tablets) {
            for rowset in rowsets.iter().filter(|rowset| self.deleted.contains_key(&rowset.location())) {
                copies.push(Arc::new(Rowset { id: RowsetId(state.new_ids(1)), ..Rowset::clone(rowset) }));
            }
        }
        copy
    }
}
