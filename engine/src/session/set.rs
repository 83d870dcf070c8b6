//! SET and USE.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use quayside_catalog::Edit;
use quayside_dialect::Role;
use quayside_sql::ast::{Assignment, SetScope};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, ErrorKind, Result};

use super::Session;
use crate::plan::planner::Planner;
use crate::rights::{Rights, is_system_database};
use crate::variables::{DATABASE, Variables};

impl Session {
    pub fn database(&self) -> Option<&str> {
        self.variables.if_set(DATABASE)
    }

    /// Also takes `database@group` and `@group`, which choose a compute group. No rollback undoes it.
    pub fn use_database(&mut self, name: &str) -> Result<()> {
        let name = name.strip_prefix("internal.").unwrap_or(name);
        let (name, group) = match name.rsplit_once('@') {
            Some((database, group)) if self.services.core.catalog.state().database(name).is_err() => {
                (database, Some(group))
            }
            _ => (name, None),
        };
        group.map(|group| self.planner().backends_of(group)).transpose()?;
        let database = (!name.is_empty() || group.is_none()).then(|| self.find_database(name)).transpose()?;
        let apply = |variables: &mut Variables| {
            if let Some(group) = group {
                variables.compute_group = Some(group.to_owned());
            }
            database.iter().try_for_each(|name| variables.set(DATABASE, Some(name.clone())))
        };
        apply(&mut self.variables)?;
        self.saved_variables().try_for_each(apply)?;
        self.show_database();
        Ok(())
    }

    /// The name of a database that the user may see, as the catalog spells it.
    fn find_database(&self, name: &str) -> Result<String> {
        let state = self.services.core.catalog.state();
        Rights::of(&state, self.user().id).require_sight(name, None)?;
        Ok(if is_system_database(name) { name.to_lowercase() } else { state.database(name)?.name.clone() })
    }

    /// As in Postgres, `search_path` may name a schema that has yet to be made.
    fn find_schema(&self, name: &str) -> Result<String> {
        match self.find_database(name) {
            Err(error) if error.kind() == ErrorKind::UnknownDatabase && self.variables.is_postgres() => {
                Ok(name.to_owned())
            }
            found => found,
        }
    }

    /// Brings SHOW PROCESSLIST up to date.
    pub(super) fn show_database(&self) {
        self.process.activity.lock().database = self.database().map(str::to_owned);
    }

    pub fn variable(&self, name: &str) -> Result<String> {
        self.variables.get(name)
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        if name.eq_ignore_ascii_case(DATABASE) {
            let schemas = value.split(',').map(|name| name.trim().trim_matches('"'));
            let Some(schema) = quayside_sql::database_of_search_path(schemas) else { return Ok(()) };
            return self.use_database(schema).or_else(|error| match error.kind() {
                ErrorKind::UnknownDatabase => {
                    let schema = self.find_schema(schema)?;
                    self.variables.set(DATABASE, Some(schema)).map(|()| self.show_database())
                }
                _ => Err(error),
            });
        }
        self.variables.set(name, Some(value.to_owned()))
    }

    /// Makes the present values those that RESET and DEFAULT go back to.
    pub fn keep_variables_as_defaults(&mut self) {
        self.initial = self.variables.clone();
    }

    pub(super) async fn set(&mut self, planner: &Planner, assignments: Vec<Assignment>) -> Result<()> {
        let mut globals = Vec::new();
        for Assignment { name, value, .. } in assignments.iter().filter(|one| one.scope == SetScope::Global) {
            let value = value.clone().map(|value| text_of(planner, value)).transpose()?.flatten();
            globals.push(self.variables.check_global(name, value.map(|(text, _)| text))?);
        }
        let variables = self.assign(planner, assignments)?;
        if !globals.is_empty() {
            let store = |edit: &mut Edit| {
                let stored = Arc::make_mut(&mut edit.state.globals);
                for (name, value) in globals {
                    stored.remove(name);
                    stored.extend(value.map(|value| (name.to_owned(), value)));
                }
                Ok(())
            };
            planner.core.catalog.change((), store).await?;
        }
        self.variables = variables;
        // Postgres's SET LOCAL lasts for no time outside a transaction. MySQL's SET TRANSACTION is for the next.
        if self.transaction.is_none() && self.variables.is_postgres() {
            self.variables.end_transaction();
        }
        self.has_committed_early &= !self.has_autocommit();
        self.show_database();
        Ok(())
    }

    /// The variables as they are after all of `assignments`.
    pub(super) fn assign(&self, planner: &Planner, assignments: Vec<Assignment>) -> Result<Variables> {
        let mut variables = self.variables.clone();
        for Assignment { name, value, scope } in assignments {
            if name == "all" && value.is_none() {
                variables.restore(&self.initial);
                continue;
            }
            if name.starts_with('@') {
                // It may use those that the same statement has just set.
                let so_far = self.planner_with(variables.clone());
                variables.set_user_variable(
                    &name,
                    value.map(|value| text_of(&so_far, value)).transpose()?.flatten(),
                )?;
                continue;
            }
            let value = match value.map(|value| text_of(planner, value)).transpose()?.flatten() {
                Some((database, _)) if name == DATABASE => Some(self.find_schema(&database)?),
                Some((value, _)) if !value.eq_ignore_ascii_case("default") || name != "sql_select_limit" => {
                    Some(value)
                }
                _ => self.initial.if_set(&name).filter(|_| scope != SetScope::Global).map(str::to_owned),
            };
            // To MySQL, LOCAL is another word for SESSION.
            if scope == SetScope::Transaction || scope == SetScope::Local && variables.is_postgres() {
                variables.set_for_transaction(&name, value)?;
            } else {
                variables.set(&name, value)?;
            }
        }
        Ok(variables)
    }
}

/// `None` for NULL.
fn text_of(planner: &Planner, value: Expr) -> Result<Option<(String, ColumnType)>> {
    let (value, of) = planner.constant(value, Role::Value)?;
    Ok(Formatter::new(&value, &of)?.text(0).map(|text| (text, of.clone())))
}
