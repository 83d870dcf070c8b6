//! Plans a view for the user who reads it.
//!
//! A view runs with its definer's privileges, so it can give a user some rows of a table and withhold the
//! rest. For a user who could see its query and read its tables anyway, it is merged into their query.
//! For any other it stays a [`BarrierView`], and its errors say nothing of what is inside.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use quayside_catalog::View;
use quayside_dialect::{Planned, Relation, renamed};
use quayside_functions::{Env, Lift};
use quayside_types::{Privileges, Result, Scope, bail};

use super::Planner;
use crate::rights::Rights;
use crate::scan::view_barrier::{BarrierView, ViewAccess};
use crate::variables::Variables;

const MAX_VIEW_DEPTH: usize = 16;

impl Planner {
    /// `outer` are the views being expanded, outermost first.
    pub(crate) async fn view(&self, view: &View, outer: &[&View]) -> Result<Arc<dyn TableProvider>> {
        let access = self.access_to(view, outer)?;
        let planned = if access.reads_sources {
            self.plan_view(view, outer).await
        } else {
            self.without_session_settings().plan_view(view, outer).await
        };
        let Planned { plan, names, headings } = planned.map_err(|error| {
            if access.is_transparent() { error } else { ViewAccess::conceal(&view.name, error) }
        })?;
        let plan = renamed(plan, names)?;
        if access.is_transparent() && !access.guards_rows {
            return Ok(Arc::new(ViewTable::new(plan, None)));
        }
        let view = BarrierView::new(&self.state, view.name.clone(), access, plan, &headings).lift()?;
        Ok(Arc::new(view))
    }

    fn access_to(&self, view: &View, outer: &[&View]) -> Result<ViewAccess> {
        let reads_sources = self.reads_sources(self.variables.user.id, view)?;
        // Whoever defined an enclosing view wrote conditions on this one too.
        let mut guards_rows = !reads_sources;
        for enclosing in outer {
            guards_rows |= !self.reads_sources(enclosing.definer, view)?;
        }
        Ok(ViewAccess {
            sees_query: self.rights().require_view_text(view).is_ok(),
            reads_sources,
            guards_rows,
        })
    }

    /// Whether the user could read by themselves everything that the view's query names.
    fn reads_sources(&self, user: i64, view: &View) -> Result<bool> {
        let rights = Rights::of(&self.catalog, user);
        if user == view.definer || rights.is_administrator() {
            return Ok(true);
        }
        let default = view.default_database.as_deref();
        let query = quayside_sql::parse_stored_query(&view.query)?;
        let Ok((_, relations)) = self.dialect(default).rewrite(query) else { return Ok(false) };
        // A name that the catalog lacks is from a WITH clause, or fails the planning.
        let may_read = |database: &str, name: &str| {
            self.catalog.table(database, name).is_err() && self.catalog.view(database, name).is_none()
                || rights.on(&Scope::table(database, name)).contains(Privileges::SELECT)
        };
        Ok(relations.iter().all(|(_, relation)| match relation {
            Relation::Named { parts, .. } => match &parts[..] {
                [.., database, name] => may_read(database, name),
                [name] => default.is_none_or(|database| may_read(database, name)),
                [] => false,
            },
            // The others read files, with the definer's keys.
            Relation::Function { name, .. } => name == "numbers",
        }))
    }

    /// A planner with the server's defaults. A session's time zone would move a view's `now()`, a strict cast
    /// would fail on hidden rows, and an INSERT would keep a file's bad rows for its user to read.
    fn without_session_settings(&self) -> Self {
        let mut variables = Variables::new(&self.variables.user, self.core.time_zone());
        variables.connection_id = self.variables.connection_id;
        variables.compute_group.clone_from(&self.variables.compute_group);
        let env = Env { now: self.env.now, ..Env::new(variables.zone()) };
        let mut planner = self.clone();
        planner.variables = variables;
        planner.env = env;
        planner.function_inputs.counters = None;
        planner
    }

    pub(crate) async fn plan_view(&self, view: &View, outer: &[&View]) -> Result<Planned> {
        if outer.len() == MAX_VIEW_DEPTH
            || outer.iter().any(|known| (known.database, &known.name) == (view.database, &view.name))
        {
            bail!(
                Invalid,
                "view {} refers to itself, or views nest more than {MAX_VIEW_DEPTH} deep",
                view.name
            );
        }
        let views = [outer, &[view]].concat();
        let query = quayside_sql::parse_stored_query(&view.query)?;
        let planned = self.query_in(query, view.default_database.as_deref(), &views).await;
        let mut planned = planned.map_err(|error| error.about(format_args!("view {}", view.name)))?;
        if !view.columns.is_empty() {
            if view.columns.len() != planned.names.len() {
                bail!(
                    Invalid,
                    "view {} names {} columns, but its query has {}",
                    view.name,
                    view.columns.len(),
                    planned.names.len()
                );
            }
            planned.names.clone_from(&view.columns);
        }
        let mut seen = HashSet::new();
        if let Some(name) = planned.names.iter().find(|name| !seen.insert(name.to_lowercase())) {
            bail!(Invalid, "view {} has two columns named {name}", view.name);
        }
        Ok(planned)
    }
}
