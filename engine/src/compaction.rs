//! Merges the rowsets of tablets: in the background, on request, and before a commit if a tablet is far behind.
//!
//! The work is cut into *batches*, which run side by side. A batch is one large merge, or many small ones that share
//! a segment and a commit. It holds its turn only while it merges, so one that then waits for its table's lock holds
//! up no other table.
//!
//! This process picks each batch and commits it. In between, a [backend process](crate::core::merges::RemoteMerger) does
//! the merging if one can. What guards the commit is the same either way.

use std::ops::Range;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use quayside_catalog::{Edit, Partition, Rowset, Table};
use quayside_storage::Run;
use quayside_storage::compaction::{
    MergeInput, Merged, SparseSegments, merged_by_input, pick, pick_latest, pick_run,
};
use quayside_types::{Error, ErrorKind, Result, RowsetId, TableId, bail, error};
use tokio_util::sync::CancellationToken;

use crate::backend::blocking;
use crate::core::Core;
use crate::core::merges::{Batch, Tablet, Urgency};

/// With the rowsets of this many loads unmerged in a tablet, further loads compact before they commit.
const MAX_BACKLOG: usize = 200;
/// A batch takes further tablets until it reads this much, or replaces this many rowsets in its commit.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_ROWSETS: usize = 4000;
/// A few rounds let a tablet catch up with many small loads. More would merge each new load at once.
const BACKGROUND_ROUNDS: usize = 8;

/// Which of a tablet's rowsets to merge.
type Choose<'a> = &'a (dyn Fn(Tablet, &[Arc<Rowset>]) -> Option<Range<usize>> + Sync);

pub(crate) fn compacts_itself(core: &Core, table: &Table) -> bool {
    !core.settings().disable_auto_compaction && table.def.property("disable_auto_compaction") != Some("true")
}

/// Slows loads that come faster than compaction, by having them take a turn at it.
pub(crate) async fn clear_backlog(core: &Arc<Core>, table: TableId) {
    let is_behind = |rowsets: &[Arc<Rowset>]| {
        rowsets.len() >= MAX_BACKLOG && rowsets.chunk_by(|a, b| a.version == b.version).count() >= MAX_BACKLOG
    };
    let model = match core.catalog.state().current(table) {
        Ok(table) if compacts_itself(core, table) => table.def.model,
        _ => return,
    };
    let choose = |_, rowsets: &[Arc<Rowset>]| is_behind(rowsets).then(|| pick(model, rowsets)).flatten();
    let compaction =
        Compaction { core, table, choose: &choose, urgency: Urgency::Awaited, stop: &core.closing };
    // The load is sound whatever happens here, and background compaction reports the same failure.
    while matches!(compaction.round().await, Ok(true)) {}
}

/// Returns whether nothing is due any more.
pub(crate) async fn compact_what_is_due(core: &Arc<Core>, table: TableId, stop: &CancellationToken) -> bool {
    for _ in 0..BACKGROUND_ROUNDS {
        let Ok((model, sparse)) = core
            .catalog
            .state()
            .current(table)
            .map(|table| (table.def.model, SparseSegments::worth_rewriting(table)))
        else {
            return true;
        };
        let choose = |tablet, rowsets: &[Arc<Rowset>]| {
            let due = pick(model, rowsets).or_else(|| pick_run(rowsets, |rowset| sparse.hold(rowset)));
            due.filter(|_| !core.merges.failing.lock().contains(&tablet))
        };
        match (Compaction { core, table, choose: &choose, urgency: Urgency::Background, stop }).round().await
        {
            Ok(true) => {}
            Ok(false) => return true,
            Err(_) => return false,
        }
    }
    false
}

/// Merges each tablet's present rowsets into one run, and frees the space of rows that are gone.
pub(crate) async fn compact_now(core: &Arc<Core>, table: &Table, partitions: &[String]) -> Result<()> {
    let chosen = table.choose_partitions(partitions)?;
    let versions: std::collections::HashMap<_, _> =
        chosen.iter().map(|found| (found.id, found.version)).collect();
    let (id, urgency, stop) = (table.id, Urgency::Awaited, &core.closing);
    // Later loads are left out, or a busy table would keep this going for ever.
    let present = |tablet: Tablet, rowsets: &[Arc<Rowset>]| {
        let version = versions.get(&tablet.partition).copied().unwrap_or(i64::MIN);
        rowsets.iter().take_while(|rowset| rowset.version <= version).count()
    };
    let has_dead_rows = |rowset: &Rowset| rowset.deleted.is_some() || rowset.extent.tombstones > 0;
    let first = |tablet, rowsets: &[Arc<Rowset>]| {
        let rowsets = &rowsets[..present(tablet, rowsets)];
        pick_latest(rowsets).or_else(|| pick_run(rowsets, has_dead_rows))
    };
    let compaction = Compaction { core, table: id, choose: &first, urgency, stop };
    compaction.check_allowed()?;
    compaction.round().await?;
    let rest = |tablet, rowsets: &[Arc<Rowset>]| pick_latest(&rowsets[..present(tablet, rowsets)]);
    while (Compaction { core, table: id, choose: &rest, urgency, stop }).round().await? {}
    let sparse = SparseSegments::all(core.catalog.state().current(id)?);
    let last = |tablet, rowsets: &[Arc<Rowset>]| {
        pick_run(&rowsets[..present(tablet, rowsets)], |rowset| sparse.hold(rowset))
    };
    Compaction { core, table: id, choose: &last, urgency, stop }.round().await.map(drop)
}

/// Whether the same merge may succeed a little later.
fn is_passing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Limit)
}

fn stopped() -> Error {
    error!(Conflict, "compaction was stopped")
}

struct Compaction<'a> {
    core: &'a Arc<Core>,
    table: TableId,
    choose: Choose<'a>,
    urgency: Urgency,
    stop: &'a CancellationToken,
}

impl Compaction<'_> {
    /// Merges once in each tablet that has something chosen, and returns whether any had.
    async fn round(&self) -> Result<bool> {
        let mut batches = self.batches()?.into_iter();
        let mut outcome = Ok(batches.len() > 0);
        let mut running = FuturesUnordered::new();
        loop {
            let room = self.most_at_once().saturating_sub(running.len());
            for tablets in batches.by_ref().take(room) {
                running.push(self.run(tablets));
            }
            let Some(ended) = running.next().await else { return outcome };
            outcome = outcome.and_then(|has_merged| ended.map(|()| has_merged));
        }
    }

    /// It changes as backends come and go.
    fn most_at_once(&self) -> usize {
        let merges = &self.core.merges;
        match merges.remote.get().map_or(0, |remote| remote.turns(self.core, self.urgency)) {
            0 => merges.turns.count(self.urgency),
            turns => turns,
        }
    }

    fn batches(&self) -> Result<Vec<Vec<Tablet>>> {
        let (mut batches, mut bytes, mut count) = (Vec::<Vec<Tablet>>::new(), BATCH_BYTES, 0);
        for partition in self.core.catalog.state().current(self.table)?.live_partitions() {
            for (bucket, rowsets) in partition.tablets.iter().enumerate() {
                let tablet = Tablet { partition: partition.id, bucket };
                let Some(chosen) = (self.choose)(tablet, rowsets) else { continue };
                let size: u64 = rowsets[chosen.clone()].iter().map(|rowset| rowset.extent.bytes).sum();
                (bytes, count) = (bytes + size, count + chosen.len());
                match batches.last_mut() {
                    Some(batch) if bytes <= BATCH_BYTES && count <= BATCH_ROWSETS => batch.push(tablet),
                    _ => {
                        batches.push(vec![tablet]);
                        (bytes, count) = (size, chosen.len());
                    }
                }
            }
        }
        Ok(batches)
    }

    /// If a batch fails, its tablets are tried one by one, so that a damaged one does not hold back the rest.
    async fn run(&self, tablets: Vec<Tablet>) -> Result<()> {
        let outcome = self.merge(&tablets, false).await;
        if outcome.as_ref().err().is_none_or(is_passing) {
            return outcome;
        }
        let mut failure = None;
        for tablet in &tablets {
            let alone = std::slice::from_ref(tablet);
            let tried = if tablets.len() > 1 { self.merge(alone, false).await } else { outcome.clone() };
            let tried = match tried {
                // Part of a SUM can overflow where the whole, which every commit has checked, does not.
                Err(error) if error.kind() == ErrorKind::Invalid => self.merge(alone, true).await,
                tried => tried,
            };
            let Err(error) = tried else { continue };
            if !is_passing(&error) && self.core.merges.failing.lock().insert(*tablet) {
                tracing::warn!(
                    "cannot compact bucket {} of partition {}: {error}",
                    tablet.bucket,
                    tablet.partition
                );
            }
            failure.get_or_insert(error);
        }
        failure.map_or(Ok(()), Err)
    }

    fn check_allowed(&self) -> Result<()> {
        if self.core.pins.hold(self.table) {
            bail!(Conflict, "an open transaction has deleted from the table: compact it after that ends");
        }
        if self.stop.is_cancelled() {
            return Err(stopped());
        }
        Ok(())
    }

    /// The rowsets are chosen again, since another merge may have had the tablet meanwhile. With `takes_all`, each
    /// tablet's rowsets are all merged, whichever are chosen.
    fn pick_batch(&self, tablets: &[Tablet], takes_all: bool) -> Result<Batch> {
        self.check_allowed()?;
        let table = Arc::clone(self.core.catalog.state().current(self.table)?);
        let input = |&tablet: &Tablet| {
            let rowsets = &table.live_partition(tablet.partition)?.tablets[tablet.bucket];
            let chosen = (self.choose)(tablet, rowsets)
                .map(|chosen| if takes_all { 0..rowsets.len() } else { chosen })?;
            Some((tablet, MergeInput { are_oldest: chosen.start == 0, rowsets: rowsets[chosen].to_vec() }))
        };
        let (tablets, inputs) = tablets.iter().filter_map(input).unzip();
        Ok(Batch { def: Arc::clone(&table.def), tablets, inputs })
    }

    /// Writes the merged segments: on a backend process if one can, and otherwise here.
    async fn write(&self, tablets: &[Tablet], takes_all: bool) -> Result<(Batch, Vec<Run>)> {
        let pick = || self.pick_batch(tablets, takes_all);
        if let Some(remote) = self.core.merges.remote.get() {
            let merging = self.stop.run_until_cancelled(remote.merge(self.core, self.urgency, &pick));
            if let Some(written) = merging.await.ok_or_else(stopped)?? {
                return Ok(written);
            }
        }
        let turn = self.core.merges.turns.take(self.urgency).await.ok_or_else(stopped)?;
        let batch = pick()?;
        if batch.inputs.is_empty() {
            return Ok((batch, Vec::new()));
        }
        let (storage, stop) = (Arc::clone(&self.core.storage), self.stop.clone());
        blocking(move || {
            let _turn = turn;
            let merge = || storage.compact(&batch.def, &batch.inputs, &storage, &|| stop.is_cancelled());
            // A load that has come to help is not charged for it.
            let written = quayside_watch::outside(merge)?;
            Ok((batch, written))
        })
        .await
    }

    async fn merge(&self, tablets: &[Tablet], takes_all: bool) -> Result<()> {
        let _claim = self.core.merges.claim(tablets).await;
        let (Batch { tablets, inputs, .. }, written) = self.write(tablets, takes_all).await?;
        if inputs.is_empty() {
            return Ok(());
        }
        let merged = merged_by_input(written, inputs.len());
        // DELETE finds rows by their position, so they must not move while it runs.
        let lock = self.core.lock_table(self.table, false).await;
        self.check_allowed()?;
        let (id, count) = (self.table, inputs.len() as u64);
        let swap = move |edit: &mut Edit| {
            edit.state.edit_table(id, |table, state| {
                for ((tablet, input), merged) in tablets.iter().zip(&inputs).zip(merged) {
                    if let Ok(partition) = table.partition_mut(tablet.partition) {
                        replace(partition, tablet.bucket, &input.rowsets, merged, &mut || state.new_ids(1));
                    }
                }
                Ok(())
            })
        };
        self.core.catalog.change(lock, swap).await?;
        self.core.metrics.compactions.add(count);
        Ok(())
    }
}

/// Does nothing if a statement has changed any of the `old` rowsets since they were read.
fn replace(
    partition: &mut Partition,
    bucket: usize,
    old: &[Arc<Rowset>],
    merged: Merged,
    new_id: &mut dyn FnMut() -> i64,
) {
    let rowsets = &mut partition.tablets[bucket];
    let is_old = |window: &[Arc<Rowset>]| window.iter().zip(old).all(|(now, then)| now.id == then.id);
    let Some(start) = rowsets.windows(old.len()).position(is_old) else { return };
    let Rowset { version, run, .. } = *old[old.len() - 1];
    let piece = |(segment, extent)| {
        Arc::new(Rowset { id: RowsetId(new_id()), version, run, segment, extent, deleted: None })
    };
    rowsets.splice(start..start + old.len(), merged.into_iter().map(piece));
}
