//! Where `unknown_fields = add` applies, and how the history words what it changed.

use quayside_catalog::{Column, Table};
use quayside_sql::quote_name;
use quayside_tvf::ReadOptions;
use quayside_types::{KeyModel, Privileges, Result, bail};

use super::options::RowOptions;
use crate::context::Context;

/// The privilege is needed even if nothing has drifted yet, so that its lack shows at once.
pub(super) fn check(context: &Context, table: &Table, rows: &RowOptions, read: &ReadOptions) -> Result<()> {
    if !read.adds_columns() {
        return Ok(());
    }
    let rights = context.rights();
    rights
        .require(Privileges::ALTER, &rights.scope_of(table))
        .map_err(|error| error.about("unknown_fields is add"))?;
    let obstacles = [
        (rows.mappings.iter().any(|mapping| mapping.value.is_none()), "a list of fields in columns"),
        (read.has_json_paths(), "jsonpaths"),
        (
            table.def.model == KeyModel::Aggregate,
            "an Aggregate table, whose columns each need an aggregation",
        ),
    ];
    match obstacles.iter().find(|(is_given, _)| *is_given) {
        Some((_, obstacle)) => bail!(Unsupported, "unknown_fields = add cannot be used with {obstacle}"),
        None => Ok(()),
    }
}

/// What each statement of [`proposed_changes`] starts with.
pub(crate) fn statement_start(table: &Table) -> String {
    format!("ALTER TABLE {} ", quote_name(&table.name))
}

/// The statements that would add and widen columns as a commit of rows for `table` does.
pub(crate) fn proposed_changes(table: &Table) -> Vec<String> {
    let Some(base) = &table.def.based_on else { return Vec::new() };
    let statement = |column: &Column| {
        let verb = match base.columns.iter().find(|old| old.id == column.id) {
            None => "ADD",
            Some(old) if old.column_type != column.column_type => "MODIFY",
            Some(_) => return None,
        };
        let name = quote_name(&column.name);
        Some(format!("{}{verb} COLUMN {name} {}", statement_start(table), column.column_type))
    };
    table.def.columns.iter().filter_map(statement).collect()
}
