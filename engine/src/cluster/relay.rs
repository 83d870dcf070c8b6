//! A load's work on a backend: it writes segments, and its output is reports for the coordinator.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion_distributed::DistributedTaskContext;
use futures::{FutureExt, StreamExt, stream};
use quayside_catalog::{Extent, SegmentFile};
use quayside_storage::{Destination, Slot, Storage};
use quayside_types::{Error, Result, error};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::attempts::Attempt;
use crate::backend::{Backends, Placement};
use crate::core::memory::MemoryBudget;
use crate::operator;
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::counters::{CountsUpdate, LoadCounters, PackedCounters};
use crate::pipeline::table_write::TableWrite;
use crate::pipeline::target::{Routing, Target};
use crate::pipeline::writer::WriteResources;
use crate::scan::stream_scan::{StreamMeter, StreamProgress};
use crate::settings::cores;
use crate::txn::load::LoadTxn;
use crate::wire::reports;

const REPORTING: Duration = Duration::from_millis(200);
/// Enough to hide the storage's delay. With more, their memtables crowd each other into small segments.
const SHARES_PER_CORE: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Counted(CountsUpdate),
    /// How far the task has read its stream.
    Read(StreamProgress),
    /// The last word of one partition of one task.
    Ended {
        task: usize,
        share: usize,
        outcome: Result<Flushes, Error>,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Flushes {
    /// What the slots refer to.
    pub(super) destinations: Vec<Destination>,
    pub(super) runs: Vec<(SegmentFile, Vec<(Slot, Extent)>)>,
}

impl Report {
    pub(super) fn all_in(batch: &RecordBatch) -> Result<Vec<Self>> {
        Ok(reports::from_batch::<Vec<Self>>(batch)?.into_iter().flatten().collect())
    }
}

/// What a backend is told of a load, besides its plan.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoadHeading {
    /// Starts the names of the attempt's segments.
    pub(super) prefix: String,
    pub(super) routing: Routing,
    pub(super) counters: PackedCounters,
    pub(super) buffer_bytes: u64,
    /// Whether the rows come from a query of several stages. Its scans then count nothing, and its operators are watched.
    pub(super) is_query: bool,
}

impl LoadHeading {
    pub(super) fn new(load: &LoadTxn, write: &TableWrite, attempt: &Attempt) -> Self {
        Self {
            prefix: attempt.prefix(),
            routing: write.target.routing.clone(),
            counters: load.counters.pack(),
            buffer_bytes: load.txns.core.settings().write_buffer_size,
            is_query: false,
        }
    }
}

/// One task's part in a load.
pub(crate) struct LoadPart {
    pub(super) write: Arc<TableWrite>,
    pub(super) meter: Arc<StreamMeter>,
    pub(super) is_query: bool,
    turns: Semaphore,
}

impl LoadPart {
    pub(crate) fn new(
        heading: LoadHeading,
        storage: &Storage,
        memory: &Arc<MemoryBudget>,
        backends: &Backends,
    ) -> Result<Self> {
        let counters = LoadCounters::on_backend(heading.counters, storage)?;
        let storage = Storage::with_prefix(Arc::clone(storage.store()), storage.workspace(), heading.prefix);
        let target = Arc::new(Target::of_routing(heading.routing, backends.clone())?);
        let resources =
            WriteResources { storage, memory: Arc::clone(memory), buffer_bytes: heading.buffer_bytes };
        Ok(Self {
            meter: StreamMeter::new(&counters),
            write: TableWrite::new(target, counters, resources, None),
            is_query: heading.is_query,
            // The partitions of a shuffle advance only together.
            turns: Semaphore::new(if heading.is_query {
                Semaphore::MAX_PERMITS
            } else {
                SHARES_PER_CORE * cores()
            }),
        })
    }

    async fn write(&self, input: Result<BatchStream>) -> Result<Flushes> {
        let _turn = self.turns.acquire().await;
        let writer = self.write.writer(Placement::LeastBusy(self.write.target.backends.clone()));
        let runs: Vec<_> = writer
            .write(input?)
            .await?
            .into_iter()
            .map(|run| (run.segment.file.clone(), run.rowsets))
            .collect();
        self.write.counters.sync_log().await?;
        Ok(if runs.is_empty() {
            Flushes::default()
        } else {
            Flushes { destinations: self.write.target.router.destinations(), runs }
        })
    }
}

/// Stands where `WriteExec` would. It has its part only on a backend.
pub(crate) struct RelayExec(pub(crate) Option<Arc<LoadPart>>);

impl Operator for RelayExec {
    const NAME: &'static str = "RelayExec";

    fn schema(&self) -> SchemaRef {
        reports::schema()
    }

    fn partitions(&self) -> Option<usize> {
        None
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn execute(
        self: Arc<Self>,
        share: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let part =
            self.0.clone().ok_or_else(|| error!(Internal, "a backend's work was left on the coordinator"))?;
        let task = context
            .session_config()
            .get_extension::<DistributedTaskContext>()
            .map_or(0, |task| task.task_index);
        let meter = Arc::clone(&part.meter);
        let (input, counters) = (operator::run(&inputs[0], share, context), Arc::clone(&part.write.counters));
        // The work advances only while this stream is read, so reports cannot pile up.
        let work = async move { part.write(input).await }.boxed();
        let steps = stream::unfold(Some(work), move |work| {
            let counters = Arc::clone(&counters);
            let meter = Arc::clone(&meter);
            async move {
                let mut work = work?;
                let ended = tokio::time::timeout(REPORTING, &mut work).await.ok();
                let work = ended.is_none().then_some(work);
                let mut reports: Vec<_> = counters.take_updates().into_iter().map(Report::Counted).collect();
                let progress = meter.progress();
                reports.extend((progress != StreamProgress::default()).then_some(Report::Read(progress)));
                reports.extend(ended.map(|outcome| Report::Ended { task, share, outcome }));
                Some((reports::to_batch(&reports), work))
            }
        });
        Ok(steps.boxed())
    }
}
