//! INTO OUTFILE and EXPORT TABLE.

use quayside_types::Result;
use sqlparser::ast::{Query, SelectItem, SetExpr, WildcardAdditionalOptions};

use super::Parser;
use crate::ast::{Export, Outfile, Statement, TableName};
use crate::build;
use crate::respell::INTO_OUTFILE;

/// The query of some rows of a table. No `columns` means all.
pub(super) fn rows_of(
    table: &TableName,
    columns: &[String],
    partitions: &[String],
    condition: Option<sqlparser::ast::Expr>,
) -> Result<Box<Query>> {
    let name = Vec::from_iter(table.database.iter().chain([&table.name]).map(String::as_str));
    let items =
        columns.iter().map(|name| sqlparser::ast::Expr::Identifier(build::column_name(name))).collect();
    let mut query = build::select(items, vec![build::table(&name, None, partitions)], condition)?;
    if let (SetExpr::Select(select), []) = (query.body.as_mut(), columns) {
        select.projection.push(SelectItem::Wildcard(WildcardAdditionalOptions::default()));
    }
    Ok(query)
}

impl Parser<'_, '_> {
    /// A query, with any INTO OUTFILE after it.
    pub(super) fn query_statement(&mut self) -> Result<Statement> {
        let query = self.query()?;
        if !self.eat_token(&INTO_OUTFILE) {
            return Ok(Statement::Query(query));
        }
        let path = self.string()?;
        let format = if self.eat("FORMAT AS") { self.name_or_string()? } else { "csv".to_owned() };
        let properties = self.optional_properties()?;
        Ok(Statement::Outfile(Box::new(Outfile { query, path, format, properties })))
    }

    pub(super) fn export(&mut self) -> Result<Statement> {
        let (table, partitions) = (self.table_name()?, self.partition_names()?);
        let condition = self.eat("WHERE").then(|| self.expr()).transpose()?;
        self.expect("TO")?;
        let (path, mut properties) = (self.string()?, self.optional_properties()?);
        let (.., storage_properties) =
            self.eat("WITH").then(|| self.storage()).transpose()?.unwrap_or_default();
        let listed = properties.take("columns").unwrap_or_default();
        let names = listed.split(',').map(|name| name.trim().trim_matches('`').to_owned());
        let columns = Vec::from_iter(names.filter(|_| !listed.trim().is_empty()));
        let shown_condition = condition.as_ref().map(ToString::to_string);
        let query = rows_of(&table, &columns, &partitions, condition)?;
        let format = properties.take("format").unwrap_or_else(|| "csv".to_owned());
        let files = Outfile { query, path, format, properties };
        let export =
            Export { table, partitions, columns, condition: shown_condition, files, storage_properties };
        Ok(Statement::Export(Box::new(export)))
    }
}
