//! Work that reads ahead of its caller, and ends when the caller lets go.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use quayside_types::{Result, error};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// What a task has produced. At most one item waits in it.
pub(crate) struct Producer<T> {
    pub items: mpsc::Receiver<Result<T>>,
    task: JoinHandle<()>,
}

impl<T: Send + 'static> Producer<T> {
    /// If `work` fails, its error is the last item.
    pub(crate) fn spawn<F>(work: impl FnOnce(mpsc::Sender<Result<T>>) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, items) = mpsc::channel(1);
        // A driver that panics on bad input must not look like the end of the rows.
        let work = AssertUnwindSafe(work(sender.clone())).catch_unwind();
        let task = tokio::spawn(async move {
            let outcome = work.await.unwrap_or_else(|_| Err(error!(Internal, "Reading the source panicked")));
            if let Err(error) = outcome {
                _ = sender.send(Err(error)).await;
            }
        });
        Self { items, task }
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
