//! A window works out a result for each row, perhaps from all the rows before it. Its calls check at those results.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LimitEffect, LogicalPlan, PartitionEvaluator,
    ReversedUDAF, SetMonotonicity, Signature, WindowFunctionDefinition,
};
use datafusion::physical_expr::window::{StandardWindowExpr, StandardWindowFunctionExpr};
use datafusion::physical_plan::{PhysicalExpr, WindowExpr};
use quayside_functions::Lift;
use quayside_watch::{claim, fit_row};

/// For the aggregates. It goes by the logical plan, since a physical call does not give its FILTER away.
pub(crate) fn with_checked_aggregates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let wrap = |expr| match expr {
        Expr::WindowFunction(mut call) => {
            if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun {
                *function = checked_aggregate(Arc::clone(function));
            }
            Ok(Transformed::yes(Expr::WindowFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    let wrap_step = |step| match step {
        LogicalPlan::Window(_) => step.map_expressions(|expr| expr.transform_up(wrap)),
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(wrap_step).data()
}

pub(crate) fn checked_aggregate(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(CheckedAggregate(function).into())
}

/// The function within, if it is a [`checked_aggregate`].
pub(crate) fn unchecked_aggregate(function: &AggregateUDF) -> Option<&AggregateUDF> {
    function.inner().downcast_ref::<CheckedAggregate>().map(|checked| &*checked.0)
}

/// For the other functions.
pub(super) fn checked_call(call: &Arc<dyn WindowExpr>) -> Arc<dyn WindowExpr> {
    let Some(standard) = call.as_any().downcast_ref::<StandardWindowExpr>() else { return Arc::clone(call) };
    let function = Arc::new(CheckedFunction(Arc::clone(standard.get_standard_func_expr())));
    Arc::new(StandardWindowExpr::new(
        function,
        call.partition_by(),
        call.order_by(),
        Arc::clone(call.get_window_frame()),
    ))
}

/// An accumulator or an evaluator.
#[derive(Debug)]
struct Checked<T> {
    inner: T,
    results: usize,
    /// Of the latest results, which DataFusion has yet to copy into an array.
    bytes: usize,
}

impl<T> Checked<T> {
    fn new(inner: T) -> Box<Self> {
        Box::new(Self { inner, results: 0, bytes: 0 })
    }

    fn note(&mut self, result: ScalarValue) -> Result<ScalarValue> {
        const ROWS_OF_BATCH: usize = 8192;
        let bytes = if result.data_type().is_primitive() { 0 } else { result.size() };
        self.results += 1;
        self.bytes = bytes + if self.results.is_multiple_of(ROWS_OF_BATCH) { 0 } else { self.bytes };
        if bytes > 1024 || self.results.is_multiple_of(16) {
            fit_row(bytes)
                .and_then(|()| claim(self.bytes))
                .map_err(|error| error.about("a window function"))
                .lift()?;
        }
        Ok(result)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedAggregate(Arc<AggregateUDF>);

impl AggregateUDFImpl for CheckedAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, of: &DataType) -> Result<ScalarValue> {
        self.0.default_value(of)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(call)
    }

    fn window_function_schema_name(&self, call: &WindowFunctionParams) -> Result<String> {
        self.0.window_function_schema_name(call)
    }

    fn window_function_display_name(&self, call: &WindowFunctionParams) -> Result<String> {
        self.0.window_function_display_name(call)
    }

    fn set_monotonicity(&self, of: &DataType) -> SetMonotonicity {
        self.0.inner().set_monotonicity(of)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Reversed(reversed) => ReversedUDAF::Reversed(checked_aggregate(reversed)),
            other => other,
        }
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Checked::new(self.0.accumulator(call)?))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Checked::new(self.0.create_sliding_accumulator(call)?))
    }
}

impl Accumulator for Checked<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate().and_then(|result| self.note(result))
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }
}

#[derive(Debug)]
struct CheckedFunction(Arc<dyn StandardWindowFunctionExpr>);

impl StandardWindowFunctionExpr for CheckedFunction {
    fn as_any(&self) -> &dyn Any {
        self.0.as_any()
    }

    fn field(&self) -> Result<FieldRef> {
        self.0.field()
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.0.expressions()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    /// One that has no frame does a fixed amount of work for each row.
    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        let evaluator = self.0.create_evaluator()?;
        Ok(if evaluator.uses_window_frame() { Checked::new(evaluator) } else { evaluator })
    }

    fn limit_effect(&self) -> LimitEffect {
        self.0.limit_effect()
    }
}

impl PartitionEvaluator for Checked<Box<dyn PartitionEvaluator>> {
    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.inner.memoize(state)
    }

    fn is_causal(&self) -> bool {
        self.inner.is_causal()
    }

    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        self.inner.evaluate(values, frame).and_then(|result| self.note(result))
    }

    fn supports_bounded_execution(&self) -> bool {
        self.inner.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        true
    }

    fn include_rank(&self) -> bool {
        self.inner.include_rank()
    }
}
