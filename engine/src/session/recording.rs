//! Follows a statement until its last row, and then adds it to the log of statements.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use futures::{Stream, StreamExt};
use quayside_types::{Error, ErrorKind, Result};
use quayside_watch::Watch;

use super::Session;
use crate::operator::BatchStream;
use crate::output::{Outcome, Rows};
use crate::process::statements::EndedStatement;
use crate::services::Services;
use crate::txn::history::short;

pub(super) struct Recording {
    services: Arc<Services>,
    /// `None` once it has been added, or if it is not to be.
    statement: Option<EndedStatement>,
    started: Instant,
    peak: Option<Arc<AtomicUsize>>,
    has_outcome: bool,
}

impl Recording {
    pub(super) fn start(session: &Session, text: String) -> Self {
        let statement = EndedStatement {
            connection: session.process.id,
            user: session.user().clone(),
            database: session.database().map(str::to_owned),
            text,
            started_at: session.services.core.clock.now(),
            duration: Duration::ZERO,
            rows: 0,
            peak_bytes: 0,
            error: None,
        };
        let services = Arc::clone(&session.services);
        Self { services, statement: Some(statement), started: Instant::now(), peak: None, has_outcome: false }
    }

    pub(super) fn follow(&mut self, watch: &Watch) {
        self.peak = Some(watch.peak_bytes());
    }

    pub(super) fn note(mut self, outcome: Result<Outcome>) -> Result<Outcome> {
        self.has_outcome = true;
        match outcome {
            Ok(Outcome::Rows(Rows { headings, batches })) => {
                return Ok(Outcome::Rows(Rows { headings, batches: Recorded(batches, self).boxed() }));
            }
            Ok(Outcome::Done(ref done)) => self.add_rows(done.rows),
            Err(ref error) => self.end(Some(error)),
        }
        outcome
    }

    /// For a statement that is only prepared, and is recorded again when it runs.
    pub(super) fn note_if_failed<T>(mut self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.statement = None,
            Err(error) => self.end(Some(error)),
        }
        outcome
    }

    fn add_rows(&mut self, rows: u64) {
        self.statement.iter_mut().for_each(|statement| statement.rows += rows);
    }

    fn end(&mut self, error: Option<&Error>) {
        let Some(mut statement) = self.statement.take() else { return };
        // Where the grammar is broken, there is no telling which text is a secret.
        if error.is_some_and(|error| error.kind() == ErrorKind::Syntax)
            && let Some(quote) = statement.text.find(['\'', '"', '$'])
        {
            statement.text.replace_range(quote.., "...");
        }
        let (Services { core, processes, .. }, duration) = (&*self.services, self.started.elapsed());
        let ended = EndedStatement {
            duration,
            peak_bytes: self.peak.as_ref().map_or(0, |peak| peak.load(Ordering::Relaxed) as u64),
            error: error.map(|error| short(&error.to_string())),
            ..statement
        };
        core.metrics.statement_time.add(duration);
        processes.ended.add(ended, Duration::from_millis(core.settings().qe_slow_log_ms));
    }
}

impl Drop for Recording {
    /// A client may leave rows unread, and that is no failure.
    fn drop(&mut self) {
        let is_abandoned = !self.has_outcome && self.statement.is_some();
        self.end(is_abandoned.then(|| quayside_types::error!(Cancelled, "its client went away")).as_ref());
    }
}

struct Recorded(BatchStream, Recording);

impl Stream for Recorded {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.0.poll_next_unpin(context));
        match &next {
            Some(Ok(batch)) => self.1.add_rows(batch.num_rows() as u64),
            Some(Err(error)) => self.1.end(Some(error)),
            None => self.1.end(None),
        }
        Poll::Ready(next)
    }

    /// The front doors tell by this that the rows are computed already.
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}
