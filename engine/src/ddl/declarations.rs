//! Indexes, rollups, materialized views and constraints. They are kept so that the DDL can return to Doris. The only
//! effect of any on results is that MATCH uses an inverted index's analyzer.

use quayside_catalog::{Declaration, State, TableDef};
use quayside_sql::ast::{self, RollupChange};
use quayside_types::{ColumnId, DeclarationKind, Result, bail, error};

use super::columns;
use crate::pipeline::mapping::names_in;

const INDEX_METHODS: [&str; 4] = ["INVERTED", "BITMAP", "NGRAM_BF", "ANN"];
const MAX_DECLARATIONS: usize = 4096;

/// To Doris, a synchronous materialized view is a rollup.
fn namespace(kind: DeclarationKind) -> DeclarationKind {
    if kind == DeclarationKind::View { DeclarationKind::Rollup } else { kind }
}

pub(super) fn position(def: &TableDef, kind: DeclarationKind, name: &str) -> Result<usize> {
    let is_it = |known: &Declaration| {
        namespace(known.kind) == namespace(kind) && known.name.eq_ignore_ascii_case(name)
    };
    let found = def.declarations.iter().position(is_it);
    found.ok_or_else(|| error!(Invalid, "{} {name} does not exist", kind.keyword().to_lowercase()))
}

fn check_free(def: &TableDef, kind: DeclarationKind, name: &str) -> Result<()> {
    let noun = kind.keyword().to_lowercase();
    if position(def, kind, name).is_ok() {
        bail!(AlreadyExists, "{noun} {name} already exists");
    }
    super::check_name(&noun, name)
}

fn ids(def: &TableDef, names: &[String]) -> Result<Vec<ColumnId>> {
    let mut ids = Vec::new();
    for name in names {
        let id = def.columns[columns::visible(def, name)?].id;
        if ids.contains(&id) {
            bail!(Invalid, "Duplicate column name '{name}'");
        }
        ids.push(id);
    }
    Ok(ids)
}

pub(super) fn add(def: &mut TableDef, state: &mut State, written: &ast::Declaration) -> Result<()> {
    let ast::Declaration { kind, name, detail, .. } = written;
    if written.if_not_exists && position(def, *kind, name).is_ok() {
        return Ok(());
    }
    check_free(def, *kind, name)?;
    if def.declarations.len() == MAX_DECLARATIONS {
        bail!(Limit, "a table can have at most {MAX_DECLARATIONS} indexes, rollups and constraints");
    }
    let columns = match kind {
        DeclarationKind::Index if written.columns.len() != 1 || !INDEX_METHODS.contains(&detail.as_str()) => {
            bail!(Invalid, "index {name} must be on one column, USING one of {}", INDEX_METHODS.join(", "))
        }
        DeclarationKind::View => {
            let used = names_in(&quayside_sql::parse_stored_query(detail)?);
            def.columns
                .iter()
                .filter(|column| used.contains(&column.name.to_lowercase()))
                .map(|column| column.id)
                .collect()
        }
        _ => ids(def, &written.columns)?,
    };
    def.declarations.push(Declaration {
        job_id: state.new_ids(1),
        kind: *kind,
        name: name.clone(),
        columns,
        detail: detail.clone(),
        properties: written
            .properties
            .iter()
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect(),
        comment: written.comment.clone(),
        created_at: state.clock.now(),
    });
    Ok(())
}

pub(super) fn rename(def: &mut TableDef, from: &str, to: String) -> Result<()> {
    let at = position(def, DeclarationKind::Rollup, from)?;
    check_free(def, DeclarationKind::Rollup, &to)?;
    def.declarations[at].name = to;
    Ok(())
}

pub(super) fn change(def: &mut TableDef, name: &str, change: RollupChange) -> Result<()> {
    let at = position(def, DeclarationKind::Rollup, name)?;
    let mut columns = def.declarations[at].columns.clone();
    match change {
        RollupChange::Add(column) => columns.extend(ids(def, &[column])?),
        RollupChange::Drop(column) => {
            let dropped = ids(def, &[column])?;
            columns.retain(|id| !dropped.contains(id));
        }
        RollupChange::Order(names) => columns = ids(def, &names)?,
    }
    def.declarations[at].columns = columns;
    Ok(())
}
