//! Background work: compaction soon after commits, expiry every second, and housekeeping now and then.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::Table;
use quayside_types::{Result, TableId};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{JobManager, created, files, routine, supervisor};
use crate::backend::blocking;
use crate::core::{Core, snapshots};
use crate::txn::{group, two_phase};
use crate::{cluster, compaction, ddl};

/// How long a failed load waits for a commit to store it, before it gets one of its own.
const HISTORY_DELAY: Duration = Duration::from_secs(10);
const FINISHED_JOBS_KEPT: Duration = Duration::from_secs(24 * 3600);
const HOUSEKEEPING: Duration = Duration::from_secs(600);
/// How long after the start the first housekeeping is.
const FIRST_HOUSEKEEPING: Duration = Duration::from_secs(1);

enum Progress {
    Compacting,
    /// Nothing was due in this form of the table.
    Settled(Weak<Table>),
}

pub(super) struct Maintenance {
    tables: Arc<Mutex<HashMap<TableId, Progress>>>,
    next_housekeeping: AtomicI64,
    stop: CancellationToken,
    /// Merges hold the data directory, so they must end when the engine is dropped.
    _stops: DropGuard,
}

impl Maintenance {
    pub(super) fn new(core: &Core) -> Self {
        let (stop, first) =
            (core.closing.child_token(), core.clock.now() + FIRST_HOUSEKEEPING.as_micros() as i64);
        Self {
            tables: Arc::default(),
            next_housekeeping: first.into(),
            _stops: stop.clone().drop_guard(),
            stop,
        }
    }

    /// Each table has a task of its own, so that one whose lock is taken holds up no other.
    fn start_compactions(&self, core: &Arc<Core>) {
        let (state, mut tables) = (core.catalog.state(), self.tables.lock());
        for table in state.live_tables().filter(|table| compaction::compacts_itself(core, table)) {
            match tables.get(&table.id) {
                Some(Progress::Compacting) => continue,
                Some(Progress::Settled(seen)) if seen.as_ptr() == Arc::as_ptr(table) => continue,
                _ => tables.insert(table.id, Progress::Compacting),
            };
            let (id, seen) = (table.id, Arc::downgrade(table));
            let (owned, tables, stop) = (Arc::clone(core), Arc::clone(&self.tables), self.stop.clone());
            // In a task within the task, so that even a panic frees the table.
            let work =
                core.tasks.spawn(async move { compaction::compact_what_is_due(&owned, id, &stop).await });
            core.tasks.spawn(async move {
                let seen = if work.await.unwrap_or(true) { seen } else { Weak::new() };
                tables.lock().insert(id, Progress::Settled(seen));
            });
        }
    }
}

pub(crate) fn start(manager: &Arc<JobManager>) {
    cluster::merge::install(&manager.core);
    supervisor::repeat(manager, Arc::default(), |manager| async move {
        manager.maintenance.start_compactions(&manager.core);
    });
    supervisor::repeat(manager, Arc::default(), |manager| async move {
        manager.multi_loads.abort_expired();
        manager.core.snapshots.expire(manager.core.clock.ago(snapshots::IDLE_LIFETIME));
        manager.txns.save_history(manager.core.clock.ago(HISTORY_DELAY)).await;
        if let Err(error) = two_phase::abort_expired(&manager.txns).await {
            tracing::warn!("cannot abort an expired load: {error}");
        }
        if let Err(error) = drop_temporary_tables(&manager.core).await {
            tracing::warn!("cannot drop the temporary tables of a session that has ended: {error}");
        }
    });
    supervisor::repeat(manager, Arc::default(), |manager| async move {
        let (now, Maintenance { next_housekeeping, tables, .. }) =
            (manager.core.clock.now(), &manager.maintenance);
        if now < next_housekeeping.load(Ordering::Relaxed) {
            return;
        }
        next_housekeeping.store(now + HOUSEKEEPING.as_micros() as i64, Ordering::Relaxed);
        manager.core.merges.failing.lock().clear();
        tables.lock().retain(|_, progress| matches!(progress, Progress::Compacting));
        if let Err(error) = keep_house(&manager).await {
            tracing::warn!("housekeeping failed: {error}");
        }
    });
}

async fn drop_temporary_tables(core: &Core) -> Result<()> {
    let departed = core.temporary_owners.departed(&core.catalog.state());
    if departed.is_empty() {
        return Ok(());
    }
    let stays = move |owner: Option<i64>| owner.is_none_or(|owner| !departed.contains(&owner));
    let drop = move |edit: &mut quayside_catalog::Edit| {
        edit.state.tables.retain(|_, table| stays(table.owner));
        edit.state.views.retain(|_, view| stays(view.owner));
        Ok(())
    };
    core.catalog.change((), drop).await
}

async fn keep_house(manager: &Arc<JobManager>) -> Result<()> {
    let (settings, clock) = (manager.core.settings(), &manager.core.clock);
    let now = clock.now();
    let expired = clock.ago(Duration::from_secs(settings.catalog_trash_expire_second));
    let forgotten = clock.ago(Duration::from_secs(settings.label_keep_max_second));
    let (zone, logs) = (manager.core.time_zone(), Arc::clone(&manager.txns.error_logs));
    let scheduled: Vec<TableId> = manager
        .core
        .catalog
        .state()
        .live_tables()
        .filter(|table| ddl::is_scheduled(&table.def))
        .map(|table| table.id)
        .collect();
    let paused = group::pause(&manager.txns, scheduled.clone()).await?;
    let tidy = move |edit: &mut quayside_catalog::Edit| {
        ddl::empty_recycle_bin(&mut edit.state, expired);
        routine::expire(&mut edit.state, forgotten);
        files::expire(&mut edit.state);
        created::expire(&mut edit.state, now - FINISHED_JOBS_KEPT.as_micros() as i64);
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
    manager.core.catalog.change(paused, tidy).await?;
    manager.core.last_housekeeping.store(now, Ordering::Relaxed);
    manager.core.catalog.expire_labels().await?;
    blocking(move || logs.expire(Duration::from_secs(settings.load_error_log_reserve_hours * 3600))).await
}
