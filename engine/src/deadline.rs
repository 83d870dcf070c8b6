//! When a statement or load must stop: at its timeout, or once it is cancelled.

use std::time::Duration;

use quayside_types::{Error, Result, error};
use quayside_watch::Watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// A longer timeout would overflow the clock.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Clone)]
pub(crate) struct Deadline {
    timeout: Duration,
    at: Instant,
    /// The session variable that set the timeout, if this is a query's deadline.
    query_variable: Option<&'static str>,
    /// Stops this work alone.
    pub(crate) cancel: CancellationToken,
}

impl Deadline {
    /// A load's deadline. Cancelling `parent` stops the load too.
    pub(crate) fn after(seconds: u64, parent: &CancellationToken) -> Self {
        Self::new(Duration::from_secs(seconds), None, parent)
    }

    pub(crate) fn never(parent: &CancellationToken) -> Self {
        Self::after(u64::MAX, parent)
    }

    /// `timeout` comes with the name of the variable that set it.
    pub(crate) fn of_query(timeout: Option<(Duration, &'static str)>, parent: &CancellationToken) -> Self {
        let (timeout, variable) = timeout.unwrap_or((LONGEST, ""));
        Self::new(timeout, Some(variable), parent)
    }

    fn new(timeout: Duration, query_variable: Option<&'static str>, parent: &CancellationToken) -> Self {
        Self {
            timeout,
            at: Instant::now() + timeout.min(LONGEST),
            query_variable,
            cancel: parent.child_token(),
        }
    }

    /// The deadline of work that has used up some of its time already.
    pub(crate) fn shortened_by(self, elapsed: Duration) -> Self {
        Self { at: self.at - elapsed.min(self.timeout).min(LONGEST), ..self }
    }

    pub(crate) fn timeout_seconds(&self) -> u64 {
        self.timeout.as_secs()
    }

    pub(crate) fn at(&self) -> Instant {
        self.at
    }

    pub(crate) fn has_passed(&self) -> bool {
        Instant::now() >= self.at
    }

    /// Runs `work`, and drops it at the deadline.
    pub(crate) async fn limit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // For the loops within it that never yield.
        Watch::current().inspect(|watch| watch.set_deadline(self.at.into(), || self.timed_out()));
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Watch::current().and_then(|watch| watch.reason()).unwrap_or_else(|| self.cancelled())),
            () = sleep_until(self.at) => Err(self.timed_out()),
            // Work that never yields outruns the timer. A load that has got this far keeps what it has done.
            outcome = work => if self.query_variable.is_some() && self.has_passed() { Err(self.timed_out()) } else { outcome },
        }
    }

    fn cancelled(&self) -> Error {
        match self.query_variable {
            Some(_) => error!(Cancelled, "Query execution was interrupted"),
            None => error!(Cancelled, "the load was cancelled"),
        }
    }

    fn timed_out(&self) -> Error {
        let seconds = self.timeout.as_secs_f64();
        match self.query_variable {
            Some(name) => error!(Timeout, "the query took longer than {name}, {seconds} s"),
            None => error!(Timeout, "the load did not finish within its timeout, {seconds} s"),
        }
    }
}
