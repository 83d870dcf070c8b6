//! Shares independent pieces of blocking work among threads.

use parking_lot::Mutex;
use quayside_types::Result;
use quayside_watch::inherit_blocking;

/// Works on the items, first to last, on up to `threads` threads, of which this is one. The results are in no order.
pub fn side_by_side<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (helpers, items) = (threads.min(items.len()).saturating_sub(1), Mutex::new(items.into_iter()));
    let share = || std::iter::from_fn(|| items.lock().next()).map(&work).collect::<Result<Vec<R>>>();
    std::thread::scope(|scope| {
        // The others do the share of a thread that cannot be started.
        let start = |_| {
            let thread = std::thread::Builder::new().name("quayside-flush".to_owned());
            thread.spawn_scoped(scope, inherit_blocking(share)).ok()
        };
        let helpers = Vec::from_iter((0..helpers).filter_map(start));
        let mut results = share()?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}
