//! In GROUP BY, a name means a column before it means an alias. But where two tables have that column it means the
//! alias, as in `SELECT date(b.at) AS at FROM t a JOIN t b ... GROUP BY at`. Only planning tells that they do.

use std::ops::ControlFlow;

use datafusion::common::SchemaError;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Query, Select, SelectItem, VisitMut, VisitorMut};

/// Visits each GROUP BY key that is just the name of an alias, with the alias's name and value.
struct AliasKeys<F>(F);

impl<F: FnMut(&mut Expr, &str, &Expr)> VisitorMut for AliasKeys<F> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let GroupByExpr::Expressions(keys, _) = &mut select.group_by else {
            return ControlFlow::Continue(());
        };
        for item in &select.projection {
            let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
            let is_alias =
                |key: &&mut Expr| matches!(key, Expr::Identifier(name) if name.value == alias.value);
            keys.iter_mut().filter(is_alias).for_each(|key| self.0(key, &alias.value, expr));
        }
        ControlFlow::Continue(())
    }
}

pub(crate) fn plan(
    mut query: Box<Query>,
    plan: impl Fn(Box<Query>) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut names = Vec::new();
    _ = query.visit(&mut AliasKeys(|_: &mut Expr, name: &str, _: &Expr| names.push(name.to_owned())));
    while !names.is_empty() {
        let error = match plan(query.clone()) {
            Ok(planned) => return Ok(planned),
            Err(error) => error,
        };
        let DataFusionError::SchemaError(cause, _) = error.find_root() else { return Err(error) };
        let SchemaError::AmbiguousReference { field } = &**cause else { return Err(error) };
        // With two such keys, the other may be a column that is not ambiguous.
        if names.extract_if(.., |name| *name == field.name).count() != 1 {
            return Err(error);
        }
        _ = query.visit(&mut AliasKeys(|key: &mut Expr, name: &str, value: &Expr| {
            if name == field.name {
                key.clone_from(value);
            }
        }));
    }
    plan(query)
}
