//! The first of an aggregate's two steps, in place of DataFusion's, whose hash table waits for memory at each row.
//!
//! It has DataFusion's accumulators, and gives their states as the second step expects them. That step merges equal
//! keys, so this one may give a key many times: it starts afresh whenever it is large or memory is short.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_storage::BLOCK_ROWS;
use quayside_types::Result;

use super::numbering::Numbering;
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::output::with_schema;

type Expr = Arc<dyn PhysicalExpr>;

/// A larger table would be slower to search than the second step is to merge what it saves.
const MAX_GROUPS: usize = 400_000;

pub(super) struct PartialAggregateExec {
    keys: Vec<Expr>,
    calls: Vec<Call>,
    properties: Arc<PlanProperties>,
}

struct Call {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<Expr>,
    filter: Option<Expr>,
}

pub(super) fn evaluate(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs
        .iter()
        .map(|expr| expr.evaluate(batch).and_then(|values| values.into_array(batch.num_rows())).lift())
        .collect()
}

impl PartialAggregateExec {
    /// `None` for a step that DataFusion must do itself.
    pub(super) fn of(step: &AggregateExec) -> Option<Self> {
        let (keys, schema) = (step.group_expr().input_exprs(), step.input().schema());
        let is_plain = *step.mode() == AggregateMode::Partial
            && *step.input_order_mode() == InputOrderMode::Linear
            && step.limit_options().is_none()
            && !step.group_expr().has_grouping_set()
            && !keys.is_empty()
            && keys.iter().all(|key| key.data_type(&schema).is_ok_and(|of| Numbering::supports(&of)))
            && step
                .aggr_expr()
                .iter()
                .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty());
        let call = |(function, filter): (&Arc<AggregateFunctionExpr>, &Option<Expr>)| Call {
            function: Arc::clone(function),
            arguments: function.expressions(),
            filter: filter.clone(),
        };
        let calls = step.aggr_expr().iter().zip(step.filter_expr()).map(call).collect();
        is_plain.then(|| Self { keys, calls, properties: Arc::clone(step.properties()) })
    }

    /// All that it reads of its input.
    pub(super) fn expressions(&mut self) -> Vec<&mut Expr> {
        let of_calls =
            self.calls.iter_mut().flat_map(|call| call.arguments.iter_mut().chain(&mut call.filter));
        self.keys.iter_mut().chain(of_calls).collect()
    }

    fn groups(&self) -> Result<Groups> {
        let accumulators = self.calls.iter().map(|call| call.function.create_groups_accumulator().lift());
        Ok(Groups {
            numbering: Numbering::new(self.keys.len()),
            keys: vec![Vec::new(); self.keys.len()],
            key_bytes: 0,
            accumulators: accumulators.collect::<Result<_>>()?,
            rows: 0,
        })
    }
}

struct Groups {
    numbering: Numbering,
    /// For each key column, its values for the groups that each batch added.
    keys: Vec<Vec<ArrayRef>>,
    key_bytes: usize,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    rows: usize,
}

struct Run {
    step: Arc<PartialAggregateExec>,
    input: Option<BatchStream>,
    groups: Groups,
    memory: MemoryReservation,
    /// Set once the keys have proved to be nearly all different.
    passes_rows_on: bool,
    ready: VecDeque<RecordBatch>,
}

impl Run {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (step, groups) = (Arc::clone(&self.step), &mut self.groups);
        let mut columns = evaluate(&step.keys, batch)?;
        let mut numbers = Vec::new();
        if !self.passes_rows_on {
            let mut next = groups.numbering.count();
            numbers.extend(groups.numbering.number(&columns).into_iter().map(|number| number as usize));
            if groups.numbering.count() > next {
                let mut is_first = |row: &u32| {
                    let is_first = numbers[*row as usize] == next;
                    next += usize::from(is_first);
                    is_first
                };
                let firsts = UInt32Array::from_iter_values((0..numbers.len() as u32).filter(&mut is_first));
                for (kept, values) in groups.keys.iter_mut().zip(&columns) {
                    let values = take(values, &firsts, None)?;
                    groups.key_bytes += values.get_array_memory_size();
                    kept.push(values);
                }
            }
        }
        for (call, accumulator) in step.calls.iter().zip(&mut groups.accumulators) {
            let (arguments, filter) =
                (evaluate(&call.arguments, batch)?, evaluate(call.filter.as_slice(), batch)?.pop());
            let filter = filter.as_ref().map(AsArray::as_boolean);
            if self.passes_rows_on {
                columns.extend(accumulator.convert_to_state(&arguments, filter).lift()?);
            } else {
                accumulator.update_batch(&arguments, &numbers, filter, groups.numbering.count()).lift()?;
            }
        }
        if self.passes_rows_on {
            self.ready.push_back(with_schema(&step.schema(), columns, batch.num_rows())?);
            return Ok(());
        }
        groups.rows += batch.num_rows();
        let states: usize = groups.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        // Text of 2 GiB would not fit one array.
        let is_large = groups.numbering.count() > MAX_GROUPS || groups.key_bytes > 256 << 20;
        if is_large || self.memory.try_resize(groups.numbering.bytes() + groups.key_bytes + states).is_err() {
            self.passes_rows_on = is_large && groups.numbering.count() > groups.rows / 10 * 8;
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Groups { numbering, keys, mut accumulators, .. } =
            std::mem::replace(&mut self.groups, self.step.groups()?);
        self.memory.free();
        let count = numbering.count();
        if count == 0 {
            return Ok(());
        }
        let joined = |pieces: Vec<ArrayRef>| concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)));
        let mut columns = keys.into_iter().map(joined).collect::<Result<Vec<_>, _>>()?;
        for accumulator in &mut accumulators {
            columns.extend(accumulator.state(EmitTo::All).lift()?);
        }
        let all = with_schema(&self.step.schema(), columns, count)?;
        self.ready.extend(
            (0..count).step_by(BLOCK_ROWS).map(|start| all.slice(start, BLOCK_ROWS.min(count - start))),
        );
        Ok(())
    }

    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while let (true, Some(input)) = (self.ready.is_empty(), &mut self.input) {
            match input.try_next().await? {
                Some(batch) => self.add(&batch)?,
                None => {
                    self.input = None;
                    self.flush()?;
                }
            }
        }
        Ok(self.ready.pop_front().map(|batch| (batch, self)))
    }
}

impl Operator for PartialAggregateExec {
    const NAME: &'static str = "PartialAggregateExec";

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
        let keys = Vec::from_iter(self.keys.iter().map(ToString::to_string)).join(", ");
        format!(
            "gby=[{keys}], aggr=[{}]",
            Vec::from_iter(self.calls.iter().map(|call| call.function.name())).join(", ")
        )
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let run = Run {
            memory: MemoryConsumer::new(Self::NAME).with_can_spill(true).register(context.memory_pool()),
            input: Some(operator::run(&inputs[0], partition, context)?),
            groups: self.groups()?,
            step: self,
            passes_rows_on: false,
            ready: VecDeque::new(),
        };
        Ok(stream::try_unfold(run, Run::next_batch).boxed())
    }
}
