//! Keeps a query from reaching the rows that a view hides.
//!
//! Given `CREATE VIEW mine AS SELECT * FROM orders WHERE shop = 1`, an optimizer is free to evaluate
//! `SELECT * FROM mine WHERE json_parse(note) IS NULL` with the reader's condition first, and the error then
//! quotes another shop's note. So such a view is optimized apart from the query around it:
//!
//! 1. To the logical optimizer it is a table, [`BarrierView`], which accepts only leakproof conditions.
//!    Those still prune partitions and row groups.
//! 2. To the physical optimizer it is a leaf, `SealedExec`, so no filter, projection or dynamic filter enters.
//! 3. Once optimizing is over, [`unseal_views`] puts the view's plan in place, for backends to share. Its top
//!    is a [`ViewExec`], which conceals the errors of the operators below, and at which EXPLAIN stops.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::ViewTable;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::{StreamExt, TryStreamExt};
use quayside_functions::Lift;
use quayside_types::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::leakproof::is_leakproof_over;
use crate::operator;
use crate::operator::{BatchStream, Operator, Plan};
use crate::output::Heading;

/// What a statement may learn of a view, besides its rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ViewAccess {
    /// Whether the user may see the view's query.
    pub(crate) sees_query: bool,
    /// Whether the user may read everything that the view reads.
    pub(crate) reads_sources: bool,
    /// Whether someone who may not read all of that wrote a part of the statement.
    pub(crate) guards_rows: bool,
}

impl ViewAccess {
    /// Whether the user may see the view's plan. It shows the query, and counts of the rows before filtering.
    pub(crate) fn is_transparent(self) -> bool {
        self.sees_query && self.reads_sources
    }

    /// An error from inside a view, without the tables, files and values that it may name.
    pub(crate) fn conceal(view: &str, error: Error) -> Error {
        let message = match error.kind() {
            ErrorKind::Cancelled | ErrorKind::Timeout => return error,
            ErrorKind::AccessDenied => {
                format!("Access denied: the definer of view {view} may not read its sources")
            }
            ErrorKind::Limit => format!("view {view} passed a limit of size or memory"),
            _ => format!("view {view} failed"),
        };
        Error::new(
            error.kind(),
            format!("{message}; its definer or an administrator can query it to see why"),
        )
    }
}

#[derive(Debug)]
pub(crate) struct BarrierView {
    name: String,
    access: ViewAccess,
    query: ViewTable,
    /// The query with the casts that the analyzer will add.
    analyzed: LogicalPlan,
    schema: SchemaRef,
}

impl BarrierView {
    pub(crate) fn plan(&self) -> &LogicalPlan {
        &self.analyzed
    }

    pub(crate) fn new(
        state: &SessionState,
        name: String,
        access: ViewAccess,
        plan: LogicalPlan,
        headings: &[Heading],
    ) -> DataFusionResult<Self> {
        let analyzed = state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
        // A heading knows more than Arrow's type, such as the digits of a DATETIME.
        let field = |(field, heading): (&FieldRef, &Heading)| {
            if heading.column_type.arrow() == *field.data_type() {
                Arc::new(heading.column_type.field(field.name(), field.is_nullable()))
            } else {
                Arc::clone(field)
            }
        };
        let fields: Vec<_> = analyzed.schema().fields().iter().zip(headings).map(field).collect();
        Ok(Self {
            name,
            access,
            query: ViewTable::new(plan, None),
            analyzed,
            schema: Arc::new(Schema::new(fields)),
        })
    }

    fn accepts(&self, filter: &Expr) -> DataFusionResult<bool> {
        // A subquery belongs to the plan around the view.
        let is_foreign = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        if self.access.guards_rows {
            Ok(is_leakproof_over(&unnormalize_col(filter.clone()), &self.analyzed))
        } else {
            Ok(!filter.exists(is_foreign)?)
        }
    }
}

#[async_trait]
impl TableProvider for BarrierView {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        filters.iter().map(|filter| Ok(if self.accepts(filter)? { Exact } else { Unsupported })).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Plan> {
        let plan = match self.query.scan(session, projection, filters, limit).await {
            Err(error) if !self.access.reads_sources => {
                return Err(error).lift().map_err(|error| ViewAccess::conceal(&self.name, error)).lift();
            }
            planned => planned?,
        };
        // The estimate decides the order of a join, which would show whether hidden rows match the filters.
        let rows = if self.access.guards_rows && !filters.is_empty() {
            Precision::Absent
        } else {
            StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?.num_rows
        };
        let view = ViewExec::plan(self.name.clone(), self.access, plan);
        Ok(operator::plan(SealedExec { view, rows }, Vec::new()))
    }
}

/// A view's finished plan, which it does not declare as an input.
struct SealedExec {
    view: Plan,
    rows: Precision<usize>,
}

impl Operator for SealedExec {
    const NAME: &'static str = "SealedExec";

    fn schema(&self) -> SchemaRef {
        self.view.schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(self.view.output_partitioning().partition_count())
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn rows(&self) -> Precision<usize> {
        self.rows
    }

    /// Only a plan that an embedding program made by itself is still sealed when it runs.
    fn execute(
        self: Arc<Self>,
        partition: usize,
        _: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        operator::run(&self.view, partition, context)
    }
}

/// No optimizer may run on the result.
pub(crate) fn unseal_views(plan: Plan) -> DataFusionResult<Plan> {
    let unseal = |node: Plan| {
        Ok(match operator::find::<SealedExec>(&node) {
            Some(sealed) => Transformed::yes(Arc::clone(&sealed.view)),
            None => Transformed::no(node),
        })
    };
    plan.transform_down(unseal).data()
}

/// Passes on the rows of a view.
pub(crate) struct ViewExec {
    pub(crate) name: String,
    pub(crate) access: ViewAccess,
    schema: SchemaRef,
}

impl ViewExec {
    pub(crate) fn plan(name: String, access: ViewAccess, input: Plan) -> Plan {
        operator::plan(Self { name, access, schema: input.schema() }, vec![input])
    }
}

impl Operator for ViewExec {
    const NAME: &'static str = "ViewExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> Option<usize> {
        None
    }

    fn describe(&self) -> String {
        format!("view={}", self.name)
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let conceal = move |error| {
            if self.access.reads_sources { error } else { ViewAccess::conceal(&self.name, error) }
        };
        let batches = operator::run(&inputs[0], partition, context).map_err(&conceal)?;
        Ok(batches.map_err(conceal).boxed())
    }
}
