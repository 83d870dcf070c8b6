//! Keeps DataFusion from taking one of several group keys to be unique.
//!
//! A key that was unique before a join, such as that of a DISTINCT, is still listed as determining its own table's
//! columns. A GROUP BY of it and of another table's column then lists it as determining every column. The rules that
//! trust this drop a DISTINCT, a sort key, a group key or a join.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, FunctionalDependencies};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Rewritten;
use crate::plans::with_fresh_schema;

/// Any rule may compute a schema anew, so the claims are removed before each rule that reads them.
pub(super) fn guard(rule: &dyn OptimizerRule, node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let may_read = rule.apply_order().is_none()
        || matches!(
            node,
            LogicalPlan::Distinct(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Aggregate(_)
                | LogicalPlan::Join(_)
        );
    let mut has_claim = false;
    if may_read {
        node.apply_with_subqueries(|step| {
            has_claim |= may_mislead(step);
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if !has_claim {
        return rule.rewrite(node, config);
    }
    let has_changed = Cell::new(false);
    let correct = |mut step: LogicalPlan| {
        if has_changed.get() {
            step = with_fresh_schema(step)?;
        }
        if may_mislead(&step)
            && let LogicalPlan::Aggregate(grouping) = &mut step
        {
            let schema = DFSchema::clone(&grouping.schema);
            grouping.schema = Arc::new(schema.with_functional_dependencies(FunctionalDependencies::empty())?);
            has_changed.set(true);
        }
        Ok(Transformed::new_transformed(step, has_changed.get()))
    };
    rule.rewrite(node.transform_up_with_subqueries(correct)?.data, config)
}

fn may_mislead(step: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(grouping) = step else { return false };
    let keys = grouping.schema.fields().len() - grouping.aggr_expr.len();
    let claims = grouping.schema.functional_dependencies();
    // A grouping that is corrected already has no claims, but the steps above it may still repeat them.
    keys > 1 && claims.is_empty() || claims.iter().any(|claim| claim.source_indices.len() < keys)
}
