//! The one pass that gives a planned query Doris's types.
//!
//! It works from the tables up, so each expression sees the final types of what it reads. DataFusion's
//! planner cannot offer that: to it, a UNION has the types of its first branch.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, internal_err, plan_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Subquery};
use quayside_functions::{Env, call, cast};
use quayside_types::ColumnType;

use crate::ambiguity::Qualified;
use crate::coercion::Coercion;
use crate::plans::{
    columns, is_set_operation, map_expressions, map_inputs, map_subquery, position, project,
    with_fresh_schema,
};
use crate::{frames, lateral_view, outer_aggregates, variant};

pub(crate) struct Typing {
    env: Env,
    qualified: Qualified,
    /// The rows of the queries around the present one, outermost first.
    scopes: Vec<DFSchemaRef>,
}

impl Typing {
    pub(crate) fn new(env: Env, qualified: Qualified) -> Self {
        Self { env, qualified, scopes: Vec::new() }
    }

    #[recursive::recursive]
    pub(crate) fn plan(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let mut node = map_inputs(node, |input, beside| self.within(beside, input))?;
        match &mut node {
            LogicalPlan::Union(union) => self.unite(union.inputs.iter_mut().collect())?,
            LogicalPlan::Join(join) if is_set_operation(join) => {
                self.unite(vec![&mut join.left, &mut join.right])?
            }
            _ => {}
        }
        let schema = Arc::new(merge_schema(&node.inputs()));
        let earlier_keys = variant::found_keys(&node);
        let mut node = map_expressions(node, |expr| self.expression(expr, &schema))?.data;
        if let LogicalPlan::Sort(sort) = &mut node {
            variant::sort_by_keys(&mut sort.expr, &schema, self.env)?;
        }
        refuse_sketch_keys(&node)?;
        let node = lateral_view::restore_types(with_fresh_schema(node)?, self.env)?;
        variant::restore_values(node, &earlier_keys, self.env)
    }

    fn within(&mut self, scope: Option<DFSchemaRef>, plan: LogicalPlan) -> Result<LogicalPlan> {
        let depth = self.scopes.len();
        self.scopes.extend(scope);
        let plan = self.plan(plan);
        self.scopes.truncate(depth);
        plan
    }

    pub(crate) fn expression(&mut self, expr: Expr, schema: &DFSchemaRef) -> Result<Transformed<Expr>> {
        let bind = |part| outer_aggregates::bind(part, schema);
        let has_lambda = expr.exists(|part| Ok(matches!(part, Expr::Lambda(_))))?;
        let expr = if has_lambda { expr.resolve_lambda_variables(schema)?.data } else { expr };
        expr.transform_down_up(bind, |part| match part {
            Expr::OuterReferenceColumn(field, column) => {
                let mut scopes = self.scopes.iter().enumerate().rev();
                let Some((depth, index)) =
                    scopes.find_map(|(depth, scope)| Some((depth, position(scope, &column)?)))
                else {
                    return Ok(Transformed::no(Expr::OuterReferenceColumn(field, column)));
                };
                self.qualified.check(&column, self.scopes[depth + 1..].iter().chain([schema]))?;
                Ok(Transformed::yes(Expr::OuterReferenceColumn(
                    Arc::clone(&self.scopes[depth].fields()[index]),
                    column,
                )))
            }
            Expr::ScalarFunction(mut call)
                if call.name().starts_with("__subquery:") && call.args.len() == 1 =>
            {
                Ok(Transformed::yes(call.args.remove(0)))
            }
            other => map_subquery(other, |query| self.within(Some(Arc::clone(schema)), query))?
                .transform_data(|part| self.compare_with_subquery(part, schema))?
                .transform_data(|part| Coercion(self.env).comparison(part, schema))?
                .transform_data(|part| frames::fit_offsets(part, schema, self.env))?
                .transform_data(|part| variant::order_expr(part, schema, self.env)),
        })
    }

    /// IN, ANY and ALL compare as `=` does.
    fn compare_with_subquery(&self, mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let rows = compared_subquery(&expr).map(|subquery| Arc::clone(subquery.subquery.schema()));
        let Some((table, field)) = rows.as_ref().and_then(|rows| rows.iter().next()) else {
            return Ok(Transformed::no(expr));
        };
        // A reference carries its own type, so that one schema serves for both sides.
        let column = Column::from((table, field));
        let stand_in = Expr::OuterReferenceColumn(Arc::clone(field), column.clone());
        if ColumnType::of_field(field) == ColumnType::Bitmap
            && let Expr::InSubquery(test) = expr
        {
            return self.in_bitmaps(test, column).map(Transformed::yes);
        }
        let (Expr::InSubquery(InSubquery { expr: value, subquery, .. })
        | Expr::SetComparison(SetComparison { expr: value, subquery, .. })) = &mut expr
        else {
            return Ok(Transformed::no(expr));
        };
        let mut member = stand_in.clone();
        let changed = Coercion(self.env).align(value, &mut member, schema)?;
        if member != stand_in {
            let restore = |part| {
                Ok(if part == stand_in {
                    Transformed::yes(Expr::Column(column.clone()))
                } else {
                    Transformed::no(part)
                })
            };
            let member = member.transform_up(restore)?.data;
            subquery.subquery = project(Arc::clone(&subquery.subquery), vec![member])?.into();
        }
        Ok(Transformed::new_transformed(expr, changed))
    }

    /// `n IN (SELECT bitmaps ...)` asks whether any of them holds the number.
    fn in_bitmaps(&self, test: InSubquery, bitmaps: Column) -> Result<Expr> {
        let InSubquery { expr: value, mut subquery, negated } = test;
        let Some(union) = quayside_functions::aggregates().find(|function| function.name() == "bitmap_union")
        else {
            return internal_err!("bitmap_union is missing");
        };
        let rows = LogicalPlanBuilder::from(subquery.subquery);
        subquery.subquery =
            rows.aggregate(Vec::<Expr>::new(), [union.call(vec![bitmaps.into()])])?.build()?.into();
        let holds = call("bitmap_contains", vec![Expr::ScalarSubquery(subquery), *value], self.env);
        Ok(if negated { !holds } else { holds })
    }

    /// Gives the branches of a set operation one type for each column. A value that does not fit is an error.
    fn unite(&self, branches: Vec<&mut Arc<LogicalPlan>>) -> Result<()> {
        let types = |branch: &LogicalPlan| -> Vec<_> {
            branch.schema().fields().iter().map(|field| ColumnType::of_field(field)).collect()
        };
        let widen = |all: Vec<ColumnType>, one: Vec<ColumnType>| {
            all.iter().zip(&one).map(|(a, b)| a.common(b)).collect()
        };
        let common = branches.iter().map(|branch| types(branch)).reduce(widen).unwrap_or_default();
        for branch in branches {
            // Only a DATETIME's digits show in its values. A length does not.
            let fits = |field: &FieldRef, wanted: &ColumnType| {
                *field.data_type() == wanted.arrow()
                    && (!matches!(
                        wanted,
                        ColumnType::DateTime(Some(_))
                            | ColumnType::Time(Some(_))
                            | ColumnType::TimestampTz(Some(_))
                    ) || ColumnType::of_field(field) == *wanted)
            };
            let fields = || branch.schema().fields().iter().zip(&common);
            if fields().all(|(field, wanted)| fits(field, wanted)) {
                continue;
            }
            let convert = |(column, (field, wanted)): (Expr, (&FieldRef, &ColumnType))| {
                if fits(field, wanted) {
                    return column;
                }
                let (table, name) = column.qualified_name();
                cast(column, wanted, Env { checked: true, ..self.env }).alias_qualified(table, name)
            };
            let values = columns(branch.schema()).into_iter().zip(fields()).map(convert).collect();
            *branch = match branch.as_ref() {
                // Converted values may be equal where they were not.
                LogicalPlan::Distinct(Distinct::All(rows)) => {
                    LogicalPlan::Distinct(Distinct::All(project(Arc::clone(rows), values)?.into())).into()
                }
                _ => project(Arc::clone(branch), values)?.into(),
            };
        }
        Ok(())
    }
}

/// Equal sets may differ in their bytes.
fn refuse_sketch_keys(node: &LogicalPlan) -> Result<()> {
    let keys = match node {
        LogicalPlan::Aggregate(step) => step.group_expr_len()?,
        LogicalPlan::Distinct(Distinct::All(rows)) => rows.schema().fields().len(),
        _ => 0,
    };
    if let LogicalPlan::Sort(sort) = node {
        let mut types = sort
            .expr
            .iter()
            .flat_map(|key| key.expr.to_field(node.schema()))
            .map(|(_, field)| ColumnType::of_field(&field));
        if let Some(of) = types.find(ColumnType::is_sketch) {
            return plan_err!("a {of} cannot be sorted: use its own functions");
        }
    }
    match node
        .schema()
        .fields()
        .iter()
        .take(keys)
        .map(|field| ColumnType::of_field(field))
        .find(ColumnType::is_sketch)
    {
        Some(of) => plan_err!("a {of} cannot be grouped or DISTINCT: use its own functions"),
        None => Ok(()),
    }
}

fn compared_subquery(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}
