//! Bounds a query's size before it is planned. Each use of a view or a WITH clause is planned afresh, so forty lines that
//! each use the last one twice would read a million million tables.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{ObjectName, Query, Visit, Visitor};
use quayside_types::{Result, bail};

use crate::provider::Provider;

const MAX_TABLES: usize = 4096;

pub(crate) fn check(query: &Query, provider: &Provider) -> Result<()> {
    let views = provider.tables.iter().filter_map(|(name, table)| {
        Some((name.to_lowercase(), sources_of(&*table.as_ref().ok()?.get_logical_plan()?)))
    });
    let mut counter = Counter { sizes: views.collect(), clauses: HashMap::new(), open: Vec::new() };
    if query.visit(&mut counter).is_break() {
        bail!(
            Limit,
            "the query reads more than {MAX_TABLES} tables, counting those in each use of a view or a WITH clause"
        );
    }
    Ok(())
}

fn sources_of(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    _ = plan.apply_with_subqueries(|step| {
        count += usize::from(step.inputs().is_empty());
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

struct Counter {
    /// How many tables each view and WITH clause reads. Of two with one name, the larger counts.
    sizes: HashMap<String, usize>,
    /// The names of the queries that are WITH clauses.
    clauses: HashMap<*const Query, String>,
    /// The count so far of each query that is being visited, outermost first.
    open: Vec<usize>,
}

impl Counter {
    fn add(&mut self, tables: usize) -> ControlFlow<()> {
        let Some(count) = self.open.last_mut() else { return ControlFlow::Continue(()) };
        *count += tables;
        if *count > MAX_TABLES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Counter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let clauses = query.with.iter().flat_map(|with| &with.cte_tables);
        self.clauses
            .extend(clauses.map(|clause| (&raw const *clause.query, clause.alias.name.value.to_lowercase())));
        self.open.push(0);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = self.open.pop().unwrap_or(0);
        let Some(name) = self.clauses.remove(&(query as *const Query)) else { return self.add(tables) };
        let size = self.sizes.entry(name).or_default();
        *size = tables.max(*size);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        let parts = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase()));
        self.add(self.sizes.get(&Vec::from_iter(parts).join(".")).map_or(1, |size| 1.max(*size)))
    }
}
