//! The statements that have ended, for `information_schema.statements` and the log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::rights::User;

/// How many are kept of those that failed or were slow, and how many of the others.
const KEPT: usize = 1000;

pub(crate) struct EndedStatement {
    pub(crate) connection: u32,
    pub(crate) user: User,
    pub(crate) database: Option<String>,
    /// Its start, with secrets hidden.
    pub(crate) text: String,
    pub(crate) started_at: i64,
    pub(crate) duration: Duration,
    /// Those that it gave, or wrote.
    pub(crate) rows: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) error: Option<String>,
}

/// It keeps two lists, so that a flood of quick statements does not push out those that someone will look for.
#[derive(Default)]
pub(crate) struct StatementLog([Mutex<VecDeque<Arc<EndedStatement>>>; 2]);

impl StatementLog {
    pub(crate) fn add(&self, ended: EndedStatement, slow: Duration) {
        let is_notable = ended.error.is_some() || ended.duration >= slow;
        if is_notable {
            tracing::info!(
                user = ended.user.name,
                connection = ended.connection,
                duration_ms = ended.duration.as_millis() as u64,
                statement = ended.text,
                error = ended.error,
                "{}",
                if ended.error.is_some() { "a statement failed" } else { "a statement was slow" }
            );
        }
        let mut list = self.0[usize::from(is_notable)].lock();
        list.truncate(KEPT - 1);
        list.push_front(Arc::new(ended));
    }

    /// Latest first.
    pub(crate) fn all(&self) -> Vec<Arc<EndedStatement>> {
        let mut all = Vec::from_iter(self.0.iter().flat_map(|list| list.lock().clone()));
        all.sort_by_key(|ended| std::cmp::Reverse(ended.started_at));
        all
    }
}
