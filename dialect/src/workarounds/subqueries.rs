//! Turns subqueries into joins, in place of DataFusion's rules.
//!
//! Those refuse most correlations. They also lose the NULL of an `IN`, the one row of a total over nothing, and which
//! table a column is from. Here `outer` chooses the join for each kind of subquery, and `correlation` makes one plan
//! give a subquery's rows for all the outer rows at once. Only a total that reads no outer row is left to DataFusion,
//! which runs it once.
//!
//! A plan is rewritten from the top, so the rows that a subquery is joined to never read a query further out.

mod correlation;
mod outer;
mod references;
mod single;
pub(super) mod spool;

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan, Sort};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use outer::{Outer, Role};
use quayside_functions::Lift;
use quayside_types::error;

use super::Rewritten;
use crate::plans::{
    columns, filter, is_lateral, map_expressions, position, project, subquery_of, with_fresh_schema,
};

/// The most steps that one statement's plan may gain from copies.
const MAX_COPIED_STEPS: usize = 5000;

pub(super) fn rewrite(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    // DataFusion does not see that such a query is recursive, and plans it as a plain UNION.
    if spool::reads_last_round(&plan)? {
        return refuse("be the only part of a recursive query that reads its last round: write a join");
    }
    let rewritten = Rewriter::default().plan(plan)?;
    if rewritten.transformed {
        TypeCoercion::new().analyze(rewritten.data, options)
    } else {
        Ok(rewritten.data)
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(error!(Unsupported, "a subquery cannot {what}")).lift()
}

#[derive(Default)]
struct Rewriter {
    names: Cell<usize>,
    copied_steps: Cell<usize>,
}

impl Rewriter {
    /// A name that nothing else in the plan has.
    fn name(&self, kind: &str) -> String {
        self.names.set(self.names.get() + 1);
        format!("__{kind}_{}", self.names.get())
    }

    fn copy(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.copied_steps.set(self.copied_steps.get() + spool::steps(plan)?);
        if self.copied_steps.get() > MAX_COPIED_STEPS {
            return Err(error!(Limit, "the subqueries would repeat more than {MAX_COPIED_STEPS} steps"))
                .lift();
        }
        Ok(plan.clone())
    }

    /// A plan with the same rows, whose copies all give the same rows too.
    fn share(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if spool::is_repeatable(plan)? {
            Ok(plan.clone())
        } else {
            spool::spool(self.plan(plan.clone())?.data, self)
        }
    }

    fn plan(&self, plan: LogicalPlan) -> Rewritten {
        let has_changed = Cell::new(false);
        plan.transform_down_up_with_subqueries(
            |node| self.node(node).inspect(|node| has_changed.set(has_changed.get() || node.transformed)),
            |node| {
                if has_changed.get() {
                    with_fresh_schema(node).map(Transformed::yes)
                } else {
                    Ok(Transformed::no(node))
                }
            },
        )
    }

    fn node(&self, node: LogicalPlan) -> Rewritten {
        let has_lateral = matches!(&node, LogicalPlan::Join(join) if is_lateral(&join.right));
        let check = |expr: &Expr| {
            Ok(if needs_rewrite(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        if !has_lateral && node.apply_expressions(check)? != TreeNodeRecursion::Stop {
            return Ok(Transformed::no(node));
        }
        let visible = columns(node.schema());
        let rewritten = match node {
            LogicalPlan::Join(join) if has_lateral => {
                let mut outer = Outer::new(self, Arc::clone(&join.left));
                outer.lateral(join)?;
                outer.finish()?
            }
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Filter(step) => self.filter(step)?,
            LogicalPlan::Sort(sort) => self.values(LogicalPlan::Sort(with_outer_columns(sort)?))?,
            other => self.values(other)?,
        };
        // The projection also has the traversal visit the new top, where a subquery may have moved.
        project(rewritten, visible).map(Transformed::yes)
    }

    fn filter(&self, Filter { predicate, input, .. }: Filter) -> Result<LogicalPlan> {
        let (tests, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(needs_rewrite);
        let mut outer = Outer::new(self, filter(input, conjunction(plain))?.into());
        let rest = tests
            .into_iter()
            .filter_map(|test| outer.condition(test).transpose())
            .collect::<Result<Vec<_>>>()?;
        filter(outer.finish()?, conjunction(rest))
    }

    fn values(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        let input = node.inputs().first().map(|input| LogicalPlan::clone(input)).unwrap_or_default();
        let mut outer = Outer::new(self, input.into());
        let node = map_expressions(node, |expr| outer.value(expr, Role::Value).map(Transformed::yes))?.data;
        if node.inputs().is_empty() && outer.has_joins() {
            return refuse("stand in VALUES unless it gives one value: write SELECT instead");
        }
        let input = outer.finish()?;
        node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
    }

    /// A subquery in ON is joined to the side that it reads.
    fn join(&self, mut join: Join) -> Result<LogicalPlan> {
        let condition = join.filter.take();
        if join.join_type == JoinType::Inner {
            let parts = condition.into_iter().flat_map(split_conjunction_owned);
            let (tests, plain): (Vec<_>, Vec<_>) = parts.partition(needs_rewrite);
            return filter(
                LogicalPlan::Join(Join { filter: conjunction(plain), ..join }),
                conjunction(tests),
            );
        }
        let schemas = [Arc::clone(join.left.schema()), Arc::clone(join.right.schema())];
        let mut sides = [&join.left, &join.right].map(|side| Outer::new(self, Arc::clone(side)));
        let rewrite = |part: Expr| {
            if subquery_of(&part).is_none() {
                return Ok(Transformed::no(part));
            }
            let read = columns_read(&part)?;
            match schemas.iter().position(|side| read.iter().all(|column| position(side, column).is_some())) {
                Some(side) => sides[side]
                    .value(part, Role::Value)
                    .map(|part| Transformed::new(part, true, TreeNodeRecursion::Jump)),
                None => refuse("read both sides of an outer, semi or anti join in its ON clause"),
            }
        };
        let filter = condition.map(|condition| condition.transform_down(rewrite).data()).transpose()?;
        let [left, right] = sides.map(Outer::finish);
        LogicalPlan::Join(Join { left: left?.into(), right: right?.into(), filter, ..join })
            .recompute_schema()
    }
}

fn needs_rewrite(expr: &Expr) -> bool {
    let is_pending = |part: &Expr| match part {
        Expr::ScalarSubquery(value) => {
            Ok(!outer::has_one_row(&value.subquery) || references::is_correlated(&value.subquery)?)
        }
        other => Ok(subquery_of(other).is_some()),
    };
    expr.exists(is_pending).unwrap_or(true)
}

/// The columns that `expr` reads, by itself or in its subqueries.
fn columns_read(expr: &Expr) -> Result<Vec<Column>> {
    let mut read: Vec<Column> = expr.column_refs().into_iter().cloned().collect();
    expr.apply(|part| {
        if let Some(subquery) = subquery_of(part) {
            read.extend(references::outer_columns(&subquery.subquery)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(read)
}

/// A subquery in ORDER BY may read columns that the select list leaves out.
fn with_outer_columns(mut sort: Sort) -> Result<Sort> {
    let LogicalPlan::Projection(select) = sort.input.as_ref() else { return Ok(sort) };
    let mut values = select.expr.clone();
    for key in &sort.expr {
        for column in columns_read(&key.expr)? {
            let is_missing = position(&select.schema, &column).is_none()
                && position(select.input.schema(), &column).is_some();
            if is_missing && !values.iter().any(|value| value.try_as_col() == Some(&column)) {
                values.push(Expr::Column(column));
            }
        }
    }
    sort.input = project(Arc::clone(&select.input), values)?.into();
    Ok(sort)
}
