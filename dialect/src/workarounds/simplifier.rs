//! Keeps DataFusion's simplifier from treating `IN` lists as sets.
//!
//! It combines two lists for one value by their items' spelling, which loses NULLs and items that are not literals.
//! It also makes such lists out of `a = 1 OR a = 2`, and takes `a ^ a` for 0. So lists are cut down to plain literals,
//! and the tests that it must not combine are wrapped in an alias while it runs.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use quayside_functions::{Lift, folding};

use super::Rewritten;
use crate::plans::map_expressions;

const WRAPPER: &str = "__apart";

pub(super) fn guard(rule: &dyn OptimizerRule, node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    folding(|| simplify_node(rule, node, config))
}

fn simplify_node(rule: &dyn OptimizerRule, node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let context = SimplifyContext::builder()
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time());
    let folder = ExprSimplifier::new(context.build());
    let is_condition =
        matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::TableScan(_));
    let node = map_expressions(node, |expr| expr.transform_up(|part| plain_list(part, &folder)))?;
    let wrapped =
        map_expressions(node.data, |expr| wrap(expr, Position { is_condition, ..Position::default() }))?;
    let mut simplified = rule.rewrite(wrapped.data, config)?;
    simplified.transformed |= node.transformed;
    // Unwrapping also gives each zero its twin, now that the lists have been folded.
    simplified.map_data(|plan| match plan {
        // An aggregate may have gained a projection.
        LogicalPlan::Projection(_) if wrapped.transformed => {
            let plan = plan.map_children(|input| map_expressions(input, unwrap))?.data;
            map_expressions(plan, unwrap).data()
        }
        plan => map_expressions(plan, unwrap).data(),
    })
}

/// Simplifies a value by itself, under the same guard.
pub(crate) fn simplify(simplifier: &ExprSimplifier, expr: Expr) -> Result<Expr> {
    folding(|| {
        let expr = expr.transform_up(|part| plain_list(part, simplifier))?.data;
        unwrap(simplifier.simplify(wrap(expr, Position::default())?.data)?).data()
    })
}

/// As a balanced tree, since a list may be long.
fn joined(mut terms: Vec<Expr>, op: Operator) -> Expr {
    if terms.len() < 2 {
        return terms.pop().unwrap_or_default();
    }
    let second = terms.split_off(terms.len() / 2);
    datafusion::logical_expr::binary_expr(joined(terms, op), op, joined(second, op))
}

/// Leaves in a list only the literals that are not NULL, and compares the other items one by one.
fn plain_list(expr: Expr, folder: &ExprSimplifier) -> Result<Transformed<Expr>> {
    let is_plain = |item: &Expr| item.as_literal().is_some_and(|value| !value.is_null());
    let InList { expr: value, list, negated } = match expr {
        Expr::InList(test) if !test.list.iter().all(is_plain) && !test.expr.is_volatile() => test,
        other => return Ok(Transformed::no(other)),
    };
    let fold = |item: Expr| {
        if item.any_column_refs() { item } else { folder.simplify(item.clone()).unwrap_or(item) }
    };
    let (plain, others): (Vec<_>, Vec<_>) = list.into_iter().map(fold).partition(is_plain);
    let compare = |item: Expr| match item {
        Expr::Literal(..) => lit(ScalarValue::Boolean(None)),
        _ if negated => value.clone().not_eq(item),
        _ => Expr::eq(*value.clone(), item),
    };
    let mut terms: Vec<Expr> = others.into_iter().map(compare).collect();
    if !plain.is_empty() {
        terms.insert(0, value.in_list(plain, negated));
    }
    Ok(Transformed::yes(joined(terms, if negated { Operator::And } else { Operator::Or })))
}

/// Where an expression stands in the one above it.
#[derive(Clone, Copy, Default)]
struct Position {
    /// Whether only its being true matters, so that NULL may become false.
    is_condition: bool,
    /// Whether it is below an AND or OR.
    is_connected: bool,
}

#[recursive::recursive]
fn wrap(expr: Expr, position: Position) -> Result<Transformed<Expr>> {
    use Operator::{And, BitwiseXor, Eq, NotEq, Or};
    let inner = match &expr {
        Expr::BinaryExpr(BinaryExpr { op: And | Or, .. }) => Position { is_connected: true, ..position },
        _ => Position { is_condition: false, ..position },
    };
    let is_at_risk = position.is_connected
        && match &expr {
            Expr::InList(test) => test.negated || !position.is_condition,
            Expr::BinaryExpr(BinaryExpr { op: Eq | NotEq, .. }) => !position.is_condition,
            _ => false,
        };
    let wrapped = expr.map_children(|part| wrap(part, inner))?;
    wrapped.transform_data(|expr| {
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: BitwiseXor, right }) if right.any_column_refs() => {
                Transformed::yes(*left ^ right.alias(WRAPPER))
            }
            _ if is_at_risk && expr.any_column_refs() => Transformed::yes(expr.alias(WRAPPER)),
            _ => Transformed::no(expr),
        })
    })
}

fn unwrap(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        Ok(match part {
            Expr::Alias(alias) if alias.name == WRAPPER => Transformed::yes(*alias.expr),
            Expr::InList(test) => with_both_zeros(test),
            // It may be repeated for every row of a batch.
            Expr::Literal(ref value, _) => {
                quayside_watch::fit_row(value.size()).lift().map(|()| Transformed::no(part))?
            }
            other => Transformed::no(other),
        })
    })
}

/// A list is searched by its items' bits, in which 0 and -0 differ.
fn with_both_zeros(mut test: InList) -> Transformed<Expr> {
    let twin = |item: &Expr| match item.as_literal()? {
        ScalarValue::Float64(Some(zero)) if *zero == 0.0 => Some(lit(-zero)),
        ScalarValue::Float32(Some(zero)) if *zero == 0.0 => Some(lit(-zero)),
        _ => None,
    };
    let missing = test.list.iter().find_map(twin).filter(|twin| !test.list.contains(twin));
    let changed = missing.is_some();
    test.list.extend(missing);
    Transformed::new_transformed(Expr::InList(test), changed)
}
