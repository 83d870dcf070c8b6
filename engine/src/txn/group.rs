//! Group Commit: small loads into one table share a segment and a version.
//!
//! A segment for each small load would outrun compaction. So rows wait in memory, and yet an acknowledged row must be
//! published exactly once, in the order acknowledged:
//!
//! - A request is converted, checked and routed on its own, so only good rows ever join a group.
//! - An async one is logged in the catalog, with its label, before it is acknowledged. The transaction that publishes
//!   the group deletes its log entries, so a row is in the log or in the table, and never in both.
//! - Whatever else writes or alters the table publishes the group first, so its rows always still fit their table.
//!
//! Say async loads A and B are acknowledged, and then an UPDATE arrives. The log has A and B, and no query sees them.
//! The UPDATE has them written as one segment and committed, and then reads them. Had the server crashed before that
//! commit, the next start would have published them from the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use quayside_catalog::{Edit, TableDef, Txn};
use quayside_functions::Lift;
use quayside_storage::fill_of_rows;
use quayside_types::{Result, TableId, TxnId, error};
use tokio::sync::{Notify, OwnedRwLockWriteGuard, OwnedSemaphorePermit, RwLock, Semaphore, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::TxnManager;
use super::commit::{Change, Commit};
use super::history::LoadTracker;
use super::waiting_rows::{self as rows, size};
use crate::compaction;
use crate::options::GroupMode;
use crate::pipeline::target::{Target, has_exact_sums};
use crate::settings::DEFAULT_GROUP;
use crate::txn::load::LoadTxn;

/// A request whose rows take more memory than this gains nothing from a group.
const MAX_REQUEST_BYTES: usize = 8 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Groups {
    tables: Mutex<HashMap<TableId, Arc<Group>>>,
    /// A permit for each KiB of rows that may wait.
    room: Arc<Semaphore>,
    capacity: u32,
}

#[derive(Default)]
struct Group {
    /// Requests join under the shared lock. A change of the table's definition holds it alone.
    gate: Arc<RwLock<()>>,
    publishing: tokio::sync::Mutex<()>,
    queue: Mutex<Queue>,
    /// Wakes the timer.
    changed: Notify,
}

impl Group {
    fn publish_by(&self, queue: &mut Queue, time: Instant) {
        if queue.due.is_none_or(|due| time < due) {
            queue.due = Some(time);
            self.changed.notify_one();
        }
    }

    /// Takes a request's rows out, unless a commit has taken them first.
    async fn withdraw(&self, txn: TxnId) -> bool {
        let _no_publisher = self.publishing.lock().await;
        let mut queue = self.queue.lock();
        let Some(place) = queue.entries.iter().position(|entry| entry.txn == txn) else { return false };
        let bytes = queue.entries.remove(place).bytes;
        queue.bytes = queue.bytes.saturating_sub(bytes);
        self.changed.notify_one();
        true
    }
}

#[derive(Default)]
struct Queue {
    /// They stay here until they are visible.
    entries: Vec<Entry>,
    /// Of the entries that are not being published.
    bytes: usize,
    /// `None` if every entry is being published.
    due: Option<Instant>,
    has_timer: bool,
}

struct Entry {
    txn: TxnId,
    /// In the form of [`rows`].
    batches: Vec<RecordBatch>,
    bytes: usize,
    promise: Promise,
    _room: Option<OwnedSemaphorePermit>,
}

enum Promise {
    Logged { position: i64 },
    Waiting { txn: Arc<Txn>, tracker: Option<Arc<LoadTracker>>, reply: oneshot::Sender<Result<()>> },
}

impl Groups {
    pub(crate) fn new(bytes: u64) -> Self {
        let capacity = (bytes >> 10).clamp(1, 1 << 28) as u32;
        Self { tables: Mutex::default(), room: Arc::new(Semaphore::new(capacity as usize)), capacity }
    }

    fn of(&self, table: TableId) -> Arc<Group> {
        let mut tables = self.tables.lock();
        // Sweeping only when the map would grow keeps the cost of many tables in proportion.
        if tables.len() == tables.capacity() {
            // A group that has rows is also held by its timer.
            tables.retain(|_, group| Arc::strong_count(group) > 1 || Arc::strong_count(&group.gate) > 1);
        }
        Arc::clone(tables.entry(table).or_default())
    }

    /// The transactions that are acknowledged or waiting, but not visible.
    pub(crate) fn unpublished(&self) -> Vec<TxnId> {
        let txns =
            |group: &Arc<Group>| group.queue.lock().entries.iter().map(|entry| entry.txn).collect::<Vec<_>>();
        self.tables.lock().values().flat_map(txns).collect()
    }

    /// Makes room by publishing early, which is how a full backlog pushes back.
    async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = (bytes.div_ceil(1024) as u32).min(self.capacity);
        if let Ok(room) = Arc::clone(&self.room).try_acquire_many_owned(permits) {
            return Ok(room);
        }
        let mut room = std::pin::pin!(Arc::clone(&self.room).acquire_many_owned(permits));
        loop {
            self.tables
                .lock()
                .values()
                .for_each(|group| group.publish_by(&mut group.queue.lock(), Instant::now()));
            if let Ok(room) = tokio::time::timeout(Duration::from_millis(50), &mut room).await {
                return room.map_err(|_| error!(Internal, "Group Commit has stopped"));
            }
        }
    }
}

/// Has the load keep its rows in memory, if it asks for Group Commit and can have it. It cannot where the commit
/// might refuse its rows, as that would harm the whole group, nor where it has read the table, which a group's commit
/// does not check. Rows with sums join only if there is [room](super::headroom) for those.
pub(crate) fn prepare(load: &LoadTxn) {
    if let Some(write) = load.lone_append().filter(|_| load.group_mode.is_some()) {
        write.hold_back(MAX_REQUEST_BYTES);
    }
}

/// Returns whether a group took the load's rows. If not, any that were held back are written now.
pub(super) async fn offer(load: &LoadTxn) -> Result<bool> {
    let ([write], Some(mode)) = (&load.writes[..], load.group_mode) else { return Ok(false) };
    if let Some(rows) = write.rows_in_memory().filter(|_| load.counters.counts().loaded > 0)
        && join(load, &write.target, mode, &rows).await?
    {
        return Ok(true);
    }
    load.deadline.limit(write.flush_held_back()).await.map(|()| false)
}

async fn join(load: &LoadTxn, target: &Target, mode: GroupMode, routed: &[RecordBatch]) -> Result<bool> {
    let (txns, table) = (Arc::clone(&load.txns), target.table.id);
    let Some((batches, partitions)) = rows::with_tablets(routed, &target.router.destinations())? else {
        return Ok(false);
    };
    let (bytes, group) = (size(&batches), txns.groups.of(table));
    let room = load.deadline.limit(txns.groups.reserve(bytes)).await?;
    let gate = Arc::clone(&group.gate).read_owned().await;
    let current = Arc::clone(txns.core.catalog.state().current(table)?);
    let kept = current.live_partitions().filter(|partition| partitions.contains(&partition.id)).count();
    if !Arc::ptr_eq(&current.def, &target.table.def) || kept < partitions.len() {
        return Ok(false);
    }
    if has_exact_sums(&current.def)
        && !txns.headroom.admit(&current, &current.def, fill_of_rows(&current.def, routed)?)
    {
        return Ok(false);
    }
    let (txn, tracker, def) = (Arc::clone(&load.txn), load.tracker.clone(), Arc::clone(&current.def));
    drop(current);
    // SHOW LOAD leaves these out, since they come by the thousand.
    tracker.iter().for_each(|tracker| tracker.update(|record| record.job = None));
    let (reply, mut published) = oneshot::channel();
    // In a task of its own, so that a client that goes away cannot leave a logged entry out of the queue.
    let enqueue = load.txns.core.tasks.spawn(async move {
        let promise = if mode == GroupMode::Sync {
            Promise::Waiting { txn: Arc::clone(&txn), tracker, reply }
        } else {
            let (txn, encoded) = (Arc::clone(&txn), rows::encode(&batches)?);
            let log = move |edit: &mut Edit| {
                edit.state.keep_generated(table)?;
                edit.commit_label(&txn);
                tracker.iter().for_each(|tracker| tracker.finish_in(edit));
                Ok(edit.append_to_log(table, txn.id, encoded))
            };
            Promise::Logged { position: txns.core.catalog.change((), log).await? }
        };
        push(&txns, table, &def, Entry { txn: txn.id, batches, bytes, promise, _room: Some(room) });
        drop((gate, group));
        Ok::<_, quayside_types::Error>(())
    });
    enqueue.await.lift()??;
    if mode == GroupMode::Sync {
        let outcome = match load.deadline.limit(async { Ok((&mut published).await) }).await {
            Ok(outcome) => outcome,
            Err(error) if load.txns.groups.of(table).withdraw(load.txn.id).await => return Err(error),
            Err(_) => published.await,
        };
        outcome.map_err(|_| error!(Internal, "Group Commit has stopped"))??;
    }
    Ok(true)
}

fn push(txns: &Arc<TxnManager>, table: TableId, def: &TableDef, entry: Entry) {
    let number =
        |key, default| def.property(key).and_then(|text| text.parse::<u32>().ok()).unwrap_or(default);
    let group = txns.groups.of(table);
    let mut queue = group.queue.lock();
    queue.bytes += entry.bytes;
    queue.entries.push(entry);
    let is_full = queue.bytes >= number("group_commit_data_bytes", 128 << 20) as usize;
    let wait = if is_full { 0 } else { number("group_commit_interval_ms", 10_000) };
    group.publish_by(&mut queue, Instant::now() + Duration::from_millis(wait.into()));
    if !std::mem::replace(&mut queue.has_timer, true) {
        txns.core.tasks.spawn(publish_when_due(Arc::clone(txns), table, Arc::clone(&group)));
    }
}

async fn publish_when_due(txns: Arc<TxnManager>, table: TableId, group: Arc<Group>) {
    loop {
        let due = {
            let mut queue = group.queue.lock();
            if queue.entries.is_empty() {
                (queue.has_timer, queue.due) = (false, None);
                return;
            }
            queue.due
        };
        tokio::select! {
            () = group.changed.notified() => continue,
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            () = txns.core.closing.cancelled() => {}
        }
        txns.core.closing.run_until_cancelled(compaction::clear_backlog(&txns.core, table)).await;
        if let Err(error) = publish(&txns, table, &group).await {
            tracing::warn!(
                "cannot publish a group commit to table {table}; its rows stay in the log: {error}"
            );
            if txns.core.closing.run_until_cancelled(sleep(RETRY_PAUSE)).await.is_none() {
                return;
            }
        }
    }
}

/// Publishes what is queued now. It must run to its end, or published entries would stay queued.
async fn publish(txns: &Arc<TxnManager>, table: TableId, group: &Group) -> Result<()> {
    let _only_publisher = group.publishing.lock().await;
    let (mut batches, mut commit, mut positions) = (Vec::new(), Commit::default(), Vec::new());
    {
        let mut queue = group.queue.lock();
        (queue.due, queue.bytes) = (None, 0);
        for entry in &queue.entries {
            batches.extend_from_slice(&entry.batches);
            match &entry.promise {
                Promise::Logged { position } => positions.push(*position),
                Promise::Waiting { txn, tracker, .. } => {
                    commit.labels.push(Arc::clone(txn));
                    commit.trackers.extend(tracker.clone());
                }
            }
        }
    }
    let count = commit.labels.len() + positions.len();
    if count == 0 {
        return Ok(());
    }
    let outcome = async {
        let def = Arc::clone(&txns.core.catalog.state().current(table)?.def);
        let backends = txns.core.backends.in_group(DEFAULT_GROUP)?;
        let written = rows::write(txns, table, def, backends, batches).await?;
        let changes = vec![Change::Write(written)];
        let unlog = move |edit: &mut Edit| {
            positions.into_iter().for_each(|position| edit.remove_from_log(position));
            Ok(())
        };
        Commit { changes, ..commit }.lock_for_group(txns).await?.publish_with(txns, unlog).await
    };
    let outcome = outcome.await;
    // After a failure, those that wait are told. Those that were acknowledged are tried again.
    let is_over = |entry: &mut Entry| outcome.is_ok() || matches!(entry.promise, Promise::Waiting { .. });
    let ended: Vec<Entry> = {
        let mut queue = group.queue.lock();
        let ended: Vec<Entry> = queue.entries.extract_if(..count, is_over).collect();

        if outcome.is_err() {
            queue.due = Some(Instant::now());
        }
        group.changed.notify_one();
        ended
    };
    for entry in ended {
        if let Promise::Waiting { txn, reply, .. } = entry.promise {
            drop(txn);
            _ = reply.send(outcome.clone());
        }
    }
    outcome
}

/// Publishes the table's group, if it has one.
pub(crate) async fn drain(txns: &Arc<TxnManager>, table: TableId) -> Result<()> {
    let group = txns.groups.tables.lock().get(&table).cloned();
    let Some(group) = group.filter(|group| !group.queue.lock().entries.is_empty()) else { return Ok(()) };
    let owned = Arc::clone(txns);
    txns.core.tasks.spawn(async move { publish(&owned, table, &group).await }).await.lift()?
}

/// Publishes the tables' groups, and keeps new rows out of them while the result is held.
pub(crate) async fn pause(
    txns: &Arc<TxnManager>,
    mut tables: Vec<TableId>,
) -> Result<Vec<OwnedRwLockWriteGuard<()>>> {
    tables.sort();
    tables.dedup();
    let mut gates = Vec::new();
    for table in tables {
        let group = txns.groups.of(table);
        gates.push(Arc::clone(&group.gate).write_owned().await);
        drain(txns, table).await?;
    }
    Ok(gates)
}

/// Like [`pause`], unless that would have to wait or to publish.
pub(super) fn pause_if_empty(txns: &TxnManager, table: TableId) -> Option<OwnedRwLockWriteGuard<()>> {
    let group = txns.groups.of(table);
    Arc::clone(&group.gate).try_write_owned().ok().filter(|_| group.queue.lock().entries.is_empty())
}

/// Publishes what the last run acknowledged. If that fails for now, it is tried again in the background.
pub(crate) async fn replay(txns: &Arc<TxnManager>) -> Result<()> {
    let (state, mut tables) = (txns.core.catalog.state(), std::collections::BTreeSet::new());
    for logged in txns.core.catalog.group_log()? {
        let batches = rows::decode(&logged.batches)?;
        let promise = Promise::Logged { position: logged.position };
        let entry = Entry { txn: logged.txn, bytes: size(&batches), batches, promise, _room: None };
        push(txns, logged.table, &state.current(logged.table)?.def, entry);
        tables.insert(logged.table);
    }
    for table in tables {
        if let Err(error) = drain(txns, table).await {
            tracing::warn!("cannot replay the group commit log of table {table}: {error}");
        }
    }
    Ok(())
}
