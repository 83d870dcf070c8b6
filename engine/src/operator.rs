//! The part of an `ExecutionPlan` that all of Quayside's operators share.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result as DataFusionResult, ScalarValue, Statistics};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties, SendableRecordBatchStream, SortOrderPushdownResult,
};
use futures::StreamExt;
use futures::stream::BoxStream;
use quayside_functions::Lift;
use quayside_types::Result;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type BatchStream = BoxStream<'static, Result<RecordBatch>>;

pub(crate) trait Operator: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether the optimizer must keep an ORDER BY at the top of the input.
    const KEEPS_ORDER: bool = false;

    fn schema(&self) -> SchemaRef;

    /// `None` is one for each of the input's.
    fn partitions(&self) -> Option<usize>;

    /// For an operator that goes into a finished plan: what the steps above were promised.
    fn properties(&self) -> Option<Arc<PlanProperties>> {
        None
    }

    /// What EXPLAIN shows after the name.
    fn describe(&self) -> String;

    fn rows(&self) -> Precision<usize> {
        Precision::Absent
    }

    /// For each column, the least and greatest values, where they are known.
    fn ranges(&self) -> &[Option<(ScalarValue, ScalarValue)>] {
        &[]
    }

    /// The filters that joins and sorts above it update as they run.
    fn runtime_filters(&self) -> &[Arc<dyn PhysicalExpr>] {
        &[]
    }

    /// A copy with these runtime filters in place of its own, if it has a use for them. It may ignore any.
    fn with_runtime_filters(&self, _: Vec<Arc<dyn PhysicalExpr>>) -> Option<Self> {
        None
    }

    /// A copy that tries to give first the rows that come first in this order.
    fn preferring(&self, _: &PhysicalSortExpr) -> Option<Self> {
        None
    }

    fn metrics(&self) -> Option<MetricsSet> {
        None
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream>;
}

pub(crate) fn plan<T: Operator>(operator: impl Into<Arc<T>>, inputs: Vec<Plan>) -> Plan {
    let operator = operator.into();
    if let Some(properties) = operator.properties() {
        return Arc::new(Node { operator, inputs, properties });
    }
    let partitions =
        operator.partitions().unwrap_or_else(|| inputs[0].output_partitioning().partition_count());
    let properties = PlanProperties::new(
        EquivalenceProperties::new(operator.schema()),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(Node { operator, inputs, properties: Arc::new(properties) })
}

/// The operator at the top of a plan, if it is a `T`.
pub(crate) fn find<T: Operator>(plan: &Plan) -> Option<&Arc<T>> {
    plan.downcast_ref::<Node<T>>().map(|node| &node.operator)
}

pub(crate) fn run(plan: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
    Ok(plan.execute(partition, context).lift()?.map(Lift::lift).boxed())
}

struct Node<T> {
    operator: Arc<T>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl<T: Operator> Node<T> {
    fn with(&self, operator: T) -> Plan {
        plan::<T>(operator, self.inputs.clone())
    }
}

impl<T: Operator> fmt::Debug for Node<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::NAME)
    }
}

impl<T: Operator> DisplayAs for Node<T> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", T::NAME, self.operator.describe())
    }
}

impl<T: Operator> ExecutionPlan for Node<T> {
    fn name(&self) -> &str {
        T::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![T::KEEPS_ORDER; self.inputs.len()]
    }

    /// Dealing batches out in turn would lose the order that decides which row of a key wins.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        self.operator.runtime_filters().iter().apply_until_stop(visit)
    }

    /// The operator that made a filter still applies it, so none is reported as taken over.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        options: &ConfigOptions,
    ) -> DataFusionResult<FilterPushdownPropagation<Plan>> {
        let filters = vec![PushedDown::No; offered.parent_filters.len()];
        let offered = offered.parent_filters.into_iter().map(|offer| offer.filter);
        // A total's filter is unsound, and looks like any other. The workarounds turn it off.
        let are_sound = !options.optimizer.enable_aggregate_dynamic_filter_pushdown;
        let updated = (phase == FilterPushdownPhase::Post && are_sound && !filters.is_empty())
            .then(|| self.operator.runtime_filters().iter().cloned().chain(offered).collect())
            .and_then(|all| self.operator.with_runtime_filters(all));
        Ok(FilterPushdownPropagation { filters, updated_node: updated.map(|updated| self.with(updated)) })
    }

    /// A plan that runs again has new joins and sorts, which no longer update the old filters.
    fn reset_state(self: Arc<Self>) -> DataFusionResult<Plan> {
        Ok(self
            .operator
            .with_runtime_filters(Vec::new())
            .map_or(Arc::clone(&self) as Plan, |reset| self.with(reset)))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> DataFusionResult<SortOrderPushdownResult<Plan>> {
        Ok(match order.first().and_then(|first| self.operator.preferring(first)) {
            Some(updated) => SortOrderPushdownResult::Inexact { inner: self.with(updated) },
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DataFusionResult<Plan> {
        Ok(plan::<T>(Arc::clone(&self.operator), inputs))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> DataFusionResult<Arc<Statistics>> {
        let count = self.properties.partitioning.partition_count();
        let rows = match arguments.partition() {
            Some(_) if count > 1 => self.operator.rows().map(|rows| rows / count).to_inexact(),
            _ => self.operator.rows(),
        };
        let mut statistics = Statistics::new_unknown(&self.schema()).with_num_rows(rows);
        for (column, range) in statistics.column_statistics.iter_mut().zip(self.operator.ranges()) {
            if let Some((least, most)) = range.clone() {
                // Inexact, because the rows that hold them may have been deleted or replaced.
                (column.min_value, column.max_value) = (Precision::Inexact(least), Precision::Inexact(most));
            }
        }
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let batches = Arc::clone(&self.operator).execute(partition, &self.inputs, context).lift()?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map(Lift::lift))))
    }
}
