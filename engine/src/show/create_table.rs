//! SHOW CREATE TABLE and VIEW. Running the text makes the same table again.

use std::collections::BTreeMap;

use quayside_catalog::{Bounds, Column, Declaration, Limit, Table, TableDef};
use quayside_sql::ast::TableName;
use quayside_sql::{quote_name, quote_text};
use quayside_types::{DeclarationKind, KeyModel, Result};

use super::{Listing, declarations};
use crate::ddl;
use crate::plan::planner::Planner;
use crate::schema::default_keyword;

fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

fn comment_clause(before: &str, comment: &str) -> String {
    if comment.is_empty() { String::new() } else { format!("{before}COMMENT {}", quote_text(comment)) }
}

pub(super) fn show(planner: &Planner, name: &TableName) -> Result<Listing> {
    let mut listing;
    if let Some(view) = planner.catalog.view(planner.database(&name.database)?, &name.name) {
        planner.rights().require_view_text(view)?;
        let columns = if view.columns.is_empty() {
            String::new()
        } else {
            format!(" ({})", joined(view.columns.iter().map(|name| quote_name(name)), ", "))
        };
        let text = format!(
            "CREATE VIEW {}{columns}{} AS {}",
            quote_name(&view.name),
            comment_clause(" ", &view.comment),
            quayside_sql::redact(&view.query)?
        );
        // mysqldump puts the text into a comment, which these two would cut.
        let text = if planner.variables.is_of_dump() { text.replace("*/", "*\\/") } else { text + ";" };
        listing = Listing::new("View, Create View, character_set_client, collation_connection");
        listing.add(&[&view.name, &text, &"utf8mb4", &"utf8mb4_bin"]);
    } else {
        listing = Listing::new("Table, Create Table");
        let table = planner.table(name)?;
        // A restored table must not draw the values that its rows have.
        let drawn = if planner.variables.is_of_dump() {
            table.generated.load(std::sync::atomic::Ordering::SeqCst)
        } else {
            0
        };
        listing.add(&[&name.name, &table_text(&table, drawn)?]);
    }
    Ok(listing)
}

/// An AUTO_INCREMENT column starts after `drawn` values.
fn column_text(column: &Column, drawn: i64) -> String {
    let parts = [
        Some(format!(
            "  {} {}",
            quote_name(&column.name),
            column.old_type.clone().unwrap_or_else(|| column.column_type.to_string())
        )),
        column.generated.as_ref().map(|expression| format!("AS ({expression})")),
        column.aggregation.map(|how| how.keyword().to_owned()),
        Some(if column.nullable { "NULL" } else { "NOT NULL" }.to_owned()),
        column.auto_increment.map(|start| format!("AUTO_INCREMENT({})", start.saturating_add(drawn))),
        column.default.as_ref().map(|default| format!("DEFAULT {}", default_keyword(default))),
        column.on_update_now.then(|| "ON UPDATE CURRENT_TIMESTAMP".to_owned()),
    ];
    joined(parts.into_iter().flatten(), " ") + &comment_clause(" ", &column.comment)
}

pub(super) fn list_values(tuples: &[Vec<Option<String>>]) -> String {
    let tuple = |values: &Vec<Option<String>>| {
        let text =
            joined(values.iter().map(|value| value.as_deref().map_or("NULL".to_owned(), quote_text)), ", ");
        if values.len() == 1 { text } else { format!("({text})") }
    };
    joined(tuples.iter().map(tuple), ", ")
}

fn bounds_text(bounds: &Bounds) -> String {
    let tuple = |limits: &[Limit]| {
        joined(
            limits.iter().map(|limit| {
                if let Limit::Value(text) = limit { quote_text(text) } else { "MAXVALUE".to_owned() }
            }),
            ", ",
        )
    };
    match bounds {
        Bounds::All => String::new(),
        Bounds::List(tuples) if tuples.is_empty() => String::new(),
        Bounds::Range { lower, upper } if lower.is_empty() => format!(" VALUES LESS THAN ({})", tuple(upper)),
        Bounds::Range { lower, upper } => format!(" VALUES [({}), ({}))", tuple(lower), tuple(upper)),
        Bounds::List(tuples) => format!(" VALUES IN ({})", list_values(tuples)),
    }
}

fn table_text(table: &Table, drawn: i64) -> Result<String> {
    let def = &table.def;
    let names = |positions: Vec<usize>| {
        joined(positions.into_iter().map(|column| quote_name(&def.columns[column].name)), ", ")
    };
    let index = |index: &Declaration| {
        let properties = Some(declarations::properties(index)).filter(|text| !text.is_empty());
        format!(
            "  INDEX {} ({}) USING {}{}{}",
            quote_name(&index.name),
            declarations::column_names(def, index, quote_name),
            index.detail,
            properties.map_or(String::new(), |text| format!(" PROPERTIES{text}")),
            comment_clause(" ", &index.comment)
        )
    };
    let mut text = format!(
        "CREATE TABLE {} (\n{}\n) ENGINE=OLAP",
        quote_name(&table.name),
        joined(
            def.visible_columns()
                .map(|column| column_text(column, drawn))
                .chain(def.declared(DeclarationKind::Index).map(index)),
            ",\n"
        )
    );
    if def.key_count() > 0 {
        text += &format!("\n{} KEY({})", def.model.keyword(), names((0..def.key_count()).collect()));
    }
    text += &comment_clause("\n", &def.comment);
    if let Some(partitioning) = &def.partitioning {
        let columns = names(def.partition_columns());
        let columns = partitioning.unit.map_or(columns.clone(), |unit| {
            format!("date_trunc({columns}, '{}')", unit.keyword().to_lowercase())
        });
        let partitions = ddl::sorted_partitions(table, false)?;
        let partitions = partitions.iter().map(|partition| {
            format!("PARTITION {}{}", quote_name(&partition.name), bounds_text(&partition.bounds))
        });
        let (auto, kind) =
            (if partitioning.auto { "AUTO " } else { "" }, if partitioning.list { "LIST" } else { "RANGE" });
        text += &format!("\n{auto}PARTITION BY {kind}({columns})\n({})", joined(partitions, ",\n"));
    }
    let distribution = if def.hash_columns.is_empty() {
        "RANDOM".to_owned()
    } else {
        format!("HASH({})", names(def.positions(&def.hash_columns)))
    };
    let rollup = |rollup: &Declaration| {
        format!("{} ({})", quote_name(&rollup.name), declarations::column_names(def, rollup, quote_name))
    };
    let rollups = joined(def.declared(DeclarationKind::Rollup).map(rollup), ",\n");
    let rollups = if rollups.is_empty() { rollups } else { format!("\nROLLUP (\n{rollups}\n)") };
    let properties = joined(
        all_properties(def).iter().map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value))),
        ",\n",
    );
    Ok(format!(
        "{text}\nDISTRIBUTED BY {distribution} BUCKETS {}{rollups}\nPROPERTIES (\n{properties}\n);",
        def.buckets
    ))
}

/// With those that the rest of the definition implies.
pub(super) fn all_properties(def: &TableDef) -> BTreeMap<String, String> {
    let mut properties = def.properties.clone();
    properties.insert("replication_allocation".to_owned(), "tag.location.default: 1".to_owned());
    // Tools look for this before they send a schema change.
    properties.entry("light_schema_change".to_owned()).or_insert_with(|| "true".to_owned());
    if def.model == KeyModel::Unique {
        properties.entry("enable_unique_key_merge_on_write".to_owned()).or_insert_with(|| "true".to_owned());
    }
    properties.extend(def.sequence_column().map(|column| match &def.columns[column] {
        hidden if hidden.hidden => {
            ("function_column.sequence_type".to_owned(), hidden.column_type.to_string())
        }
        visible => ("function_column.sequence_col".to_owned(), visible.name.clone()),
    }));
    properties
}
