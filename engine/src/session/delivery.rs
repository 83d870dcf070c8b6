//! Hands a query's rows to its client. The client may stop reading at any time, so nothing here waits for it: a query
//! that is stopped gives its memory back at once, and one whose client has paused gives up its turn.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use quayside_types::{Result, size};
use quayside_watch::backstop::STALL;
use quayside_watch::{Ending, Watch, check};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::core::admission::Turn;
use crate::operator::BatchStream;
use crate::output::Rows;
use crate::process::Running;

/// About the most that a connection holds for a client that does not read.
const SLICE_BYTES: usize = 256 << 10;

/// Works out the first batch. If that is small and turns out to be the last, the rows then know their number.
pub(super) async fn compute_first(rows: &mut Rows) -> Result<()> {
    let mut rest = std::mem::replace(&mut rows.batches, stream::empty().boxed()).fuse();
    let Some(first) = rest.try_next().await? else { return check() };
    let is_small = size::of_batch(&first) <= SLICE_BYTES;
    let first = stream::iter([Ok(first)]);
    rows.batches = match is_small.then(|| rest.next().now_or_never()).flatten() {
        Some(None) => first.boxed(),
        second => first
            .chain(stream::iter(second.flatten()))
            .chain(rest)
            .chain(stream::poll_fn(|_| None.into()))
            .boxed(),
    };
    Ok(())
}

struct Delivery {
    batches: BatchStream,
    /// Of the latest batch.
    slices: Box<dyn Iterator<Item = RecordBatch> + Send>,
    ending: Ending,
    _running: Running,
}

impl Delivery {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let watch = Arc::clone(&self.ending.0);
        let next = async {
            loop {
                check()?;
                if let Some(slice) = self.slices.next() {
                    return Ok(Some(slice));
                }
                let Some(batch) = self.batches.try_next().await? else { return Ok(None) };
                self.slices = Box::new(size::slices(batch, SLICE_BYTES));
            }
        };
        watch.set_stalled(false);
        let slice = Arc::clone(&watch).over(next).await;
        watch.set_stalled(true);
        slice
    }
}

/// The statement is running until its rows have been read.
pub(super) fn deliver(Rows { headings, batches }: Rows, ending: Ending, running: Running) -> Rows {
    if batches.size_hint().1.is_some() {
        return Rows { headings, batches };
    }
    let (watch, turn) = (Arc::clone(&ending.0), Arc::clone(&running.turn));
    watch.set_stalled(true);
    let delivery = Delivery { batches, slices: Box::new(std::iter::empty()), ending, _running: running };
    let delivery = Arc::new(Mutex::new(Ok(delivery)));
    let keeper = AbortOnDropHandle::new(tokio::spawn(keep(Arc::downgrade(&delivery), watch, turn)));
    let batches = stream::try_unfold((delivery, keeper), |(delivery, keeper)| async {
        let slice = delivery.lock().await.as_mut().map_err(|error| error.clone())?.next().await?;
        Ok(slice.map(|slice| (slice, (delivery, keeper))))
    });
    Rows { headings, batches: batches.boxed() }
}

async fn keep(delivery: Weak<Mutex<Result<Delivery>>>, watch: Arc<Watch>, turn: Arc<Turn>) {
    let end_turn = async {
        while watch.stalled_since().is_none_or(|since| since.elapsed() < STALL) {
            tokio::time::sleep(STALL / 2).await;
        }
        turn.end();
        std::future::pending().await
    };
    let error = tokio::select! {
        error = watch.interruption() => error,
        never = end_turn => never,
    };
    if let Some(delivery) = delivery.upgrade() {
        *delivery.lock().await = Err(error);
    }
}
