//! Window functions that need the whole of a partition. DataFusion's operator keeps all its input, and accounts for none.
//!
//! This one keeps only the partition that is open. If every call is a total of the partition, as in `count(*) OVER ()`,
//! the rows go to disk when memory is short, and get the totals as they are read back.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches, partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Accumulator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{PlanProperties, SpillManager, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_types::{Result, size};
use quayside_watch::{check, claim};

use super::window_calls::checked_call;
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::output::with_schema;

/// What DataFusion takes for one result of a call, until it makes an array of them.
const RESULT_BYTES: usize = 48;

/// Any other step comes back as it is.
pub(super) fn with_checks(step: Plan) -> Result<Plan> {
    if let Some(window) = step.downcast_ref::<BoundedWindowAggExec>() {
        let (calls, input) =
            (window.window_expr().iter().map(checked_call).collect(), Arc::clone(window.input()));
        let (mode, is_partitioned) = (window.input_order_mode.clone(), !window.partition_keys().is_empty());
        return Ok(Arc::new(BoundedWindowAggExec::try_new(calls, input, mode, is_partitioned).lift()?));
    }
    let Some(window) = step.downcast_ref::<WindowAggExec>() else { return Ok(step) };
    let exec = WindowExec {
        calls: window.window_expr().iter().map(checked_call).collect(),
        totals: window.window_expr().iter().map(|call| as_total(call.as_ref())).collect(),
        properties: Arc::clone(step.properties()),
        metrics: ExecutionPlanMetricsSet::new(),
    };
    Ok(operator::plan(exec, vec![Arc::clone(window.input())]))
}

/// The call's aggregate, if it takes every row of the partition.
fn as_total(call: &dyn WindowExpr) -> Option<AggregateFunctionExpr> {
    let (plain, frame) = (call.as_any().downcast_ref::<PlainAggregateWindowExpr>()?, call.get_window_frame());
    let are_all_peers = frame.units == WindowFrameUnits::Range && call.order_by().is_empty();
    let is_whole = |bound: &WindowFrameBound| {
        bound.is_unbounded() || are_all_peers && *bound == WindowFrameBound::CurrentRow
    };
    // Only the debug text tells whether it has a FILTER.
    let is_unfiltered = format!("{plain:?}").ends_with("filter: None }");
    (is_whole(&frame.start_bound) && is_whole(&frame.end_bound) && is_unfiltered)
        .then(|| plain.get_aggregate_expr().clone())
}

struct WindowExec {
    calls: Vec<Arc<dyn WindowExpr>>,
    /// Set if all the calls are totals.
    totals: Option<Vec<AggregateFunctionExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WindowExec {
    fn with_results(&self, rows: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
        with_schema(&self.schema(), [rows.columns(), &results].concat(), rows.num_rows())
    }

    /// `rows` are whole partitions, which end at `ends`.
    fn evaluate(&self, rows: &RecordBatch, ends: &[usize]) -> Result<RecordBatch> {
        let results = |call: &Arc<dyn WindowExpr>| {
            let starts = [0].iter().chain(ends);
            let each =
                starts.zip(ends).map(|(&start, end)| call.evaluate(&rows.slice(start, end - start)).lift());
            let each = each.collect::<Result<Vec<_>>>()?;
            check()?;
            Ok(concat(&Vec::from_iter(each.iter().map(AsRef::as_ref)))?)
        };
        self.with_results(rows, self.calls.iter().map(results).collect::<Result<_>>()?)
    }
}

impl Operator for WindowExec {
    const NAME: &'static str = "WindowExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(self.properties.eq_properties.schema())
    }

    fn partitions(&self) -> Option<usize> {
        None
    }

    fn properties(&self) -> Option<Arc<PlanProperties>> {
        Some(Arc::clone(&self.properties))
    }

    fn describe(&self) -> String {
        format!("wdw=[{}]", Vec::from_iter(self.calls.iter().map(|call| call.name())).join(", "))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let (counts, spills) =
            (BaselineMetrics::new(&self.metrics, partition), SpillMetrics::new(&self.metrics, partition));
        let consumer = MemoryConsumer::new(Self::NAME).with_can_spill(self.totals.is_some());
        let mut open = OpenPartition {
            memory: consumer.register(context.memory_pool()),
            spills: SpillManager::new(context.runtime_env(), spills, inputs[0].schema()),
            batch_rows: context.session_config().batch_size(),
            exec: self,
            key: None,
            batches: Vec::new(),
            spilled: Vec::new(),
            accumulators: Vec::new(),
        };
        let input =
            operator::run(&inputs[0], partition, context)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let output = input.map(move |batch| match batch? {
            Some(batch) => open.add(&batch),
            None => open.close(),
        });
        Ok(output.try_flatten().inspect_ok(move |batch| counts.record_output(batch.num_rows())).boxed())
    }
}

/// Where each run of equal keys ends. Without keys, it gives nothing.
fn partition_ends(keys: &[ArrayRef]) -> Result<Vec<usize>> {
    let ranges = if keys.is_empty() { Vec::new() } else { partition(keys)?.ranges() };
    Ok(ranges.into_iter().map(|rows| rows.end).collect())
}

struct OpenPartition {
    exec: Arc<WindowExec>,
    memory: MemoryReservation,
    spills: SpillManager,
    batch_rows: usize,
    /// One value of each expression of PARTITION BY.
    key: Option<Vec<ArrayRef>>,
    /// The earlier rows, each read back when its stream is first polled.
    spilled: Vec<BatchStream>,
    batches: Vec<RecordBatch>,
    /// For totals.
    accumulators: Vec<Box<dyn Accumulator>>,
}

impl OpenPartition {
    /// Gives the rows of the partitions that end in this batch or just before it.
    fn add(&mut self, batch: &RecordBatch) -> Result<BatchStream> {
        let (count, mut output) = (batch.num_rows(), Vec::new());
        if count == 0 {
            return Ok(stream::empty().boxed());
        }
        let keys = self.exec.calls[0].partition_by().iter().map(|key| key.evaluate(batch)?.into_array(count));
        let keys = keys.collect::<Result<Vec<_>, _>>().lift()?;
        if let Some(before) = self.key.replace(keys.iter().map(|values| values.slice(count - 1, 1)).collect())
        {
            let pairs = before.iter().zip(&keys).map(|(before, now)| concat(&[before, &now.slice(0, 1)]));
            if partition_ends(&pairs.collect::<Result<Vec<_>, _>>()?)?.len() > 1 {
                output.push(self.close()?);
            }
        }
        let ends = partition_ends(&keys)?;
        let mut rest = 0;
        if let [first, between @ .., _] = &ends[..] {
            self.push(batch.slice(0, *first))?;
            output.push(self.close()?);
            rest = *between.last().unwrap_or(first);
            if rest > *first {
                let ends = Vec::from_iter(between.iter().map(|end| end - first));
                output.push(
                    stream::iter([self.exec.evaluate(&batch.slice(*first, rest - first), &ends)]).boxed(),
                );
            }
        }
        self.push(batch.slice(rest, count - rest))?;
        Ok(stream::iter(output).flatten().boxed())
    }

    fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let bytes = size::of_batch(&rows);
        let Some(totals) = &self.exec.totals else {
            self.memory.try_grow(bytes + rows.num_rows() * RESULT_BYTES).lift()?;
            self.batches.push(rows);
            return Ok(());
        };
        if self.accumulators.is_empty() {
            self.accumulators =
                totals.iter().map(|total| total.create_accumulator().lift()).collect::<Result<_>>()?;
        }
        for (call, accumulator) in self.exec.calls.iter().zip(&mut self.accumulators) {
            accumulator.update_batch(&call.evaluate_args(&rows).lift()?).lift()?;
        }
        self.batches.push(rows);
        if self.memory.try_grow(bytes).is_err() {
            let file = self
                .spills
                .spill_record_batch_and_finish(&std::mem::take(&mut self.batches), WindowExec::NAME);
            let spills = self.spills.clone();
            let read = move |file| {
                Ok::<_, quayside_types::Error>(
                    spills.read_spill_as_stream_unbuffered(file, None).lift()?.map(Lift::lift),
                )
            };
            self.spilled.push(stream::iter(file.lift()?).map(read).try_flatten().boxed());
            self.memory.free();
        }
        Ok(())
    }

    fn close(&mut self) -> Result<BatchStream> {
        let (batches, memory, exec) =
            (std::mem::take(&mut self.batches), self.memory.take(), Arc::clone(&self.exec));
        if exec.totals.is_some() {
            let totals = self.accumulators.drain(..).map(|mut accumulator| accumulator.evaluate().lift());
            let totals = totals.collect::<Result<Vec<_>>>()?;
            let rows = stream::iter(std::mem::take(&mut self.spilled))
                .flatten()
                .chain(stream::iter(batches).map(Ok));
            let with_totals = move |rows: Result<RecordBatch>| {
                let (rows, _held) = (rows?, &memory);
                claim(totals.iter().map(|total| total.size() * rows.num_rows()).sum())?;
                let results = totals.iter().map(|total| total.to_array_of_size(rows.num_rows()).lift());
                exec.with_results(&rows, results.collect::<Result<_>>()?)
            };
            return Ok(rows.map(with_totals).boxed());
        }
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            return Ok(stream::empty().boxed());
        };
        let rows = concat_batches(&schema, &{ batches })?;
        let (all, most) = (exec.evaluate(&rows, &[rows.num_rows()])?, self.batch_rows);
        let slice = move |start| {
            let _held = &memory;
            Ok(all.slice(start, most.min(all.num_rows() - start)))
        };
        Ok(stream::iter((0..rows.num_rows()).step_by(most)).map(slice).boxed())
    }
}
