//! Joins subqueries to the rows of the query that has them.

use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, FetchType, Join, JoinType, LogicalPlan,
    LogicalPlanBuilder, Operator, SkipType, SubqueryAlias, binary_expr, ident, lit, scalar_subquery, when,
};

use super::correlation::{Correlation, Keyed, or_empty, require_columns};
use super::references::{as_outer_row, is_correlated};
use super::{Rewriter, needs_rewrite, refuse, single};
use crate::plans::{columns, filter, has_subquery, join, position, project};

/// What an expression's value is needed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// To pass a filter, where NULL comes to the same as false.
    Condition,
    Value,
}

/// The rows of the outer query, and the joins that its subqueries have become so far.
pub(super) struct Outer<'a> {
    rewriter: &'a Rewriter,
    rows: Arc<LogicalPlan>,
    /// Takes the place of `rows` once a subquery has copied them.
    shared: OnceCell<LogicalPlan>,
    joins: Vec<(JoinType, LogicalPlan, Option<Expr>)>,
}

/// EXISTS, or `value op ANY`. IN is `= ANY`, and ALL is the negation of an ANY.
struct Test {
    query: Arc<LogicalPlan>,
    comparison: Option<(Expr, Operator)>,
    negated: bool,
}

/// A subquery as one side of a join.
struct Side {
    plan: LogicalPlan,
    /// The condition under which one of its rows belongs to an outer row.
    belongs: Option<Expr>,
    /// The value of its first column.
    member: Expr,
}

impl Test {
    fn of(expr: &Expr) -> Option<Self> {
        let (subquery, comparison, negated) = match expr {
            Expr::Not(inner) => return Self::of(inner).map(|test| Self { negated: !test.negated, ..test }),
            // A test is true or false already.
            Expr::ScalarFunction(call) if call.name() == "__truth" => return Self::of(call.args.first()?),
            Expr::Exists(Exists { subquery, negated }) => (subquery, None, *negated),
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                (subquery, Some((expr, Operator::Eq)), *negated)
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => match quantifier {
                SetQuantifier::Any => (subquery, Some((expr, *op)), false),
                SetQuantifier::All => (subquery, Some((expr, op.negate()?)), true),
            },
            _ => return None,
        };
        let comparison = comparison.map(|(value, op)| (*value.clone(), op));
        Some(Self { query: Arc::clone(&subquery.subquery), comparison, negated })
    }
}

impl<'a> Outer<'a> {
    pub(super) fn new(rewriter: &'a Rewriter, rows: Arc<LogicalPlan>) -> Self {
        Self { rewriter, rows, shared: OnceCell::new(), joins: Vec::new() }
    }

    pub(super) fn name(&self, kind: &str) -> String {
        self.rewriter.name(kind)
    }

    pub(super) fn has_joins(&self) -> bool {
        !self.joins.is_empty()
    }

    /// Checks that a subquery reads only columns that the rows have.
    pub(super) fn own_value(&self, value: Expr) -> Result<Expr> {
        require_columns(&value, self.rows.schema()).map(|()| value)
    }

    pub(super) fn copy_of_rows(&self) -> Result<LogicalPlan> {
        let shared = match self.shared.get() {
            Some(shared) => shared,
            None => self.rewriter.share(&self.rows).map(|shared| self.shared.get_or_init(|| shared))?,
        };
        self.rewriter.copy(shared)
    }

    pub(super) fn finish(self) -> Result<LogicalPlan> {
        let rows = self.shared.into_inner().unwrap_or_else(|| Arc::unwrap_or_clone(self.rows));
        self.joins.into_iter().try_fold(rows, |rows, (kind, side, on)| join(rows, kind, side, on))
    }

    /// Takes one of the conditions that a filter joins by AND. Gives what is left of it to test.
    pub(super) fn condition(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let Some(mut test) = Test::of(&condition) else {
            return self.value(condition, Role::Condition).map(Some);
        };
        self.rewrite_operand(&mut test)?;
        let kind = if test.negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
        let (side, found) = match (&test.comparison, test.negated) {
            (None, _) => (self.side(&test)?, None),
            (Some((value, Operator::Eq)), false) => {
                let side = self.side(&test)?;
                let found = equals(value, &side.member);
                (side, Some(found))
            }
            // NOT IN fails on a NULL as on a match. The correlation usually gives this join its keys.
            (Some((value, Operator::Eq)), true)
                if is_correlated(&test.query)?
                    && let Some(side) = self.pulled_up(&test)? =>
            {
                let schema = self.rows.schema().join(side.plan.schema())?;
                let not_false = |part: Expr| {
                    if part.nullable(&schema).unwrap_or(true) { part.is_not_false() } else { part }
                };
                let found = conjunction(
                    split_conjunction_owned(equals(value, &side.member)).into_iter().map(not_false),
                );
                (side, found)
            }
            (Some((value, Operator::Eq)), true) => {
                let (side, may_be_null) = self.side_and_nulls(&test.query, value)?;
                self.joins.push((
                    kind,
                    side.plan,
                    conjunction(side.belongs.into_iter().chain([equals(value, &side.member)])),
                ));
                return Ok(may_be_null.map(|may_be_null| !may_be_null));
            }
            _ => return self.test(test, Role::Condition).map(Some),
        };
        self.joins.push((
            kind,
            side.plan,
            Some(conjunction(side.belongs.into_iter().chain(found)).unwrap_or(lit(true))),
        ));
        Ok(None)
    }

    /// Gives `expr` with columns of new joins in place of its subqueries.
    #[recursive::recursive]
    pub(super) fn value(&mut self, expr: Expr, role: Role) -> Result<Expr> {
        if let Some(mut test) = Test::of(&expr) {
            self.rewrite_operand(&mut test)?;
            return self.test(test, role);
        }
        let role = match &expr {
            Expr::ScalarSubquery(value) if needs_rewrite(&expr) => {
                return self.scalar(Arc::clone(&value.subquery));
            }
            Expr::SetComparison(_) => return refuse("be compared with ALL by that operator"),
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => role,
            _ => Role::Value,
        };
        expr.map_children(|part| self.value(part, role).map(Transformed::yes)).data()
    }

    fn rewrite_operand(&mut self, test: &mut Test) -> Result<()> {
        if let Some((value, _)) = &mut test.comparison {
            *value = self.value(std::mem::take(value), Role::Value)?;
        }
        Ok(())
    }

    fn test(&mut self, test: Test, role: Role) -> Result<Expr> {
        let unknown = lit(ScalarValue::Boolean(None));
        let result = match &test.comparison {
            None => self.side(&test).and_then(|side| self.mark(side, None))?,
            Some((value, Operator::Eq)) if role == Role::Condition && !test.negated => {
                self.side(&test).and_then(|side| self.mark(side, Some(value)))?
            }
            Some((value, Operator::Eq)) => {
                let (side, may_be_null) = self.side_and_nulls(&test.query, value)?;
                let found = self.mark(side, Some(value))?;
                may_be_null
                    .into_iter()
                    .fold(found, |found, may_be_null| found.or(may_be_null.and(unknown.clone())))
            }
            // Only the least and the greatest member can decide another comparison.
            Some((value, op)) => {
                let member = first_column(&test.query);
                let calls = [
                    count(lit(1)),
                    count(member.clone()),
                    quayside_functions::least(member.clone()),
                    quayside_functions::greatest(member),
                ];
                let [rows, known, least, most] = self.totals(Arc::clone(&test.query), calls)?;
                let compare = |extreme| binary_expr(value.clone(), *op, extreme);
                let holds = match op {
                    Operator::Gt | Operator::GtEq => compare(least),
                    Operator::Lt | Operator::LtEq => compare(most),
                    Operator::NotEq => compare(least).or(compare(most)),
                    _ => return refuse("be compared with ANY by that operator"),
                };
                rows.clone().gt(lit(0_i64)).and(holds.or(known.lt(rows).and(unknown)))
            }
        };
        Ok(if test.negated { !result } else { result })
    }

    /// Whether the side has a row, or one with this value.
    fn mark(&mut self, side: Side, value: Option<&Expr>) -> Result<Expr> {
        // The mark's column takes the name of the side's table.
        let table = self.name("subquery");
        let own = Arc::clone(side.plan.schema());
        let qualify = |part| match part {
            Expr::Column(column) if position(&own, &column).is_some() => {
                Ok(Transformed::yes(Expr::Column(Column::new(Some(table.as_str()), column.name))))
            }
            other => Ok(Transformed::no(other)),
        };
        let on = conjunction(side.belongs.into_iter().chain(value.map(|value| equals(value, &side.member))));
        let on = on.unwrap_or(lit(true)).transform_up(qualify)?.data;
        let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(side.plan.into(), table.as_str())?);
        self.joins.push((JoinType::LeftMark, plan, Some(on)));
        Ok(Expr::Column(Column::new(Some(table), "mark")))
    }

    fn side(&self, test: &Test) -> Result<Side> {
        if let Some(side) = self.pulled_up(test)? {
            return Ok(side);
        }
        let (correlation, query) = Correlation::of(Arc::unwrap_or_clone(Arc::clone(&test.query)), self)?;
        // One row is enough to show that there is any.
        let query = match is_correlated(&test.query)? || test.comparison.is_some() {
            true => query,
            false => LogicalPlanBuilder::from(query).limit(0, Some(1))?.build()?,
        };
        Ok(self.keyed_side(&correlation, query)?.0)
    }

    /// The side with the subquery's rows for every outer row, and its key columns.
    fn keyed_side(&self, correlation: &Correlation, query: LogicalPlan) -> Result<(Side, Vec<Expr>)> {
        let member = first_column(&query);
        let Keyed { plan, keys } = correlation.keyed(query)?;
        let (plan, mut keys) = self.select(plan, [keys, vec![member]].concat())?;
        let member = keys.pop().unwrap_or_default();
        Ok((Side { plan, belongs: correlation.matches(&keys), member }, keys))
    }

    /// A subquery that reads the outer row only in its select list and WHERE clause needs no keys, since those
    /// can move into the join.
    fn pulled_up(&self, test: &Test) -> Result<Option<Side>> {
        let LogicalPlan::Projection(select) =
            without_irrelevant_steps(&test.query, test.comparison.is_none())
        else {
            return Ok(None);
        };
        let (conditions, rows) = match select.input.as_ref() {
            LogicalPlan::Filter(step) => (split_conjunction_owned(step.predicate.clone()), &step.input),
            _ => (Vec::new(), &select.input),
        };
        let (mut moved, kept): (Vec<_>, Vec<_>) = conditions.into_iter().partition(Expr::contains_outer);
        let rows = filter(Arc::clone(rows), conjunction(kept))?;
        moved.push(
            select
                .expr
                .first()
                .filter(|_| test.comparison.is_some())
                .map_or(lit(true), |member| member.clone().unalias()),
        );
        let is_movable = |expr: &Expr| !has_subquery(expr) && !expr.is_volatile();
        if !moved.iter().any(Expr::contains_outer) || !moved.iter().all(is_movable) || is_correlated(&rows)? {
            return Ok(None);
        }
        let schema = Arc::clone(rows.schema());
        // A mark join needs a column on this side, even if there is no table.
        let (plan, renamed) = self.select(rows, [columns(&schema), vec![lit(true)]].concat())?;
        let mut moved =
            moved.into_iter().map(|expr| self.lift(expr, &schema, &renamed)).collect::<Result<Vec<_>>>()?;
        let member = moved.pop().unwrap_or_default();
        Ok(Some(Side { plan, belongs: conjunction(moved), member }))
    }

    /// Moves an expression over `schema` out of a subquery. `values` stand for that schema's columns.
    fn lift(&self, expr: Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
        let rewrite = |part: Expr| match &part {
            Expr::Column(column) => Ok(Transformed::yes(values[schema.index_of_column(column)?].clone())),
            Expr::OuterReferenceColumn(..) => self.own_value(as_outer_row(part)?).map(Transformed::yes),
            _ => Ok(Transformed::no(part)),
        };
        expr.transform_up(rewrite).data()
    }

    /// The side for `value IN query`, and the condition under which that is NULL if it finds no match.
    fn side_and_nulls(&mut self, query: &Arc<LogicalPlan>, value: &Expr) -> Result<(Side, Option<Expr>)> {
        let may_be_null =
            query.schema().field(0).is_nullable() || value.nullable(self.rows.schema()).unwrap_or(true);
        let (correlation, query) = Correlation::of(Arc::unwrap_or_clone(Arc::clone(query)), self)?;
        let (Side { plan, belongs, member }, keys) = self.keyed_side(&correlation, query)?;
        if !may_be_null {
            return Ok((Side { plan, belongs, member }, None));
        }
        let plan = self.rewriter.share(&plan)?;
        let calls = vec![count(lit(1)), count(member.clone())];
        let counts =
            LogicalPlan::Aggregate(Aggregate::try_new(self.rewriter.copy(&plan)?.into(), keys, calls)?);
        let (counts, results) = self.select_all(counts)?;
        let (keys, results) = results.split_at(results.len() - 2);
        let on = correlation.matches(keys);
        self.join_one_row(counts, on);
        let (rows, known) = (results[0].clone(), results[1].clone());
        let meets_null =
            rows.clone().gt(lit(0_i64)).and(value.clone().is_null().or(known.lt(rows))).is_true();
        Ok((Side { plan, belongs, member }, Some(meets_null)))
    }

    /// Aggregates of the subquery's rows, for each outer row.
    fn totals<const N: usize>(&mut self, query: Arc<LogicalPlan>, calls: [Expr; N]) -> Result<[Expr; N]> {
        let mut results =
            self.aggregate(Aggregate::try_new(query, Vec::new(), calls.to_vec())?)?.0.into_iter();
        Ok(calls.map(|_| results.next().unwrap_or_default()))
    }

    /// Gives the results of an aggregate without GROUP BY, and the condition of its join.
    fn aggregate(&mut self, step: Aggregate) -> Result<(Vec<Expr>, Option<Expr>)> {
        let (calls, input, results) =
            (step.aggr_expr.clone(), Arc::clone(step.input.schema()), columns(&step.schema));
        let (correlation, LogicalPlan::Aggregate(step)) =
            Correlation::of(LogicalPlan::Aggregate(step), self)?
        else {
            return datafusion::common::internal_err!("an aggregate has changed its kind");
        };
        let Keyed { plan, keys } = correlation.groups(step)?;
        let (plan, mut results) = self.select(plan, [results, keys].concat())?;
        let on = correlation.matches(&results.split_off(calls.len()));
        self.join_one_row(plan, on.clone());
        let results = results.into_iter().zip(&calls).map(|(result, call)| or_empty(result, call, &input));
        Ok((results.collect::<Result<_>>()?, on))
    }

    /// Joins a side that has at most one row for each outer row, and exactly one if it has no keys.
    fn join_one_row(&mut self, side: LogicalPlan, on: Option<Expr>) {
        self.joins.push((if on.is_some() { JoinType::Left } else { JoinType::Inner }, side, on));
    }

    fn scalar(&mut self, query: Arc<LogicalPlan>) -> Result<Expr> {
        let is_correlated = is_correlated(&query)?;
        if let Some((value, having, step)) = as_total(&query).filter(|_| is_correlated) {
            let value = having.into_iter().try_fold(value, |value, having| when(having, value).end())?;
            let (results, _) = self.aggregate(step.clone())?;
            return self.lift(value, &step.schema, &results);
        }
        let calls = vec![first_value(first_column(&query), Vec::new()), count(lit(1))];
        let step = Aggregate::try_new(query, Vec::new(), calls)?;
        if is_correlated {
            // With the join's condition among its arguments, the check cannot move to keys that no outer row has.
            let (results, on) = self.aggregate(step)?;
            let anchors = on
                .iter()
                .flat_map(Expr::column_refs)
                .filter(|column| position(self.rows.schema(), column).is_some());
            return Ok(single::call(
                [results, anchors.min().cloned().map(Expr::Column).into_iter().collect()].concat(),
            ));
        }
        let (plan, results) = self.select_all(LogicalPlan::Aggregate(step))?;
        Ok(scalar_subquery(project(plan, vec![single::call(results).alias(self.name("value"))])?.into()))
    }

    pub(super) fn lateral(&mut self, step: Join) -> Result<()> {
        let without_marker = |node| match node {
            LogicalPlan::Subquery(lateral) => {
                let plan = Arc::unwrap_or_clone(lateral.subquery);
                Ok(Transformed::new(plan, true, datafusion::common::tree_node::TreeNodeRecursion::Stop))
            }
            other => Ok(Transformed::no(other)),
        };
        let (correlation, side) =
            Correlation::of(Arc::unwrap_or_clone(step.right).transform_down(without_marker)?.data, self)?;
        let Keyed { plan, keys } = correlation.keyed(side)?;
        let stated = step.on.into_iter().map(|(left, right)| left.eq(right)).chain(step.filter);
        let on = conjunction(correlation.matches(&keys).into_iter().chain(stated));
        self.joins.push((step.join_type, plan, on));
        Ok(())
    }

    /// Gives the values names that no column of the outer query has.
    fn select(&self, plan: LogicalPlan, values: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
        let names: Vec<String> = values.iter().map(|_| self.name("value")).collect();
        let values = values.into_iter().zip(&names).map(|(value, name)| value.alias(name)).collect();
        Ok((project(plan, values)?, names.into_iter().map(ident).collect()))
    }

    fn select_all(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        let values = columns(plan.schema());
        self.select(plan, values)
    }
}

fn first_column(plan: &LogicalPlan) -> Expr {
    columns(plan.schema()).into_iter().next().unwrap_or(lit(true))
}

/// The comparison of a row has been moved into its subquery, and is left as `TRUE IN`.
fn equals(value: &Expr, member: &Expr) -> Expr {
    if *value == lit(true) { member.clone() } else { value.clone().eq(member.clone()) }
}

/// Passes over the steps that change neither which values the query gives, nor whether it gives any.
fn without_irrelevant_steps(query: &LogicalPlan, needs_one_row: bool) -> &LogicalPlan {
    let input = match query {
        LogicalPlan::Distinct(Distinct::All(input)) => input,
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
        LogicalPlan::Limit(limit)
            if needs_one_row
                && matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(None | Some(1..)))) =>
        {
            &limit.input
        }
        _ => return query,
    };
    without_irrelevant_steps(input, needs_one_row)
}

/// The value, HAVING clause and aggregate of a query that aggregates without GROUP BY.
fn as_total(query: &LogicalPlan) -> Option<(Expr, Option<Expr>, &Aggregate)> {
    let LogicalPlan::Projection(select) = without_irrelevant_steps(query, true) else { return None };
    let (having, below) = match select.input.as_ref() {
        LogicalPlan::Filter(having) => (Some(having.predicate.clone()), having.input.as_ref()),
        other => (None, other),
    };
    let (LogicalPlan::Aggregate(step), Some(value)) = (below, select.expr.first()) else { return None };
    (step.group_expr.is_empty() && !having.iter().chain([value]).any(has_subquery))
        .then(|| (value.clone().unalias(), having, step))
}

pub(super) fn has_one_row(query: &LogicalPlan) -> bool {
    match query {
        LogicalPlan::Projection(select) => has_one_row(&select.input),
        LogicalPlan::Aggregate(step) => step.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(nothing) => nothing.produce_one_row,
        _ => false,
    }
}
