//! Keeps the process within its memory, whatever the operators account for.
//!
//! It needs a global allocator that calls [`count`](crate::count). When a statement finds that count above the ceiling,
//! memory is taken back in this order: from caches, from queries whose clients have stopped reading, and from the largest
//! statements. A write goes only if it is larger than all queries together.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quayside_types::error;

use crate::Watch;

/// How far the heap may pass `mem_limit`, for what no budget covers: the catalog, plans, and rows between operators.
pub const MARGIN: usize = 64 << 20;
/// A client that has not asked for more rows for this long has stopped reading.
pub const STALL: Duration = Duration::from_millis(100);
/// Stopping a smaller statement gains nothing, and it may be the one that would mend matters.
const SMALL_BYTES: usize = 1 << 20;
/// For this long, the memory of a stopped statement counts as on its way back.
const RELEASE: Duration = Duration::from_secs(1);

pub(crate) static ALLOCATED: AtomicIsize = AtomicIsize::new(0);
static CEILING: OnceLock<usize> = OnceLock::new();
static WATCHES: Mutex<BTreeMap<u64, Weak<Watch>>> = Mutex::new(BTreeMap::new());
static CACHES: Mutex<Vec<Weak<dyn Cache>>> = Mutex::new(Vec::new());
static STOPPED: AtomicU64 = AtomicU64::new(0);

pub trait Cache: Send + Sync {
    /// Drops at least `bytes` if it has them, and returns how many it dropped.
    fn shed(&self, bytes: usize) -> usize;
}

/// Turns the backstop on, once for the process.
pub fn arm(mem_limit: u64) {
    _ = CEILING.set(mem_limit as usize + MARGIN);
}

pub fn add_cache(cache: Weak<dyn Cache>) {
    let mut caches = CACHES.lock();
    caches.retain(|cache| cache.strong_count() > 0);
    caches.push(cache);
}

pub fn ceiling() -> Option<usize> {
    CEILING.get().copied()
}

pub fn allocated() -> usize {
    ALLOCATED.load(Relaxed).max(0) as usize
}

/// How many statements it has stopped.
pub fn stopped() -> u64 {
    STOPPED.load(Relaxed)
}

pub(crate) fn register(make: impl FnOnce(u64) -> Watch) -> Arc<Watch> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let watch = Arc::new(make(NEXT_ID.fetch_add(1, Relaxed)));
    WATCHES.lock().insert(watch.id, Arc::downgrade(&watch));
    watch
}

pub(crate) fn forget(id: u64) {
    WATCHES.lock().remove(&id);
}

/// Returns false if `claimant` must do without its `bytes`. It may also be stopped for what it holds already.
pub(crate) fn make_room(bytes: usize, claimant: Option<&Arc<Watch>>) -> bool {
    let excess = || ceiling().map_or(0, |ceiling| (allocated() + bytes).saturating_sub(ceiling));
    if excess() == 0 {
        return true;
    }
    // Also keeps two threads from each stopping a statement for the same excess.
    let caches = CACHES.lock();
    let mut excess = excess();
    for cache in caches.iter().filter_map(Weak::upgrade) {
        excess = excess.saturating_sub(crate::outside(|| cache.shed(excess)));
    }
    let watches = Vec::from_iter(WATCHES.lock().values().filter_map(Weak::upgrade));
    let is_claimant = |watch: &Arc<Watch>| claimant.is_some_and(|claimant| claimant.id == watch.id);
    let mut candidates = Vec::new();
    for watch in &watches {
        let held = watch.bytes.load(Relaxed) as usize;
        match watch.stopped.get() {
            Some((_, when)) if when.elapsed() < RELEASE => excess = excess.saturating_sub(held),
            Some(_) => {}
            None => candidates.push(Candidate {
                watch,
                bytes: held + if is_claimant(watch) { bytes } else { 0 },
                stall: watch.stalled_since().map(|since| since.elapsed()).filter(|stall| *stall > STALL),
            }),
        }
    }
    candidates.retain(|candidate| candidate.bytes >= SMALL_BYTES || candidate.stall.is_some());
    while excess > 0 {
        let Some(victim) = take_victim(&mut candidates) else { return bytes < SMALL_BYTES };
        let is_smaller = claimant.is_none() && victim.stall.is_none() && victim.bytes < bytes;
        if is_smaller || is_claimant(victim.watch) && bytes >= SMALL_BYTES {
            return false;
        }
        victim.stop();
        excess = excess.saturating_sub(victim.bytes);
    }
    true
}

/// Gives stopped statements a moment to free what [`make_room`] has counted on.
pub(crate) fn wait_for_room(bytes: usize) {
    let is_short = || ceiling().is_some_and(|ceiling| allocated() + bytes > ceiling);
    if bytes < SMALL_BYTES || !is_short() {
        return;
    }
    crate::threads::hand_over_worker();
    let start = Instant::now();
    while is_short() && start.elapsed() < STALL {
        std::thread::sleep(Duration::from_millis(1));
    }
}

struct Candidate<'a> {
    watch: &'a Arc<Watch>,
    bytes: usize,
    stall: Option<Duration>,
}

fn take_victim<'a>(candidates: &mut Vec<Candidate<'a>>) -> Option<Candidate<'a>> {
    let is_write = |candidate: &Candidate| candidate.watch.is_write();
    let in_queries: usize = candidates.iter().filter(|one| !is_write(one)).map(|one| one.bytes).sum();
    let rank = |one: &Candidate| (one.stall, !is_write(one) || one.bytes > in_queries, one.bytes);
    let at = (0..candidates.len()).max_by_key(|&at| rank(&candidates[at]))?;
    Some(candidates.swap_remove(at))
}

impl Candidate<'_> {
    fn stop(&self) {
        let why = match self.stall {
            Some(_) => "its client had stopped reading".to_owned(),
            None => format!("it was the largest, with {} MiB", self.bytes.div_ceil(1 << 20)),
        };
        self.watch
            .stop(error!(Limit, "the server reached mem_limit, and stopped this statement because {why}"));
        self.watch.cancel.cancel();
        STOPPED.fetch_add(1, Relaxed);
    }
}
