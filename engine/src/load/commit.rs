//! Publishes a load. Its segments are durable first; one catalog transaction then records the rowsets,
//! the label and the job. A crash before that leaves only files that nothing refers to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use quayside_catalog::{Extent, Job, Rowset, Segment, State, Table, TableDef};
use quayside_storage::{Destination, NewKeys, PartitionKeys, Run, SegmentWriter, Storage};
use quayside_types::{Aggregation, PartitionId, Result, RowsetId, TableId, bail};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use super::target::Effect;
use super::{Load, Target};
use crate::backend::blocking;
use crate::engine::Shared;

pub(crate) enum TableLock {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Sole { _guard: OwnedRwLockWriteGuard<()> },
}

impl TableLock {
    pub(crate) async fn take(engine: &Shared, table: TableId, sole: bool) -> Self {
        let lock = engine.table_lock(table);
        if sole {
            Self::Sole { _guard: lock.write_owned().await }
        } else {
            Self::Shared { _guard: lock.read_owned().await }
        }
    }
}

fn has_exact_sums(def: &TableDef) -> bool {
    def.columns
        .iter()
        .any(|column| column.aggregation == Some(Aggregation::Sum) && !column.column_type.is_float())
}

/// One target's segments, oldest first.
struct Written {
    target: Arc<Target>,
    runs: Vec<Run>,
}

impl Load {
    /// Once the catalog has been asked, the commit goes through even if this future is dropped.
    pub(super) async fn commit(&self) -> Result<()> {
        self.account.check_ratio()?;
        let take = |target: &Arc<Target>| Written {
            target: Arc::clone(target),
            runs: std::mem::take(&mut *target.runs.lock()).into_values().flatten().collect(),
        };
        let written: Vec<Written> = self.targets.iter().map(take).collect();
        let (locks, written) = self.deadline.limit(self.prepare(written)).await?;
        let finish = |job: &Job| Job {
            finished_at: Some(quayside_catalog::now()),
            ..self.account.fill_in(job.clone())
        };
        let (txn, job, written) = (Arc::clone(&self.txn), self.job.as_ref().map(finish), Arc::new(written));
        let held = (locks, Arc::clone(&txn), Arc::clone(&written));
        self.committing.store(true, Ordering::SeqCst);
        let publish = move |edit: &mut quayside_catalog::Edit| {
            written.iter().try_for_each(|written| written.publish(&mut edit.state).map(drop))?;
            edit.commit_label(&txn);
            job.into_iter().for_each(|job| edit.store_job(job));
            Ok(())
        };
        self.engine.catalog.change(held, publish).await?;
        self.engine.committed.notify_one();
        Ok(())
    }

    /// Takes the tables' locks, in the order of their ids, and does the work that needs their present rows.
    async fn prepare(&self, mut written: Vec<Written>) -> Result<(Vec<TableLock>, Vec<Written>)> {
        let state = self.engine.catalog.state();
        let mut tables: BTreeMap<TableId, bool> = BTreeMap::new();
        for target in &self.targets {
            let def = &state.tables.get(&target.table.id).unwrap_or(&target.table).def;
            *tables.entry(target.table.id).or_default() |= target.is_patch() || has_exact_sums(def);
        }
        let mut locks = Vec::from_iter(self.lock.lock().take());
        for (&table, &reads_table) in tables.iter().skip(locks.len()) {
            locks.push(TableLock::take(&self.engine, table, reads_table).await);
        }
        if tables.values().any(|reads_table| *reads_table) {
            let (storage, mut trial) =
                (Arc::clone(&self.engine.storage), State::clone(&self.engine.catalog.state()));
            written = blocking(move || {
                written.into_iter().map(|written| written.settle(&storage, &mut trial)).collect()
            })
            .await?;
        }
        Ok((locks, written))
    }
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

impl Written {
    /// Publishes to a copy of the catalog, turning patches into whole rows and checking sums on the way.
    fn settle(mut self, storage: &Arc<Storage>, trial: &mut State) -> Result<Self> {
        if let Effect::Patch(new_keys) = self.target.effect {
            let mut so_far = trial.clone();
            for staged in std::mem::take(&mut self.runs) {
                let run = self.apply_patches(storage, &mut so_far, &staged, new_keys)?;
                Self { target: Arc::clone(&self.target), runs: vec![run.clone()] }.publish(&mut so_far)?;
                self.runs.push(run);
            }
        }
        let tablets = self.publish(trial)?;
        let table = trial.current(self.target.table.id)?;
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

    fn apply_patches(
        &self,
        storage: &Arc<Storage>,
        state: &mut State,
        staged: &Run,
        new_keys: NewKeys,
    ) -> Result<Run> {
        let (def, destinations) = (&self.target.table.def, self.target.router.destinations());
        state.edit_table(self.target.table.id, |table, state| {
            let (mut writer, mut rowsets) = (SegmentWriter::new(storage, def), Vec::new());
            for (slot, extent) in &staged.rowsets {
                let partition = resolve(table, state, &destinations[slot.destination()], def.buckets)?;
                let stored = &table.partition_mut(partition)?.tablets[slot.bucket()];
                writer.write(&storage.apply_patches(
                    def,
                    stored,
                    &rowset(0, 0, 0, &staged.segment, extent),
                    new_keys,
                )?)?;
                rowsets.extend(writer.end_rowset()?.map(|extent| (*slot, extent)));
            }
            Ok(Run { segment: writer.finish()?, rowsets })
        })
    }

    /// Adds the rowsets to `state`, and returns the tablets that got any.
    fn publish(&self, state: &mut State) -> Result<std::collections::HashSet<(PartitionId, usize)>> {
        let Target { table: planned, effect, router, .. } = &*self.target;
        if *effect == Effect::Create {
            crate::ddl::add_table(state, Table::clone(planned))?;
        }
        let destinations = router.destinations();
        state.edit_table(planned.id, |table, state| {
            // Other changes of schema are safe, since stored columns go by id. A patch would reset a new column.
            if self.target.is_patch() && table.def.columns != planned.def.columns {
                bail!(Conflict, "the table's columns changed during the partial update; send it again");
            }
            let mut versions: HashMap<PartitionId, i64> = HashMap::new();
            if let Effect::Overwrite(named) = effect {
                for id in named
                    .clone()
                    .unwrap_or_else(|| table.regular_partitions().map(|partition| partition.id).collect())
                {
                    let partition = table.partition_mut(id)?;
                    partition.tablets.fill(Vec::new());
                    versions.insert(id, partition.advance());
                }
            }
            let (mut resolved, mut tablets) =
                (vec![None; destinations.len()], std::collections::HashSet::new());
            for (run, Run { segment, rowsets }) in (0..).zip(&self.runs) {
                for (slot, extent) in rowsets {
                    let id = match &mut resolved[slot.destination()] {
                        Some(id) => *id,
                        unknown => *unknown.insert(resolve(
                            table,
                            state,
                            &destinations[slot.destination()],
                            planned.def.buckets,
                        )?),
                    };
                    let partition = table.partition_mut(id)?;
                    let version = *versions.entry(id).or_insert_with(|| {
                        if *effect == Effect::OverwriteTouched {
                            partition.tablets.fill(Vec::new());
                        }
                        partition.advance()
                    });
                    partition.tablets[slot.bucket()].push(rowset(
                        state.new_ids(1),
                        version,
                        run,
                        segment,
                        extent,
                    ));
                    tablets.insert((id, slot.bucket()));
                }
            }
            if destinations.iter().any(|destination| matches!(destination, Destination::New { .. })) {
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
