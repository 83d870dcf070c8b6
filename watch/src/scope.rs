//! Which watch a thread works for, and the count of what it allocates meanwhile.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::{Watch, backstop, threads};

/// A thread reports its count to the others in steps of this many bytes.
const STEP: usize = 64 << 10;
/// A poll that takes longer gives up its place as a worker of the runtime.
const TIME_SLICE: Duration = Duration::from_millis(20);

/// Its destructor reports what is left of an ending thread's count.
struct Current(RefCell<Option<Arc<Watch>>>);

thread_local! {
    static CURRENT: Current = const { Current(RefCell::new(None)) };
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
    /// Zero until that destructor is in place, and after it has run.
    static THRESHOLD: Cell<usize> = const { Cell::new(0) };
    /// `None` outside a poll.
    static SLICE_START: Cell<Option<Instant>> = const { Cell::new(None) };
}

impl Drop for Current {
    fn drop(&mut self) {
        THRESHOLD.set(0);
        backstop::ALLOCATED.fetch_add(UNREPORTED.take(), Relaxed);
    }
}

/// For a global allocator to call with each change in what it has handed out. It allocates nothing.
/// Now and then it gives the growth since it last did.
#[inline]
pub fn count(change: isize) -> Option<usize> {
    let unreported = UNREPORTED.get().wrapping_add(change);
    UNREPORTED.set(unreported);
    if unreported.unsigned_abs() < THRESHOLD.get() {
        return None;
    }
    report();
    usize::try_from(unreported).ok()
}

#[cold]
fn report() {
    let change = UNREPORTED.take();
    backstop::ALLOCATED.fetch_add(change, Relaxed);
    _ = CURRENT.try_with(|current| {
        THRESHOLD.set(STEP);
        if let Ok(Some(watch)) = current.0.try_borrow().as_deref() {
            add(watch, change);
        }
    });
}

/// It stays above zero, since a statement also frees what other threads have fetched for it.
fn add(watch: &Watch, change: isize) {
    let before =
        watch.bytes.fetch_update(Relaxed, Relaxed, |bytes| Some(bytes.saturating_add(change).max(0)));
    if let (Ok(before), 1..) = (before, change) {
        watch.peak.fetch_max(before.saturating_add(change) as usize, Relaxed);
    }
}

/// Takes memory that has become a cache's off the statement's count.
pub fn disown(bytes: usize) {
    with_current(|watch| watch.inspect(|watch| add(watch, -(bytes as isize))).is_some());
}

pub(crate) fn with_current<T>(read: impl FnOnce(Option<&Arc<Watch>>) -> T) -> T {
    CURRENT.with(|current| read(current.0.borrow().as_ref()))
}

/// Puts back what the thread was doing before.
pub(crate) struct Scope {
    watch: Option<Arc<Watch>>,
    slice_start: Option<Option<Instant>>,
}

pub(crate) fn enter(watch: Option<Arc<Watch>>, is_poll: bool) -> Scope {
    report();
    let begins_slice = is_poll && SLICE_START.get().is_none();
    Scope {
        watch: CURRENT.with(|current| current.0.replace(watch)),
        slice_start: begins_slice.then(|| SLICE_START.replace(Some(Instant::now()))),
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        report();
        self.watch = CURRENT.with(|current| current.0.replace(self.watch.take()));
        self.slice_start.into_iter().for_each(|start| SLICE_START.set(start));
    }
}

/// Does work that statements share, such as filling a cache. It is not counted as this one's, nor stopped with it.
pub fn outside<T>(work: impl FnOnce() -> T) -> T {
    let _scope = enter(None, false);
    work()
}

pub(crate) fn share_thread(now: Instant) {
    if SLICE_START.get().is_some_and(|start| now.saturating_duration_since(start) > TIME_SLICE) {
        threads::hand_over_worker();
        SLICE_START.set(Some(Instant::now()));
    }
}
