//! Hides what DataFusion knows of an input where it would go on believing it after it has stopped being true.
//! It would then leave out a sort that is needed, or cut one short.
//!
//! | Above | It believes |
//! | --- | --- |
//! | The side of an outer join that gets NULLs, or a ROLLUP | A constant column or key is still constant |
//! | A ROLLUP | Its rows are in the order of its input, and columns that were equal still are |
//! | A running `min`, `max` or `count` | Its results are sorted, wherever the NULLs are |
//! | The input of a window | It need not be sorted by a key that equals another value, and later that it must |
//! | Two sorted sides of a join | Ties of the one are in the order of the other |
//! | A UNION whose branches each have their own constant | The best rows of one rule out those of another |
//! | A page of rows, from OFFSET | A later sort can be done before it, on as many rows as the page has |

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::SetMonotonicity;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, WindowExpr};

use super::{PassExec, Plan};

pub(super) fn guard(rule: &dyn PhysicalOptimizerRule, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    rule.optimize(hide(plan, false)?, options)
}

/// `is_sorted_later` says whether a step above needs an order of its own.
#[recursive::recursive]
fn hide(node: Plan, is_sorted_later: bool) -> Result<Plan> {
    let sorts = node.is::<SortExec>() || is_window(&node) || node.is::<AggregateExec>();
    let mut position = 0;
    let parent = Arc::clone(&node);
    let hide_input = |input: Plan| {
        let input = hide(input, is_sorted_later || sorts)?;
        let is_misleading = (gets_nulls(&parent, position) || is_window(&parent)) && has_constants(&input)
            || position == 0 && is_sorted_later && join_type(&parent).is_some() && may_be_sorted(&input)?;
        position += 1;
        Ok(Transformed::yes(if is_misleading { PassExec::forget(input) } else { input }))
    };
    let node = node.map_children(hide_input)?.data;
    let is_page = node.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let has_tags = || {
        let constants = node.equivalence_properties().constants();
        constants.iter().any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous)
    };
    let is_misleading = || {
        is_page || node.is::<UnionExec>() && has_tags() || is_rollup(&node) || has_running_aggregate(&node)
    };
    Ok(if is_sorted_later && is_misleading() { PassExec::forget(node) } else { node })
}

/// The calls of either of DataFusion's window operators, and none for any other.
pub fn window_calls(node: &Plan) -> &[Arc<dyn WindowExpr>] {
    (node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr))
        .or_else(|| node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
        .unwrap_or_default()
}

fn is_window(node: &Plan) -> bool {
    !window_calls(node).is_empty()
}

/// Whether it is a window with an aggregate that DataFusion takes to only rise, or only fall, as its frame moves.
fn has_running_aggregate(node: &Plan) -> bool {
    window_calls(node).iter().any(|call| {
        let growing = call.as_any().downcast_ref::<PlainAggregateWindowExpr>();
        let growing = growing.filter(|_| !call.get_window_frame().end_bound.is_unbounded());
        (growing.map(PlainAggregateWindowExpr::get_aggregate_expr))
            .or_else(|| call.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr))
            .is_some_and(|aggregate| aggregate.set_monotonicity() != SetMonotonicity::NotMonotonic)
    })
}

fn join_type(node: &Plan) -> Option<JoinType> {
    (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
}

/// Whether the node puts NULLs in place of the values of one of its inputs.
fn gets_nulls(node: &Plan, input: usize) -> bool {
    matches!(
        (join_type(node), input),
        (Some(JoinType::Full), _) | (Some(JoinType::Left), 1) | (Some(JoinType::Right), 0)
    ) || is_rollup(node)
}

fn is_rollup(node: &Plan) -> bool {
    node.downcast_ref::<AggregateExec>().is_some_and(|step| step.group_expr().has_grouping_set())
}

/// Also counts an equality with an expression, such as `a = ifnull(b, 0)`.
fn has_constants(plan: &Plan) -> bool {
    let known = plan.equivalence_properties();
    !known.constants().is_empty()
        || known.eq_group().iter().any(|class| class.iter().any(|member| !member.is::<Column>()))
}

/// A window's input is sorted only later.
fn may_be_sorted(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(node.output_ordering().is_some() || is_window(node)))
}
