//! Listings of indexes, rollups, materialized views and constraints.

use quayside_catalog::{Declaration, Table, TableDef};
use quayside_sql::ast::TableName;
use quayside_sql::{quote_name, quote_text};
use quayside_types::{DeclarationKind, KeyModel, Result, error};

use super::schema::{self, Style};
use super::{Listing, NULL, time};
use crate::plan::planner::Planner;

pub(super) fn column_names(def: &TableDef, declared: &Declaration, spell: fn(&str) -> String) -> String {
    Vec::from_iter(def.positions(&declared.columns).into_iter().map(|at| spell(&def.columns[at].name)))
        .join(", ")
}

/// In brackets, or empty if it has none.
pub(super) fn properties(declared: &Declaration) -> String {
    let pairs =
        declared.properties.iter().map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value)));
    if declared.properties.is_empty() {
        String::new()
    } else {
        format!("({})", Vec::from_iter(pairs).join(", "))
    }
}

pub(super) async fn indexes(planner: &Planner, name: &TableName, with_key: bool) -> Result<Listing> {
    // A view or a system table has none, but must exist.
    schema::columns(planner, name, Style::Show).await?;
    let mut listing = Listing::new(
        "Table, Non_unique, Key_name, Seq_in_index#, Column_name, Collation, Cardinality#, Sub_part#, Packed, Null, Index_type, Comment, Properties",
    );
    let Ok(table) = planner.table(name) else { return Ok(listing) };
    let described = crate::schema::of_table(&planner.catalog, &table);
    for (place, key) in (1_usize..).zip(described.primary_key().filter(|_| with_key)) {
        let null = if key.nullable { "YES" } else { "" };
        listing.add(&[
            &table.name,
            &"0",
            &"PRIMARY",
            &place,
            &key.name,
            &"A",
            &NULL,
            &NULL,
            &"",
            &null,
            &"BTREE",
            &"",
            &"",
        ]);
    }
    for index in table.def.declared(DeclarationKind::Index) {
        let column = column_names(&table.def, index, str::to_owned);
        listing.add(&[
            &table.name,
            &"",
            &index.name,
            &NULL,
            &column,
            &"",
            &NULL,
            &NULL,
            &"",
            &"",
            &index.detail,
            &index.comment,
            &properties(index),
        ]);
    }
    Ok(listing)
}

pub(super) fn constraints(table: &Table) -> Listing {
    let mut listing = Listing::new("Name, Type, Definition");
    for constraint in table.def.declared(DeclarationKind::Constraint) {
        let (kind, references) =
            constraint.detail.split_at_checked("FOREIGN KEY".len()).unwrap_or((&constraint.detail, ""));
        let columns = column_names(&table.def, constraint, str::to_owned);
        listing.add(&[&constraint.name, &kind, &format!("{kind} ({columns}){references}")]);
    }
    listing
}

pub(super) fn create_view(table: &Table, name: &str) -> Result<Listing> {
    let view = table.def.declared(DeclarationKind::View).find(|view| view.name.eq_ignore_ascii_case(name));
    let view = view.ok_or_else(|| error!(Invalid, "materialized view {name} does not exist"))?;
    let mut listing = Listing::new("TableName, ViewName, CreateStmt");
    let text = format!(
        "CREATE MATERIALIZED VIEW {} AS {}",
        quote_name(&view.name),
        quayside_sql::redact(&view.detail)?
    );
    listing.add(&[&table.name, &view.name, &text]);
    Ok(listing)
}

fn is_rollup(declared: &Declaration) -> bool {
    matches!(declared.kind, DeclarationKind::Rollup | DeclarationKind::View)
}

/// Nothing is built, so each job has finished when its statement returns.
pub(super) fn builds(planner: &Planner, database: &Option<String>, of_indexes: bool) -> Result<Listing> {
    let database = planner.catalog.database(planner.database(database)?)?;
    let tables = planner
        .catalog
        .tables_in(database.id)
        .filter(|table| planner.rights().sees_table(&database.name, &table.name));
    let mut jobs =
        Vec::from_iter(tables.flat_map(|table| table.def.declarations.iter().map(move |job| (table, job))));
    jobs.sort_by_key(|(_, job)| job.job_id);
    let mut listing = Listing::new(match of_indexes {
        true => {
            "JobId#, TableName, PartitionName, AlterInvertedIndexes, CreateTime, FinishTime, TransactionId#, State, Msg, Progress"
        }
        false => {
            "JobId#, TableName, CreateTime, FinishTime, BaseIndexName, RollupIndexName, RollupId#, TransactionId#, State, Msg, Progress, Timeout#"
        }
    });
    for (Table { name: table, .. }, job) in jobs.into_iter().map(|(table, job)| (&**table, job)) {
        let (id, at) = (&job.job_id, &time(job.created_at, planner.env.zone));
        if of_indexes && job.kind == DeclarationKind::Index {
            listing.add(&[
                id,
                table,
                table,
                &format!("[ADD INDEX {}]", job.name),
                at,
                at,
                &-1_i64,
                &"FINISHED",
                &"",
                &NULL,
            ]);
        } else if !of_indexes && is_rollup(job) {
            listing.add(&[id, table, at, at, table, &job.name, id, &-1_i64, &"FINISHED", &"", &NULL, &1_i64]);
        }
    }
    Ok(listing)
}

/// The table's columns, and then those that each rollup and materialized view uses.
pub(super) async fn describe_all(planner: &Planner, name: &TableName) -> Result<Listing> {
    let (table, columns) =
        (planner.table(name)?, schema::columns(planner, name, Style::Describe).await?.rows);
    let def = &table.def;
    let model = match def.model {
        KeyModel::Duplicate => "DUP_KEYS",
        KeyModel::Unique => "UNIQUE_KEYS",
        KeyModel::Aggregate => "AGG_KEYS",
    };
    let mut listing = Listing::new(
        "IndexName, IndexKeysType, Field, Type, InternalType, Null, Key, Default, Extra, Visible, DefineExpr, WhereClause",
    );
    let rollups = def.declarations.iter().filter(|declared| is_rollup(declared));
    let rollups = rollups.map(|rollup| (rollup.name.as_str(), def.positions(&rollup.columns)));
    for (name, positions) in
        [(table.name.as_str(), Vec::from_iter(0..columns.len()))].into_iter().chain(rollups)
    {
        if !listing.rows.is_empty() {
            listing.rows.push(vec![Some(String::new()); listing.headings.len()]);
        }
        for (place, row) in positions.into_iter().filter_map(|at| columns.get(at)).enumerate() {
            let (shown, internal) = type_names(row[1].as_deref().unwrap_or_default());
            let (name, model) = if place == 0 { (name, model) } else { ("", "") };
            listing.add(&[
                &name, &model, &row[0], &shown, &internal, &row[2], &row[3], &row[4], &row[5], &true, &"",
                &"",
            ]);
        }
    }
    Ok(listing)
}

/// DESC ALL names the types that have had several versions twice: as users write them, and by version.
fn type_names(of: &str) -> (String, String) {
    let (name, size) = of.split_at(of.find('(').unwrap_or(of.len()));
    let version = match name {
        "date" | "datetime" => "v2",
        "decimal" => "v3",
        _ => return (of.to_owned(), of.to_owned()),
    };
    let digits = if of == "datetime" { "(0)" } else { size };
    (of.to_uppercase().replace(',', ", "), format!("{name}{version}{digits}"))
}
