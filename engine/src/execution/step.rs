//! What the operators that go into a finished plan share. Each takes one input, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::{PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_types::Result;

use crate::operator::{self, BatchStream, Operator, Plan};

pub(super) type Expr = Arc<dyn PhysicalExpr>;

pub(super) trait Step: Send + Sync + 'static {
    const NAME: &'static str;
    /// What it keeps of one partition's rows.
    type State: Send;

    /// What EXPLAIN shows after the name.
    fn describe(&self) -> String;

    fn start(&self) -> Result<Self::State>;

    fn add(&self, state: &mut Self::State, batch: RecordBatch, run: &mut Run) -> Result<()>;

    /// Gives the rows that it has held back.
    fn flush(&self, _: &mut Self::State, _: &mut Run) -> Result<()> {
        Ok(())
    }
}

/// A step's output and memory for one partition.
pub(super) struct Run {
    pub(super) schema: SchemaRef,
    pub(super) ready: VecDeque<RecordBatch>,
    pub(super) memory: MemoryReservation,
}

/// The step with the properties of `model`, which are what the steps above were promised.
pub(super) fn plan(step: impl Step, model: &Plan, input: Plan) -> Plan {
    operator::plan(Planned { step, properties: Arc::clone(model.properties()) }, vec![input])
}

pub(super) fn evaluate(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs
        .iter()
        .map(|expr| expr.evaluate(batch).and_then(|values| values.into_array(batch.num_rows())).lift())
        .collect()
}

pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

struct Planned<S> {
    step: S,
    properties: Arc<PlanProperties>,
}

impl<S: Step> Operator for Planned<S> {
    const NAME: &'static str = S::NAME;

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
        self.step.describe()
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let memory = MemoryConsumer::new(S::NAME).with_can_spill(true).register(context.memory_pool());
        let run = Run { schema: self.schema(), ready: VecDeque::new(), memory };
        let start = (Some(operator::run(&inputs[0], partition, context)?), self.step.start()?, run, self);
        let batches = stream::try_unfold(start, |(mut input, mut state, mut run, planned)| async move {
            while let (true, Some(batches)) = (run.ready.is_empty(), &mut input) {
                match batches.try_next().await? {
                    Some(batch) => planned.step.add(&mut state, batch, &mut run)?,
                    None => {
                        input = None;
                        planned.step.flush(&mut state, &mut run)?;
                    }
                }
            }
            Ok(run.ready.pop_front().map(|batch| (batch, (input, state, run, planned))))
        });
        Ok(batches.boxed())
    }
}
