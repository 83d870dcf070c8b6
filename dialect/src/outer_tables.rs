//! Lets a subquery name an outer table that has the name of one of its own columns.
//!
//! In `DELETE FROM m WHERE EXISTS (SELECT 1 FROM e WHERE e.id = m.id)`, DataFusion reads `m.id` as the member `id` of
//! the column `e.m`, if there is one. So the table gets a prefix that no column has. DataFusion matches a longer name
//! with the parts that a table's own name has, and ignores the rest.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};
use quayside_functions::OUTER_PREFIX;
use quayside_sql::build::{self, call, column_name};

pub(crate) fn mark(query: &mut Query) {
    _ = query.visit(&mut Scopes(Vec::new()));
}

/// One for each query around the present expression, outermost first.
struct Scopes(Vec<Scope>);

#[derive(Default)]
struct Scope {
    /// The parts of the name of each table in its FROM clause.
    tables: Vec<Vec<Ident>>,
    /// Set inside one of its derived tables, which cannot see the others.
    is_hidden: bool,
}

fn add_names(table: &TableWithJoins, names: &mut Vec<Vec<Ident>>) {
    for mut factor in std::iter::once(&table.relation).chain(table.joins.iter().map(|join| &join.relation)) {
        while let (Some(view), TableFactor::Pivot { table, .. }) =
            (crate::lateral_view::names(factor), factor)
        {
            names.push(vec![column_name(&view[0])]);
            factor = table;
        }
        match factor {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. } => names.push(vec![alias.name.clone()]),
            TableFactor::Table { name, .. } => {
                names.push(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect());
            }
            TableFactor::NestedJoin { table_with_joins, .. } => add_names(table_with_joins, names),
            _ => {}
        }
    }
}

impl Scope {
    /// The table that a column's name starts with, and how many of its parts that takes.
    fn find(&self, parts: &[Ident]) -> Option<(&[Ident], usize)> {
        let starts_with = |table: &[Ident], length: usize| {
            let (Some(written), Some(skipped)) =
                (parts[..parts.len() - 1].get(..length), table.len().checked_sub(length))
            else {
                return false;
            };
            table[skipped..].iter().map(|part| &part.value).eq(written.iter().map(|part| &part.value))
        };
        let mut tables = self.tables.iter().filter(|_| !self.is_hidden);
        tables.find_map(|table| Some((&table[..], (1..=3).rfind(|&length| starts_with(table, length))?)))
    }
}

impl VisitorMut for Scopes {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.0.push(Scope::default());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.0.pop();
        ControlFlow::Continue(())
    }

    /// The tables stay in scope after the SELECT, for its ORDER BY.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if let Some(scope) = self.0.last_mut() {
            scope.tables.clear();
            select.from.iter().for_each(|table| add_names(table, &mut scope.tables));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let Some(scope) = self.0.last_mut() {
            scope.is_hidden = matches!(factor, TableFactor::Derived { lateral: false, .. });
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<()> {
        self.0.last_mut().into_iter().for_each(|scope| scope.is_hidden = false);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::CompoundIdentifier(parts) = expr
            && let Some((own, outer)) = self.0.split_last()
            && own.find(parts).is_none()
            && let Some((table, length)) = outer.iter().rev().find_map(|scope| scope.find(parts))
        {
            let prefix = (table.len() < 3).then(|| column_name(OUTER_PREFIX));
            let name = prefix.into_iter().chain(table.iter().cloned()).chain([parts[length].clone()]);
            // DataFusion cannot take a member of an outer column by its name.
            let member = |value, name: &Ident| call("get_field", [value, build::text(&name.value)]);
            *expr = parts[length + 1..].iter().fold(Expr::CompoundIdentifier(name.collect()), member);
        }
        ControlFlow::Continue(())
    }
}
