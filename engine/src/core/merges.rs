//! Which tablets are being compacted, and how many merges may run at once.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use quayside_types::PartitionId;
use tokio::sync::{Notify, Semaphore};

use crate::settings::{Settings, cores};

/// Each merge needs this much of `mem_limit` to run beside the others.
const MEMORY_FOR_EACH: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tablet {
    pub(crate) partition: PartitionId,
    pub(crate) bucket: usize,
}

/// The merges that may run at once.
pub(crate) struct Turns {
    pub(crate) count: usize,
    pub(crate) free: Arc<Semaphore>,
}

pub(crate) struct Merges {
    /// Half the cores, for merges that nobody waits for.
    pub(crate) background: Turns,
    /// For ADMIN COMPACT, and for loads into a tablet that is far behind.
    pub(crate) awaited: Turns,
    /// The background leaves these alone until the next housekeeping.
    pub(crate) failing: Mutex<HashSet<Tablet>>,
    busy: Mutex<HashSet<Tablet>>,
    released: Notify,
}

/// Keeps other merges away from some tablets.
pub(crate) struct Claim<'a>(&'a Merges, &'a [Tablet]);

impl Merges {
    pub(super) fn new(settings: &Settings) -> Self {
        let turns = |cores: usize| {
            let count = cores.min((settings.mem_limit / MEMORY_FOR_EACH) as usize).max(1);
            Turns { count, free: Arc::new(Semaphore::new(count)) }
        };
        Self {
            background: turns(cores() / 2),
            awaited: turns(cores()),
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
