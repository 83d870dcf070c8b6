//! Runs a plan once for several readers, where two runs might give different rows.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
    SendableRecordBatchStream, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;

use super::{Rewriter, refuse};
use crate::plans::{columns, project};
use crate::workarounds::Plan;

/// Whether every run of the plan is sure to give the same rows.
pub(super) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let check = |node: &LogicalPlan| {
        // The order of rows decides a float's sum, and what many other aggregates choose.
        let is_exact = |call: &Expr| match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => match (call.func.name(), node.inputs().first()) {
                ("sum", Some(input)) => call
                    .params
                    .args
                    .iter()
                    .all(|value| value.get_type(input.schema()).is_ok_and(|of| !of.is_floating())),
                (name, _) => matches!(name, "count" | "min" | "max"),
            },
            _ => false,
        };
        let is_sure = match node {
            LogicalPlan::TableScan(scan) => scan.source.table_type() == TableType::Base,
            LogicalPlan::Aggregate(step) => step.aggr_expr.iter().all(is_exact),
            LogicalPlan::Sort(sort) => sort.fetch.is_none(),
            LogicalPlan::Limit(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Distinct(Distinct::On(_))
            | LogicalPlan::Extension(_) => false,
            _ => true,
        };
        Ok(if is_sure && !node.expressions().iter().any(Expr::is_volatile) {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    };
    Ok(plan.apply_with_subqueries(check)? != TreeNodeRecursion::Stop)
}

/// How many steps a copy of the plan adds.
pub(super) fn steps(plan: &LogicalPlan) -> Result<usize> {
    let mut count = 0;
    plan.apply_with_subqueries(|node| {
        count += match node {
            LogicalPlan::TableScan(scan)
                if let Ok(table) = source_as_provider(&scan.source)
                    && let Some(spool) = table.downcast_ref::<Spool>() =>
            {
                spool.steps
            }
            _ => 1,
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(count)
}

/// Whether it reads the last round of a recursive query that is outside it.
pub(super) fn reads_last_round(plan: &LogicalPlan) -> Result<bool> {
    let find_round = |node: &LogicalPlan| match node {
        LogicalPlan::RecursiveQuery(_) => Ok(TreeNodeRecursion::Jump),
        LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>()) =>
        {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    Ok(plan.apply_with_subqueries(find_round)? == TreeNodeRecursion::Stop)
}

/// A plan with the same columns. It and its copies read what the first of them to run has gathered.
pub(super) fn spool(plan: LogicalPlan, rewriter: &Rewriter) -> Result<LogicalPlan> {
    if reads_last_round(&plan)? {
        return refuse("be tied to the rows of a recursive query's last round by anything but equalities");
    }
    let former = columns(plan.schema());
    let plan =
        project(plan, former.iter().map(|column| column.clone().alias(rewriter.name("value"))).collect())?;
    let table = Spool { steps: steps(&plan)?, plan, rows: Arc::default() };
    let scan = LogicalPlanBuilder::scan(rewriter.name("spool"), provider_as_source(Arc::new(table)), None)?
        .build()?;
    let restore = |(column, former): (Expr, &Expr)| {
        let (table, name) = former.qualified_name();
        column.alias_qualified(table, name)
    };
    let values = columns(scan.schema()).into_iter().zip(&former).map(restore).collect();
    project(scan, values)
}

type Gathered = Result<Arc<(Vec<RecordBatch>, MemoryReservation)>, Arc<DataFusionError>>;

#[derive(Default)]
struct Rows(Mutex<Option<Shared<BoxFuture<'static, Gathered>>>>);

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rows")
    }
}

#[derive(Debug)]
struct Spool {
    plan: LogicalPlan,
    steps: usize,
    rows: Arc<Rows>,
}

#[async_trait]
impl TableProvider for Spool {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let input = session.create_physical_plan(&self.plan).await?;
        let columns = columns.cloned().unwrap_or_else(|| (0..input.schema().fields().len()).collect());
        let known = EquivalenceProperties::new(self.schema().project(&columns)?.into());
        let properties = PlanProperties::new(
            known,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SpoolExec {
            input,
            columns,
            rows: Arc::clone(&self.rows),
            properties: properties.into(),
        }))
    }
}

/// It does not declare its input, which is optimized already and must not be optimized again.
#[derive(Debug)]
struct SpoolExec {
    input: Plan,
    columns: Vec<usize>,
    rows: Arc<Rows>,
    properties: Arc<PlanProperties>,
}

/// An extension of the session's config: what is done to every plan before it runs, and so to a spool's hidden input too.
pub struct Preparation(pub fn(Plan) -> Result<Plan>);

async fn gather(
    input: Plan,
    context: Arc<TaskContext>,
) -> Result<Arc<(Vec<RecordBatch>, MemoryReservation)>> {
    let memory = MemoryConsumer::new("SpoolExec").register(context.memory_pool());
    let input = match context.session_config().get_extension::<Preparation>() {
        Some(preparation) => preparation.0(input)?,
        None => input,
    };
    let (mut source, mut batches) = (execute_stream(input, context)?, Vec::new());
    while let Some(batch) = source.next().await.transpose()? {
        memory.try_grow(batch.get_array_memory_size())?;
        batches.push(batch);
    }
    Ok(Arc::new((batches, memory)))
}

impl DisplayAs for SpoolExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SpoolExec {
    fn name(&self) -> &'static str {
        "SpoolExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start = || gather(Arc::clone(&self.input), context).map_err(Arc::new).boxed().shared();
        let gathered = self.rows.0.lock().get_or_insert_with(start).clone();
        let (columns, schema) = (self.columns.clone(), self.schema());
        let read = move |rows: Arc<(Vec<RecordBatch>, MemoryReservation)>| {
            stream::iter(0..rows.0.len()).map(move |index| {
                let batch = rows.0[index].project(&columns)?;
                let options = datafusion::arrow::array::RecordBatchOptions::new()
                    .with_row_count(Some(batch.num_rows()));
                Ok(RecordBatch::try_new_with_options(
                    Arc::clone(&schema),
                    batch.columns().to_vec(),
                    &options,
                )?)
            })
        };
        let batches = gathered.map_ok(read).map_err(DataFusionError::Shared).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
