//! Empties partitions for an overwrite. They keep their ids, and copies with their rows go into the recycle bin.

use std::collections::HashMap;
use std::sync::Arc;

use quayside_types::{PartitionId, Result};

use crate::{Partition, State, Table};

/// A table that is overwritten every few minutes would otherwise keep a day's copies.
const KEPT_COPIES: usize = 3;

impl Table {
    /// Starts an empty version of each partition at `now`. One that `rewrites` the rows may put any of them back.
    pub fn overwrite(
        &mut self,
        ids: &[PartitionId],
        rewrites: bool,
        now: i64,
        state: &mut State,
    ) -> Result<()> {
        let (recycles, mut copies) = (self.owner.is_none() && !self.def.is_materialized_view, HashMap::new());
        for &id in ids {
            let partition = self.partition_mut(id)?;
            let copy =
                (recycles && !partition.temporary && partition.rowsets().next().is_some()).then(|| {
                    Partition {
                        id: PartitionId(state.new_ids(1 + i64::from(partition.buckets))),
                        dropped_at: Some(now),
                        copy_of: Some(id),
                        ..partition.clone()
                    }
                });
            partition.clear(rewrites);
            partition.advance(now);
            copies.extend(copy.map(|copy| (id, Arc::new(copy))));
        }
        if !rewrites && !copies.is_empty() {
            state.move_receipts(|id, _| copies.get(&id).map(|copy| copy.id));
        }
        self.partitions.extend(copies.into_values());
        self.partitions.sort_by_key(|partition| partition.id);
        let mut later_copies = HashMap::<_, usize>::new();
        self.partitions
            .iter()
            .filter_map(|partition| partition.copy_of)
            .for_each(|id| *later_copies.entry(id).or_default() += 1);
        self.partitions.retain(|partition| {
            partition.copy_of.and_then(|id| later_copies.get_mut(&id)).is_none_or(|later| {
                *later -= 1;
                *later < KEPT_COPIES
            })
        });
        Ok(())
    }
}
