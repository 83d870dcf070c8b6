//! `unknown_fields = add`: the columns that a load adds or widens, in the commit of its rows.
//!
//! A load first has a [`Drift`] survey its input. If the table must change, it plans again for the private copy
//! that [`propose`] gives. The table itself is untouched until the commit, so a load that fails leaves no trace.

use std::sync::Arc;

use quayside_catalog::{Table, TableDef};
use quayside_sql::ast::ColumnDef;
use quayside_tvf::{Drift, Reader};
use quayside_types::{Result, Zone, bail};

use super::columns;
use crate::pipeline::options::RowOptions;

/// For each table of a load. Input whose keys are data, such as ids, would otherwise fill a table with columns.
const MAX_NEW_COLUMNS: i64 = 100;

/// `reader` has been planned for `table`.
pub(crate) fn survey(table: &Table, reader: &Reader, rows: &RowOptions) -> Drift {
    let def = &table.def;
    let stored = |field: &str| {
        let column = &def.columns[def.find(field)?];
        let is_derived = rows.mappings.iter().any(|mapping| column.is_named(&mapping.name));
        (!is_derived && !column.hidden).then(|| column.column_type.clone())
    };
    Drift::new(reader, stored, def.columns.iter().map(|column| column.name.as_str()))
}

/// `None` if the table can take the input as it is.
pub(crate) fn propose(table: &Table, drift: &Drift) -> Result<Option<Arc<Table>>> {
    let mut def = TableDef::clone(&table.def);
    for (name, of) in drift.wider_columns() {
        let mut wider = def.clone();
        let outcome = columns::modify(&mut wider, &ColumnDef::new(name.to_owned(), of), None);
        // A column that cannot widen, such as a partition's, treats its misfits as in any other load.
        if outcome.is_ok() && wider.rebuilds == def.rebuilds {
            def = wider;
        }
    }
    let first_new_id = table.def.based_on.as_ref().unwrap_or(&table.def).next_column_id;
    for (name, of) in drift.new_columns() {
        if def.next_column_id - first_new_id >= MAX_NEW_COLUMNS {
            bail!(
                Invalid,
                "unknown_fields is add, and one load may add at most {MAX_NEW_COLUMNS} columns to table {}: add \
                 them with ALTER TABLE, or set unknown_fields to ignore",
                table.name
            );
        }
        columns::add(&mut def, &ColumnDef::new(name.to_owned(), of), None, Zone::UTC)
            .map_err(|error| error.about("unknown_fields is add, but a field cannot become a column"))?;
    }
    Ok((def.columns != table.def.columns).then(|| table.with_proposed(def)))
}
