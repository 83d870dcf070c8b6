//! The old rows of keys that a partial update brings back after a delete.
//!
//! Such a key starts afresh, so its sequence column takes its default like any other that is not stated.
//! That may be lower than the tombstone's, which would then win. So the commit also marks every stored
//! row of the key as deleted, as DELETE does in a Duplicate table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quayside_catalog::{Location, Rowset, State, Table};
use quayside_types::{PartitionId, Result, RowsetId};
use roaring::RoaringBitmap;

/// Positions of rows, by their rowset.
#[derive(Clone, Default)]
pub struct Erasures(pub HashMap<Location, RoaringBitmap>);

impl Erasures {
    pub(super) fn add(&mut self, rowset: &Rowset, rows: Vec<u32>) {
        if !rows.is_empty() {
            self.0.entry(rowset.location()).or_default().extend(rows);
        }
    }

    /// Marks the rows as deleted in these tablets.
    pub fn apply(
        &self,
        table: &mut Table,
        state: &mut State,
        tablets: &HashSet<(PartitionId, usize)>,
    ) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for &(partition, bucket) in tablets {
            let rowsets = &mut table.partition_mut(partition)?.tablets[bucket];
            for rowset in rowsets.iter_mut() {
                let Some(rows) = self.0.get(&rowset.location()) else { continue };
                let rowset = Arc::make_mut(rowset);
                rowset.id = RowsetId(state.new_ids(1));
                *Arc::make_mut(rowset.deleted.get_or_insert_default()) |= rows;
            }
            rowsets.retain(|rowset| rowset.deleted_rows() < rowset.extent.rows);
        }
        Ok(())
    }
}
