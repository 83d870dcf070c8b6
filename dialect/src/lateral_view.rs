//! Plans `t LATERAL VIEW explode(x) v AS a`, which the parser has given the form of a PIVOT.
//!
//! Each row of `t` gets the generator's array as one more column, and DataFusion unnests that.

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Unnest, lit};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, PivotValueSource, TableFactor};
use quayside_functions::{self as functions, Env, Lift};
use quayside_sql::build;
use quayside_types::{ColumnType, Result, bail, error};

use crate::calls;
use crate::names::Names;
use crate::plans::{columns, project};

/// The column that holds a row's array, and then each of its elements.
const ELEMENTS: &str = "__elements";
const OUTER: &str = "outer";

/// The view's alias, and then its columns' names, if the factor is a LATERAL VIEW.
pub(crate) fn names(factor: &TableFactor) -> Option<Vec<String>> {
    let TableFactor::Pivot { value_column, value_source: PivotValueSource::List(names), .. } = factor else {
        return None;
    };
    let is_view = matches!(&value_column[..], [ast::Expr::Identifier(name)] if name.value == quayside_sql::LATERAL_VIEW);
    names.iter().map(|name| build::literal_text(&name.expr)).collect::<Option<_>>().filter(|_| is_view)
}

/// Folds the columns' names, and gives the generator the name under which it can be called.
pub(crate) fn prepare(factor: &mut TableFactor, folded: &mut Names) -> Result<()> {
    let Some(written) = names(factor) else { return Ok(()) };
    let TableFactor::Pivot { aggregate_functions, value_source: PivotValueSource::List(names), .. } = factor
    else {
        return Ok(());
    };
    let [ExprWithAlias { expr: ast::Expr::Function(function), alias }] = &mut aggregate_functions[..] else {
        bail!(Syntax, "Syntax error: LATERAL VIEW takes a function")
    };
    let name = calls::name(function);
    let (planned, is_outer) = functions::generator(&name).ok_or_else(|| {
        functions::refusal(&name)
            .unwrap_or_else(|| error!(Invalid, "{name} is not a function for LATERAL VIEW"))
    })?;
    function.name = vec![build::column_name(&planned)].into();
    *alias = is_outer.then(|| build::column_name(OUTER));
    for (name, written) in names.iter_mut().zip(written).skip(1) {
        let mut column = build::column_name(&written);
        folded.declare(&mut column);
        name.expr = build::text(column.value);
    }
    Ok(())
}

#[derive(Debug)]
pub(crate) struct LateralViews(pub(crate) Env);

impl RelationPlanner for LateralViews {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        let (names, table, call) = match (names(&relation), relation) {
            (Some(names), TableFactor::Pivot { table, mut aggregate_functions, .. }) => {
                (names, table, aggregate_functions.remove(0))
            }
            (_, other) => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let input = context.plan(*table)?;
        let arrays = context.sql_to_expr(call.expr, input.schema())?;
        let members = match &ColumnType::of_arrow(&arrays.get_type(input.schema())?) {
            ColumnType::Array(element) if let ColumnType::Struct(members) = &**element => members.len(),
            _ => 1,
        };
        let (alias, names) = (&names[0], &names[1..]);
        if names.len() != 1 && names.len() != members {
            return Err(error!(
                Invalid,
                "LATERAL VIEW {alias} names {} columns, but its function gives {members}",
                names.len()
            ))
            .lift();
        }
        let kept = columns(input.schema());
        let handling =
            if call.alias.is_some() { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let rows =
            LogicalPlanBuilder::from(project(input, [kept.clone(), vec![arrays.alias(ELEMENTS)]].concat())?)
                .unnest_columns_with_options(
                    vec![Column::new_unqualified(ELEMENTS)],
                    UnnestOptions::new().with_null_handling(handling),
                )?
                .build()?;
        let column = |(place, name): (i64, &String)| {
            let element = Expr::Column(Column::new_unqualified(ELEMENTS));
            let value = if names.len() == 1 {
                element
            } else {
                functions::call(&format!("struct_element:{place}"), vec![element, lit(place)], self.0)
            };
            value.alias_qualified(Some(datafusion::common::TableReference::bare(alias.as_str())), name)
        };
        let plan = project(rows, kept.into_iter().chain((1..).zip(names).map(column)).collect())?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Gives unnested elements back what Arrow's types do not say of them, such as that text is JSON.
pub(crate) fn restore_types(node: LogicalPlan, env: Env) -> DataFusionResult<LogicalPlan> {
    let LogicalPlan::Unnest(Unnest { input, schema, .. }) = &node else { return Ok(node) };
    let Ok(ColumnType::Array(element)) =
        input.schema().field_with_unqualified_name(ELEMENTS).map(|field| ColumnType::of_field(field))
    else {
        return Ok(node);
    };
    if ColumnType::of_arrow(&element.arrow()) == *element {
        return Ok(node);
    }
    let restore = |column: Expr| match column.qualified_name() {
        (None, name) if name == ELEMENTS => functions::cast(column, &element, env).alias(name),
        _ => column,
    };
    let values = columns(schema).into_iter().map(restore).collect();
    project(node, values)
}
