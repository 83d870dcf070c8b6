//! What a query does when it loses a backend.

use std::sync::Arc;

use quayside_types::{Error, ErrorKind, Result};

use super::channel::UNREACHED;
use super::{Member, lost_among};

/// A query that loses a backend starts again on the others. It does so only once, and never on the coordinator, since
/// it may be what ended the backend.
#[derive(Default)]
pub(crate) struct Losses(Option<Error>);

impl Losses {
    /// `members` are the backends that the next attempt would use.
    pub(crate) fn check_left(&self, members: &[Arc<Member>]) -> Result<()> {
        match &self.0 {
            Some(loss) if members.is_empty() => Err(loss.clone().about("the query lost its last backend")),
            _ => Ok(()),
        }
    }

    /// Succeeds if the attempt that failed with `error` may be made again.
    pub(crate) async fn forgive(&mut self, error: Error, members: &[Arc<Member>]) -> Result<()> {
        // A connection keeps a refusal that nobody waited for, and gives it to the next request. So a backend that is
        // up again can still look down to another, once.
        let is_unreached = error.to_string().starts_with(UNREACHED);
        if error.kind() != ErrorKind::Io || lost_among(members).await.is_empty() && !is_unreached {
            return Err(error);
        }
        if self.0.is_some() {
            return Err(error.about("the query lost a backend twice, and is not run again"));
        }
        tracing::warn!("a query has lost a backend: {error}");
        self.0 = Some(error);
        Ok(())
    }
}
