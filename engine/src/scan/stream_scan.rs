//! Rows that can be read only once: a request's body, Kafka's messages, or the rejects that a load replays.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::Stream;
use parking_lot::Mutex;
use quayside_kafka::Offsets;
use quayside_tvf::Piece;
use quayside_types::{Result, error};
use serde::{Deserialize, Serialize};

use crate::backend::Placement;
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::counters::{LoadCounters, ScanProgress};
use crate::pipeline::decode::map_in_order;
use crate::pipeline::mapper::Mapper;
use crate::pipeline::sink::RowSink;

/// Gives routed rows. Like a scan of files for LOAD LABEL, it has the mapper inside.
pub(crate) struct StreamScanExec {
    mapper: Arc<Mapper>,
    batches: Mutex<Option<BatchStream>>,
}

impl StreamScanExec {
    /// `batches` are what `mapper` has made of the input.
    pub(crate) fn new(mapper: Arc<Mapper>, batches: BatchStream) -> Self {
        Self { mapper, batches: Mutex::new(Some(batches)) }
    }

    pub(crate) fn of_pieces(
        pieces: impl Stream<Item = Result<Piece>> + Send + 'static,
        mapper: Mapper,
        placement: Placement,
        counters: &Arc<LoadCounters>,
    ) -> Self {
        let mapper = Arc::new(mapper);
        let batches = map_pieces(pieces, &mapper, placement, counters);
        Self::new(mapper, batches)
    }
}

pub(crate) fn map_pieces(
    pieces: impl Stream<Item = Result<Piece>> + Send + 'static,
    mapper: &Arc<Mapper>,
    placement: Placement,
    counters: &Arc<LoadCounters>,
) -> BatchStream {
    let decode = {
        let mapper = Arc::clone(mapper);
        let counters = Arc::clone(counters);
        move |piece: Piece| {
            let mut decoded = piece.decode()?;
            // As progress, which a backend process passes on to the coordinator.
            if let usage @ Some(_) = decoded.usage.take() {
                counters.add_progress(ScanProgress {
                    share: 0,
                    file: String::new(),
                    rows: 0,
                    bytes: 0,
                    usage,
                });
            }
            mapper.accept(decoded)
        }
    };
    map_in_order(pieces, placement, Some(Arc::clone(counters)), |_| false, decode)
}

/// How far a stream has been read.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamProgress {
    pub(crate) bytes: u64,
    /// From the start of a body to its latest bytes.
    pub(crate) receive_time: Duration,
    /// For Kafka, the offsets after the messages that have been read.
    pub(crate) next: Option<Offsets>,
}

/// Keeps a stream's progress, and counts its bytes as the load's.
pub(crate) struct StreamMeter {
    counters: Arc<LoadCounters>,
    progress: Mutex<StreamProgress>,
}

impl StreamMeter {
    pub(crate) fn new(counters: &Arc<LoadCounters>) -> Arc<Self> {
        Arc::new(Self { counters: Arc::clone(counters), progress: Mutex::default() })
    }

    pub(crate) fn progress(&self) -> StreamProgress {
        self.progress.lock().clone()
    }

    /// Returns the progress as changed.
    pub(crate) fn advance(&self, change: impl FnOnce(&mut StreamProgress)) -> StreamProgress {
        let mut progress = self.progress.lock();
        let before = progress.bytes;
        change(&mut progress);
        self.counters.add_bytes(progress.bytes.saturating_sub(before));
        progress.clone()
    }
}

impl Operator for StreamScanExec {
    const NAME: &'static str = "StreamScanExec";

    fn schema(&self) -> SchemaRef {
        self.mapper.schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        self.mapper.describe()
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        self.batches.lock().take().ok_or_else(|| error!(Internal, "a stream can be read only once"))
    }
}
