//! MERGE INTO: one query joins the source to the table and gives each row that an action writes.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, Expr, Join, JoinConstraint, JoinOperator, SetExpr,
};
use quayside_catalog::{DELETE_SIGN, Table};
use quayside_sql::ast::{Merge, MergeAction};
use quayside_sql::{build, quote_name};
use quayside_types::{ColumnType, Result, bail};

use super::modify::{self, NewRows, assigned, column_of, default_of, deleted};
use super::values::{is_default, listed_columns};
use crate::output::Done;
use crate::pipeline::mapping::{refuse_generated, require_sequence};
use crate::plan::planner::Planner;

fn first_of(conditions: impl Iterator<Item = (Expr, Expr)>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: conditions.map(|(condition, result)| CaseWhen { condition, result }).collect(),
        else_result: None,
    }
}

/// A value for every column of a new row.
fn inserted(
    planner: &Planner,
    table: &Table,
    names: Option<&[String]>,
    values: Vec<Expr>,
) -> Result<HashMap<usize, Expr>> {
    let (def, listed) = (&table.def, listed_columns(&table.def, names)?);
    if listed.len() != values.len() {
        bail!(
            Invalid,
            "Column count doesn't match value count: expected {}, found {}",
            listed.len(),
            values.len()
        );
    }
    if planner.variables.flag("require_sequence_in_insert") {
        require_sequence(table, |column| listed.contains(&column))?;
    }
    let mut row =
        HashMap::from_iter(def.columns.iter().map(|column| default_of(column, planner)).enumerate());
    for (column, value) in listed.into_iter().zip(values).filter(|(_, value)| !is_default(value)) {
        refuse_generated(column, &table.name)?;
        row.insert(def.position(&column.name)?, value);
    }
    Ok(row)
}

pub(crate) async fn merge(mut planner: Planner, Merge { with, mut target, actions }: Merge) -> Result<Done> {
    let locked = modify::lock(&mut planner, &target.table).await?;
    let (table, def) = (&locked.committed, &locked.committed.def);
    let Some(sign) = def.find(DELETE_SIGN) else {
        bail!(Invalid, "MERGE INTO needs a Unique Key table, and {} is not one", table.name)
    };
    let sign = Box::new(column_of(&target, &def.columns[sign]));
    let mut cases = Vec::new();
    for (condition, action) in actions {
        let (side, values) = match action {
            MergeAction::Update(assignments) => {
                (Expr::IsNotNull(sign.clone()), assigned(&planner, table, assignments)?)
            }
            MergeAction::Delete => (Expr::IsNotNull(sign.clone()), deleted(def)),
            MergeAction::Insert(names, values) => {
                (Expr::IsNull(sign.clone()), inserted(&planner, table, names.as_deref(), values)?)
            }
        };
        let both =
            |side, condition| build::binary(side, BinaryOperator::And, Expr::Nested(Box::new(condition)));
        cases.push((condition.into_iter().fold(side, both), values));
    }
    let items = def.columns.iter().enumerate().map(|(index, column)| {
        // The branches need one type. Text keeps its length, for the column to judge.
        let of = column
            .column_type
            .map_leaves(&|leaf| if leaf.is_text() { ColumnType::String } else { leaf.clone() });
        first_of(cases.iter().map(|(applies, values)| {
            let value = values.get(&index).cloned().unwrap_or_else(|| column_of(&target, column));
            (applies.clone(), build::call(&format!("__checked_cast:{of}"), [value]))
        }))
    });
    let items = items.collect();

    let alias = quote_name(target.alias.as_ref().unwrap_or(&target.table.name));
    let keys = Vec::from_iter(
        def.columns[..def.key_count()].iter().map(|key| format!("{alias}.{}", quote_name(&key.name))),
    );
    let is_changed_once = quayside_sql::parse_stored_expression(&format!(
        "assert_true({alias}.{DELETE_SIGN} IS NULL OR row_number() OVER (PARTITION BY {}) = 1, \
         'MERGE would change one row of the table for two rows of the source')",
        keys.join(", ")
    ))?;
    let on = JoinConstraint::On(target.condition.take().unwrap_or_else(|| build::number(1)));
    let relation = locked.source(&mut planner, &target)?.relation;
    let mut from = target.others;
    from[0].joins.push(Join { relation, global: false, join_operator: JoinOperator::LeftOuter(on) });
    let any_applies = first_of(cases.into_iter().map(|(applies, _)| (applies, build::number(1))));
    let mut query = build::select(items, from, Some(Expr::IsNotNull(Box::new(any_applies))))?;
    query.with = with;
    if let SetExpr::Select(select) = &mut *query.body {
        select.qualify = Some(is_changed_once);
    }
    modify::write(planner, locked, target.partitions, NewRows::Query(query), "MERGE").await
}
