//! SHOW DATA, and the tables of `information_schema` on how tables are laid out.

use std::sync::Arc;

use quayside_catalog::Table;
use quayside_sql::ast::TableName;
use quayside_types::{KeyModel, Result};

use super::create_table::all_properties;
use super::schema::{names, range_text, readable_size, sizes};
use super::{Listing, NULL, time};
use crate::ddl;
use crate::plan::planner::Planner;

/// Each with its database's name.
fn visible(planner: &Planner) -> impl Iterator<Item = (&str, &Arc<Table>)> {
    let tables =
        planner.catalog.live_tables().map(|table| (planner.catalog.database_name(table.database), table));
    tables.filter(|(database, table)| {
        table.owner.is_none() && planner.rights().sees_table(database, &table.name)
    })
}

/// Rows, bytes and tablets.
fn totals(table: &Table) -> (u64, u64, usize) {
    let (rows, bytes) = sizes(table.regular_partitions().flat_map(|partition| partition.rowsets()));
    (rows, bytes, table.regular_partitions().map(|partition| partition.tablets.len()).sum())
}

pub(super) fn data(planner: &Planner, database: Option<String>, table: Option<String>) -> Result<Listing> {
    let (chosen, remote) = (planner.database(&database)?.to_owned(), readable_size(0));
    if let Some(name) = table {
        planner.rights().require_sight(&chosen, Some(&name))?;
        let (rows, bytes, tablets) = totals(&*planner.table(&TableName { database, name: name.clone() })?);
        let mut listing = Listing::new("TableName, IndexName, Size, ReplicaCount#, RowCount#, RemoteSize");
        listing.add(&[&name, &name, &readable_size(bytes), &tablets, &rows, &remote]);
        listing.add(&[&"", &"Total", &readable_size(bytes), &tablets, &NULL, &remote]);
        return Ok(listing);
    }
    planner.catalog.database(&chosen)?;
    let (mut listing, mut all) = (Listing::new("TableName, Size, ReplicaCount#, RemoteSize"), (0, 0));
    for (_, table) in visible(planner).filter(|(database, _)| *database == chosen) {
        let (_, bytes, tablets) = totals(table);
        listing.add(&[&table.name, &readable_size(bytes), &tablets, &remote]);
        all = (all.0 + bytes, all.1 + tablets);
    }
    let mut listing = listing.sorted();
    listing.add(&[&"Total", &readable_size(all.0), &all.1, &remote]);
    Ok(listing)
}

pub(super) fn partitions(planner: &Planner) -> Result<Listing> {
    let mut listing = Listing::new(
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, PARTITION_NAME, SUBPARTITION_NAME, PARTITION_ORDINAL_POSITION#, \
         SUBPARTITION_ORDINAL_POSITION#, PARTITION_METHOD, SUBPARTITION_METHOD, PARTITION_EXPRESSION, SUBPARTITION_EXPRESSION, \
         PARTITION_DESCRIPTION, TABLE_ROWS#, AVG_ROW_LENGTH#, DATA_LENGTH#, UPDATE_TIME, PARTITION_COMMENT",
    );
    for (database, table) in visible(planner) {
        let def = &table.def;
        let method =
            def.partitioning.as_ref().map_or("UNPARTITIONED", |how| if how.list { "LIST" } else { "RANGE" });
        for (place, partition) in (1_usize..).zip(ddl::sorted_partitions(table, false)?) {
            let (rows, bytes) = sizes(partition.rowsets());
            listing.add(&[
                &"internal",
                &database,
                &table.name,
                &partition.name,
                &NULL,
                &place,
                &NULL,
                &method,
                &NULL,
                &names(def, def.partition_columns()),
                &NULL,
                &range_text(def, &partition.bounds),
                &rows,
                &bytes.checked_div(rows).unwrap_or(0),
                &bytes,
                &time(partition.version_time, planner.env.zone),
                &"",
            ]);
        }
    }
    Ok(listing)
}

pub(super) fn options(planner: &Planner) -> Listing {
    let mut listing = Listing::new(
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, TABLE_MODEL, TABLE_MODEL_KEY, DISTRIBUTE_KEY, DISTRIBUTE_TYPE, BUCKETS_NUM#, PARTITION_NUM#",
    );
    for (database, table) in visible(planner) {
        let def = &table.def;
        let model = match def.model {
            KeyModel::Duplicate => "DUP",
            KeyModel::Unique => "UNI",
            KeyModel::Aggregate => "AGG",
        };
        let [keys, hashed] = [Vec::from_iter(0..def.key_count()), def.positions(&def.hash_columns)]
            .map(|all| names(def, all).replace(", ", ","));
        let (method, hashed) =
            if hashed.is_empty() { ("RANDOM", "RANDOM") } else { ("HASH", hashed.as_str()) };
        listing.add(&[
            &"internal",
            &database,
            &table.name,
            &model,
            &keys,
            &hashed,
            &method,
            &def.buckets,
            &table.regular_partitions().count(),
        ]);
    }
    listing
}

pub(super) fn properties(planner: &Planner) -> Listing {
    let mut listing = Listing::new("TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, PROPERTY_NAME, PROPERTY_VALUE");
    for (database, table) in visible(planner) {
        all_properties(&table.def)
            .iter()
            .for_each(|(key, value)| listing.add(&[&"internal", &database, &table.name, key, value]));
    }
    listing
}
