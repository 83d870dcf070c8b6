//! Follows a statement across threads: how much memory it holds, and whether it must stop.
//!
//! A thread works for one [`Watch`] at a time. Code that may run long calls [`check`], and code that is about to
//! allocate much calls [`claim`]. Neither is passed anything, so both work deep inside DataFusion's operators.
//! The [`backstop`] stops the largest statements when the process as a whole has too much memory.

pub mod backstop;
mod batch_size;
mod scope;
pub mod threads;

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use quayside_types::{Error, Result, bail, error};
use tokio_util::sync::CancellationToken;

pub use self::batch_size::{BatchSize, fit_row};
pub use self::scope::{count, disown, outside};

/// What [`claim`] allows to work that has no watch.
const UNWATCHED_BYTES: usize = 1 << 30;

pub struct Watch {
    id: u64,
    cancel: CancellationToken,
    /// With the error that it ends in.
    deadline: Mutex<Option<(Instant, Error)>>,
    /// Why and when it was stopped, other than by its token or deadline.
    stopped: OnceLock<(Error, Instant)>,
    mem_limit: usize,
    /// Allocated less freed, by the threads that have worked for it.
    bytes: AtomicIsize,
    peak: Arc<AtomicUsize>,
    is_write: AtomicBool,
    /// Since when its client has had rows to take, and has not asked for more.
    stalled_since: Mutex<Option<Instant>>,
    pub batch_size: BatchSize,
}

impl Watch {
    pub fn new(cancel: CancellationToken, mem_limit: u64) -> Arc<Self> {
        backstop::register(|id| Self {
            id,
            cancel,
            deadline: Mutex::default(),
            stopped: OnceLock::new(),
            mem_limit: mem_limit as usize,
            bytes: 0.into(),
            peak: Arc::default(),
            is_write: false.into(),
            stalled_since: Mutex::default(),
            batch_size: BatchSize::default(),
        })
    }

    /// The one that this thread is working for.
    pub fn current() -> Option<Arc<Self>> {
        scope::with_current(|watch| watch.cloned())
    }

    /// The most that it has held at once, which can still be read when it is gone.
    pub fn peak_bytes(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.peak)
    }

    /// The earliest counts.
    pub fn set_deadline(&self, at: Instant, error: impl FnOnce() -> Error) {
        let mut deadline = self.deadline.lock();
        if deadline.as_ref().is_none_or(|(earlier, _)| at < *earlier) {
            *deadline = Some((at, error()));
        }
    }

    /// The backstop stops queries before writes.
    pub fn mark_as_write(&self) {
        self.is_write.store(true, Relaxed);
    }

    pub fn is_write(&self) -> bool {
        self.is_write.load(Relaxed)
    }

    pub fn set_stalled(&self, is_stalled: bool) {
        *self.stalled_since.lock() = is_stalled.then(Instant::now);
    }

    pub fn stalled_since(&self) -> Option<Instant> {
        *self.stalled_since.lock()
    }

    /// Makes every later [`check`] fail. The first reason stays.
    pub fn stop(&self, reason: Error) {
        _ = self.stopped.set((reason, Instant::now()));
    }

    pub fn reason(&self) -> Option<Error> {
        self.stopped.get().map(|(reason, _)| reason.clone())
    }

    fn verdict(&self, now: Instant) -> Result<()> {
        if let Some(reason) = self.reason() {
            return Err(reason);
        }
        if self.cancel.is_cancelled() {
            bail!(Cancelled, "Query execution was interrupted");
        }
        self.deadline
            .lock()
            .as_ref()
            .filter(|(at, _)| now >= *at)
            .map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Waits until it is cancelled, stopped by the backstop, or past the deadline that it has now.
    pub async fn interruption(&self) -> Error {
        loop {
            let at = self.deadline.lock().as_ref().map(|(at, _)| *at);
            match at {
                Some(at) => _ = tokio::time::timeout_at(at.into(), self.cancel.cancelled()).await,
                None => self.cancel.cancelled().await,
            }
            if let Err(error) = self.verdict(tokio::time::Instant::now().into()) {
                return error;
            }
        }
    }

    /// Has this thread work for the watch during one poll of a task.
    pub fn poll<T>(self: &Arc<Self>, poll: impl FnOnce() -> T) -> T {
        let _scope = scope::enter(Some(Arc::clone(self)), true);
        poll()
    }

    /// Has each thread that polls `work` work for the watch.
    pub async fn over<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| self.poll(|| work.as_mut().poll(context))).await
    }
}

/// Stops whatever is still working for a watch when it is dropped.
pub struct Ending(pub Arc<Watch>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.stop(error!(Cancelled, "the statement has ended"));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        backstop::forget(self.id);
    }
}

/// For a new task: `work` goes on under this thread's watch.
pub fn inherit<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let watch = Watch::current();
    async move {
        match watch {
            Some(watch) => watch.over(work).await,
            None => work.await,
        }
    }
}

/// Like [`inherit`], for a blocking thread.
pub fn inherit_blocking<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let watch = Watch::current();
    move || {
        let _scope = scope::enter(watch, false);
        work()
    }
}

/// Fails if the statement must stop. It also lets other tasks run, if this one has kept its thread for long.
pub fn check() -> Result<()> {
    claim(0)
}

/// Like [`check`], and fails too if there is no room for `bytes` more.
pub fn claim(bytes: usize) -> Result<()> {
    let (watch, now) = (Watch::current(), Instant::now());
    let verdict = || watch.as_ref().map_or(Ok(()), |watch| watch.verdict(now));
    verdict()?;
    let own_limit = watch.as_ref().map(|watch| watch.mem_limit + backstop::MARGIN);
    if bytes > own_limit.or(backstop::ceiling()).unwrap_or(UNWATCHED_BYTES)
        || !backstop::make_room(bytes, watch.as_ref())
    {
        return Err(error!(
            Limit,
            "it needs {} MiB more memory than mem_limit leaves",
            bytes.div_ceil(1 << 20)
        ));
    }
    backstop::wait_for_room(bytes);
    scope::share_thread(now);
    watch.as_ref().and_then(|watch| watch.reason()).map_or(Ok(()), Err)
}
