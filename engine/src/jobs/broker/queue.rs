//! The unfinished jobs, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use quayside_catalog::{LoadRecord, QueuedJob};
use quayside_types::{Result, bail};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::attempt::Progress;
use crate::core::Core;
use crate::txn::history::LoadTracker;

pub(crate) struct LiveJob {
    pub(super) queued: QueuedJob,
    pub(super) tracker: Arc<LoadTracker>,
    /// Lower goes first.
    pub(super) priority: u8,
    pub(crate) attempt: Mutex<Option<Progress>>,
    pub(super) cancel: CancellationToken,
    pub(super) ended: CancellationToken,
    pub(super) was_cancelled: AtomicBool,
}

impl LiveJob {
    pub(crate) fn record(&self) -> LoadRecord {
        self.tracker.record()
    }
}

#[derive(Default)]
pub(crate) struct JobQueue {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    live: BTreeMap<i64, Arc<LiveJob>>,
    /// By priority, then age.
    waiting: BTreeSet<(u8, i64)>,
}

impl JobQueue {
    pub(super) fn check_room(&self, most: u64) -> Result<()> {
        if self.queue.lock().waiting.len() as u64 >= most {
            bail!(
                Limit,
                "There are more than {most} unfinished load jobs waiting (desired_max_waiting_jobs): please retry later"
            );
        }
        Ok(())
    }

    pub(super) fn admit(&self, queued: QueuedJob, tracker: Arc<LoadTracker>, priority: u8) -> Arc<LiveJob> {
        let (id, cancel, ended) = (queued.id, CancellationToken::new(), CancellationToken::new());
        let (attempt, was_cancelled) = (Mutex::new(None), false.into());
        let live = Arc::new(LiveJob { queued, tracker, priority, attempt, cancel, ended, was_cancelled });
        let mut queue = self.queue.lock();
        queue.waiting.insert((priority, id));
        queue.live.insert(id, Arc::clone(&live));
        live
    }

    pub(super) fn remove(&self, job: &LiveJob) {
        let mut queue = self.queue.lock();
        queue.waiting.remove(&(job.priority, job.queued.id));
        queue.live.remove(&job.queued.id);
        job.ended.cancel();
        self.wake();
    }

    pub(crate) fn wake(&self) {
        self.changed.notify_waiters();
    }

    async fn until(&self, mut condition: impl FnMut(&mut Queue) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&mut self.queue.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub(super) async fn wait_for_turn(&self, core: &Core, job: &LiveJob) -> Result<()> {
        let place = (job.priority, job.queued.id);
        self.until(|queue| {
            let has_room = ((queue.live.len() - queue.waiting.len()) as u64)
                < core.settings().async_loading_load_task_pool_size;
            has_room && queue.waiting.first() == Some(&place) && queue.waiting.remove(&place)
        })
        .await;
        self.wake();
        Ok(())
    }

    pub(crate) async fn until_idle(&self) {
        self.until(|queue| queue.live.is_empty()).await;
    }

    pub(crate) fn all(&self) -> BTreeMap<i64, Arc<LiveJob>> {
        self.queue.lock().live.clone()
    }
}
