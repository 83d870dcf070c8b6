//! A join that finds no row to give still tests its filter on each batch of pairs, so the filter is where it checks.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinType, Result as DataFusionResult};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use quayside_functions::Lift;
use quayside_types::Result;

use crate::operator::Plan;

type Expr = Arc<dyn PhysicalExpr>;

/// Any other step comes back as it is.
pub(super) fn with_checks(step: Plan) -> Result<Plan> {
    if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() {
        let builder = NestedLoopJoinExecBuilder::from(join).with_filter(Some(checked(join.filter())));
        return Ok(Arc::new(builder.build().lift()?));
    }
    let gives_each_match = |join: &HashJoinExec| {
        use JoinType::{Full, Inner, Left, Right};
        join.filter().is_none() && matches!(join.join_type(), Inner | Left | Right | Full)
    };
    match step.downcast_ref::<HashJoinExec>().filter(|join| !gives_each_match(join)) {
        Some(join) => join.builder().with_filter(Some(checked(join.filter()))).build_exec().lift(),
        None => Ok(step),
    }
}

fn checked(filter: Option<&JoinFilter>) -> JoinFilter {
    let (test, columns, schema) = match filter {
        Some(filter) => {
            (Arc::clone(filter.expression()), filter.column_indices().to_vec(), Arc::clone(filter.schema()))
        }
        None => (lit(true), Vec::new(), Arc::new(Schema::empty())),
    };
    JoinFilter::new(Arc::new(Checked([test])), columns, schema)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked([Expr; 1]);

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0[0], f)
    }
}

impl PhysicalExpr for Checked {
    fn evaluate(&self, pairs: &RecordBatch) -> DataFusionResult<ColumnarValue> {
        quayside_watch::check().lift()?;
        self.0[0].evaluate(pairs)
    }

    fn data_type(&self, _: &Schema) -> DataFusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> DataFusionResult<bool> {
        self.0[0].nullable(schema)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.0[0]]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> DataFusionResult<Expr> {
        Ok(Arc::new(Self([children.swap_remove(0)])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].fmt_sql(f)
    }
}
