//! Which failures a job tries again by itself, and how soon.
//!
//! | Cause | LOAD LABEL | File job | Routine Load |
//! | --- | --- | --- | --- |
//! | Transient | Up to three attempts | At the next listing | Pauses, and resumes by itself |
//! | Access | Cancelled | At the next listing | Pauses |
//! | Input | Cancelled | The file is marked as failed | Pauses |
//! | Other | Cancelled | The file is marked as failed | Pauses, and resumes by itself |
//!
//! A streaming INSERT is a file job. A job that follows a database tries again after a transient cause, and otherwise
//! pauses. A file job can set a file aside and go on with the next. Routine Load cannot skip a message, so it keeps trying.

use std::time::Duration;

use quayside_types::{Error, ErrorKind};

const LONGEST_PAUSE_SECONDS: u64 = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// A source or store was out of reach, or another change got in the way.
    Transient,
    /// A privilege or key is missing.
    Access,
    /// The rows or the job's definition are wrong, so the same attempt would fail again.
    Input,
    /// Such as a timeout or a limit.
    Other,
}

impl Cause {
    pub(super) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Io | ErrorKind::Conflict | ErrorKind::Cancelled => Self::Transient,
            ErrorKind::AccessDenied => Self::Access,
            ErrorKind::DataQuality | ErrorKind::Invalid | ErrorKind::Unsupported => Self::Input,
            _ => Self::Other,
        }
    }
}

/// 0, 1, 3 and 7 seconds, and so on up to a minute.
pub(super) fn backoff(earlier_failures: u32) -> Duration {
    Duration::from_secs((2_u64.saturating_pow(earlier_failures) - 1).min(LONGEST_PAUSE_SECONDS))
}
