//! A load as a logical plan.
//!
//! INSERT, CREATE TABLE AS, UPDATE, `_http_stream`, LOAD LABEL, file jobs and REPLAY LOAD are all rewritten to a
//! [`LoadNode`] over their rows. DataFusion optimizes what is beneath it, and [`LoadPlanner`] then turns it into
//! [operators](super::operators).
//!
//! ```text
//! Load: tables=[orders], max_filter_ratio=0                 CommitExec
//!   Filter: amount > 0                                        WriteExec
//!     TableScan: s3#1                                           ConvertExec
//!                                                                 FilterExec
//!                                                                   FileScanExec
//! ```
//!
//! The mapper is no expression of the node, so no rule can reorder its steps.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, TableType, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use quayside_functions::Lift;
use quayside_types::Result;

use super::operators::{COUNT, load_operators};
use crate::operator::Plan;
use crate::pipeline::mapper::Mapper;
use crate::scan::view_barrier::unseal_views;
use crate::txn::load::LoadTxn;

/// The rows for one of a load's tables.
pub(crate) struct LoadInput {
    pub(crate) rows: LogicalPlan,
    /// `None` if the scan has the mapper inside, and so gives routed rows.
    pub(crate) mapper: Option<Mapper>,
}

impl LoadInput {
    /// Rows that an operator gives.
    pub(crate) fn scan(name: &str, rows: Plan, mapper: Option<Mapper>) -> Result<Self> {
        let table = provider_as_source(Arc::new(OperatorTable(rows)));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), table, None);
        Ok(Self { rows: scan.and_then(LogicalPlanBuilder::build).lift()?, mapper })
    }
}

#[derive(Debug)]
struct OperatorTable(Plan);

#[async_trait]
impl TableProvider for OperatorTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// A load takes every column.
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Plan> {
        Ok(Arc::clone(&self.0))
    }
}

/// Writes each input to the table of the load's write at the same position, and finishes the load.
#[derive(Clone)]
pub(crate) struct LoadNode {
    load: Arc<LoadTxn>,
    mappers: Arc<[Option<Mapper>]>,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
}

impl LoadNode {
    pub(crate) fn plan(load: &Arc<LoadTxn>, inputs: Vec<LoadInput>) -> Result<LogicalPlan> {
        let (inputs, mappers): (_, Vec<_>) =
            inputs.into_iter().map(|input| (input.rows, input.mapper)).unzip();
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&COUNT)).lift()?);
        let node = Self { load: Arc::clone(load), mappers: mappers.into(), inputs, schema };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }
}

impl UserDefinedLogicalNodeCore for LoadNode {
    fn name(&self) -> &'static str {
        "Load"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// Every column of every input.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.schema().fields().len()).collect()).collect())
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tables: Vec<String> = self.load.writes.iter().map(|write| write.target.describe()).collect();
        write!(
            f,
            "Load: tables=[{}], max_filter_ratio={}",
            tables.join(", "),
            self.load.counters.max_filter_ratio
        )
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DataFusionResult<Self> {
        Ok(Self { inputs, ..self.clone() })
    }
}

impl fmt::Debug for LoadNode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        UserDefinedLogicalNodeCore::fmt_for_explain(self, f)
    }
}

impl PartialEq for LoadNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.load, &other.load) && self.inputs == other.inputs
    }
}

impl Eq for LoadNode {}

impl PartialOrd for LoadNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for LoadNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
    }
}

struct LoadPlanner(SessionState);

#[async_trait]
impl ExtensionPlanner for LoadPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> DataFusionResult<Option<Plan>> {
        if let Some(LoadNode { load, mappers, .. }) = node.as_any().downcast_ref() {
            let inputs = inputs.iter().cloned().zip(mappers.iter().map(Option::as_ref));
            return Ok(Some(load_operators(load, inputs)));
        }
        // A node of the embedding program's, which only its own planner knows.
        let node = node
            .with_exprs_and_inputs(node.expressions(), logical_inputs.iter().copied().cloned().collect())?;
        self.0
            .query_planner()
            .create_physical_plan(&LogicalPlan::Extension(Extension { node }), session)
            .await
            .map(Some)
    }
}

/// The physical plan of an optimized load.
pub(crate) async fn physical_plan(load: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(LoadPlanner(state.clone()))]);
    planner.create_physical_plan(load, state).await.and_then(unseal_views).lift()
}
