//! Guards for DataFusion's physical operators.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::remove_unnecessary_projections;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode, WindowExpr};

use super::{PassExec, Plan};

/// Physical columns have no table's name, and a filter that is pushed down finds its columns by name. So none may
/// reach a step where two columns side by side have the same one, or where a semi join could take a column of one side
/// for a key of the other. The query's own filters then stay where they are, and those of joins and sorts stop there.
///
/// The filter that a total makes of its `min` and `max` so far drops rows that its other aggregates need.
pub(super) fn guard_filters(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let is_misleading = |node: &Plan| {
        let (schema, mut names) = (node.schema(), HashSet::new());
        node.downcast_ref().is_some_and(has_namesake_of_key)
            || !schema.fields().iter().all(|field| names.insert(field.name()))
    };
    let mut options = options.clone();
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    if !plan.exists(|node| Ok(is_misleading(node)))? {
        return rule.optimize(plan, &options);
    }
    if !rule.name().ends_with("(Post)") {
        return Ok(plan);
    }
    // No filter passes this operator, which no plan has until a later rule adds it.
    let fence = |node: Plan| {
        Ok(if is_misleading(&node) { Transformed::yes(PassExec::once(node)) } else { Transformed::no(node) })
    };
    let unfence = |node: Plan| match node.downcast_ref::<PassExec>() {
        Some(fence) if fence.is_once() => Ok(Transformed::yes(Arc::clone(node.children()[0]))),
        _ => Ok(Transformed::no(node)),
    };
    Ok(rule.optimize(plan.transform_up(fence)?.data, &options)?.transform_up(unfence)?.data)
}

/// Whether a semi join's other side has a column with the name of a key, which is not what that key equals.
fn has_namesake_of_key(join: &HashJoinExec) -> bool {
    join.on().iter().any(|(left, right)| {
        let (key, counterpart, other) = match join.join_type() {
            JoinType::LeftSemi => (left, right, join.right()),
            JoinType::RightSemi => (right, left, join.left()),
            _ => return false,
        };
        let [key, counterpart] = [key, counterpart].map(|side| side.downcast_ref().map(Column::name));
        key != counterpart && key.is_some_and(|name| other.schema().column_with_name(name).is_some())
    })
}

/// DataFusion answers a total from statistics. If the total has a FILTER, it looks further down for one that has
/// none, and gives that one's result in its place.
pub(super) fn guard_statistics(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let has_filter = |node: &Plan| {
        Ok(node
            .downcast_ref::<AggregateExec>()
            .is_some_and(|step| step.filter_expr().iter().any(Option::is_some)))
    };
    if plan.exists(has_filter)? { Ok(plan) } else { rule.optimize(plan, options) }
}

/// A RANGE frame with an offset holds all the peers of a NULL. DataFusion's streaming operator answers before
/// it has seen those of later batches, so such a window gets the operator that waits for the whole partition.
pub(super) fn guard_range_frames(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let rewrite = |node: Plan| {
        let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() else {
            return Ok(Transformed::no(node));
        };
        if !window.window_expr().iter().any(|call| has_range_offset(call.as_ref())) {
            return Ok(Transformed::no(node));
        }
        let (calls, input) = (window.window_expr().to_vec(), Arc::clone(window.input()));
        let is_partitioned = input.output_partitioning().partition_count() > 1;
        if window.input_order_mode == InputOrderMode::Sorted {
            return Ok(Transformed::yes(
                Arc::new(WindowAggExec::try_new(calls, input, is_partitioned)?) as Plan
            ));
        }
        let partition = calls[0].partition_by().iter().cloned().map(PhysicalSortExpr::new_default);
        let input = sorted(input, LexOrdering::new(partition.chain(calls[0].order_by().iter().cloned())));
        let whole = Arc::new(WindowAggExec::try_new(calls, input, is_partitioned)?);
        Ok(Transformed::yes(sorted(whole, node.output_ordering().cloned())))
    };
    rule.optimize(plan.transform_up(rewrite)?.data, options)
}

/// DataFusion leaves out a sort by a constant. It may lose sight of that constant in a later rule, and then finds its
/// own plan invalid, so the sort is put back.
pub(super) fn guard_check(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let sort_inputs = |node: Plan| {
        let mut needs = node.required_input_ordering().into_iter();
        node.map_children(|input| match needs.next().flatten().map(OrderingRequirements::into_single) {
            Some(order) if !input.equivalence_properties().ordering_satisfy_requirement(order.clone())? => {
                Ok(Transformed::yes(sorted(input, Some(order.into()))))
            }
            _ => Ok(Transformed::no(input)),
        })
    };
    rule.optimize(Arc::clone(&plan), options)
        .or_else(|_| rule.optimize(plan.transform_up(sort_inputs)?.data, options))
}

/// A LIMIT is handed to a DISTINCT whose groups come in no order, so that it can stop early. If a later rule finds that
/// they do have an order, the DISTINCT takes its limit for that of a sort, and fails.
pub(super) fn guard_distinct_limits(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let drop_limit = |node: Plan| match node.downcast_ref::<AggregateExec>() {
        Some(step)
            if step.aggr_expr().is_empty()
                && step.limit_options().is_some_and(|limit| limit.descending.is_none())
                && !step.is_unordered_unfiltered_group_by_distinct() =>
        {
            Ok(Transformed::yes(Arc::new(step.with_new_limit_options(None)) as Plan))
        }
        _ => Ok(Transformed::no(node)),
    };
    Ok(rule.optimize(plan, options)?.transform_up(drop_limit)?.data)
}

/// A nested loop join that runs out of memory starts its left input again, to spill it. Most operators cannot run
/// twice, and each partition then reports its own unmatched rows, so the join is made to fail instead. DataFusion 56
/// corrects both.
pub(super) fn guard_nested_loops(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let once = |input: Plan| Ok(Transformed::yes(PassExec::once(input)));
    // A plan for backends is cut at a merge of partitions, and may have the sides swapped.
    let guard_side =
        |side: Plan| if side.is::<CoalescePartitionsExec>() { side.map_children(once) } else { once(side) };
    let guard_join = |node: Plan| {
        if node.is::<NestedLoopJoinExec>() {
            node.map_children(guard_side)
        } else {
            Ok(Transformed::no(node))
        }
    };
    Ok(rule.optimize(plan, options)?.transform_up(guard_join)?.data)
}

/// The rule moves each part of a nested loop's condition that reads only one side beneath the join, even if that part
/// is a lambda, which cannot leave its call.
pub(super) fn guard_lambdas(
    rule: &dyn PhysicalOptimizerRule,
    plan: Plan,
    options: &ConfigOptions,
) -> Result<Plan> {
    let has_lambda = |node: &Plan| match node.downcast_ref().and_then(NestedLoopJoinExec::filter) {
        Some(filter) => filter.expression().exists(|part| Ok(part.is::<LambdaExpr>())),
        None => Ok(false),
    };
    if plan.exists(has_lambda)? {
        return Ok(plan.transform_down(remove_unnecessary_projections)?.data);
    }
    rule.optimize(plan, options)
}

fn sorted(input: Plan, order: Option<LexOrdering>) -> Plan {
    match order {
        Some(order) => Arc::new(SortExec::new(order, input).with_preserve_partitioning(true)),
        None => input,
    }
}

fn has_range_offset(call: &dyn WindowExpr) -> bool {
    let frame = call.get_window_frame();
    let is_offset =
        |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
    frame.units == WindowFrameUnits::Range && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
}
