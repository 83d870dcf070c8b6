//! What the operators that go into a finished plan share. Each takes one input, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_types::Result;

use super::numbering::Numbering;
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

    /// Does a part of the work that it has put off, if there is any. All of it is done before the next call to another
    /// method.
    fn go_on(&self, _: &mut Self::State, _: &mut Run) -> Result<bool> {
        Ok(false)
    }

    /// The input has ended.
    fn flush(&self, _: &mut Self::State, _: &mut Run) -> Result<()> {
        Ok(())
    }
}

/// A step's output and memory for one partition.
pub(super) struct Run {
    pub(super) schema: SchemaRef,
    pub(super) ready: VecDeque<RecordBatch>,
    pub(super) memory: MemoryReservation,
    /// Of all queries together.
    pub(super) memory_limit: usize,
}

/// The step with the properties of `model`, which are what the steps above were promised.
pub(super) fn plan(step: impl Step, model: &Plan, input: Plan) -> Plan {
    operator::plan(
        Planned { step, properties: Arc::clone(model.properties()), metrics: Default::default() },
        vec![input],
    )
}

/// The step at the top of a plan, if it is an `S`.
pub(super) fn find<S: Step>(plan: &Plan) -> Option<&S> {
    operator::find::<Planned<S>>(plan).map(|planned| &planned.step)
}

pub(super) fn evaluate(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs
        .iter()
        .map(|expr| expr.evaluate(batch).and_then(|values| values.into_array(batch.num_rows())).lift())
        .collect()
}

/// Whether [`Numbering`] can take the values of `key`.
pub(super) fn can_number(key: &[Expr], input: &Schema) -> bool {
    let types: Result<Vec<_>, _> = key.iter().map(|part| part.data_type(input)).collect();
    types.is_ok_and(|types| Numbering::supports(&types))
}

pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

struct Planned<S> {
    step: S,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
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

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let memory = MemoryConsumer::new(S::NAME).with_can_spill(true).register(context.memory_pool());
        let memory_limit = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        };
        let driver = Driver {
            input: Some(operator::run(&inputs[0], partition, context)?),
            state: self.step.start()?,
            run: Run { schema: self.schema(), ready: VecDeque::new(), memory, memory_limit },
            metrics: BaselineMetrics::new(&self.metrics, partition),
            planned: self,
        };
        Ok(stream::try_unfold(driver, Driver::next_batch).boxed())
    }
}

struct Driver<S: Step> {
    planned: Arc<Planned<S>>,
    input: Option<BatchStream>,
    state: S::State,
    run: Run,
    metrics: BaselineMetrics,
}

impl<S: Step> Driver<S> {
    fn timed<T>(&mut self, work: impl FnOnce(&S, &mut S::State, &mut Run) -> T) -> T {
        let _timer = self.metrics.elapsed_compute().timer();
        work(&self.planned.step, &mut self.state, &mut self.run)
    }

    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(batch) = self.run.ready.pop_front() {
                self.metrics.record_output(batch.num_rows());
                return Ok(Some((batch, self)));
            }
            if self.timed(S::go_on)? {
                tokio::task::yield_now().await;
                continue;
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            match input.try_next().await? {
                Some(batch) => self.timed(|step, state, run| step.add(state, batch, run))?,
                None => {
                    self.input = None;
                    self.timed(S::flush)?;
                }
            }
        }
    }
}
