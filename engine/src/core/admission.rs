//! The queue in which queries wait for their turn. Loads, writes and control statements never enter it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use quayside_types::{Result, bail, error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::{Settings, cores};

/// About what each thread of a scan holds.
const MEMORY_FOR_EACH_CORE: u64 = 32 << 20;
/// So that a few long queries do not hold up all others, however small the memory.
const FEWEST_RUNNING: u64 = 4;

pub(crate) struct Admission {
    count: usize,
    free: Arc<Semaphore>,
    /// Each waiting query holds a clone.
    waiting: Arc<()>,
}

/// One statement's turn.
#[derive(Default)]
pub(crate) struct Turn {
    slot: Mutex<Option<OwnedSemaphorePermit>>,
    is_waiting: AtomicBool,
}

impl Turn {
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    pub(crate) fn end(&self) {
        self.slot.lock().take();
    }
}

impl Admission {
    pub(super) fn new(settings: &Settings) -> Self {
        let by_memory = (settings.mem_limit / MEMORY_FOR_EACH_CORE / cores() as u64).max(FEWEST_RUNNING);
        let count = settings.max_running_queries.min(by_memory) as usize;
        Self { count, free: Arc::new(Semaphore::new(count)), waiting: Arc::default() }
    }

    pub(crate) fn running(&self) -> usize {
        self.count - self.free.available_permits()
    }

    pub(crate) fn waiting(&self) -> usize {
        Arc::strong_count(&self.waiting) - 1
    }

    /// Turns come in the order in which they were asked for.
    pub(crate) async fn wait(&self, turn: &Turn, most_waiting: u64) -> Result<()> {
        if turn.slot.lock().is_some() {
            return Ok(());
        }
        let slot = match Arc::clone(&self.free).try_acquire_owned() {
            Ok(slot) => slot,
            Err(_) => {
                let _place = Arc::clone(&self.waiting);
                if self.waiting() as u64 > most_waiting {
                    bail!(
                        Limit,
                        "{} queries are running and {most_waiting} are waiting: send this one again later, or raise max_queued_queries",
                        self.count
                    );
                }
                turn.is_waiting.store(true, Relaxed);
                Arc::clone(&self.free).acquire_owned().await.map_err(|cause| error!(Internal, "{cause}"))?
            }
        };
        turn.is_waiting.store(false, Relaxed);
        *turn.slot.lock() = Some(slot);
        Ok(())
    }
}
