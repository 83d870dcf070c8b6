//! Prepared statements: their parameters and columns.

use std::collections::HashMap;

use futures::future::BoxFuture;
use quayside_sql::ast::{Statement, TableName};
use quayside_sql::{Parameter, Unparsed};
use quayside_types::{ColumnType, Privileges, Result, Scope};
use quayside_watch::Watch;

use super::dry_run::dry_run_headings;
use super::recording::Recording;
use super::{Session, parameters};
use crate::deadline::Deadline;
use crate::methods::values::{listed_columns, parameters_of_values};
use crate::output::{Heading, Rows};
use crate::plan::explain;
use crate::rights::Rights;
use crate::schema::TableInfo;
use crate::{schema, show};

/// What a statement takes and gives, found without running it.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub parameters: Vec<ColumnType>,
    /// Whether each parameter is a whole value of an INSERT, and has its column's type. Its text will then do.
    pub are_plain_values: bool,
    /// Empty if it gives no rows.
    pub headings: Vec<Heading>,
}

impl Session {
    /// `declared` holds the parameter types that the client has fixed. The rest are inferred, or else text.
    pub fn describe<'a>(
        &'a self,
        statement: &'a Unparsed,
        declared: &'a [Option<ColumnType>],
    ) -> BoxFuture<'a, Result<Description>> {
        let core = &self.services.core;
        let summary = statement.summary();
        let recording = Recording::start(self, summary.clone());
        let running = self.process.begin(&core.closing, summary);
        let (watch, deadline) = (
            Watch::new(running.cancel.clone(), core.settings().mem_limit),
            Deadline::of_query(self.variables.query_timeout(), &running.cancel),
        );
        let describe = async move {
            let _running = running;
            let count = statement.parameter_count().max(declared.len());
            let declared = |index: usize| declared.get(index).cloned().flatten();
            let mut inferred = HashMap::new();
            if (0..count).any(|index| declared(index).is_none()) {
                // Whatever is wrong with the statement comes up again below, where its parameters have types.
                inferred = parameters::infer(&self.planner(), statement).await.unwrap_or_default();
            }
            let parameters: Vec<ColumnType> = (0..count)
                .map(|index| {
                    declared(index)
                        .or(inferred.get(&format!("${}", index + 1)).cloned())
                        .unwrap_or(ColumnType::String)
                })
                .collect();
            let nulls: Vec<Parameter> =
                parameters.iter().map(|of| Parameter { text: None, column_type: of.clone() }).collect();
            let (planner, bound) = (self.planner_for(statement)?, statement.bind(&nulls)?.parse()?);
            self.check_runnable(&planner, &bound)?;
            let are_plain_values = self.has_plain_values(statement, &parameters).unwrap_or(false);
            let headings = match bound {
                Statement::Query(_) if planner.variables.flag("dry_run_query") => Rows::count_headings(),
                Statement::Query(query) => planner.query(query).await?.headings,
                Statement::Explain { .. } => explain::headings(),
                Statement::Outfile(_) => crate::export::outfile_headings(),
                Statement::Backup(statement) => crate::backup::headings(&statement),
                Statement::DryRun(_) => dry_run_headings(),
                Statement::Show { what, .. } => {
                    show::show(&self.services, planner, what, None, None, None).await?.headings
                }
                _ => Vec::new(),
            };
            Ok(Description { parameters, are_plain_values, headings })
        };
        Box::pin(watch.over(async move { recording.note_if_failed(deadline.limit(describe).await) }))
    }

    fn has_plain_values(&self, statement: &Unparsed, parameters: &[ColumnType]) -> Option<bool> {
        let Statement::Insert(insert) = statement.clone().parse().ok()? else { return None };
        let cells = parameters_of_values(&self.planner(), &insert).ok()??;
        // Any integer has one spelling, and so has any time.
        let is_alike = |a: &ColumnType, b: &ColumnType| {
            a == b || a.is_integer() && b.is_integer() || a.arrow() == b.arrow() && a.is_temporal()
        };
        let fits = |(number, of)| cells.get(&format!("${number}")).is_some_and(|cell| is_alike(cell, of));
        Some(cells.len() == statement.parameter_uses() && (1..).zip(parameters).all(fits))
    }
}

impl Session {
    /// The id and name of each database in which the user holds a privilege.
    pub fn databases(&self) -> Vec<(i64, String)> {
        let state = self.services.core.catalog.state();
        let seen = state
            .live_databases()
            .filter(|database| Rights::of(&state, self.user().id).sees_database(&database.name));
        seen.map(|database| (database.id.0, database.name.clone())).collect()
    }

    pub fn tables(&self) -> Vec<TableInfo> {
        let state = self.catalog();
        schema::tables(&state, Rights::of(&state, self.user().id), |_, _| true)
    }

    /// The columns that a COPY fills, of which `listed` has the names if it names any.
    pub fn copied_columns(
        &self,
        table: &TableName,
        listed: Option<&str>,
    ) -> Result<Vec<(String, ColumnType)>> {
        let planner = self.planner();
        planner
            .rights()
            .require(Privileges::LOAD, &Scope::table(planner.database(&table.database)?, &table.name))?;
        let names = listed.map(quayside_sql::parse_names).transpose()?;
        let table = planner.table(table)?;
        let mut columns = listed_columns(&table.def, names.as_deref())?;
        columns.retain(|column| names.is_some() || column.generated.is_none());
        Ok(columns.into_iter().map(|column| (column.name.clone(), column.column_type.clone())).collect())
    }

    pub fn table(&self, database: &str, name: &str) -> Result<TableInfo> {
        let state = self.catalog();
        Rights::of(&state, self.user().id).require_sight(database, Some(name))?;
        Ok(schema::of_table(&state, state.table(database, name)?))
    }
}
