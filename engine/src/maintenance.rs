//! Background work: compaction soon after commits, and housekeeping now and then.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use quayside_catalog::{Rowset, Table};
use quayside_storage::compaction::{self, MAX_ROWSETS};
use quayside_types::{ErrorKind, PartitionId, Result, RowsetId, TableId, bail};
use tokio::time::{Instant, sleep, sleep_until};

use crate::backend::blocking;
use crate::ddl;
use crate::engine::Shared;
use crate::jobs::watch;
use crate::load::{TableLock, group, routine, two_phase};

/// How long compaction waits after a commit, so that a burst of them is merged once.
const SETTLING: Duration = Duration::from_secs(1);
/// With the rowsets of this many loads unmerged in a tablet, further loads compact before they commit.
const MAX_BACKLOG: usize = 200;
const EXPIRY: Duration = Duration::from_secs(1);
/// How long a failed load waits for a commit to store it, before it gets one of its own.
const HISTORY_DELAY: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tablet {
    table: TableId,
    partition: PartitionId,
    bucket: usize,
}

pub(crate) fn start(engine: &Arc<Shared>) {
    start_compaction(engine);
    let (weak, closing) = (Arc::downgrade(engine), engine.closing.clone());
    engine.tasks.spawn(async move {
        while closing.run_until_cancelled(sleep(EXPIRY)).await.is_some()
            && let Some(engine) = weak.upgrade()
        {
            engine.multi_loads.abort_expired();
            watch::match_runs(&engine);
            engine.save_history(quayside_catalog::now() - HISTORY_DELAY.as_micros() as i64).await;
            if let Err(error) = two_phase::abort_expired(&engine).await {
                tracing::warn!("cannot abort an expired load: {error}");
            }
        }
    });
}

fn start_compaction(engine: &Arc<Shared>) {
    let (weak, closing, committed) =
        (Arc::downgrade(engine), engine.closing.clone(), Arc::clone(&engine.committed));
    // It holds the engine only while it works, so that dropping the engine ends it.
    engine.tasks.spawn(async move {
        let (mut housekeeping, mut failing) = (Instant::now(), HashSet::new());
        while closing.run_until_cancelled(sleep(SETTLING)).await.is_some() {
            if Instant::now() >= housekeeping
                && let Some(engine) = weak.upgrade()
            {
                if let Err(error) = keep_house(&engine).await {
                    tracing::warn!("housekeeping failed: {error}");
                }
                (housekeeping, failing) = (Instant::now() + HOUSEKEEPING, HashSet::new());
            }
            if !compact_what_is_due(&weak, &mut failing).await {
                tokio::select! {
                    () = committed.notified() => {}
                    () = sleep_until(housekeeping) => {}
                    () = closing.cancelled() => {}
                }
            }
        }
    });
}

async fn keep_house(engine: &Arc<Shared>) -> Result<()> {
    let (settings, now) = (engine.settings(), quayside_catalog::now());
    let expired = now.saturating_sub((settings.catalog_trash_expire_second as i64).saturating_mul(1_000_000));
    let forgotten = now.saturating_sub((settings.label_keep_max_second as i64).saturating_mul(1_000_000));
    let (zone, logs) = (settings.time_zone, Arc::clone(&engine.error_logs));
    let scheduled: Vec<TableId> = engine
        .catalog
        .state()
        .live_tables()
        .filter(|table| ddl::is_scheduled(&table.def))
        .map(|table| table.id)
        .collect();
    let paused = group::pause(engine, scheduled.clone()).await?;
    let tidy = move |edit: &mut quayside_catalog::Edit| {
        ddl::empty_recycle_bin(&mut edit.state, expired);
        routine::expire(&mut edit.state, forgotten);
        watch::expire(&mut edit.state);
        for table in edit
            .state
            .live_tables()
            .filter(|table| scheduled.contains(&table.id) && ddl::is_scheduled(&table.def))
            .cloned()
            .collect::<Vec<_>>()
        {
            if let Err(error) =
                edit.state.edit_table(table.id, |table, state| ddl::maintain_partitions(table, state, zone))
            {
                tracing::warn!("cannot maintain the partitions of table {}: {error}", table.name);
            }
        }
        Ok(())
    };
    engine.catalog.change(paused, tidy).await?;
    engine.last_housekeeping.store(now, Ordering::Relaxed);
    engine.catalog.expire_labels().await?;
    blocking(move || logs.expire(Duration::from_secs(settings.load_error_log_reserve_hours * 3600))).await
}

fn tablets(table: &Table) -> impl Iterator<Item = (Tablet, &[Arc<Rowset>])> {
    table.live_partitions().flat_map(|partition| {
        (0..).zip(&partition.tablets).map(|(bucket, rowsets)| {
            (Tablet { table: table.id, partition: partition.id, bucket }, rowsets.as_slice())
        })
    })
}

fn compacts_itself(engine: &Shared, table: &Table) -> bool {
    !engine.settings().disable_auto_compaction
        && table.def.property("disable_auto_compaction") != Some("true")
}

/// Slows loads that come faster than compaction, by having them take a turn at it.
pub(crate) async fn clear_backlog(engine: &Arc<Shared>, table: TableId) {
    let choose = |table: &Table, rowsets: &[Arc<Rowset>]| {
        let is_behind = rowsets.len() >= MAX_BACKLOG
            && rowsets.chunk_by(|a, b| a.version == b.version).count() >= MAX_BACKLOG;
        is_behind.then(|| compaction::pick(table.def.model, rowsets)).flatten()
    };
    let behind: Vec<Tablet> = match engine.catalog.state().current(table) {
        Ok(table) if compacts_itself(engine, table) => tablets(table)
            .filter(|(_, rowsets)| choose(table, rowsets).is_some())
            .map(|(tablet, _)| tablet)
            .collect(),
        _ => return,
    };
    for tablet in behind {
        // The load is sound whatever happens here, and background compaction reports the same failure.
        while matches!(compact(engine, tablet, choose).await, Ok(true)) {}
    }
}

/// Returns whether it merged anything, and so whether more may be due. Tablets that fail are left alone
/// until the next housekeeping.
async fn compact_what_is_due(engine: &Weak<Shared>, failing: &mut HashSet<Tablet>) -> bool {
    let due: Vec<Tablet> = {
        let Some(engine) = engine.upgrade() else { return false };
        let state = engine.catalog.state();
        let tables = state.live_tables().filter(|table| compacts_itself(&engine, table));
        let due = tables.flat_map(|table| {
            tablets(table).filter(|(_, rowsets)| compaction::pick(table.def.model, rowsets).is_some())
        });
        due.map(|(tablet, _)| tablet).filter(|tablet| !failing.contains(tablet)).collect()
    };
    for &tablet in &due {
        let Some(engine) = engine.upgrade().filter(|engine| !engine.closing.is_cancelled()) else {
            return false;
        };
        // A few rounds let a tablet catch up with many small loads, without starving the others.
        for _ in 0..8 {
            match compact(&engine, tablet, |table, rowsets| compaction::pick(table.def.model, rowsets)).await
            {
                Ok(true) => continue,
                Err(error) if error.kind() != ErrorKind::Conflict => {
                    tracing::warn!(
                        "cannot compact bucket {} of partition {}: {error}",
                        tablet.bucket,
                        tablet.partition
                    );
                    failing.insert(tablet);
                }
                _ => {}
            }
            break;
        }
    }
    !due.is_empty()
}

/// Merges each tablet's present rowsets into one.
pub(crate) async fn compact_now(engine: &Arc<Shared>, table: &Table, partitions: &[String]) -> Result<()> {
    for partition in table.choose_partitions(partitions)? {
        for bucket in 0..partition.tablets.len() {
            let tablet = Tablet { table: table.id, partition: partition.id, bucket };
            let mut is_first = true;
            loop {
                // Later loads are left out, or a busy table would keep this going for ever.
                let choose = |_: &Table, rowsets: &[Arc<Rowset>]| {
                    let count =
                        rowsets.iter().take_while(|rowset| rowset.version <= partition.version).count();
                    let has_dead_rows = rowsets
                        .first()
                        .is_some_and(|rowset| rowset.deleted.is_some() || rowset.extent.tombstones > 0);
                    (count > 1 || count == 1 && is_first && has_dead_rows)
                        .then(|| count.saturating_sub(MAX_ROWSETS)..count)
                };
                if !compact(engine, tablet, choose).await? {
                    break;
                }
                is_first = false;
            }
        }
    }
    Ok(())
}

/// Returns whether `choose` found anything to merge.
async fn compact(
    engine: &Arc<Shared>,
    tablet: Tablet,
    choose: impl FnOnce(&Table, &[Arc<Rowset>]) -> Option<Range<usize>>,
) -> Result<bool> {
    let _only_compaction = engine.compacting.lock().await;
    let check_unpinned = || {
        if engine.has_pinned_rows(tablet.table) {
            bail!(Conflict, "an open transaction has deleted from the table: compact it after that ends");
        }
        Ok(())
    };
    check_unpinned()?;
    let (def, rowsets, mut inputs) = {
        let state = engine.catalog.state();
        let table = state.current(tablet.table)?;
        let Some((_, rowsets)) = tablets(table).find(|(found, _)| *found == tablet) else { return Ok(false) };
        let Some(inputs) = choose(table, rowsets) else { return Ok(false) };
        (Arc::clone(&table.def), rowsets.to_vec(), inputs)
    };
    let (storage, closing) = (Arc::clone(&engine.storage), engine.closing.clone());
    let (old, merged) = blocking(move || {
        let merge = |inputs| storage.compact(&def, &rowsets, inputs, &|| closing.is_cancelled());
        let merged = match merge(inputs.clone()) {
            // Part of a SUM can overflow where the whole, which every commit has checked, does not.
            Err(error) if error.kind() == ErrorKind::Invalid => {
                inputs = 0..rowsets.len();
                merge(inputs.clone())
            }
            merged => merged,
        };
        Ok((rowsets[inputs].to_vec(), merged?))
    })
    .await?;
    // DELETE finds rows by their position, so they must not move while it runs.
    let lock = TableLock::take(engine, tablet.table, false).await;
    check_unpinned()?;
    let swap = move |edit: &mut quayside_catalog::Edit| {
        edit.state.edit_table(tablet.table, |table, state| {
            let rowsets = &mut table.partition_mut(tablet.partition)?.tablets[tablet.bucket];
            let Some(start) = rowsets
                .windows(old.len())
                .position(|window| window.iter().zip(&old).all(|(now, then)| now.id == then.id))
            else {
                return Ok(());
            };
            let Rowset { version, run, .. } = *old[old.len() - 1];
            let new = merged.clone().map(|(segment, extent)| Rowset {
                id: RowsetId(state.new_ids(1)),
                version,
                run,
                segment,
                extent,
                deleted: None,
            });
            rowsets.splice(start..start + old.len(), new.map(Arc::new));
            Ok(())
        })
    };
    if engine.closing.is_cancelled() {
        bail!(Conflict, "compaction was stopped");
    }
    engine.catalog.change(lock, swap).await?;
    engine.counters.compactions.add(1);
    Ok(true)
}
