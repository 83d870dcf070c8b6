//! One table's new segments, and how they enter the catalog.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use quayside_catalog::{Extent, Rowset, Segment, State, Table, TableDef};
use quayside_storage::{Destination, Erasures, NewKeys, PartitionKeys, Run, Slot, Storage, TabletPatches};
use quayside_types::{PartitionId, Result, RowsetId, TableId, bail};
use serde::{Deserialize, Serialize};

use super::two_phase;
use crate::pipeline::table_write::TableWrite;
use crate::pipeline::target::{Effect, has_exact_sums};
use crate::settings::cores;

/// A prepared load stores this, so it is part of the format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(super) table: TableId,
    /// As it was when the rows were written.
    pub(super) def: Arc<TableDef>,
    pub(super) effect: Effect,
    pub(super) destinations: Vec<Destination>,
    /// Oldest first.
    #[serde(skip)]
    pub(super) runs: Vec<Run>,
    #[serde(skip)]
    pub(super) created: Option<Arc<Table>>,
    /// Found when patches become whole rows.
    #[serde(skip)]
    pub(super) erasures: Erasures,
    /// Whether the rows were worked out from the table's own.
    #[serde(skip)]
    pub(super) is_rewrite: bool,
}

fn rowset(id: i64, version: i64, run: i64, segment: &Arc<Segment>, extent: &Extent) -> Arc<Rowset> {
    Arc::new(Rowset {
        id: RowsetId(id),
        version,
        run,
        segment: Arc::clone(segment),
        extent: extent.clone(),
        deleted: None,
    })
}

/// Makes a part of a segment readable before the catalog knows it.
pub(super) fn unpublished_rowset(segment: &Arc<Segment>, extent: &Extent) -> Arc<Rowset> {
    rowset(0, 0, 0, segment, extent)
}

impl Written {
    /// Takes the write's segments.
    pub(super) fn take(write: &TableWrite, is_rewrite: bool) -> Self {
        let target = &write.target;
        Self {
            table: target.table.id,
            def: Arc::clone(&target.table.def),
            effect: target.effect.clone(),
            destinations: target.router.destinations(),
            runs: write.take_runs(),
            created: matches!(target.effect, Effect::Create | Effect::Rebuild)
                .then(|| Arc::clone(&target.table)),
            erasures: Erasures::default(),
            is_rewrite,
        }
    }

    /// One append with the rows of several, which share a definition and come oldest first. It blocks.
    pub(super) fn merge(storage: &Arc<Storage>, writes: &[Self]) -> Result<Self> {
        let mut destinations = Vec::new();
        let mut numbers = HashMap::new();
        let mut tablets: BTreeMap<Slot, Vec<_>> = BTreeMap::new();
        for written in writes {
            for Run { segment, rowsets } in &written.runs {
                for (slot, extent) in rowsets {
                    let destination = &written.destinations[slot.destination()];
                    let number = *numbers.entry(destination).or_insert_with(|| {
                        destinations.push(destination.clone());
                        destinations.len() - 1
                    });
                    let tablet = tablets.entry(Slot::new(number, slot.bucket())).or_default();
                    tablet.push(unpublished_rowset(segment, extent));
                }
            }
        }
        let run = storage.merge_tablets(&writes[0].def, &tablets)?;
        Ok(Self { destinations, runs: Vec::from_iter(run), ..writes[0].clone() })
    }

    /// How much it can add to any key's sums. It blocks.
    pub(super) fn fill(&self, storage: &Storage) -> Result<f64> {
        let fill_of_run = |Run { segment, rowsets }: &Run| {
            let fills = rowsets
                .iter()
                .map(|(_, extent)| storage.fill(&self.def, &[unpublished_rowset(segment, extent)]));
            fills.into_iter().try_fold(0_f64, |most, fill| Ok(most.max(fill?)))
        };
        self.runs.iter().map(fill_of_run).sum()
    }

    pub(super) fn is_patch(&self) -> bool {
        matches!(self.effect, Effect::Patch(_))
    }

    /// Publishes to a copy of the catalog, turning patches into whole rows and checking sums on the way.
    pub(super) fn materialize(mut self, storage: &Arc<Storage>, trial: &mut State) -> Result<Self> {
        if let Effect::Patch(new_keys) = self.effect {
            let mut so_far = trial.clone();
            for staged in std::mem::take(&mut self.runs) {
                let Some(run) = self.apply_patches(storage, &mut so_far, &staged, new_keys)? else {
                    continue;
                };
                Self { runs: vec![run.clone()], ..self.clone() }.publish(&mut so_far)?;
                self.runs.push(run);
            }
        }
        let tablets = self.publish(trial)?;
        let table = trial.current(self.table)?;
        for partition in table.partitions.iter().filter(|_| has_exact_sums(&table.def)) {
            for (_, rowsets) in (0..)
                .zip(&partition.tablets)
                .filter(|(bucket, rowsets)| rowsets.len() > 1 && tablets.contains(&(partition.id, *bucket)))
            {
                storage.check_sums(&table.def, rowsets)?;
            }
        }
        Ok(self)
    }

    /// `None` if every patch has lost to a stored row's sequence.
    fn apply_patches(
        &mut self,
        storage: &Arc<Storage>,
        state: &mut State,
        staged: &Run,
        new_keys: NewKeys,
    ) -> Result<Option<Run>> {
        let (def, destinations) = (&self.def, &self.destinations);
        state.edit_table(self.table, |table, state| {
            let mut tablets = Vec::new();
            for (slot, extent) in &staged.rowsets {
                let partition = resolve(table, state, &destinations[slot.destination()], def.buckets)?;
                let stored = table.partition_mut(partition)?.tablets[slot.bucket()].to_vec();
                tablets.push(TabletPatches {
                    tablet: *slot,
                    stored,
                    staged: unpublished_rowset(&staged.segment, extent),
                });
            }
            storage.write_patched(def, &tablets, new_keys, cores(), &mut self.erasures)
        })
    }

    /// Adds the rowsets to `state`, and returns the tablets that got any.
    pub(super) fn publish(&self, state: &mut State) -> Result<HashSet<(PartitionId, usize)>> {
        let Self { def: planned, effect, destinations, .. } = self;
        match &self.created {
            Some(rebuilt) if *effect == Effect::Rebuild => state.edit_table(self.table, |table, state| {
                // Its second phase could no longer publish it.
                if two_phase::is_prepared_for(state, table.id)? {
                    bail!(
                        Conflict,
                        "table {} has a prepared two-phase load: commit or abort that first",
                        table.name
                    );
                }
                (table.def, table.partitions) = (Arc::clone(&rebuilt.def), rebuilt.partitions.clone());
                Ok(())
            })?,
            Some(table) => state.add_table(Table::clone(table))?,
            None => {}
        }
        state.edit_table(self.table, |table, state| {
            if table.def.rebuilds != planned.rebuilds {
                bail!(Conflict, "ALTER TABLE rewrote the table during the load; send it again");
            }
            table.adopt(planned, state)?;
            // Other changes of schema are safe, since stored columns go by id. A patch would reset a new column.
            if self.is_patch() && table.def.columns != planned.columns {
                bail!(Conflict, "the table's columns changed during the partial update; send it again");
            }
            let mut resolved = vec![None; destinations.len()];
            for (slot, _) in self.runs.iter().flat_map(|run| &run.rowsets) {
                if let unknown @ None = &mut resolved[slot.destination()] {
                    *unknown =
                        Some(resolve(table, state, &destinations[slot.destination()], planned.buckets)?);
                }
            }
            let touched = BTreeSet::from_iter(resolved.iter().flatten().copied());
            let emptied = match effect {
                Effect::Overwrite(Some(named)) => named.clone(),
                Effect::Overwrite(None) => table.regular_partitions().map(|partition| partition.id).collect(),
                Effect::OverwriteTouched => touched.iter().copied().collect(),
                _ => Vec::new(),
            };
            let (now, mut tablets) = (state.clock.now(), HashSet::new());
            if emptied.is_empty() {
                touched.iter().try_for_each(|id| {
                    table.partition_mut(*id).map(|partition| _ = partition.advance(now))
                })?;
            } else {
                table.overwrite(&emptied, self.is_rewrite, now, state)?;
            }
            for (run, Run { segment, rowsets }) in (0..).zip(&self.runs) {
                for (id, slot, extent) in rowsets
                    .iter()
                    .filter_map(|(slot, extent)| Some((resolved[slot.destination()]?, slot, extent)))
                {
                    let partition = table.partition_mut(id)?;
                    let version = partition.version;
                    partition.tablets[slot.bucket()].push(rowset(
                        state.new_ids(1),
                        version,
                        run,
                        segment,
                        extent,
                    ));
                    if extent.tombstones > 0 {
                        partition.note_delete();
                    }
                    tablets.insert((id, slot.bucket()));
                }
            }
            self.erasures.apply(table, state, &tablets)?;
            if destinations.iter().any(|destination| matches!(destination, Destination::New { .. })) {
                quayside_storage::check_partition_count(table.live_partitions().count())?;
                PartitionKeys::new(&table.def).check_disjoint(
                    table.regular_partitions().map(|partition| (partition.name.as_str(), &partition.bounds)),
                )?;
            }
            Ok(tablets)
        })
    }
}

/// The partition for a destination. An automatic one is created, unless another load has just done so.
fn resolve(
    table: &mut Table,
    state: &mut State,
    destination: &Destination,
    buckets: u32,
) -> Result<PartitionId> {
    let (name, bounds) = match destination {
        Destination::Existing(id) => return Ok(*id),
        Destination::New { name, bounds } => (name, bounds),
    };
    if let Some(existing) = table.regular_partitions().find(|partition| partition.bounds == *bounds) {
        if existing.buckets != buckets {
            bail!(
                Conflict,
                "partition {} was added with other buckets during the load; send it again",
                existing.name
            );
        }
        return Ok(existing.id);
    }
    let mut partition = state.new_partition(name.clone(), bounds.clone(), buckets);
    // Names ignore case and may be cut short, but values do not.
    if table.partition(name).is_ok() {
        partition.name = format!("{name}_{}", partition.id);
    }
    table.partitions.push(Arc::new(partition));
    Ok(table.partitions[table.partitions.len() - 1].id)
}
