//! Which tablets are being compacted, where, and how many merges may run at once.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use quayside_catalog::TableDef;
use quayside_storage::Run;
use quayside_storage::compaction::MergeInput;
use quayside_types::{PartitionId, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::Core;
use crate::settings::{Settings, cores};

/// Each merge needs this much of `mem_limit` to run beside the others.
const MEMORY_FOR_EACH: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tablet {
    pub(crate) partition: PartitionId,
    pub(crate) bucket: usize,
}

/// Merges of one table that share a segment and a commit.
pub(crate) struct Batch {
    pub(crate) def: Arc<TableDef>,
    /// The tablet of each input.
    pub(crate) tablets: Vec<Tablet>,
    pub(crate) inputs: Vec<MergeInput>,
}

#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    /// Nobody waits for the merge.
    Background,
    /// For ADMIN COMPACT, and for loads into a tablet that is far behind.
    Awaited,
}

/// How many batches one process merges at once, for each [`Urgency`].
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capacity([usize; 2]);

impl Capacity {
    pub(crate) const LEAST: Self = Self([1, 1]);

    /// The background has half the cores.
    pub(crate) fn of_this_process(mem_limit: u64) -> Self {
        Self([cores() / 2, cores()].map(|cores| cores.min((mem_limit / MEMORY_FOR_EACH) as usize).max(1)))
    }
}

/// Keeps the merges of one process within its capacity. Waiters are served in order.
pub(crate) struct Turns {
    pub(crate) capacity: Capacity,
    free: [Arc<Semaphore>; 2],
}

impl Turns {
    pub(crate) fn new(capacity: Capacity) -> Self {
        Self { capacity, free: capacity.0.map(|count| Arc::new(Semaphore::new(count))) }
    }

    pub(crate) fn count(&self, urgency: Urgency) -> usize {
        self.capacity.0[urgency as usize]
    }

    pub(crate) fn taken(&self, urgency: Urgency) -> usize {
        self.count(urgency) - self.free[urgency as usize].available_permits()
    }

    /// `None` once it is closed.
    pub(crate) async fn take(&self, urgency: Urgency) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free[urgency as usize]).acquire_owned().await.ok()
    }

    pub(crate) fn close(&self) {
        self.free.iter().for_each(|free| free.close());
    }
}

/// Gives a batch as its table is now. It is called when the batch's turn has come.
pub(crate) type PickBatch<'a> = dyn Fn() -> Result<Batch> + Sync + 'a;

/// Other processes that can merge. The cluster is a higher layer than compaction, so it is reached through this.
#[async_trait]
pub(crate) trait RemoteMerger: Send + Sync {
    /// How many batches they merge at once.
    fn turns(&self, core: &Core, urgency: Urgency) -> usize;

    /// The batch and the segments that were written for it, or `None` if this process must merge it.
    async fn merge(
        &self,
        core: &Core,
        urgency: Urgency,
        pick: &PickBatch<'_>,
    ) -> Result<Option<(Batch, Vec<Run>)>>;
}

pub(crate) struct Merges {
    /// For the merges that run in this process.
    pub(crate) turns: Turns,
    /// Set if backend processes are allowed.
    pub(crate) remote: OnceLock<Box<dyn RemoteMerger>>,
    /// The background leaves these alone until the next housekeeping.
    pub(crate) failing: Mutex<HashSet<Tablet>>,
    busy: Mutex<HashSet<Tablet>>,
    released: Notify,
}

/// Keeps other merges away from some tablets.
pub(crate) struct Claim<'a>(&'a Merges, &'a [Tablet]);

impl Merges {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            turns: Turns::new(Capacity::of_this_process(settings.mem_limit)),
            remote: OnceLock::new(),
            failing: Mutex::default(),
            busy: Mutex::default(),
            released: Notify::new(),
        }
    }

    pub(crate) async fn claim<'a>(&'a self, tablets: &'a [Tablet]) -> Claim<'a> {
        loop {
            let released = self.released.notified();
            {
                let mut busy = self.busy.lock();
                if !tablets.iter().any(|tablet| busy.contains(tablet)) {
                    busy.extend(tablets);
                    return Claim(self, tablets);
                }
            }
            released.await;
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut busy = self.0.busy.lock();
        self.1.iter().for_each(|tablet| _ = busy.remove(tablet));
        self.0.released.notify_waiters();
    }
}
