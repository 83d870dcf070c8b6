//! Applies the registry while DataFusion plans SQL.
//!
//! An aggregate is looked up as a stand-in that only carries its name. DataFusion then hands the whole call
//! to [`Planner`], which replaces it with what the registry says: `ndv(x)` becomes a BIGINT from
//! `approx_distinct` of `x` as text.
//!
//! DataFusion shows a planner the columns in scope only for operators. So a call that needs their types
//! arrives as the left operand of [`RESOLVE`], an operator that leaves nothing of itself in the plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, Signature, Volatility,
    WindowFunctionDefinition,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use quayside_sql::build;
use quayside_types::ColumnType;

use crate::aggregate::{Aggregate, Call, Window};
use crate::missing::{Refused, refusal};
use crate::registry::{Kind, find};
use crate::{Env, Lift, window};

const RESOLVE: &str = "__resolve";

/// Marks a call of the function `name`, if [`Planner`] must see it together with its arguments' types.
pub fn for_planner(name: &str, call: ast::Expr) -> ast::Expr {
    let gathers = |kind: &Kind| matches!(kind, Kind::Aggregate(of) if of.function == array_agg_udaf());
    let needs_types =
        find(name).is_some_and(|definition| definition.overload.is_some() || gathers(&definition.kind));
    if needs_types || refusal(name).is_some() {
        build::binary(call, BinaryOperator::Custom(RESOLVE.to_owned()), build::null())
    } else {
        call
    }
}

/// `array_agg` keeps only Arrow's type of its values, which lacks a time's digits and does not tell JSON from text.
fn with_element_types(call: Expr, schema: &DFSchema, env: Env) -> Result<Expr> {
    let restore = |expr: Expr| {
        let values = match &expr {
            Expr::AggregateFunction(call) if call.func == array_agg_udaf() => call.params.args.first(),
            Expr::WindowFunction(call) if call.fun.name() == "array_agg" => call.params.args.first(),
            _ => None,
        };
        let Some((_, field)) = values.and_then(|values| values.to_field(schema).ok()) else {
            return Ok(Transformed::no(expr));
        };
        let unsized_text = |leaf: &ColumnType| match leaf {
            ColumnType::Char(_) | ColumnType::Varchar(_) => ColumnType::String,
            other => other.clone(),
        };
        let element = ColumnType::of_field(&field).map_leaves(&unsized_text);
        if element == ColumnType::of_arrow(field.data_type()) {
            return Ok(Transformed::no(expr));
        }
        let array = serde_json::to_string(&ColumnType::Array(element.into())).unwrap_or_default();
        Ok(Transformed::yes(crate::call(&format!("__cast_as:{array}"), vec![expr], env)))
    };
    Ok(call.transform_up(restore)?.data)
}

/// The aggregate with this name, for SQL that is planned with [`Planner`].
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let Kind::Aggregate(aggregate) = &find(name)?.kind else { return None };
    let signature = Signature::variadic_any(Volatility::Immutable);
    Some(Arc::new(
        StandIn { name: name.to_owned(), function: Arc::clone(&aggregate.function), signature }.into(),
    ))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    name: String,
    function: Arc<AggregateUDF>,
    signature: Signature,
}

impl AggregateUDFImpl for StandIn {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn supports_null_handling_clause(&self) -> bool {
        self.function.supports_null_handling_clause()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} was not planned", self.name)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} was not planned", self.name)
    }
}

fn stood_in_for(function: &AggregateUDF) -> Option<&'static Aggregate> {
    match &find(&function.inner().downcast_ref::<StandIn>()?.name)?.kind {
        Kind::Aggregate(aggregate) => Some(aggregate),
        _ => None,
    }
}

/// `count(*)` is left to DataFusion's own planner.
#[expect(deprecated, reason = "the SQL planner still makes a Wildcard of *")]
fn counts_rows(function: &AggregateUDF, arguments: &[Expr]) -> bool {
    function.name() == "count" && matches!(arguments, [] | [Expr::Wildcard { .. }])
}

#[derive(Debug)]
pub struct Planner(pub Env);

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(&binary.op, BinaryOperator::Custom(operator) if operator == RESOLVE) {
            return Ok(PlannerResult::Original(binary));
        }
        let name = match &binary.left {
            Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<Refused>() {
                Some(refused) => return refused.fail(),
                None => call.func.name(),
            },
            Expr::AggregateFunction(call) => call.func.name(),
            Expr::WindowFunction(call) => call.fun.name(),
            _ => "",
        };
        Ok(PlannerResult::Planned(match find(name).and_then(|definition| definition.overload) {
            Some(overload) => overload(binary.left, schema, self.0).lift()?,
            None => with_element_types(binary.left, schema, self.0)?,
        }))
    }

    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let Some(aggregate) = stood_in_for(&raw.func) else { return Ok(PlannerResult::Original(raw)) };
        let function = Arc::clone(&aggregate.function);
        if counts_rows(&function, &raw.args) {
            return Ok(PlannerResult::Original(RawAggregateExpr {
                func: function,
                order_by: Vec::new(),
                ..raw
            }));
        }
        let call = Call {
            function,
            arguments: raw.args,
            distinct: raw.distinct,
            filter: raw.filter,
            order_by: raw.order_by,
            null_treatment: raw.null_treatment,
            window: None,
            env: self.0,
        };
        aggregate.plan(raw.func.name(), call).map(PlannerResult::Planned).lift()
    }

    fn plan_window(&self, raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let WindowFunctionDefinition::AggregateUDF(named) = &raw.func_def else {
            return window::plan(raw).map(PlannerResult::Original).lift();
        };
        let Some(aggregate) = stood_in_for(named) else { return Ok(PlannerResult::Original(raw)) };
        let function = Arc::clone(&aggregate.function);
        if counts_rows(&function, &raw.args) {
            let func_def = WindowFunctionDefinition::AggregateUDF(function);
            return Ok(PlannerResult::Original(RawWindowExpr { func_def, ..raw }));
        }
        let call = Call {
            function,
            arguments: raw.args,
            distinct: raw.distinct,
            filter: raw.filter,
            order_by: Vec::new(),
            null_treatment: raw.null_treatment,
            window: Some(Window {
                partition_by: raw.partition_by,
                order_by: raw.order_by,
                frame: raw.window_frame,
            }),
            env: self.0,
        };
        aggregate.plan(named.name(), call).map(PlannerResult::Planned).lift()
    }
}
