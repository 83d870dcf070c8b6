//! Lets a query name a hidden column, such as `__DORIS_VERSION_COL__`, which its `*` still leaves out.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Expr, Query, SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};
use quayside_sql::build::column_name;

/// Comes before a hidden column's name, among the partitions of a table that must show it.
pub(crate) const COLUMN: &str = "#column:";

pub(crate) fn expose(query: &mut Query) {
    _ = query.visit(&mut Mentions::default());
}

#[derive(Default)]
struct Mentions {
    /// The hidden columns that each open query names, outermost first.
    scopes: Vec<BTreeSet<String>>,
    common_tables: HashSet<String>,
}

impl Mentions {
    fn expose_in(&self, body: &mut SetExpr, names: &BTreeSet<String>) {
        let select = match body {
            SetExpr::Select(select) => select,
            SetExpr::SetOperation { left, right, .. } => {
                return [left, right].into_iter().for_each(|side| self.expose_in(side, names));
            }
            _ => return,
        };
        let mut has_table = false;
        for table in &mut select.from {
            for factor in std::iter::once(&mut table.relation)
                .chain(table.joins.iter_mut().map(|join| &mut join.relation))
            {
                if let TableFactor::Table { name, args: None, partitions, .. } = factor
                    && name
                        .0
                        .iter()
                        .filter_map(|part| part.as_ident())
                        .all(|part| !self.common_tables.contains(&part.value))
                {
                    partitions.extend(names.iter().map(|name| column_name(&format!("{COLUMN}{name}"))));
                    has_table = true;
                }
            }
        }
        for item in select.projection.iter_mut().filter(|_| has_table) {
            let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else {
                continue;
            };
            for name in names.iter().map(|name| column_name(name)) {
                match &mut options.opt_except {
                    Some(except) => except.additional_elements.push(name),
                    none => {
                        *none =
                            Some(ExceptSelectItem { first_element: name, additional_elements: Vec::new() })
                    }
                }
            }
        }
    }
}

impl VisitorMut for Mentions {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.common_tables.extend(
            query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.value.clone()),
        );
        self.scopes.push(BTreeSet::new());
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let name = match expr {
            Expr::Identifier(name) => Some(&*name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        let name = name.filter(|name| name.value.starts_with("__")).map(|name| name.value.to_lowercase());
        if let (Some(name), Some(scope)) =
            (name.filter(|name| name.starts_with("__doris_")), self.scopes.last_mut())
        {
            scope.insert(name);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(names) = self.scopes.pop().filter(|names| !names.is_empty()) {
            self.expose_in(&mut query.body, &names);
        }
        ControlFlow::Continue(())
    }
}
