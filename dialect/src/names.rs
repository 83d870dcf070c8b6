//! Column names ignore case and may repeat in a select list. DataFusion allows neither, so it sees
//! lower-case, distinct names, and the result gets back the names that were written.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, Visit,
    Visitor,
};
use quayside_sql::build::{call, call_parts, column_name};

use crate::outer_aggregates;

/// What an unnamed expression is called in a view or in CREATE TABLE AS, before a number.
const UNNAMED: &str = "__col_";

#[derive(Default)]
pub(crate) struct Names {
    /// The names of the statement's tables, aliases and databases, which keep their case.
    qualifiers: HashSet<String>,
    /// For a folded name, how it was declared.
    pub(crate) spellings: HashMap<String, String>,
    unnamed: usize,
    subqueries: usize,
}

impl Visitor for Names {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.qualifiers.extend(crate::lateral_view::names(factor).into_iter().flatten().take(1));
        if let TableFactor::Table { name, .. } = factor {
            self.qualifiers.extend(name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())));
        }
        if let TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::NestedJoin { alias, .. }
        | TableFactor::UNNEST { alias, .. } = factor
        {
            self.qualifiers.extend(alias.iter().map(|alias| alias.name.value.clone()));
        }
        ControlFlow::Continue(())
    }
}

impl Names {
    pub(crate) fn find_qualifiers(&mut self, statement: &impl Visit, database: Option<&str>) {
        self.qualifiers.extend(database.map(str::to_owned));
        _ = statement.visit(self);
    }

    pub(crate) fn column(&self, name: Ident) -> Ident {
        column_name(&name.value.to_lowercase())
    }

    /// `db.t.Column` or `Column.member`.
    pub(crate) fn qualified(&self, parts: Vec<Ident>) -> Vec<Ident> {
        let last = parts.len() - 1;
        let fold = |(at, part): (usize, Ident)| {
            if at < last && self.qualifiers.contains(&part.value) { part } else { self.column(part) }
        };
        parts.into_iter().enumerate().map(fold).collect()
    }

    /// Like [`Self::qualified`], for parts that were each folded as if they were columns.
    pub(crate) fn requalified(&self, parts: Vec<Ident>) -> Vec<Ident> {
        let restore =
            |part: Ident| match self.qualifiers.iter().find(|known| known.to_lowercase() == part.value) {
                Some(known) if !self.qualifiers.contains(&part.value) => column_name(known),
                _ => part,
            };
        self.qualified(parts.into_iter().map(restore).collect())
    }

    /// DataFusion names a column after its expression, and gives every EXISTS, say, the same name. A numbered
    /// call keeps two aggregates of different subqueries from colliding. [`crate::typing`] takes it off again.
    pub(crate) fn tell_subqueries_apart(&mut self, expr: Expr) -> Expr {
        let mut number = |expr| {
            self.subqueries += 1;
            call(&format!("__subquery:{}", self.subqueries), [expr])
        };
        let mut expr = match expr {
            Expr::Exists { .. } | Expr::InSubquery { .. } | Expr::Subquery(_) => return number(expr),
            other => other,
        };
        // The subquery of ANY and ALL has just been numbered as if it were a value.
        if let Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } = &mut expr
            && let Some((name, mut arguments)) = call_parts(outer_aggregates::unmarked(right))
            && name.trim_start_matches('`').starts_with("__subquery:")
            && let Some(subquery) = arguments.pop()
        {
            **right = subquery;
            return number(expr);
        }
        expr
    }

    pub(crate) fn declare(&mut self, name: &mut Ident) {
        let folded = self.column(name.clone());
        self.spellings.entry(folded.value.clone()).or_insert_with(|| name.value.clone());
        *name = folded;
    }

    pub(crate) fn alias_columns(&mut self, alias: &mut TableAlias) {
        alias.columns.iter_mut().for_each(|column| self.declare(&mut column.name));
    }

    pub(crate) fn select_list(&mut self, items: &mut [SelectItem]) {
        let has_bare_wildcard = items.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        let qualifier = |item: &SelectItem| match item {
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                Some(name.0.last()?.as_ident()?.value.clone())
            }
            _ => None,
        };
        let starred: HashSet<String> = items.iter().filter_map(qualifier).collect();
        let mut taken = HashSet::new();
        for item in items {
            let (name, is_starred) = match &mut *item {
                SelectItem::UnnamedExpr(expr) => {
                    let is_starred = match &*expr {
                        Expr::CompoundIdentifier(parts) => starred.contains(&parts[parts.len() - 2].value),
                        _ => !starred.is_empty(),
                    };
                    (plain_column(expr), has_bare_wildcard || is_starred)
                }
                SelectItem::ExprWithAlias { alias, .. } => {
                    self.declare(alias);
                    (Some(alias.value.clone()), false)
                }
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    if let Some(except) = &mut options.opt_except {
                        except
                            .additional_elements
                            .iter_mut()
                            .chain([&mut except.first_element])
                            .for_each(|name| *name = self.column(name.clone()));
                    }
                    continue;
                }
                _ => continue,
            };
            if is_starred || !name.is_some_and(|name| taken.insert(name.to_lowercase())) {
                let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
                    continue;
                };
                let expr = std::mem::replace(expr, quayside_sql::build::null());
                *item = SelectItem::ExprWithAlias {
                    expr,
                    alias: column_name(&format!("{UNNAMED}{}", self.unnamed)),
                };
                self.unnamed += 1;
            }
        }
    }
}

fn plain_column(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) if !name.value.starts_with('@') => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) if !parts[0].value.starts_with('@') => {
            Some(parts.last()?.value.clone())
        }
        _ => None,
    }
}

/// The heading of each item of a query's select list, and whether that is a name rather than the text of
/// an expression. `None` stands for a wildcard.
pub(crate) fn headings(query: &Query) -> Vec<Option<(String, bool)>> {
    let mut body = query.body.as_ref();
    let select = loop {
        body = match body {
            SetExpr::Select(select) => break select,
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return vec![None],
        };
    };
    let heading = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some((alias.value.clone(), true)),
        SelectItem::UnnamedExpr(expr) => Some(match plain_column(expr) {
            Some(name) => (name, true),
            None => (
                quayside_sql::redact(&expr.to_string())
                    .ok()
                    .filter(|text| text.contains(quayside_types::properties::HIDDEN))
                    .unwrap_or_else(|| expr.to_string()),
                false,
            ),
        }),
        _ => None,
    };
    select.projection.iter().map(heading).collect()
}
