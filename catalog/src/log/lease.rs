//! How long a leader may trust its own state without hearing from the bucket.
//!
//! Commits need no lease, since the log refuses those of a leader that was replaced. Reads do: they would miss what
//! the new leader has acknowledged.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use quayside_types::{Error, Result, bail};

/// How long a standby sees no new entry before it takes over.
pub const TAKEOVER_SILENCE: Duration = Duration::from_secs(10);
/// Shorter than the silence, since clocks run at different rates.
const LEASE: Duration = Duration::from_secs(9);

/// A time by both clocks. The monotonic one stands still while a machine is suspended, and the other can be set back.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(super) fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Lease(Mutex<Standing>);

#[derive(Default)]
struct Standing {
    /// When the latest entry was first sent. No standby can have seen it sooner.
    renewed: Option<Moment>,
    /// What has gone wrong since.
    trouble: Option<Error>,
}

impl Lease {
    /// Fails, with the reason, if another coordinator may have taken over.
    pub fn check(&self) -> Result<()> {
        match &*self.0.lock() {
            Standing { renewed: Some(renewed), .. } if renewed.elapsed() < LEASE => Ok(()),
            Standing { renewed: None, trouble: Some(reason) } => Err(reason.clone()),
            Standing { trouble, .. } => bail!(
                Io,
                "this coordinator has not reached its bucket for {} s, so another may have taken over{}",
                LEASE.as_secs(),
                trouble.as_ref().map_or(String::new(), |cause| format!(": {cause}"))
            ),
        }
    }

    pub(super) fn renew(&self, sent: Moment) {
        *self.0.lock() = Standing { renewed: Some(sent), trouble: None };
    }

    pub(crate) fn revoke(&self, reason: &Error) {
        *self.0.lock() = Standing { renewed: None, trouble: Some(reason.clone()) };
    }

    /// Whether it is the first since the last renewal.
    pub(super) fn note_trouble(&self, cause: &Error) -> bool {
        self.0.lock().trouble.replace(cause.clone()).is_none()
    }
}
