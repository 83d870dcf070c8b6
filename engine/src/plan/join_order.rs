//! Orders inner joins by their estimated sizes. DataFusion joins tables in the order written.
//!
//! Of all the pairs that a key connects, the one with the fewest rows is joined first, and so on until one is left:
//!
//! ```text
//! FROM sales JOIN days ON ... JOIN shops ON ... WHERE shops.city = 'Oslo'
//!
//! as written   sales with days: 9,000,000 rows    that with shops: 30,000
//! chosen       sales with shops: 30,000           that with days: 30,000
//! ```
//!
//! Estimates are rough, so the written order stays unless the other is much cheaper.

mod estimate;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use self::estimate::{Estimate, Scans};
use crate::watching::window_calls::with_checked_aggregates;

/// The search takes time in the fourth power of this.
const MAX_INPUTS: usize = 20;
/// How many times as many rows the written order must make, and how many more.
const LEAST_GAIN: f64 = 2.0;
const LEAST_ROWS_SAVED: f64 = 100.0;

/// Some of the inputs, a bit for each.
type Inputs = u32;

/// DataFusion's optimizer, and then the order of joins.
pub(crate) async fn optimize(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let plan = with_checked_aggregates(state.optimize(plan)?)?;
    let (mut has_choice, mut tables) = (false, Vec::new());
    plan.apply_with_subqueries(|step| {
        has_choice = has_choice || Joins::of(step).is_some();
        if let LogicalPlan::TableScan(scan) = step {
            tables.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !has_choice || !state.config_options().optimizer.join_reordering {
        return Ok(plan);
    }
    let mut scans = Scans::new();
    for scan in tables {
        scans.extend(Estimate::of_scan(&scan, state).await?.map(|estimate| (scan, estimate)));
    }
    let reorder = |step: LogicalPlan| {
        let better = Joins::of(&step).and_then(|joins| joins.reordered(&step, &scans));
        Ok(better.map_or(Transformed::no(step), Transformed::yes))
    };
    Ok(plan.transform_down_with_subqueries(reorder)?.data)
}

/// A tree of inner joins, taken apart.
#[derive(Default)]
struct Joins<'a> {
    inputs: Vec<&'a LogicalPlan>,
    keys: Vec<[&'a Expr; 2]>,
    conditions: Vec<&'a Expr>,
    /// The inputs beneath each join as it was written.
    written: Vec<Inputs>,
}

/// The join, if `plan` is an inner one, or only leaves out some of the columns of one.
fn inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) => Some(join).filter(|join| {
            (join.join_type, join.null_equality) == (JoinType::Inner, NullEquality::NullEqualsNothing)
        }),
        LogicalPlan::Projection(some) if some.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            inner_join(&some.input)
        }
        _ => None,
    }
}

impl<'a> Joins<'a> {
    /// `None` if there is no order to choose.
    fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let mut joins = Self::default();
        inner_join(plan).filter(|_| matches!(plan, LogicalPlan::Join(_)))?;
        joins.add(plan)?;
        let is_volatile = joins.keys.iter().flatten().chain(&joins.conditions).any(|expr| expr.is_volatile());
        (joins.inputs.len() > 2 && !is_volatile).then_some(joins)
    }

    fn add(&mut self, plan: &'a LogicalPlan) -> Option<Inputs> {
        let Some(join) = inner_join(plan) else {
            self.inputs.push(plan);
            return (self.inputs.len() <= MAX_INPUTS).then(|| 1 << (self.inputs.len() - 1));
        };
        let beneath = self.add(&join.left)? | self.add(&join.right)?;
        self.keys.extend(join.on.iter().map(|(left, right)| [left, right]));
        self.conditions.extend(join.filter.iter().flat_map(split_conjunction));
        self.written.push(beneath);
        Some(beneath)
    }

    fn read_by(&self, expr: &Expr) -> Inputs {
        let columns = expr.column_refs();
        let is_read = |input: &LogicalPlan| columns.iter().any(|column| input.schema().has_column(column));
        (0..).zip(&self.inputs).map(|(index, input)| Inputs::from(is_read(input)) << index).sum()
    }

    /// For each two inputs that keys connect, one in how many pairs of their rows match. A key is taken to be unique in
    /// the smaller table, unless it has too few values for that.
    fn links(&self, estimates: &[Estimate]) -> Option<BTreeMap<Inputs, f64>> {
        let mut links = BTreeMap::new();
        for key in &self.keys {
            let [left, right] = key.map(|side| {
                let input = Some(self.read_by(side)).filter(|read| read.is_power_of_two())?.ilog2() as usize;
                Some((
                    1 << input,
                    estimates[input].span(side, self.inputs[input]),
                    estimates[input].unfiltered_rows,
                ))
            });
            let (left, right) = (left?, right?);
            let one_in: &mut f64 = links.entry(left.0 | right.0).or_insert(1.0);
            *one_in = (*one_in * left.1.max(right.1)).min(left.2).min(right.2);
        }
        Some(links)
    }

    /// `None` if `plan` should stay as it is.
    fn reordered(&self, plan: &LogicalPlan, scans: &Scans) -> Option<LogicalPlan> {
        // Two inputs may have columns of one name, which the plan as written drops before they meet.
        let (mut names, mut columns) =
            (HashSet::new(), self.inputs.iter().flat_map(|input| input.schema().columns()));
        columns.all(|column| names.insert(column)).then_some(())?;
        let estimates =
            self.inputs.iter().map(|input| Estimate::of(input, scans)).collect::<Option<Vec<_>>>()?;
        let links = self.links(&estimates)?;
        let rows = |some: Inputs| {
            let inputs = (0..).zip(&estimates).filter(|(index, _)| some >> index & 1 == 1);
            let matching = links.iter().filter(|(pair, _)| *pair & !some == 0).map(|(_, one_in)| one_in);
            inputs.map(|(_, input)| input.rows).product::<f64>() / matching.product::<f64>()
        };
        let (mut parts, mut order) =
            (Vec::from_iter((0..estimates.len()).map(|index| 1 << index)), Vec::new());
        while parts.len() > 1 {
            let holder =
                |input: Inputs| parts.iter().copied().find(|part| part & input != 0).unwrap_or(input);
            let pairs = links
                .keys()
                .map(|pair| [pair.trailing_zeros(), pair.ilog2()].map(|index| holder(1 << index)));
            let size = |[left, right]: &[Inputs; 2]| rows(left | right);
            let mut pair =
                pairs.filter(|[left, right]| left != right).min_by(|a, b| size(a).total_cmp(&size(b)))?;
            pair.sort_by(|a, b| rows(*a).total_cmp(&rows(*b)));
            parts.retain(|part| !pair.contains(part));
            parts.push(pair[0] | pair[1]);
            order.push(pair);
        }
        // The last join gives the same rows either way.
        let before: f64 = self.written.iter().rev().skip(1).map(|&some| rows(some)).sum();
        let after: f64 = order.iter().rev().skip(1).map(|[left, right]| rows(left | right)).sum();
        (before > after * LEAST_GAIN + LEAST_ROWS_SAVED)
            .then(|| self.build(&order, &plan.schema().columns()).ok())?
    }

    fn build(&self, order: &[[Inputs; 2]], output: &[Column]) -> Result<LogicalPlan> {
        let mut parts =
            BTreeMap::from_iter((0..).zip(&self.inputs).map(|(index, &input)| (1 << index, input.clone())));
        let (mut keys, mut conditions) = (self.keys.clone(), self.conditions.clone());
        for &[left, right] in order {
            let is_ready = |expr: &Expr| self.read_by(expr) & !(left | right) == 0;
            let on = keys.extract_if(.., |key| key.iter().all(|side| is_ready(side))).map(|[a, b]| {
                if self.read_by(a) & left != 0 { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) }
            });
            let on = on.collect();
            let filter = conjunction(conditions.extract_if(.., |condition| is_ready(condition)).cloned());
            let [first, second] = [left, right].map(|side| Arc::new(parts.remove(&side).unwrap_or_default()));
            let (inner, equality) = (JoinType::Inner, NullEquality::NullEqualsNothing);
            let join = Join::try_new(first, second, on, filter, inner, JoinConstraint::On, equality, false)?;
            let read = keys.iter().flatten().chain(&conditions).flat_map(|expr| expr.column_refs());
            let needed: HashSet<&Column> = read.chain(output).collect();
            let kept = match parts.is_empty() {
                true => output.to_vec(),
                false => join.schema.columns().into_iter().filter(|column| needed.contains(column)).collect(),
            };
            let kept = Projection::try_new(
                kept.into_iter().map(Expr::Column).collect(),
                LogicalPlan::Join(join).into(),
            )?;
            parts.insert(left | right, LogicalPlan::Projection(kept));
        }
        Ok(parts.into_values().next().unwrap_or_default())
    }
}
