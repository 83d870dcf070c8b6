//! The loop that every load and every scan of files runs: work on several pieces at once, and pass the results on
//! in the input's order, which decides which row of a key wins.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt};
use quayside_types::Result;

use super::counters::{BatchCounts, LoadCounters};
use crate::backend::Placement;
use crate::operator::BatchStream;

/// Only a few pieces are in flight, so a slow reader slows the input. Without `counters`, a bad row is an error.
/// A piece that `is_small` takes less time than handing it to another thread would.
pub(crate) fn map_in_order<T: Send + 'static>(
    pieces: impl Stream<Item = Result<T>> + Send + 'static,
    placement: Placement,
    counters: Option<Arc<LoadCounters>>,
    is_small: fn(&T) -> bool,
    map: impl Fn(T) -> Result<(RecordBatch, BatchCounts)> + Send + Sync + 'static,
) -> BatchStream {
    let map = Arc::new(map);
    let in_flight = placement.slots();
    let start = move |piece: T| {
        let map = Arc::clone(&map);
        let backend = Arc::clone(placement.backend());
        async move { if is_small(&piece) { map(piece) } else { backend.run(move || map(piece)).await } }
    };
    let count = move |(batch, counts): (RecordBatch, BatchCounts)| {
        let counters = counters.clone();
        async move {
            let Some(counters) = counters else { return counts.rejects.refuse().map(|()| batch) };
            let has_rejects = !counts.rejects.rows.is_empty();
            counters.add(counts)?;
            if has_rejects {
                counters.keep_pace().await?;
            }
            Ok(batch)
        }
    };
    pieces.map_ok(start).try_buffered(in_flight).and_then(count).boxed()
}
