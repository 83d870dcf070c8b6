//! One batch of merges as a backend's task. It writes segments, and its one row of output reports them.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use quayside_catalog::{Extent, SegmentFile, TableDef};
use quayside_functions::Lift;
use quayside_storage::compaction::MergeInput;
use quayside_storage::{Slot, Storage};
use quayside_types::{Error, Result, error};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::backend::blocking;
use crate::cluster::codec::Host;
use crate::core::merges::{Batch, Capacity};
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::wire::reports;
use crate::wire::rowset::PackedRowset;

/// Each segment, with the rowsets in it.
pub(super) type Segments = Vec<(SegmentFile, Vec<(Slot, Extent)>)>;

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) capacity: Capacity,
    pub(super) outcome: Result<Segments, Error>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::cluster) struct PackedMerge {
    /// Starts the names of the attempt's segments.
    prefix: String,
    def: Arc<TableDef>,
    inputs: Vec<PackedInput>,
}

#[derive(Clone, Serialize, Deserialize)]
struct PackedInput {
    rowsets: Vec<PackedRowset>,
    are_oldest: bool,
}

impl PackedMerge {
    /// It blocks.
    fn run(self, storage: &Arc<Storage>, stop: &CancellationToken) -> Result<Segments> {
        let unpack = |PackedInput { rowsets, are_oldest }| {
            let rowsets = rowsets.into_iter().map(|rowset| rowset.unpack(storage)).collect::<Result<_>>()?;
            Ok(MergeInput { rowsets, are_oldest })
        };
        let inputs = self.inputs.into_iter().map(unpack).collect::<Result<Vec<_>>>()?;
        let output = Storage::with_prefix(Arc::clone(storage.store()), storage.workspace(), self.prefix);
        let written = storage.compact(&self.def, &inputs, &output, &|| stop.is_cancelled())?;
        Ok(written.into_iter().map(|run| (run.segment.file.clone(), run.rowsets)).collect())
    }
}

struct MergeExec {
    merge: PackedMerge,
    /// On a backend, its storage and the runtime of its loads.
    host: Option<(Arc<Storage>, Handle)>,
}

/// The plan that the coordinator sends.
pub(super) fn plan(batch: &Batch, prefix: String) -> Result<Plan> {
    let pack = |input: &MergeInput| {
        let rowsets = input.rowsets.iter().map(|rowset| PackedRowset::new(rowset)).collect::<Result<_>>()?;
        Ok(PackedInput { rowsets, are_oldest: input.are_oldest })
    };
    let inputs = batch.inputs.iter().map(pack).collect::<Result<_>>()?;
    let merge = PackedMerge { prefix, def: Arc::clone(&batch.def), inputs };
    Ok(operator::plan(MergeExec { merge, host: None }, Vec::new()))
}

pub(in crate::cluster) fn pack(plan: &Plan) -> Result<Option<PackedMerge>> {
    Ok(operator::find::<MergeExec>(plan).map(|exec| exec.merge.clone()))
}

pub(in crate::cluster) fn unpack(merge: PackedMerge, host: &Host) -> Result<Plan> {
    let host = Some((Arc::clone(&host.storage), Handle::current()));
    Ok(operator::plan(MergeExec { merge, host }, Vec::new()))
}

impl Operator for MergeExec {
    const NAME: &'static str = "MergeExec";

    fn schema(&self) -> SchemaRef {
        reports::schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("tablets={}", self.merge.inputs.len())
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let (storage, runtime) =
            self.host.clone().ok_or_else(|| error!(Internal, "a merge was left on the coordinator"))?;
        let report = async move {
            // The block cache is given half of `mem_limit`.
            let capacity = Capacity::of_this_process(2 * storage.blocks().capacity() as u64);
            let stop = CancellationToken::new();
            // This future is dropped when the coordinator hangs up.
            let _stops = stop.clone().drop_guard();
            // Not on the stage's own threads, which have a query's low priority and count memory against a query's limit.
            let merging = runtime.spawn(blocking(move || self.merge.clone().run(&storage, &stop)));
            reports::to_batch(&Report { capacity, outcome: merging.await.lift()? })
        };
        Ok(stream::once(report).boxed())
    }
}
